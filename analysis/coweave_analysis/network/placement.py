"""The PAM stage of the tree cut: giving unassigned features to the nearest module."""

from typing import NamedTuple

import numpy as np

from coweave_analysis.arrays import Bools, Floats, Ints
from coweave_analysis.network.compiled import kernel
from coweave_analysis.network.symmetric import over_rows


class Unplaced(NamedTuple):
    #: Per feature. Unassigned features with one number are placed together or not at all.
    groups: Ints
    #: Features by modules: where each may go.
    allowed: Bools


@kernel("void(real[:, ::1], i8[::1], u8[::1], i8[::1], f8[:, ::1], i8, i8)")
def _sum_by_module(
    similarity: Floats, labels: Ints, members: Ints, bounds: Ints, sums: Floats, start: int, stop: int
) -> None:
    """A member's summed similarity to its own module, and an unassigned feature's to every module."""
    for i in range(start, stop):
        for module in range(sums.shape[1]):
            if labels[i] == 0 or labels[i] == module + 1:
                total = 0.0
                for j in members[bounds[module] : bounds[module + 1]]:
                    total += similarity[i, j]
                sums[i, module] = total


def place_unassigned(similarity: Floats, labels: Ints, unplaced: Unplaced, reach: float) -> Ints:
    """Labels after each group has joined its nearest module, if that is within its diameter or `reach`."""
    counts = np.bincount(labels)
    sizes, sums = counts[1:], np.zeros((len(labels), len(counts) - 1))
    members, bounds = np.argsort(labels, kind="stable").astype(np.uint64), counts.cumsum()
    over_rows(lambda *band: _sum_by_module(similarity, labels, members, bounds, sums, *band), len(labels))

    loosest = np.array([sums[labels == module + 1, module].min() for module in range(len(sizes))])
    diameters = 1 - (loosest - 1) / (sizes - 1)

    loose = np.flatnonzero(labels == 0)
    _, first, group, group_sizes = np.unique(
        unplaced.groups[loose], return_index=True, return_inverse=True, return_counts=True
    )
    totals = np.zeros((len(first), len(sizes)))
    np.add.at(totals, group, sums[loose])
    distances = np.where(unplaced.allowed[loose[first]], 1 - totals / np.outer(group_sizes, sizes), np.inf)
    nearest = distances.argmin(axis=1)
    joins = distances.min(axis=1) < np.maximum(diameters[nearest], reach)
    placed = labels.copy()
    placed[loose] = np.where(joins, nearest + 1, 0)[group]
    return placed
