"""Filling gaps from the most similar features (Troyanskaya et al. 2001)."""

import numpy as np

from coweave_analysis.arrays import Floats
from coweave_analysis.stats.distances import MeanSquaredDifferences


def impute_by_neighbours(values: Floats, *, neighbours: int = 10) -> Floats:
    """`values` (samples by features, unscaled) without gaps; the same array if it has none.

    A gap takes the mean that the feature's nearest others have in that sample; failing that, the sample's
    mean over all features; and for a sample with no value at all, the feature's own mean.
    """
    gaps = np.isnan(values.T)
    incomplete = np.flatnonzero(gaps.any(axis=1))
    if not len(incomplete):
        return values
    features = np.ascontiguousarray(values.T)
    filled = features.copy()
    count = min(neighbours, len(features) - 1)
    differences = MeanSquaredDifferences(features)
    sample_means, feature_means = _observed_mean(values), _observed_mean(features)
    step = max(16, 2**20 // len(features))
    for start in range(0, len(incomplete), step):
        rows = incomplete[start : start + step]
        distances = differences[rows]
        distances[np.isnan(distances)] = np.finfo(float).max
        distances[np.arange(len(rows)), rows] = np.inf
        nearest = np.argpartition(distances, count - 1, axis=1)[:, :count]
        row, sample = np.nonzero(gaps[rows])
        estimate = _observed_mean(features[nearest[row], sample[:, None]])
        estimate = np.where(np.isnan(estimate), sample_means[sample], estimate)
        filled[rows[row], sample] = np.where(np.isnan(estimate), feature_means[rows[row]], estimate)
    return filled.T


def _observed_mean(rows: Floats) -> Floats:
    counts = (~np.isnan(rows)).sum(axis=1)
    return np.nansum(rows, axis=1) / np.where(counts > 0, counts, np.nan)
