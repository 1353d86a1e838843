"""Compiled loops of correlation: scores whose dot product is the coefficient, and pairs with gaps.

Every measure is a dot product of unit-length scores. Where one feature has a gap, the other's mean, ranks or
median must be found again without that sample. Arrays here are features by samples.
"""

import numpy as np

from coweave_analysis.arrays import Floats, Ints
from coweave_analysis.network.compiled import helper, kernel

PEARSON, SPEARMAN, BICOR, STRICT_BICOR = range(4)

#: Values with gaps as 0; 1 for each gap; the samples in order of value, gaps last; the values in that order;
#: the number of values; and scores.
Features = tuple[Floats, Ints, Ints, Floats, Ints, Floats]
_FEATURES = "Tuple((f8[:, ::1], u1[:, ::1], u4[:, ::1], f8[:, ::1], i8[::1], f8[:, ::1]))"


@helper
def _quantile(ascending: Floats, count: int, share: float) -> float:
    position = share * (count - 1)
    below = int(position)
    return ascending[below] + (position - below) * (ascending[min(below + 1, count - 1)] - ascending[below])


@helper
def _ranked_deviation(ascending: Floats, count: int, centre: float, rank: int) -> float:
    """The `rank`-th smallest distance from `centre`: the nearest values are a window, found by bisection."""
    low, high = 0, count - rank - 1
    while low < high:
        middle = (low + high) // 2
        if centre - ascending[middle] > ascending[middle + rank + 1] - centre:
            low = middle + 1
        else:
            high = middle
    return max(centre - ascending[low], ascending[low + rank] - centre)


@helper
def _rank(kept: Floats, samples: Ints, count: int, out: Floats) -> None:
    out[:] = 0
    start = 0
    while start < count:
        stop = start + 1
        while stop < count and kept[stop] == kept[start]:
            stop += 1
        for position in range(start, stop):
            out[samples[position]] = (start + stop - count) / 2
        start = stop


@helper
def _score(
    features: Features,
    i: int,
    dropped: Ints,
    method: int,
    outlier_share: float,
    kept: Floats,
    samples: Ints,
    out: Floats,
) -> float:
    """Write feature i's unscaled scores without the `dropped` samples, and return their squared length."""
    values, gaps, order, ascending, counts, _ = features
    count = 0
    for position in range(counts[i]):
        sample = order[i, position]
        kept[np.uint64(count)], samples[np.uint64(count)] = ascending[i, position], sample
        count += 1 - dropped[sample]
    if count < 2 or kept[0] == kept[count - 1]:
        return 0.0
    if method == SPEARMAN:
        _rank(kept, samples, count, out)
    else:
        centre = mad = below = above = 0.0
        if method != PEARSON:
            centre = _quantile(kept, count, 0.5)
            mad = _ranked_deviation(kept, count, centre, (count - 1) // 2)
            mad = (mad + _ranked_deviation(kept, count, centre, count // 2)) / 2
        if mad > 0:
            below = above = 1 / (9 * mad)
            if outlier_share < 1:
                below /= max(1, 2 * below * (centre - _quantile(kept, count, outlier_share)))
                above /= max(1, 2 * above * (_quantile(kept, count, 1 - outlier_share) - centre))
        elif method == STRICT_BICOR:
            return 0.0
        else:
            centre = kept[:count].mean()
        for sample in range(len(out)):
            deviation = values[i, sample] - centre
            scaled = deviation * (below if deviation < 0 else above)
            root = 1 - scaled * scaled
            usable = (root > 0) & ((gaps[i, sample] | dropped[sample]) == 0)
            out[sample] = deviation * root * root if usable else 0.0
    return _dot(out, out)


@helper
def _dot(first: Floats, second: Floats) -> float:
    total = 0.0
    for sample in range(len(first)):
        total += first[sample] * second[sample]
    return total


@kernel(f"void({_FEATURES}, i8, f8)")
def fill_scores(features: Features, method: int, outlier_share: float) -> None:
    """Each feature's unit-length scores on its own samples; NaN for a feature without spread."""
    scores = features[5]
    n = scores.shape[1]
    kept, samples, nothing = np.empty(n), np.empty(n, np.uint32), np.zeros(n, np.uint8)
    for i in range(len(scores)):
        length = _score(features, i, nothing, method, outlier_share, kept, samples, scores[i])
        factor = 1 / np.sqrt(length) if length > 0 else np.nan
        for sample in range(n):
            scores[i, sample] *= factor


@helper
def _without(features: Features, i: int, other: Features, j: int) -> tuple[int, float, float]:
    """How many of feature i's values lie in j's gaps, and the sum and sum of squares of those scores."""
    gaps, scores, order, counts = features[1], features[5], other[2], other[4]
    lost, total, squares = 0, 0.0, 0.0
    for position in range(np.uint64(counts[j]), np.uint64(order.shape[1])):
        sample = order[j, position]
        lost += 1 - gaps[i, sample]
        total += scores[i, sample]
        squares += scores[i, sample] ** 2
    return lost, total, squares


@kernel(f"void(real[:, ::1], {_FEATURES}, {_FEATURES}, i8, i8, b1, i8, f8)")
def mend_pairs(
    out: Floats,
    rows: Features,
    columns: Features,
    start: int,
    stop: int,
    upper: bool,
    method: int,
    outlier_share: float,
) -> None:
    """Turn dot products of scores into correlations on each pair's own samples, in rows `start` to `stop`."""
    n = rows[0].shape[1]
    kept, samples, first, second = np.empty(n), np.empty(n, np.uint32), np.empty(n), np.empty(n)
    tile = max(8, 4096 // n)
    for left in range(start if upper else 0, out.shape[1], tile):
        for i in range(start, stop):
            for j in range(max(left, i + 1) if upper else left, min(left + tile, out.shape[1])):
                if rows[4][i] == n and columns[4][j] == n:
                    continue
                lost_i, total_i, squares_i = _without(rows, i, columns, j)
                lost_j, total_j, squares_j = _without(columns, j, rows, i)
                if method == PEARSON:
                    share = 1 / (rows[4][i] - lost_i)
                    length_i = 1 - squares_i - total_i * total_i * share
                    length_j = 1 - squares_j - total_j * total_j * share
                    # The shortcut cancels when the shared samples hold little of a feature's variance.
                    if length_i > 0.05 and length_j > 0.05:
                        out[i, j] = (out[i, j] - total_i * total_j * share) / np.sqrt(length_i * length_j)
                        continue
                length_i, length_j, scores_i, scores_j = 1.0, 1.0, rows[5][i], columns[5][j]
                if lost_i:
                    scores_i = first
                    length_i = _score(rows, i, columns[1][j], method, outlier_share, kept, samples, first)
                if lost_j:
                    scores_j = second
                    length_j = _score(columns, j, rows[1][i], method, outlier_share, kept, samples, second)
                length = length_i * length_j
                out[i, j] = _dot(scores_i, scores_j) / np.sqrt(length) if length > 0 else np.nan
