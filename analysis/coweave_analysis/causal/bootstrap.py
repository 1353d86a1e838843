"""Mediation effects with percentile bootstrap intervals."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from coweave_analysis.arrays import Bools, Floats
from coweave_analysis.blocks import blocks
from coweave_analysis.causal.effects import Chain, Effects, Variable, chain_effects
from coweave_analysis.causal.limits import FEATURES_PER_BLOCK, STACK_CELLS, bootstrap_bytes
from coweave_analysis.causal.weights import Weights
from coweave_analysis.progress import Run
from coweave_analysis.shards import Batch, Values, shardable
from coweave_analysis.stats.components import standardise
from coweave_analysis.threads import in_threads

#: Newton's last step in an estimate and in a resample, whose error need only be far below the sampling error.
_EXACT, _RESAMPLED = 1e-7, 5e-3
#: About how many times longer a feature takes with a binary target than with a continuous one.
_LOGISTIC_COST = 6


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


def mediate(chain: Chain, values: Floats, counts: Floats) -> Mediation:
    """Estimate the effects through each feature of `values` (samples by features, without gaps).

    All features share the resamples in `counts`. One whose estimate needed the penalty has it in every
    resample, so that its interval describes the same estimator.
    """
    return mediate_groups([({"only": chain}, values)], counts, Run().spread)[0]["only"]


def mediate_groups(
    groups: Sequence[tuple[Mapping[str, Chain], Floats]],
    counts: Floats,
    spread: Callable[[Batch], list[Values]],
) -> list[dict[str, Mediation]]:
    """`mediate` for each chain of each group of features, with all their bootstraps as one batch."""
    pieces: list[Values] = []
    plans = []
    for group, (chains, values) in enumerate(groups):
        features = np.ascontiguousarray(standardise(values).T)
        original, plain = np.ones((1, len(values))), np.zeros(len(features), bool)
        for name, chain in chains.items():
            point = chain_effects(chain, features, original, penalise=plain, tolerance=_EXACT)
            first = len(pieces)
            pieces += [
                _chain_values(chain) | {"features": features[block], "penalise": point.penalised[0, block]}
                for block in blocks(len(features), 1, FEATURES_PER_BLOCK)
            ]
            plans.append((group, name, point, slice(first, len(pieces))))
    n_columns = max((len(piece["confounders"]) + 2 for piece in pieces), default=0)
    costs = [len(piece["features"]) * (_LOGISTIC_COST if piece["target_binary"] else 1) for piece in pieces]
    needed = bootstrap_bytes(len(counts), counts.shape[1], n_columns)
    results = spread(Batch(_bootstrap_block, {"counts": counts}, pieces, needed, costs))
    found: list[dict[str, Mediation]] = [{} for _ in groups]
    for group, name, point, own in plans:
        found[group][name] = _assemble(point, results[own])
    return found


@shardable
def _bootstrap_block(shared: Values, piece: Values) -> Values:
    """The intervals of one block of features in one chain."""
    source, target = (
        Variable(piece[end], piece[f"{end}_binary"], piece[f"{end}_unit"]) for end in ("source", "target")
    )
    chain = Chain(source, target, piece["confounders"], piece["interaction"], piece["weight_cap"])
    *draws, penalised = resampled_effects(chain, piece["features"], shared["counts"], piece["penalise"])
    usable, n_features = penalised.shape
    intervals, shares = np.full((2, 2, n_features), np.nan), np.zeros(n_features)
    if usable:
        intervals[:] = [_percentile_interval(effect) for effect in draws]
        shares = penalised.mean(axis=0)
    return {"intervals": intervals, "shares": shares, "usable": usable}


def _chain_values(chain: Chain) -> dict[str, Any]:
    values = dict(vars(chain))
    for name, end in (("source", chain.source), ("target", chain.target)):
        values |= {name: end.values, f"{name}_binary": end.binary, f"{name}_unit": end.unit}
    return values


def _assemble(point: Effects, results: Sequence[Values]) -> Mediation:
    intervals = np.concatenate([result["intervals"] for result in results], axis=-1)
    return Mediation(
        indirect=Estimate(point.indirect[0], *intervals[0]),
        direct=Estimate(point.direct[0], *intervals[1]),
        penalised=point.penalised[0],
        penalised_share=np.concatenate([result["shares"] for result in results]),
        weights=point.weights,
        usable_resamples=results[0]["usable"],
    )


def _percentile_interval(draws: Floats) -> Floats:
    # A vectorised sort, and then selection in sorted rows, is several times faster than selection alone.
    ordered = np.sort(np.ascontiguousarray(draws.T))
    return np.quantile(ordered, [0.025, 0.975], axis=1, overwrite_input=True)
