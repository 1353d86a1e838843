"""Choosing the features and samples that are fit to analyse. Arrays are samples by features."""

from typing import Literal

import numpy as np

from coweave_analysis.arrays import Bools, Floats, Ints
from coweave_analysis.blocks import blocks

_MIN_VALUES = 4


def spread(values: Floats, measure: Literal["sd", "mad"] = "sd") -> Floats:
    """Each feature's SD or unscaled MAD, ignoring gaps; 0 with fewer than two values."""
    result = np.zeros(values.shape[1])
    for columns in blocks(len(result), len(values), 2**16):
        block = values[:, columns]
        counts = (~np.isnan(block)).sum(axis=0)
        if measure == "mad":
            found = observed_median(np.abs(block - observed_median(block, counts)), counts)
        else:
            deviations = block - np.nansum(block, axis=0) / np.maximum(counts, 1)
            found = np.sqrt(np.nansum(deviations**2, axis=0) / np.maximum(counts - 1, 1))
        result[columns] = np.where(counts > 1, found, 0)
    return result


def observed_median(block: Floats, counts: Ints) -> Floats:
    # Gaps sort last. This is many times faster than `nanmedian`, and silent on an empty feature.
    middle = np.stack([np.maximum(counts - 1, 0) // 2, counts // 2])
    return np.take_along_axis(np.sort(block, axis=0), middle, axis=0).mean(axis=0)


def most_variable(values: Floats, count: int | None, measure: Literal["sd", "mad"] = "sd") -> Ints:
    """The positions of the `count` most variable features, in their input order; all for None."""
    if count is None or count >= values.shape[1]:
        return np.arange(values.shape[1])
    return np.sort(np.argsort(-spread(values, measure), kind="stable")[:count])


def largest_size(values: Floats) -> float:
    """The largest absolute value, ignoring gaps."""
    return max(np.fmax.reduce(values, None, initial=0), -np.fmin.reduce(values, None, initial=0))


def good_samples_features(values: Floats) -> tuple[Bools, Bools]:
    """Which samples and which features stay, as WGCNA's `goodSamplesGenes`.

    Either goes when half or more of it is missing or it has under four values; a feature also when constant.
    """
    present = ~np.isnan(values)
    largest = largest_size(values)
    samples, features = np.ones(len(values), bool), np.ones(values.shape[1], bool)
    while samples.any():
        varying = spread(values if samples.all() else values[samples]) > 1e-10 * largest
        features &= varying & _mostly_present(present[samples].sum(axis=0), samples.sum())
        if features.sum() < _MIN_VALUES:
            break
        staying = samples & _mostly_present((present & features).sum(axis=1), features.sum())
        if (staying == samples).all():
            break
        samples = staying
    return samples, features


def _mostly_present(counts: Ints, out_of: np.integer) -> Bools:
    return (2 * counts > out_of) & (counts >= _MIN_VALUES)
