"""Randomisation tests of one term of a linear model, for many features at once.

The part of the term that the other columns do not explain gets a random sign in each sample, and is freed of
those columns again. A draw then costs one product with the residuals and no refit, and all features share
it, so that their correlation is kept.
"""

import numpy as np

from coweave_analysis.arrays import Floats
from coweave_analysis.stats.components import standardise
from coweave_analysis.stats.moderated import fit_features

_NEGLIGIBLE = 1e-7


def model_basis(columns: Floats) -> Floats:
    """An orthonormal basis of an intercept and these columns, which may be redundant."""
    intercept = np.full((len(columns), 1), len(columns) ** -0.5)
    return np.hstack([intercept, own_part(columns, intercept)])


def own_part(term: Floats, others: Floats) -> Floats:
    """An orthonormal basis of what `term` adds to the basis `others`. It may have no columns."""
    term = standardise(term) / np.sqrt(len(term))
    vectors, sizes, _ = np.linalg.svd(term - others @ (others.T @ term), full_matrices=False)
    return vectors[:, sizes > _NEGLIGIBLE]


def flipped_parts(own: Floats, others: Floats, draws: int, rng: np.random.Generator) -> Floats:
    """Draws by samples by columns: `own`, then `draws` sign flips, each orthonormal and free of `others`.

    Each sample keeps its weight (a wild bootstrap), so samples may differ in variance, which makes shuffles
    of unequal groups find too much.
    """
    drawn = own * rng.choice([-1.0, 1.0], (draws, len(own), 1))
    vectors, sizes, _ = np.linalg.svd(drawn - others @ (others.T @ drawn), full_matrices=False)
    return np.concatenate([own[None], vectors * (sizes > _NEGLIGIBLE)[:, None, :]])


def residuals(values: Floats, basis: Floats) -> Floats:
    """`values` (samples by features) less their fit on an orthonormal basis. A gap becomes 0."""
    coordinates = basis.T @ values
    if (gapped := np.isnan(coordinates[0])).any():
        # With the feature's mean in its gaps, the fit is sound even where the gaps leave it undetermined.
        part = values[:, gapped]
        gaps = np.isnan(part)
        means = np.nansum(part, axis=0) / np.maximum((~gaps).sum(axis=0), 1)
        exact = fit_features(part, basis, list(range(basis.shape[1]))).effects.T
        coordinates[:, gapped] = np.where(
            np.isnan(exact).any(axis=0), basis.T @ np.where(gaps, means, part), exact
        )
    result = values - basis @ coordinates
    return np.nan_to_num(result, copy=False) if gapped.any() else result


def permutation_p(observed: Floats, null: Floats) -> Floats:
    """(1 + hits) / (1 + draws), never 0. A draw that equals the observed but for rounding is a hit."""
    hits = len(null) - np.searchsorted(np.sort(null), observed - 1e-5 * np.abs(observed))
    return (1 + hits) / (1 + len(null))
