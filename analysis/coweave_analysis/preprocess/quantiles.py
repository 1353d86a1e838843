"""Quantile normalisation (Bolstad et al. 2003), as limma's `normalizeQuantiles`."""

import numpy as np

from coweave_analysis.arrays import Floats
from coweave_analysis.threads import in_threads


def normalise_quantiles(values: Floats) -> Floats:
    """Give every sample (row) the mean of the samples' distributions.

    Tied values share the quantile of their average rank. A sample with gaps is stretched over the whole
    range, which assumes that its values are missing at random.
    """
    grid = np.linspace(0, 1, values.shape[1])
    normalised = np.array(values, order="C")
    total, samples = np.zeros(len(grid)), 0
    for sample in normalised:
        ordered = np.sort(sample[~np.isnan(sample)])
        if len(ordered):
            complete = len(ordered) == len(grid)
            total += ordered if complete else np.interp(grid, np.linspace(0, 1, len(ordered)), ordered)
            samples += 1
    target = total / max(samples, 1)

    def assign(sample: Floats) -> None:
        seen = ~np.isnan(sample)
        _, which, ties = np.unique(sample[seen], return_inverse=True, return_counts=True)
        ranks = np.cumsum(ties) - (ties + 1) / 2
        quantiles = ranks / (len(which) - 1) if len(which) > 1 else ranks + 0.5
        sample[seen] = np.interp(quantiles, grid, target)[which]

    in_threads(assign, normalised)
    return normalised
