"""Read counts: the low-count filter, TMM (Robinson and Oshlack 2010) and log-CPM."""

import math

import numpy as np
import pandas as pd

from coweave_analysis.arrays import Bools, Floats


def expressed(counts: Floats, *, min_count: float = 10, min_share: float = 0.2) -> Bools:
    """The features with `min_count` reads, at the median library size, in `min_share` of the samples.

    The rule uses no phenotype, so it biases no later test. At least two samples must pass.
    """
    sizes = np.nansum(counts, axis=1)
    passing = counts >= (min_count * sizes / np.median(sizes))[:, None]
    return passing.sum(axis=0) >= min(len(counts), max(2, math.ceil(min_share * len(counts))))


def tmm_factors(counts: Floats) -> Floats:
    """Each sample's normalisation factor, as edgeR's `calcNormFactors`. `counts` is samples by features."""
    counts = np.ascontiguousarray(np.nan_to_num(counts[:, (counts > 0).any(axis=0)]))
    quartiles = np.quantile(counts, 0.75, axis=1) / counts.sum(axis=1)
    if np.median(quartiles) > 0:
        reference = counts[np.argmin(np.abs(quartiles - quartiles.mean()))]
    else:
        reference = counts[np.argmax(np.sqrt(counts).sum(axis=1))]
    factors = np.array([_trimmed_mean_ratio(sample, reference) for sample in counts])
    return factors / np.exp(np.log(factors).mean())


def _trimmed_mean_ratio(sample: Floats, reference: Floats) -> float:
    size, reference_size = sample.sum(), reference.sum()
    both = (sample > 0) & (reference > 0)
    sample, reference = sample[both], reference[both]
    share, reference_share = sample / size, reference / reference_size
    ratio = np.log2(share / reference_share)
    if np.abs(ratio).max(initial=0) < 1e-6:
        return 1.0
    abundance = (np.log2(share) + np.log2(reference_share)) / 2
    kept = _central(ratio, 0.3) & _central(abundance, 0.05)
    variance = ((1 - share) / sample + (1 - reference_share) / reference)[kept]
    return float(2 ** np.average(ratio[kept], weights=1 / variance)) if kept.any() else 1.0


def _central(values: Floats, trim: float) -> Bools:
    cut = math.floor(trim * len(values))
    ranks = pd.Series(values).rank().to_numpy()
    return (ranks >= cut + 1) & (ranks <= len(values) - cut)


def log_cpm(counts: Floats, factors: Floats) -> Floats:
    """log2 counts per million with a prior count of 2, as edgeR's `cpm(log = TRUE)`."""
    sizes = (np.nansum(counts, axis=1) * factors)[:, None]
    prior = 2 * sizes / sizes.mean()
    return np.log2((counts + prior) * (1e6 / (sizes + 2 * prior)))
