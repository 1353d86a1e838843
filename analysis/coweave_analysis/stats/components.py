"""Principal components, from the smaller of the two Gram matrices."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh, orth

from coweave_analysis.arrays import Floats

#: A standardised column with less variance left than this is determined by the columns before it.
ALIASED = 1e-10


class Components(NamedTuple):
    #: Samples by components, each of unit length. One with no variance is all 0.
    vectors: Floats
    #: The squared singular values, largest first.
    squares: Floats
    #: The sum of all squared singular values.
    total: float


def standardise(values: Floats) -> Floats:
    """Each column at mean 0 and SD 1; a constant column becomes 0."""
    centred = values - values.mean(axis=0)
    spread = np.sqrt(np.einsum("ij,ij->j", centred, centred) / (len(values) - 1))
    centred /= np.where(spread > 0, spread, 1)
    return centred


def span(*columns: Floats) -> Floats:
    """Orthonormal columns that span an intercept and these, which may be collinear and in any units."""
    given = standardise(np.column_stack(columns))
    return orth(np.column_stack([np.ones(len(given)), given]), 1e-7)


def principal_components(values: Floats, count: int) -> Components:
    """The leading components of centred values without gaps, samples by features. Signs are arbitrary."""
    wide = values.shape[1] >= len(values)
    gram = values @ values.T if wide else values.T @ values
    size = len(gram)
    squares, vectors = eigh(gram, subset_by_index=(max(0, size - count), size - 1), check_finite=False)
    squares, vectors = np.maximum(squares[::-1], 0), vectors[:, ::-1]
    real = squares > 1e-12 * squares[0]
    if not wide:
        vectors = values @ vectors / np.sqrt(np.where(real, squares, 1))
    return Components(vectors * real, squares, float(np.trace(gram)))
