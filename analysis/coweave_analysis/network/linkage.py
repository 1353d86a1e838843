"""Average linkage by the nearest-neighbour chain (Müllner 2011), on a similarity that is left intact.

A single feature reads its row of the similarity. Only a cluster needs a row of its own, held in float64 so
that repeated averaging adds no error, and few clusters are alive at one time.
"""

import numpy as np

from coweave_analysis.arrays import Floats, Ints
from coweave_analysis.network.compiled import helper, kernel

_BLOCK = 256


@helper
def _best_single(bits: Ints, masks: Ints) -> int:
    """The first position of the largest unmasked value.

    Floats that are not negative sort as their bits do, and a maximum of integers vectorises.
    """
    best, best_left = bits.dtype.type(-1), -1
    for left in range(0, len(bits), _BLOCK):
        block, mask, largest = bits[left : left + _BLOCK], masks[left : left + _BLOCK], bits.dtype.type(-1)
        for j in range(len(block)):
            largest = max(largest, bits.dtype.type(block[j] | bits.dtype.type(mask[j])))
        if largest > best:
            best, best_left = largest, left
    if best_left >= 0:
        for j in range(best_left, len(bits)):
            if bits[j] == best and not masks[j]:
                return j
    return -1


@helper
def _blend(first: Floats, second: Floats, share: float, out: Floats) -> None:
    for j in range(len(out)):
        out[j] = share * first[j] + (1 - share) * second[j]


@kernel("void(real[:, ::1], bits[:, ::1], f8[:, ::1], i8[:, ::1], f8[::1])")
def _chain(similarity: Floats, bits: Ints, rows: Floats, pairs: Ints, levels: Floats) -> None:
    size = len(similarity)
    row_bits = rows.view(np.int64)
    masks = np.zeros(size, np.int8)  # all bits set for a feature that is no longer single
    counts, slots = np.ones(size), np.full(size, -1)  # a cluster goes by the index of one of its features
    clusters, n_clusters = np.empty(len(rows), np.int64), 0
    free, n_free = np.arange(len(rows))[::-1].copy(), len(rows)
    chain, length = np.zeros(size, np.int64), 1
    across = np.empty(len(rows))

    def between(a: int, b: int) -> float:
        if slots[a] >= 0:
            return rows[slots[a], b]
        return rows[slots[b], a] if slots[b] >= 0 else np.float64(similarity[a, b])

    for join in range(size - 1):
        while True:
            a = chain[length - 1]
            if slots[a] >= 0:
                b = _best_single(row_bits[slots[a]], masks)
            else:
                masks[a] = -1
                b = _best_single(bits[a], masks)
                masks[a] = 0
            level = between(a, b) if b >= 0 else -1.0
            for other in clusters[:n_clusters]:
                if other != a and between(a, other) > level:
                    b, level = other, between(a, other)
            if length > 1 and between(a, chain[length - 2]) >= level:
                b = chain[length - 2]
                break
            chain[length] = b
            length += 1
        pairs[join, 0], pairs[join, 1], levels[join] = a, b, level
        if slots[a] < 0:
            a, b = b, a
        share = counts[a] / (counts[a] + counts[b])
        for position in range(n_clusters):
            other = clusters[position]
            across[position] = share * between(a, other) + (1 - share) * between(b, other)
        if slots[a] < 0:
            n_free -= 1
            _blend(similarity[a], similarity[b], share, rows[free[n_free]])
            slots[a], clusters[n_clusters] = free[n_free], a
            n_clusters += 1
        elif slots[b] < 0:
            _blend(rows[slots[a]], similarity[b], share, rows[slots[a]])
        else:
            _blend(rows[slots[a]], rows[slots[b]], share, rows[slots[a]])
            free[n_free] = slots[b]
            n_free += 1
        kept = 0
        for position in range(n_clusters):
            other = clusters[position]
            if other != b:
                clusters[kept] = other
                kept += 1
                if other != a:
                    rows[slots[a], other] = rows[slots[other], a] = across[position]
        n_clusters = kept
        counts[a] += counts[b]
        masks[a] = masks[b] = -1
        length -= 2
        if length == 0:
            chain[0], length = a, 1


def average_linkage(similarity: Floats) -> tuple[Ints, Floats]:
    """The tree on 1 - `similarity`, a symmetric matrix of values from 0 to 1.

    Returns each join's two children, the lower first, and its height, in order of height. As in SciPy, the
    features are 0 to p - 1, and join i is p + i.
    """
    size = len(similarity)
    pairs, levels = np.empty((size - 1, 2), np.int64), np.empty(size - 1)
    # Room for the worst case. Rows are reused, and those that are never touched take no memory.
    rows = np.empty((size // 2, size))
    _chain(similarity, similarity.view(f"i{similarity.itemsize}"), rows, pairs, levels)
    order = np.argsort(-levels, kind="stable")
    parents, children = list(range(2 * size - 1)), []
    for join, pair in enumerate(pairs[order].tolist(), size):
        roots = []
        for node in pair:
            while parents[node] != node:
                parents[node] = node = parents[parents[node]]
            roots.append(node)
        parents[roots[0]] = parents[roots[1]] = join
        children.append(sorted(roots))
    return np.array(children), 1 - levels[order]
