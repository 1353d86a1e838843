"""Compiled loops of correlation: scores whose dot product is the coefficient, and pairs with gaps.

Every measure is a dot product of unit-length scores. Where one feature has a gap, the other's mean, ranks or
median must be found again without that sample. Arrays here are features by samples.
"""

import numpy as np

from coweave_analysis.arrays import Floats, Ints
from coweave_analysis.network.compiled import helper, kernel

PEARSON, SPEARMAN, BICOR, STRICT_BICOR = range(4)

#: Centred values (for Spearman, centred ranks) with gaps as 0; scores; 1 for each value that is present; the
#: samples in order of value, gaps last; the centred values in that order; and the number of values.
Features = tuple[Floats, Floats, Ints, Ints, Floats, Ints]
_FEATURES = "Tuple((real[:, ::1], real[:, ::1], u1[:, ::1], u4[:, ::1], f8[:, ::1], i8[::1]))"
#: The method, and bicor's largest share of outliers.
Measure = tuple[int, float]
_MEASURE = "Tuple((i8, f8))"


@helper
def _quantile(ascending: Floats, count: int, share: float) -> float:
    position = share * (count - 1)
    below = int(position)
    return ascending[below] + (position - below) * (ascending[min(below + 1, count - 1)] - ascending[below])


@helper
def _median_deviation(ascending: Floats, count: int, centre: float) -> float:
    """The half of the values that is nearest to `centre` forms a window, which bisection finds."""
    width = (count + 1) // 2
    low, length = 0, count - width + 1
    while length > 1:
        half = length // 2
        edge = np.uint64(low + half - 1)
        low += half * (centre - ascending[edge] > ascending[edge + np.uint64(width)] - centre)
        length -= half
    inside = max(centre - ascending[low], ascending[low + width - 1] - centre)
    if count % 2:
        return inside
    left = centre - ascending[low - 1] if low else np.inf
    right = ascending[low + width] - centre if low + width < count else np.inf
    return (inside + min(left, right)) / 2


@helper
def _rank_scores(own: Features, i: int, other: Features, j: int, out: Floats) -> None:
    """Each sample that leaves moves the centred ranks above it down by a half, and those below it up."""
    ranks, present, order, counts = own[0], own[2], other[3], other[5]
    half, zero = out.dtype.type(0.5), out.dtype.type(0)
    for sample in range(len(out)):
        out[sample] = ranks[i, sample]
    for gap in order[j, counts[j] :]:
        if present[i, gap]:
            gone = ranks[i, gap]
            for sample in range(len(out)):
                rank = ranks[i, sample]
                out[sample] += (half if rank < gone else zero) - (half if rank > gone else zero)


@helper
def _weighted_scores(
    own: Features, i: int, wanted: Ints, measure: Measure, kept: Floats, out: Floats
) -> None:
    """Deviations from the mean, or from the median with Tukey's biweight; all 0 if there is no spread."""
    values, _, _, order, ascending, counts = own
    method, share = measure
    count = 0
    for position in range(counts[i]):
        if wanted[order[i, position]]:
            kept[np.uint64(count)] = ascending[i, position]
            count += 1
    centre = below = above = scale = 0.0
    if count > 1 and kept[0] < kept[count - 1]:
        centre = _quantile(kept, count, 0.5)
        mad = 0.0 if method == PEARSON else _median_deviation(kept, count, centre)
        if mad > 0:
            below = above = scale = 1 / (9 * mad)
            if share < 1:
                below /= max(1, 2 * below * (centre - _quantile(kept, count, share)))
                above /= max(1, 2 * above * (_quantile(kept, count, 1 - share) - centre))
        elif method != STRICT_BICOR:
            centre, scale = kept[:count].mean(), 1 / (kept[count - 1] - kept[0])
    real = out.dtype.type
    middle, low, high, unit, one, zero = real(centre), real(below), real(above), real(scale), real(1), real(0)
    for sample in range(len(out)):
        deviation = values[i, sample] - middle
        scaled = deviation * (low if deviation < zero else high)
        root = one - scaled * scaled
        root = root if root > zero else zero
        out[sample] = deviation * unit * root * root


@helper
def _rescore(
    own: Features, i: int, other: Features, j: int, measure: Measure, kept: Floats, out: Floats
) -> None:
    """Feature i's unscaled scores on the samples that it shares with j. The others mean nothing."""
    if measure[0] == SPEARMAN:
        _rank_scores(own, i, other, j, out)
    else:
        _weighted_scores(own, i, other[2][j], measure, kept, out)


@helper
def _cosine(first: Floats, second: Floats, in_first: Ints, in_second: Ints) -> float:
    product = first_length = second_length = zero = first.dtype.type(0)
    for sample in range(len(first)):
        x, y, shared = first[sample], second[sample], in_first[sample] & in_second[sample]
        x, y = (x, y) if shared else (zero, zero)
        product += x * y
        first_length += x * x
        second_length += y * y
    return product / np.sqrt(np.float64(first_length) * second_length)


@kernel(f"void({_FEATURES.replace('real', 'f8')}, {_MEASURE}, f8[::1])", allocates=False)
def fill_scores(features: Features, measure: Measure, kept: Floats) -> None:
    """Each feature's unscaled scores on its own samples. `kept` is scratch space, one number per sample."""
    for i in range(len(features[1])):
        _rescore(features, i, features, i, measure, kept, features[1][i])


@helper
def _in_gaps(own: Features, i: int, other: Features, j: int) -> tuple[int, float, float]:
    """How many of feature i's values lie in j's gaps, and the sum and sum of squares of those scores."""
    scores, present, order, counts = own[1], own[2], other[3], other[5]
    lost, total, squares = 0, 0.0, 0.0
    for gap in order[j, counts[j] :]:
        lost += present[i, gap]
        total += scores[i, gap]
        squares += np.float64(scores[i, gap]) ** 2
    return lost, total, squares


@kernel(
    f"void(real[:, ::1], {_FEATURES}, {_FEATURES}, i8, i8, b1, {_MEASURE}, f8[::1], real[:, ::1])",
    allocates=False,
)
def mend_pairs(
    out: Floats,
    rows: Features,
    columns: Features,
    start: int,
    stop: int,
    upper: bool,
    measure: Measure,
    kept: Floats,
    scratch: Floats,
) -> None:
    """Turn dot products of scores into correlations on each pair's own samples, in rows `start` to `stop`."""
    n = len(kept)
    tile = max(8, 4096 // n)
    for left in range(start if upper else 0, out.shape[1], tile):
        for i in range(start, stop):
            for j in range(max(left, i + 1) if upper else left, min(left + tile, out.shape[1])):
                if rows[5][i] == n and columns[5][j] == n:
                    continue
                lost_i, total_i, squares_i = _in_gaps(rows, i, columns, j)
                lost_j, total_j, squares_j = _in_gaps(columns, j, rows, i)
                if measure[0] == PEARSON:
                    share = 1 / (rows[5][i] - lost_i)
                    length_i = 1 - squares_i - total_i * total_i * share
                    length_j = 1 - squares_j - total_j * total_j * share
                    # The shortcut cancels when the shared samples hold little of a feature's variance.
                    if length_i > 0.05 and length_j > 0.05:
                        out[i, j] = (out[i, j] - total_i * total_j * share) / np.sqrt(length_i * length_j)
                        continue
                first, second = scratch[0] if lost_i else rows[1][i], scratch[1] if lost_j else columns[1][j]
                if lost_i:
                    _rescore(rows, i, columns, j, measure, kept, first)
                if lost_j:
                    _rescore(columns, j, rows, i, measure, kept, second)
                out[i, j] = _cosine(first, second, rows[2][i], columns[2][j])
