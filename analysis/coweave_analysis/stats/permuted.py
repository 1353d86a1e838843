"""Permutation tests of one term of a linear model, for many features at once.

The part of the term that the other columns do not explain is shuffled, and freed of those columns again
(the Smith scheme of Winkler et al. 2014). A draw then costs one product with the residuals and no refit,
and all features share it, so that their correlation is kept.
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


def shuffled_parts(own: Floats, others: Floats, draws: int, rng: np.random.Generator) -> Floats:
    """Draws by samples by columns: `own`, then `draws` shuffles, each orthonormal and free of `others`."""
    return _with_draws(own, own[rng.permuted(np.tile(np.arange(len(own)), (draws, 1)), axis=1)], others)


def flipped_parts(own: Floats, others: Floats, draws: int, rng: np.random.Generator) -> Floats:
    """Like `shuffled_parts`, but each sample keeps its weight and takes a random sign (a wild bootstrap).

    Samples may then differ in variance, which makes shuffles of unequal groups find too much.
    """
    return _with_draws(own, own * rng.choice([-1.0, 1.0], (draws, len(own), 1)), others)


def _with_draws(own: Floats, drawn: Floats, others: Floats) -> Floats:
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
    hits = len(null) - np.searchsorted(np.sort(null), observed * (1 - 1e-5))
    return (1 + hits) / (1 + len(null))
