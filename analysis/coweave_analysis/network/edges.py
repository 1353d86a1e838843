"""The strongest edges inside a module."""

import heapq

import numpy as np

from coweave_analysis.arrays import Floats, Ints
from coweave_analysis.network.compiled import kernel


@kernel("List(Tuple((f8, i8, i8)))(real[:, ::1], u8[::1], i8)")
def _strongest(overlap: Floats, members: Ints, count: int) -> list[tuple[float, int, int]]:
    heap = [(-1.0, 0, 0)] * count
    weakest = -1.0
    for i in range(len(members)):
        row, later = overlap[members[i]], members[i + 1 :]
        for j in range(len(later)):
            if row[later[j]] > weakest:
                heapq.heapreplace(heap, (np.float64(row[later[j]]), i, i + 1 + j))
                weakest = heap[0][0]
    return heap


def strongest_edges(overlap: Floats, members: Ints, count: int) -> tuple[Ints, Floats]:
    """The `count` strongest pairs in order, as rows of two positions in `members`, and their overlap."""
    count = min(count, len(members) * (len(members) - 1) // 2)
    found = np.reshape(_strongest(overlap, members.astype(np.uint64), count) if count else [], (-1, 3))
    found = found[np.lexsort((found[:, 2], found[:, 1], -found[:, 0]))]
    return found[:, 1:].astype(int), found[:, 0]
