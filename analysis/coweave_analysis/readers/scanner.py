"""Splitting delimited text into cells, and converting plain numbers on the way.

pyarrow's CSV reader takes 1.7 times as long as `data.table::fread` on a matrix, and 3 to 8 times on a wide
one, because it works column by column. This scanner works row by row, so shape does not matter. It converts
only what it can round exactly, and hands every other cell back as text.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numba import boolean, float64, int64, njit, types, uint8, uint64

from coweave_analysis.arrays import Bools, Floats, Ints
from coweave_analysis.errors import InputError

_BYTES = types.Array(uint8, 1, "C", readonly=True)
_NEWLINE, _SPACE, _QUOTE, _PLUS, _MINUS, _ZERO, _E, _N, _A = b'\n "+-0eNA'
_POWERS = np.array([float(10**power) for power in range(23)])
_SPARE_CELLS = 2**16
_FAILED, _UNFINISHED, _RUNAWAY = -1, -2, -3


@dataclass(frozen=True, eq=False)
class Scanned:
    """The rows of a block that are not blank, and their cells that did not become numbers."""

    #: Rows by columns, NaN where there is no number. It has no columns if all are text.
    numbers: Floats
    #: For each row: its number within the block from 0, its count of cells, and the offset of its end.
    lines: Ints
    lengths: Ints
    ends: Ints
    #: For each cell that is handed back: its row, its column and its text.
    rows: Ints
    columns: Ints
    text: pa.Array
    #: The bytes and rows that were used up, blank rows included.
    consumed: int
    n_lines: int
    #: It stopped for want of room, not of data.
    full: bool

    def require_closed(self, line: int) -> None:
        """Refuse a quotation mark that runs away. `line` is the number of the block's first row."""
        if self.consumed == _RUNAWAY:
            raise unclosed_quote(line + self.n_lines)


def scan(data: bytes, delimiter: str, decimal: str, as_text: Bools) -> Scanned:
    """Scan UTF-8 that ends in a newline. Cells in `as_text` columns, or beyond them, are not converted.

    It stops early at an unfinished row, and after many more rows than would fit if each had every column.
    """
    width = len(as_text)
    room = 1 + ((len(data) + _SPARE_CELLS) // width if width else data.count(b"\n"))
    numbers = np.empty((room, 0 if as_text.all() else width))
    rows = np.empty((3, room), np.int64)
    cells = np.empty((3, len(data) // 2 + 2), np.int32)
    chars = np.empty(len(data), np.uint8)
    source = np.frombuffer(data, np.uint8)
    n_rows, n_cells, consumed, n_lines = _scan(
        source, ord(delimiter), ord(decimal), as_text, numbers, rows, cells, chars
    )
    offsets = cells[2, : n_cells + 1].copy()
    buffers = pa.py_buffer(offsets), pa.py_buffer(chars[: offsets[-1]].copy())
    return Scanned(
        numbers=numbers[:n_rows],
        lines=rows[0, :n_rows],
        lengths=rows[1, :n_rows],
        ends=rows[2, :n_rows],
        rows=cells[0, :n_cells],
        columns=cells[1, :n_cells],
        text=pa.StringArray.from_buffers(n_cells, *buffers),
        consumed=consumed,
        n_lines=n_lines,
        full=n_rows == room,
    )


def unclosed_quote(line: int) -> InputError:
    return InputError(
        f"A quotation mark in row {line} opens a cell and is not closed there. Remove or close it.",
        code="unclosed_quote",
    )


@njit("float64(uint64, float64)", cache=True, nogil=True)
def _long_quotient(mantissa: Any, power: float) -> float:
    """A mantissa of over 53 bits divided by an exact power of ten; NaN if too near a tie to be sure."""
    high = float64(mantissa)
    low = float64(int64(mantissa - uint64(high)))
    quotient = high / power
    # Dekker's product: quotient * power is exactly product + error.
    a, b = quotient * 134217729.0, power * 134217729.0
    a, b = a - (a - quotient), b - (b - power)
    product = quotient * power
    error = ((a * b - product) + a * (power - b) + (quotient - a) * b) + (quotient - a) * (power - b)
    step = (((high - product) - error) + low) / power
    value = quotient + step * (1 + 1e-9)
    return value if value == quotient + step * (1 - 1e-9) else np.nan


@njit(inline="always")
def _digits(data: Ints, at: int, total: Any) -> tuple[int, Any]:
    while True:
        digit = uint64(data[uint64(at)]) - uint64(_ZERO)
        if digit > uint64(9):
            return at, total
        total = total * uint64(10) + digit
        at += 1


@njit(inline="always")
def _number(data: Ints, start: int, decimal: int) -> tuple[float, int]:
    """The number at `start`, and where it ends or `_FAILED`."""
    sign = data[uint64(start)]
    start += int(sign == _MINUS)
    at, mantissa = _digits(data, start, uint64(0))
    count, exponent = at - start, 0
    if data[uint64(at)] == decimal:
        point = at + 1
        at, mantissa = _digits(data, point, mantissa)
        count, exponent = count + at - point, point - at
    if count == 0:
        return 0.0, _FAILED
    while count > 19 and (data[uint64(start)] == _ZERO or data[uint64(start)] == decimal):
        count -= int(data[uint64(start)] == _ZERO)
        start += 1
    if data[uint64(at)] | 32 == _E:
        mark = data[uint64(at + 1)]
        first = at + 1 + int(mark == _MINUS) + int(mark == _PLUS)
        at, power = _digits(data, first, uint64(0))
        if not 0 < at - first < 4:
            return 0.0, _FAILED
        exponent += int(int64(power)) * (1 - 2 * int(mark == _MINUS))
    if count > 19 or abs(exponent) > 22:
        return 0.0, _FAILED
    scale = _POWERS[uint64(abs(exponent))]
    if mantissa <= uint64(2**53):
        value = float64(int64(mantissa)) / scale if exponent < 0 else float64(int64(mantissa)) * scale
    else:
        value = _long_quotient(mantissa, scale) if exponent <= 0 else np.nan
        if np.isnan(value):
            return 0.0, _FAILED
    return value * (1 - 2 * int(sign == _MINUS)), at


@njit(inline="always")
def _closing_quote(data: Ints, at: int, delimiter: int, width: int) -> tuple[int, int]:
    """Where the quoted cell whose text starts at `at` closes, and where its delimiter is."""
    newlines = delimiters = 0
    while at < len(data) and (data[at] != _QUOTE or data[at + 1] == _QUOTE):
        newlines += int(data[at] == _NEWLINE)
        delimiters += int(data[at] == delimiter)
        at += 1 + int(data[at] == _QUOTE)
    if at == len(data):
        return _UNFINISHED, 0
    after = at + 1
    while data[after] == _SPACE and delimiter != _SPACE:
        after += 1
    closes = data[after] == delimiter or data[after] == _NEWLINE
    # Two stray quotes would otherwise swallow the whole rows between them.
    swallows = width > 2 and delimiter != _SPACE and delimiters >= newlines * (width - 1)
    if newlines and (swallows or not closes):
        return _RUNAWAY, 0
    return (at if closes else _FAILED), after


@njit(inline="always")
def _extent(data: Ints, start: int, delimiter: int, width: int) -> tuple[int, int, int, bool]:
    """A cell's text without spaces and quotes, where its delimiter is, and whether it was quoted."""
    while data[uint64(start)] == _SPACE:
        start += 1
    if data[uint64(start)] == _QUOTE:
        stop, after = _closing_quote(data, start + 1, delimiter, width)
        if stop != _FAILED:
            return start + 1, stop, after, True
    after = start
    while data[uint64(after)] != delimiter and data[uint64(after)] != _NEWLINE:
        after += 1
    stop = after
    while stop > start and data[uint64(stop - 1)] == _SPACE:
        stop -= 1
    return start, stop, after, False


@njit(
    types.UniTuple(int64, 4)(
        _BYTES, int64, int64, boolean[::1], float64[:, ::1], int64[:, ::1], types.int32[:, ::1], uint8[::1]
    ),
    cache=True,
    nogil=True,
    error_model="numpy",
)
def _scan(
    data: Ints,
    delimiter: int,
    decimal: int,
    as_text: Bools,
    numbers: Floats,
    rows: Ints,
    cells: Ints,
    chars: Ints,
) -> tuple[int, int, int, int]:
    at = row = line = n_cells = n_chars = 0
    width, numeric_width = len(as_text), numbers.shape[1]
    unquoted_decimal = -1 if decimal == delimiter else decimal
    cells[2, 0] = 0
    while at < len(data) and row < len(numbers):
        row_start, cells_before, column, blank = at, n_cells, 0, True
        values = numbers[row]
        while True:
            numeric = column < numeric_width and not as_text[uint64(column)]
            value, after = _number(data, at, unquoted_decimal) if numeric else (0.0, _FAILED)
            if after >= 0 and (data[uint64(after)] == delimiter or data[uint64(after)] == _NEWLINE):
                blank = False
            else:
                start, stop, after, quoted = _extent(data, at, delimiter, width)
                if stop < 0:
                    return row, cells_before, row_start if stop == _UNFINISHED else _RUNAWAY, line
                blank = blank and start == stop
                absent = numeric and stop - start == 2 and data[start] == _N and data[start + 1] == _A
                value, end = _number(data, start, decimal) if numeric else (0.0, _FAILED)
                if end != stop:
                    value = np.nan
                if end != stop and start < stop and not absent:
                    while start < stop:
                        chars[uint64(n_chars)] = data[uint64(start)]
                        n_chars += 1
                        start += 1 + int(quoted and data[uint64(start)] == _QUOTE)
                    cells[0, n_cells], cells[1, n_cells], cells[2, n_cells + 1] = row, column, n_chars
                    n_cells += 1
            if column < numeric_width:
                values[uint64(column)] = value
            column += 1
            at = after + 1
            if data[uint64(after)] == _NEWLINE:
                break
        if not blank:
            values[column:] = np.nan
            rows[0, row], rows[1, row], rows[2, row] = line, column, at
            row += 1
        line += 1
    return row, n_cells, at, line
