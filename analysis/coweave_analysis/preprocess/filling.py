"""Filling gaps in a matrix. Arrays are samples by features; every sample and feature has some value."""

from collections.abc import Iterator

import numpy as np

from coweave_analysis.arrays import Floats, Ints
from coweave_analysis.blocks import blocks
from coweave_analysis.filtering import observed_median
from coweave_analysis.network.imputation import impute_by_neighbours
from coweave_analysis.stats.components import principal_components
from coweave_analysis.threads import in_threads

#: Neighbours are sought among all features while that takes at most this many comparisons.
_EXACT_PAIRS = 10**8
#: Otherwise among groups of similar features, of at most this size. R's `impute.knn` uses 1,500.
_GROUP = 1500


def by_median(values: Floats) -> Floats:
    filled = values.copy(order="K")
    for block in blocks(values.shape[1], len(values)):
        piece = filled[:, block]
        gaps = np.isnan(piece)
        np.copyto(piece, observed_median(piece, len(piece) - gaps.sum(axis=0)), where=gaps)
    return filled


def by_low_draws(values: Floats, shift: float, width: float, rng: np.random.Generator) -> Floats:
    """Draws from a narrow normal below each sample's values (Tyanova et al. 2016)."""
    filled = values.copy()
    for sample in filled:
        gaps = np.isnan(sample)
        seen = sample[~gaps]
        sd = seen.std(ddof=min(1, len(seen) - 1))
        sample[gaps] = rng.normal(seen.mean() - shift * sd, width * sd, gaps.sum())
    return filled


def by_neighbours(values: Floats, neighbours: int) -> Floats:
    """The mean of each feature's nearest others, in time that grows no faster than a large matrix."""
    if int(np.isnan(values).any(axis=0).sum()) * values.shape[1] <= _EXACT_PAIRS:
        return impute_by_neighbours(values, neighbours=neighbours)
    filled = by_median(values)

    def fill(group: Ints) -> None:
        filled[:, group] = impute_by_neighbours(values[:, group], neighbours=neighbours)

    in_threads(fill, list(_similar_groups(filled, np.arange(values.shape[1]))))
    return filled


def _similar_groups(values: Floats, features: Ints) -> Iterator[Ints]:
    """Halve the features, again and again, along the direction in which they differ most."""
    if len(features) <= _GROUP:
        yield features
        return
    some = values[:, features[:: len(features) // 500]]
    direction = principal_components(some - some.mean(axis=1, keepdims=True), 1).vectors[:, 0]
    along = np.concatenate(
        [direction @ values[:, features[block]] for block in blocks(len(features), len(values))]
    )
    for half in np.array_split(np.argsort(along, kind="stable"), 2):
        yield from _similar_groups(values, features[np.sort(half)])
