"""The topological overlap matrix (Yip and Horvath 2007), computed in the adjacency's own memory."""

from functools import partial

import numpy as np

from coweave_analysis.arrays import Floats
from coweave_analysis.network.compiled import kernel
from coweave_analysis.network.symmetric import mirror_rows, over_rows
from coweave_analysis.progress import Advance

PANEL = 1024


@kernel("void(real[:, ::1], real[:, ::1], i8, f8[::1], b1, i8, i8)")
def _finish_rows(
    matrix: Floats, shared: Floats, top: int, connectivity: Floats, use_mean: bool, start: int, stop: int
) -> None:
    for i in range(start, stop):
        row, paths, others, own = matrix[i, i:], shared[i - top, i - top :], connectivity[i:], connectivity[i]
        for j in range(len(row)):
            scale = (own + others[j]) / 2 if use_mean else (own if own < others[j] else others[j])
            row[j] = abs(np.float64(paths[j]) + row[j]) / (scale + 1 - abs(row[j]))
        row[0] = 1


def to_overlap(matrix: Floats, connectivity: Floats, *, use_mean: bool, advance: Advance) -> None:
    """Turn adjacencies with a diagonal of 0 into topological overlap, in place.

    The product of the adjacency with itself is nearly all of a network's time, so only its upper triangle is
    formed, a panel of rows at a time. A panel needs no row above its own, so its overlap can replace it.
    """
    size = len(matrix)
    scratch = np.empty(min(PANEL, size) * size, matrix.dtype)
    for top in range(0, size, PANEL):
        panel, below = matrix[top : top + PANEL], matrix[top + PANEL :]
        height = len(panel)
        shared = scratch[: height * (size - top)].reshape(height, size - top)
        np.matmul(panel, panel.T, out=shared[:, :height])
        np.matmul(panel, below.T, out=shared[:, height:])
        over_rows(partial(_finish_rows, matrix, shared, top, connectivity, use_mean), top + height, top)
        advance(1 - (len(below) / size) ** 2)
    over_rows(partial(mirror_rows, matrix), size)
