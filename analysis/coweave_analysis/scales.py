"""What scale a matrix's values are on, and which transform that calls for."""

import math
from typing import Literal

import numpy as np

from coweave_analysis.arrays import Floats, Ints
from coweave_analysis.errors import InputError

Scale = Literal["counts", "intensities", "codes", "ratios", "log", "proportions", "linear", "unknown"]
NamedTransform = Literal["none", "log2", "log2p1", "tmm_logcpm", "beta_to_m"]
Transform = Literal["auto"] | NamedTransform

_AUTOMATIC: dict[Scale, NamedTransform] = {
    "counts": "tmm_logcpm",
    "intensities": "log2",
    "linear": "log2p1",
    "codes": "none",
    "ratios": "none",
    "log": "none",
    "proportions": "none",
}
#: The scales that call for a log, and those that have had one.
UNLOGGED: tuple[Scale, ...] = ("counts", "intensities", "linear")
LOGGED: tuple[Scale, ...] = ("log", "ratios")
#: No logarithm of a measurement is this large.
LOG_CEILING = 50
_MAX_CODES = 10
#: Shares and shapes are estimated from this many features, so that a huge matrix costs little more.
_INSPECTED = 2000


def automatic_transform(scale: Scale) -> NamedTransform:
    if scale not in _AUTOMATIC:
        raise InputError(
            "The matrix's scale cannot be told: it has negative values beside large or whole ones, or "
            "some samples look logged and others do not. Set transform to 'none' if it is ready for "
            "analysis, or to 'log2' to log it and treat values of 0 or less as missing; or upload it with "
            "its scale declared.",
            code="unknown_scale",
            field="transform",
        )
    return _AUTOMATIC[scale]


def infer_scale(values: Floats) -> Scale:
    """The scale that a samples by features array appears to be on."""
    lowest = np.fmin.reduce(values, axis=0, initial=np.inf)
    highest = np.fmax.reduce(values, axis=0, initial=-np.inf)
    informative = np.flatnonzero((lowest < 0) | (highest > 0))
    inspected = values[:, _spread(informative)]
    observed = inspected[~np.isnan(inspected)]
    extremes = np.concatenate([lowest[informative], highest[informative]])
    negative = bool((extremes < 0).any())
    whole = _whole_share(extremes) == 1 and _whole_share(observed) == 1

    if len(np.unique(extremes)) <= _MAX_CODES and _are_codes(observed, whole and not negative):
        return "codes"
    # Before the rules for small values: a shallow library's counts are small too, and no log is whole.
    if whole and not negative:
        return "log" if extremes.max() < LOG_CEILING and _steadier_than_counts(inspected) else "counts"
    # A stray row, such as a trait among the features, or a mistyped cell must not decide the scale.
    few = min(3, math.ceil(len(informative) / 10))
    reaching = np.flatnonzero((highest >= LOG_CEILING) | (lowest <= -LOG_CEILING))
    candidates = values[:, _spread(reaching)]
    large = candidates >= LOG_CEILING
    abundant = np.count_nonzero(2 * large.sum(axis=0) > (~np.isnan(candidates)).sum(axis=0)) >= few
    if negative and not abundant and _centred(inspected):
        return "ratios"
    if abundant or (len(reaching) >= few and np.mean(np.abs(observed) >= LOG_CEILING) >= 0.01):
        return "unknown" if negative or _partly_logged(candidates, inspected) else "linear"
    if negative:
        return "unknown" if whole else "log"
    return "proportions" if extremes.max() <= 1 else _small_scale(inspected, highest, few)


def _small_scale(inspected: Floats, highest: Floats, few: int) -> Scale:
    """Values that are small enough to be logs are taken as logs, unless their shape says otherwise."""
    observed = inspected[~np.isnan(inspected)]
    # Estimated counts are mostly whole. Logs of small counts are too (1, 2, 3), so those are passed over.
    estimated_counts = (observed > 4).sum() >= 20 and _whole_share(observed[observed > 4]) > 0.6
    # Logs pass 25 only in mass spectrometry, where none is small. FPKM is mostly small, with a long tail.
    long_tail = np.count_nonzero(highest > 25) >= few and np.quantile(observed[observed > 0], 0.25) < 2
    return "linear" if estimated_counts or long_tail or varies_by_factors(inspected) else "log"


def varies_by_factors(values: Floats) -> bool:
    """Whether the highest features vary as unlogged amounts do: by factors, not by differences.

    Then the SD grows in step with the mean, or, where the means are alike, each feature has a long right
    tail. Only the highest features are asked, because near 0 log(x + 1) is itself close to linear.
    """
    values = values[:, _spread(np.arange(values.shape[1]))]
    counts = (~np.isnan(values)).sum(axis=0)
    varying = np.fmax.reduce(values, axis=0) > np.fmin.reduce(values, axis=0)
    values = values[:, varying & (counts >= 3) & ((values > 0).sum(axis=0) >= 0.9 * counts)]
    if values.shape[1] < 20:
        return False
    values = values[:, np.argsort(np.nanmean(values, axis=0))[-max(10, values.shape[1] // 4) :]]
    mean, sd = np.nanmean(values, axis=0), np.nanstd(values, axis=0)
    skewness = np.nanmean(((values - mean) / sd) ** 3, axis=0)
    if np.median(skewness) > 0.75 and np.median(sd / mean) > 0.3:
        return True
    if mean.max() < 3 * mean.min() or np.median(sd / mean) < 0.1:
        return False
    (slope, _), covariance = np.polyfit(np.log(mean), np.log(sd), 1, cov=True)
    return bool(slope > 0.75 and slope - 2 * np.sqrt(covariance[0, 0]) > 0.5)


def _spread(columns: Ints) -> Ints:
    return columns[:: max(1, math.ceil(len(columns) / _INSPECTED))]


def _whole_share(values: Floats) -> float:
    return np.count_nonzero(values == np.rint(values)) / len(values) if len(values) else 1.0


def _are_codes(observed: Floats, countable: bool) -> bool:
    """Few distinct values, unless they fall away from 0 as very sparse counts do."""
    distinct, times = np.unique(observed, return_counts=True)
    sparse_counts = countable and len(distinct) > 5 and bool((np.diff(times[:5]) < 0).all())
    return len(distinct) <= _MAX_CODES and not sparse_counts


def _steadier_than_counts(values: Floats) -> bool:
    """A count's variance is at least its mean. Scores and rounded logs vary less."""
    values = values[:, (~np.isnan(values)).sum(axis=0) >= 3]
    if values.shape[1] < 20:
        return False
    return bool(np.nanvar(values, axis=0, ddof=1).sum() < 0.5 * np.nanmean(values, axis=0).sum())


def _centred(values: Floats) -> bool:
    """Most means are within half an SD of 0, allowing for their own standard error."""
    counts = (~np.isnan(values)).sum(axis=0)
    near = np.nansum(values, axis=0) ** 2 < (0.2 * counts + 1) * np.nansum(values**2, axis=0)
    return bool(near.mean() > 0.6)


def _partly_logged(candidates: Floats, inspected: Floats) -> bool:
    """Some samples have the values of logs throughout, while others are mostly large."""
    if inspected.shape[1] < 20:
        return False
    half = (~np.isnan(inspected)).sum(axis=1) / 2
    never_large = ~(candidates >= LOG_CEILING).any(axis=1)
    logged = never_large & ((inspected > 2).sum(axis=1) > half)
    return bool(logged.any() and ((inspected >= LOG_CEILING).sum(axis=1) > half / 2).any())
