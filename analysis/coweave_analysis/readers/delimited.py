"""Delimited text as a sheet, streamed block by block into one array."""

from collections import deque
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice

import numpy as np
import pandas as pd
import pyarrow as pa

from coweave_analysis.arrays import Bools, Floats, Ints
from coweave_analysis.errors import InputError, listing
from coweave_analysis.readers import limits
from coweave_analysis.readers.head import Head, Row
from coweave_analysis.readers.labels import as_arrow, as_series, tidy
from coweave_analysis.readers.numbers import NumberStyle, is_missing, number_style
from coweave_analysis.readers.preambles import read_header
from coweave_analysis.readers.scanner import Scanned, scan, unclosed_quote
from coweave_analysis.readers.sheet import Grid, Sheet, convert_cells, count_numbers, no_rows
from coweave_analysis.readers.source import Request
from coweave_analysis.threads import thread_count

_BLOCK_BYTES = 2**20
_EMPTY = pa.array([""])
#: More could not be fed by the one thread that decodes.
_MAX_THREADS = 4
_STYLE_COLUMNS = 100


class _Rows:
    """Rows of numbers in memory reserved ahead. Pages that are never written cost nothing."""

    def __init__(self, width: int, expected: int) -> None:
        self.count = 0
        self._most = limits.MAX_CELLS // max(1, width)
        self._array = np.empty((min(expected, self._most), width))

    @property
    def filled(self) -> Floats:
        return self._array[: self.count]

    def append(self, rows: Floats) -> None:
        end, width = self.count + len(rows), self._array.shape[1]
        limits.require_within(end, limits.MAX_ROWS, "rows")
        limits.require_within(end * width, limits.MAX_CELLS, "cells")
        if end > len(self._array):
            filled = self.filled
            self._array = np.empty((min(3 * end, self._most), width))
            self._array[: self.count] = filled
        self._array[self.count : end] = rows if rows.shape[1] else np.nan
        self.count = end


class DelimitedSheet(Sheet):
    def __init__(self, head: Head, request: Request) -> None:
        self._head, self._request = head, request
        self._header = header = read_header(head, request)
        self.names, self.format, self.traits = header.names, header.format, header.traits
        self.style = _style(head.after(header.above), head.delimiter, request)
        self._needed = self._named_width = Row(0, self.names, 0).extent
        self._footers: list[str] = []
        self._padded: list[int] = []

    def grid(self, keep: Collection[int], needed: int | None = None) -> Grid:
        as_text = self._wordy_columns()
        self._needed = needed or int(np.flatnonzero(~as_text[: self._named_width]).max(initial=1)) + 1
        as_text[list(keep)] = True
        limits.require_within(int(as_text.sum()), limits.MAX_TABLE_COLUMNS, "columns of text")
        row_bytes = len(self._head.data) / len(self._head.rows)
        expected = int(1.5 * self._request.expected_bytes / row_bytes)
        numbers = _Rows(len(as_text), expected)
        lines, texts, strays = self._read(as_text, numbers)
        return Grid.build(lines, numbers.filled, texts, strays, self.style)

    def cells(self) -> pd.DataFrame:
        limits.require_within(len(self.names), limits.MAX_TABLE_COLUMNS, "columns for a table of this kind")
        lines, texts, _ = self._read(np.ones(len(self.names), bool), _Rows(0, 0))
        cells = pd.DataFrame({at: as_series(tidy(text)) for at, text in texts.items()}).set_axis(lines)
        if self._padded and self._request.kind == "samples":
            self._require_unshifted(cells)
        return cells

    def _require_unshifted(self, cells: pd.DataFrame) -> None:
        """A short row has lost an earlier cell, not its last, if a label stands left of its own column."""
        short = cells.index.isin(self._padded)
        for at in range(1, len(self.names) - 1):
            own, next_to = (cells[column][~short] for column in (at, at + 1))
            found = cells[at][short]
            moved = found.isin(next_to) & ~found.isin(own) & found.str.contains("[A-Za-z]")
            if (moved := moved & ~is_missing(as_arrow(found))).any():
                line = moved.idxmax()
                raise self._ragged(line, Row(0, cells.loc[line].tolist(), 0).extent)

    def _wordy_columns(self) -> Bools:
        """The columns that are mostly words in the first rows."""
        body = self._head.data[self._header.above.end :]
        found = scan(body, self._head.delimiter, self.style.decimal, np.zeros(len(self.names), bool))
        inside = found.columns < len(self.names)
        rows, columns, text = found.rows[inside], found.columns[inside], found.text.filter(inside)
        words = convert_cells(found.numbers, rows, columns, text, self.style)["column"]
        return np.bincount(words, minlength=len(self.names)) > count_numbers(found.numbers)

    def _read(self, as_text: Bools, numbers: _Rows) -> tuple[Ints, dict[int, pa.Array], list[pd.DataFrame]]:
        """Scan the body into `numbers`. Returns the rows' numbers, the kept text and the strays."""
        kept = np.flatnonzero(as_text)
        lines: list[Ints] = []
        chunks: list[list[pa.Array]] = []
        strays: list[pd.DataFrame] = []
        n_texts = n_bytes = 0
        for found, line in self._scans(as_text):
            data = self._data_rows(found, line, padding=not numbers.filled.shape[1])
            wanted, count = data[found.rows], int(data.sum())
            rows = (np.cumsum(data, dtype=np.int32) - 1)[found.rows]
            start = numbers.count
            numbers.append(found.numbers if data.all() else found.numbers[data])
            odd = wanted & ~as_text[found.columns]
            if odd.any():
                places = start + rows[odd], found.columns[odd]
                strays.append(convert_cells(numbers.filled, *places, found.text.filter(odd), self.style))
                n_texts += len(strays[-1])
            chunks.append(_text_columns(found, wanted & ~odd, rows, count, kept))
            lines.append(line + found.lines[data])
            n_texts += count * len(kept)
            n_bytes += found.text.nbytes
            limits.require_within(n_texts, limits.MAX_TABLE_CELLS, "cells of text")
            limits.require_within(n_bytes, limits.MAX_TEXT_BYTES, "bytes in cells of text")
        self._finish(numbers.count)
        texts = map(pa.concat_arrays, zip(*chunks, strict=True))
        return np.concatenate(lines), dict(zip(kept.tolist(), texts, strict=True)), strays

    def _scans(self, as_text: Bools) -> Iterator[tuple[Scanned, int]]:
        """Each scan of the body, and the row of the file where it began.

        Blocks are scanned ahead in threads. One that turns out to begin inside quotes is scanned again.
        """
        scanner = partial(scan, delimiter=self._head.delimiter, decimal=self.style.decimal, as_text=as_text)
        line, data = self._header.above.line + 1, b""
        for block, ahead in _ahead(scanner, self._blocks()):
            found = scanner(data + block) if data else ahead
            data += block
            while True:
                found.require_closed(line)
                yield found, line
                line, data = line + found.n_lines, data[found.consumed :]
                if not found.full:
                    break
                found = scanner(data)
            if len(data) > limits.MAX_LINE_BYTES:
                break
        if data:
            raise unclosed_quote(line)

    def _blocks(self) -> Iterator[bytes]:
        text, terminator = self._head.text, self._header.terminator
        block = self._head.data[self._header.above.end :] or text.read(_BLOCK_BYTES)
        while block:
            if terminator and (at := (b"\n" + block).find(b"\n" + terminator)) >= 0:
                yield block[:at]
                # A checksum is tested only at the end of its stream.
                while text.read(_BLOCK_BYTES):
                    pass
                return
            yield block
            block = text.read(_BLOCK_BYTES)
        if self._header.must_terminate:
            raise InputError("The file ends before its table does. Download it again.", code="damaged_file")

    def _data_rows(self, found: Scanned, line: int, *, padding: bool) -> Bools:
        """Which rows are data rather than remarks. Refuses rows whose cells may have shifted."""
        data = np.ones(len(found.lines), bool)
        short = np.flatnonzero(found.lengths < min(self._needed, self._named_width))
        firsts = np.searchsorted(found.rows, short)
        for row, first in zip(short.tolist(), firsts.tolist(), strict=True):
            opens = first < len(found.rows) and found.rows[first] == row and found.columns[first] == 0
            text = found.text[first].as_py() if opens else ""
            if text.startswith(("#", "!", "```")) or (found.lengths[row] == 1 and " " in text):
                data[row] = False
                self._footers.append(text)
                limits.require_within(len(self._footers), 1000, "lines that are no row of its table")
            elif padding:
                self._padded.append(line + found.lines[row])
            else:
                raise self._ragged(line + found.lines[row], found.lengths[row])
        if (beyond := found.rows[found.columns >= len(self.names)]).size:
            raise self._ragged(line + found.lines[beyond[0]], found.lengths[beyond[0]])
        return data

    def _ragged(self, line: int, length: int) -> InputError:
        cause = (
            "The file may be cut short, or a cell lost. Write missing values as NA or as empty cells"
            if length < self._named_width
            else "A cell may hold a separator without being quoted, as a decimal comma does. Correct the row"
        )
        return InputError(
            f"Row {line} has {length} cells, but the header ({listing(self.names, 3)}) has "
            f"{self._named_width}. {cause}; or set header_row if that is not the header.",
            code="ragged_row",
        )

    def _finish(self, n_rows: int) -> None:
        if not n_rows:
            raise no_rows()
        if self._header.n_rows not in (None, n_rows):
            raise InputError(
                f"The file declares {self._header.n_rows:,} rows but has {n_rows:,}. If it is complete, "
                "correct its second line.",
                code="damaged_file",
            )
        if self._footers:
            self._request.note(f"Skipped lines that are no row of the table: {listing(self._footers, 3)}.")
        if self._padded:
            self._request.note(
                f"Rows that end early were filled with missing values: {listing(self._padded)}."
            )


def _ahead(scanner: Callable[[bytes], Scanned], blocks: Iterator[bytes]) -> Iterator[tuple[bytes, Scanned]]:
    """Each block with its scan, which runs while the next few blocks are read."""
    workers = min(thread_count(), _MAX_THREADS)
    if workers == 1:
        yield from ((block, scanner(block)) for block in blocks)
        return
    with ThreadPoolExecutor(workers) as pool:
        started = ((block, pool.submit(scanner, block)) for block in blocks)
        pending = deque(islice(started, workers))
        while pending:
            pending.extend(islice(started, 1))
            block, future = pending.popleft()
            yield block, future.result()


def _style(rows: list[Row], delimiter: str, request: Request) -> NumberStyle:
    """The style of numbers in the first rows. Ids such as 1.10 are no evidence."""
    cells = [row.cells[1:][-_STYLE_COLUMNS:] for row in rows]
    columns = np.concatenate([np.empty(0, int), *(np.arange(len(row)) for row in cells)])
    return number_style(
        as_arrow([cell for row in cells for cell in row]), columns, delimiter, request.options
    )


def _text_columns(found: Scanned, chosen: Bools, rows: Ints, count: int, kept: Ints) -> list[pa.Array]:
    """The chosen cells as one array for each kept column, with '' where a row has none."""
    places = np.full((len(kept), count), len(found.text))
    places[np.searchsorted(kept, found.columns[chosen]), rows[chosen]] = np.flatnonzero(chosen)
    text = pa.concat_arrays([found.text, _EMPTY]).take(places.ravel())
    return [text.slice(at * count, count) for at in range(len(kept))]
