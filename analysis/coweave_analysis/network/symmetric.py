"""Working through a large symmetric matrix in bands of rows, on all cores."""

from collections.abc import Callable

from coweave_analysis.arrays import Floats
from coweave_analysis.network.compiled import kernel
from coweave_analysis.threads import in_threads

# Fixed, so that no sum depends on the number of threads.
_BAND = 256
_TILE = 16


def over_rows(function: Callable[[int, int], None], count: int, first: int = 0) -> None:
    """Call `function(start, stop)` for bands that cover the rows from `first` to `count`."""
    in_threads(lambda start: function(start, min(start + _BAND, count)), range(first, count, _BAND))


@kernel("void(real[:, ::1], i8, i8)")
def mirror_rows(matrix: Floats, start: int, stop: int) -> None:
    """Copy these rows' part of the upper triangle to the lower one."""
    size = len(matrix)
    for left in range(start, size, _TILE):
        for top in range(start, stop, _TILE):
            for j in range(left, min(left + _TILE, size)):
                source, target = matrix[top:, j], matrix[j, top : min(top + _TILE, stop, j)]
                for i in range(len(target)):
                    target[i] = source[i]
