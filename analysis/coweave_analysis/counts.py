"""Read counts: the low-count filter, TMM (Robinson and Oshlack 2010), log-CPM and TPM.

Arrays are samples by features. A missing count adds nothing to its library and stays missing.
"""

import math

import numpy as np

from coweave_analysis.arrays import Bools, Floats
from coweave_analysis.threads import in_threads

MIN_COUNT = 10
MIN_SHARE = 0.2


def expressed(counts: Floats, *, min_count: float = MIN_COUNT, min_share: float = MIN_SHARE) -> Bools:
    """The features with `min_count` reads, at the median library size, in `min_share` of the samples.

    The rule uses no phenotype, so it biases no later test. At least two samples must pass.
    """
    sizes = library_sizes(counts)
    passing = counts >= (min_count * sizes / np.median(sizes))[:, None]
    needed = math.ceil(round(min_share * len(counts), 9))
    return passing.sum(axis=0) >= min(len(counts), max(2, needed))


def library_sizes(counts: Floats) -> Floats:
    return counts.sum(axis=1, where=~np.isnan(counts))


def tmm_factors(counts: Floats) -> Floats:
    """Each sample's normalisation factor, as edgeR's `calcNormFactors`."""
    counts = np.ascontiguousarray(np.compress((counts > 0).any(axis=0), counts, axis=1))
    np.nan_to_num(counts, copy=False)
    quartiles = np.array([np.quantile(sample, 0.75) for sample in counts]) / counts.sum(axis=1)
    if np.median(quartiles) > 0:
        reference = counts[np.argmin(np.abs(quartiles - quartiles.mean()))]
    else:
        reference = counts[np.argmax([np.sqrt(sample).sum() for sample in counts])]
    factors = np.array(in_threads(lambda sample: _trimmed_mean_ratio(sample, reference), counts))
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
    """Those whose average rank survives trimming both ends. Only ties at the two cuts need a rank."""
    cut = math.floor(trim * len(values))
    low, high = np.sort(values)[[cut, -1 - cut]]
    kept = (values > low) & (values < high)
    for edge in (low, high):
        tied = values == edge
        rank = np.count_nonzero(values < edge) + (np.count_nonzero(tied) + 1) / 2
        if cut + 1 <= rank <= len(values) - cut:
            kept |= tied
    return kept


def log_cpm(counts: Floats, factors: Floats) -> Floats:
    """log2 counts per million with a prior count of 2, as edgeR's `cpm(log = TRUE)`."""
    sizes = (library_sizes(counts) * factors)[:, None]
    prior = 2 * sizes / sizes.mean()
    values = counts + prior
    values *= 1e6 / (sizes + 2 * prior)
    return np.log2(values, out=values)


def tpm(counts: Floats, lengths: Floats) -> Floats:
    """Transcripts per million (Wagner et al. 2012), from each feature's length."""
    rates = counts / lengths
    rates *= 1e6 / library_sizes(rates)[:, None]
    return rates
