"""ComBat (Johnson, Li and Rabinovic 2007) with parametric priors, as sva's `ComBat`."""

from dataclasses import dataclass

import numpy as np

from coweave_analysis.arrays import Bools, Floats, Ints
from coweave_analysis.blocks import blocks
from coweave_analysis.stats.moderated import fit_features
from coweave_analysis.threads import in_threads

_TOLERANCE = 1e-6
_MAX_ROUNDS = 1000
#: A batch's sum of squares below this share of its squared mean is rounding error.
_CONSTANT = 1e-22


@dataclass(frozen=True, eq=False)
class Adjusted:
    values: Floats
    #: Per feature: it could not be adjusted, and is as it was.
    unchanged: Bools


@dataclass(frozen=True, eq=False)
class _Moments:
    """All that the estimates need. Arrays are batches by features, but `slopes` is covariates by features."""

    counts: Floats
    means: Floats
    squares: Floats
    slopes: Floats
    constant: Bools


def combat(
    values: Floats,
    batches: Ints,
    covariates: Floats,
    *,
    reference: int | None = None,
    mean_only: bool = False,
) -> Adjusted:
    """Remove each batch's shift and spread, shrunk towards what the other features show.

    `values` is samples by features, with NaN for gaps. `batches` numbers the batches from 0. `covariates`
    is samples by columns, with no intercept: their effects are kept. The `reference` batch is returned as
    it is, and the others are moved to it. `mean_only` leaves spreads alone, and must be set if a batch has
    one sample.

    A feature that is constant within a batch is left as it is, as in sva. Departure: sva fails on a
    feature with under two values in some batch; here it is adjusted in the batches that have it.
    """
    members = (batches[:, None] == np.arange(batches.max() + 1)).astype(np.float64)
    # Centred, so that a batch's coefficient is its mean whatever the covariates' units.
    covariates = covariates - covariates.mean(axis=0)
    moments = _moments(values, members, covariates)
    counts, means, squares = moments.counts, moments.means, moments.squares
    with np.errstate(divide="ignore", invalid="ignore"):
        baseline = slice(None) if reference is None else [reference]
        observed = counts[baseline].sum(axis=0)
        weights = (members.sum(axis=0)[:, None] * (counts > 0))[baseline]
        centre = np.nansum(weights * means[baseline], axis=0) / weights.sum(axis=0)
        # sva divides by n for a complete matrix, and by n - 1 for every feature once there is any gap.
        gaps = counts.sum() < values.size
        sd = np.sqrt(squares[baseline].sum(axis=0) / (observed - gaps))
        # A feature that the model fits exactly has an SD of rounding error, and would swamp the priors.
        varies = (observed > 1) & (sd**2 > _CONSTANT * np.nansum(means**2, axis=0))
    usable = varies & ~moments.constant & np.isfinite(centre) & np.isfinite(moments.slopes).all(axis=0)
    usable &= ~(np.isnan(means) & (counts > 0)).any(axis=0)

    shift, spread = np.zeros_like(means), np.ones_like(means)
    for batch in range(len(counts)):
        known = usable & (counts[batch] > 0)
        if batch != reference and known.any():
            scale = sd[known]
            location = (means[batch, known] - centre[known]) / scale
            moved, variance = _shrink(
                location, squares[batch, known] / scale**2, counts[batch, known], mean_only
            )
            shift[batch, known], spread[batch, known] = moved * scale, np.sqrt(variance)

    # With the kept part k = centre + covariates' effects, the result is (y - k - shift) / spread + k.
    centre, slopes = np.where(usable, centre, 0), np.where(usable, moments.slopes, 0)
    gain = 1 / spread
    offset = centre * (1 - gain) - shift * gain
    adjusted = np.empty(values.shape[::-1])

    def adjust(block: slice) -> None:
        gains = gain[:, block].T @ members.T
        np.multiply(values[:, block].T, gains, out=adjusted[block])
        adjusted[block] += offset[:, block].T @ members.T
        if covariates.size:
            adjusted[block] += (1 - gains) * (slopes[:, block].T @ covariates.T)

    in_threads(adjust, blocks(values.shape[1], len(values), 2**16))
    return Adjusted(adjusted.T, ~usable)


def _moments(values: Floats, members: Floats, covariates: Floats) -> _Moments:
    design = np.hstack([members, covariates])
    solver = np.linalg.pinv(design).T
    n_batches, sizes = members.shape[1], members.sum(axis=0)

    def of_block(block: slice) -> list[Floats]:
        rows = values[:, block].T
        counts = np.tile(sizes, (len(rows), 1))
        if gaps := np.isnan(rows.sum()):
            missing = np.isnan(rows)
            rows = np.where(missing, 0.0, rows)
            counts -= missing @ members

        def sums_of_squares(fitted: Floats) -> Floats:
            fitted -= rows
            if gaps:
                fitted[missing] = 0
            return np.square(fitted, out=fitted) @ members

        coefficients = rows @ members / np.maximum(counts, 1)
        squares = sums_of_squares(coefficients @ members.T)
        constant = ((squares <= _CONSTANT * counts * coefficients**2) & (counts > 1)).any(axis=1)
        if covariates.size:
            coefficients = rows @ solver
            if gaps:
                gapped = missing.any(axis=1)
                every = list(range(design.shape[1]))
                coefficients[gapped] = fit_features(values[:, block][:, gapped], design, every).effects
            squares = sums_of_squares(np.nan_to_num(coefficients) @ design.T)
        return [counts.T, coefficients[:, :n_batches].T, squares.T, coefficients[:, n_batches:].T, constant]

    parts = in_threads(of_block, blocks(values.shape[1], len(values), 2**16))
    counts, means, squares, slopes, constant = (
        np.concatenate(part, axis=-1) for part in zip(*parts, strict=True)
    )
    return _Moments(counts, means, squares, slopes, constant.astype(bool))


def _shrink(location: Floats, squares: Floats, counts: Floats, mean_only: bool) -> tuple[Floats, Floats]:
    """One batch's posterior shift and variance per feature, in units of the feature's SD."""
    prior_mean = location.mean()
    prior_variance = location.var(ddof=1) if len(location) > 1 else 0.0
    variances = squares[counts > 1] / (counts[counts > 1] - 1)
    if mean_only or len(variances) < 2:
        return (prior_variance * location + prior_mean) / (prior_variance + 1), np.ones_like(location)
    # The inverse gamma prior by moments. The floor keeps identical variances from dividing by 0.
    mean, spread = variances.mean(), max(variances.var(ddof=1), 1e-12)
    shape, rate = 2 + mean**2 / spread, mean + mean**3 / spread
    weight = counts * prior_variance
    variance = np.where(counts > 1, squares / np.maximum(counts - 1, 1), mean)
    for _ in range(_MAX_ROUNDS):
        shift = (weight * location + variance * prior_mean) / (weight + variance)
        before = variance
        variance = (rate + (squares + counts * (location - shift) ** 2) / 2) / (counts / 2 + shape - 1)
        if (np.abs(variance - before) <= _TOLERANCE * before).all():
            break
    return shift, variance
