"""Mediation effects with percentile bootstrap intervals."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from coweave_analysis.arrays import Bools, Floats
from coweave_analysis.blocks import blocks
from coweave_analysis.causal.effects import Chain, chain_effects
from coweave_analysis.causal.limits import FEATURES_PER_BLOCK, STACK_CELLS
from coweave_analysis.causal.weights import Weights
from coweave_analysis.progress import Advance
from coweave_analysis.stats.components import standardise
from coweave_analysis.threads import in_threads

#: Newton's last step in an estimate and in a resample, whose error need only be far below the sampling error.
_EXACT, _RESAMPLED = 1e-7, 5e-3


class Estimate(NamedTuple):
    """Per feature: an effect and its 95% interval."""

    value: Floats
    low: Floats
    high: Floats

    @property
    def excludes_zero(self) -> Bools:
        return (self.low > 0) | (self.high < 0)


@dataclass(frozen=True, eq=False)
class Mediation:
    """One direction's results for a module's features."""

    indirect: Estimate
    direct: Estimate
    #: Per feature: the estimate needed the penalty; and the share of resamples that did.
    penalised: Bools
    penalised_share: Floats
    #: Of the original samples, as one resample.
    weights: Weights
    #: The resamples in which both ends of the chain varied.
    usable_resamples: int


def resample_counts(seed: int, resamples: range, n_samples: int) -> Floats:
    """Resamples by samples: how often each was drawn. Resample r depends only on the seed and r."""
    counts = np.empty((len(resamples), n_samples))
    for row, resample in zip(counts, resamples, strict=True):
        rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(resample,)))
        row[:] = np.bincount(rng.integers(n_samples, size=n_samples), minlength=n_samples)
    return counts


def resampled_effects(
    chain: Chain, features: Floats, counts: Floats, penalise: Bools
) -> tuple[Floats, Floats, Bools]:
    """Indirect effects, direct effects and use of the penalty, each usable resamples by features.

    The results for any split of `counts` concatenate to the same numbers, bit for bit.
    """
    width = (len(chain.confounders) + 2) * (counts.shape[1] + len(features))
    stacks = in_threads(
        lambda stack: chain_effects(chain, features, counts[stack], penalise=penalise, tolerance=_RESAMPLED)[
            :3
        ],
        blocks(len(counts), width, STACK_CELLS),
    )
    indirect, direct, penalised = map(np.concatenate, zip(*stacks, strict=True))
    return indirect, direct, penalised


def mediate(chain: Chain, values: Floats, counts: Floats, advance: Advance = lambda done: None) -> Mediation:
    """Estimate the effects through each feature of `values` (samples by features, without gaps).

    All features share the resamples in `counts`. One whose estimate needed the penalty has it in every
    resample, so that its interval describes the same estimator.
    """
    n_samples, n_features = values.shape
    features = np.ascontiguousarray(standardise(values).T)
    original = np.ones((1, n_samples))
    point = chain_effects(chain, features, original, penalise=np.zeros(n_features, bool), tolerance=_EXACT)
    intervals, shares = np.full((2, 2, n_features), np.nan), np.zeros(n_features)
    for block in blocks(n_features, 1, FEATURES_PER_BLOCK):
        *draws, penalised = resampled_effects(chain, features[block], counts, point.penalised[0, block])
        if len(penalised):
            intervals[:, :, block] = [_percentile_interval(effect) for effect in draws]
            shares[block] = penalised.mean(axis=0)
        advance(block.stop / n_features)
    return Mediation(
        indirect=Estimate(point.indirect[0], *intervals[0]),
        direct=Estimate(point.direct[0], *intervals[1]),
        penalised=point.penalised[0],
        penalised_share=shares,
        weights=point.weights,
        usable_resamples=len(penalised),
    )


def _percentile_interval(draws: Floats) -> Floats:
    # A vectorised sort, and then selection in sorted rows, is several times faster than selection alone.
    ordered = np.sort(np.ascontiguousarray(draws.T))
    return np.quantile(ordered, [0.025, 0.975], axis=1, overwrite_input=True)
