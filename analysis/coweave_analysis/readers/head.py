"""The first rows of delimited text: its separator, and which row names the columns."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from coweave_analysis.errors import InputError, listing
from coweave_analysis.readers import limits
from coweave_analysis.readers.labels import ROW_NAME, as_arrow, is_named, shapes, tidy
from coweave_analysis.readers.numbers import MISSING
from coweave_analysis.readers.scanner import scan, unclosed_quote
from coweave_analysis.readers.sheet import no_rows
from coweave_analysis.readers.source import Request, Text

DELIMITERS = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": "bars", " ": "spaces"}
_LINES = 100
_BYTES = 2**17
_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?")
_BED = ("chrom", "chromStart", "chromEnd", "name", "score", "strand")


@dataclass(frozen=True)
class Row:
    """A row that is not blank: its number in the file, its cells, and where in the head it ends."""

    line: int
    cells: list[str]
    end: int

    @property
    def extent(self) -> int:
        """The number of cells up to the last that is filled."""
        return next((at for at in range(len(self.cells), 0, -1) if self.cells[at - 1]), 0)

    @property
    def is_comment(self) -> bool:
        return self.cells[0].startswith(("#", "!", "```"))


@dataclass(frozen=True)
class Header:
    """The column names, and where the data begin and end."""

    names: list[str]
    #: The last row that is not data.
    above: Row
    format: str | None = None
    traits: pd.DataFrame | None = None
    #: The start of a line that ends the table, and whether the file is cut short without it.
    terminator: bytes | None = None
    must_terminate: bool = False
    n_rows: int | None = None


class Head:
    """The first rows of a text. `data` holds all that has been taken from the stream."""

    def __init__(self, text: Text, delimiter: str | None = None) -> None:
        self.text, self.data, self.rows = text, b"", list[Row]()
        self._read(0)
        self.delimiter = delimiter or _delimiter(self.data)
        self._split()

    def extend(self, lines: int) -> None:
        """Take so many lines more, and a sample of the rows that follow them."""
        self._read(lines)
        self._split()

    def after(self, row: Row) -> list[Row]:
        return [other for other in self.rows if other.line > row.line]

    def _read(self, forced: int) -> None:
        lines, weight, size = [self.data], 0, len(self.data)
        while weight < _BYTES and (line := self.text.read()):
            lines.append(line)
            size += len(line)
            limits.require_within(size, 8 * limits.MAX_LINE_BYTES, "bytes above its table")
            limits.require_within(len(lines), limits.MAX_HEAD_LINES, "lines above its table")
            # Very long lines count for less than their length, so that a wide table shows a few rows too.
            if len(lines) > forced and not line.startswith((b"!", b"#")) and line.strip(b",;\t \n"):
                weight += min(max(len(line), _BYTES // _LINES), _BYTES // 4)
        self.data = b"".join(lines)

    def _split(self) -> None:
        widest = max(line.count(self.delimiter.encode()) for line in self.data.split(b"\n"))
        limits.require_within(widest, limits.MAX_COLUMNS, "columns")
        found = scan(self.data, self.delimiter, ".", np.empty(0, bool))
        found.require_closed(1)
        if found.consumed < len(self.data) and len(found.lines) < 2:
            raise unclosed_quote(found.n_lines + 1)
        starts = np.concatenate([[0], np.cumsum(found.lengths)])
        cells = np.full(starts[-1], "", object)
        cells[starts[found.rows] + found.columns] = tidy(found.text).to_numpy(zero_copy_only=False)
        rows = zip(found.lines.tolist(), pairwise(starts), found.ends.tolist(), strict=True)
        self.rows = [Row(line + 1, cells[a:b].tolist(), end) for line, (a, b), end in rows]
        self.rows = [row for row in self.rows if any(row.cells)]
        if not self.rows:
            raise no_rows()


def _delimiter(data: bytes) -> str:
    """The separator that gives the most lines the same number of cells."""
    if declared := re.match(rb'"?(?:sep=|!(?:Series|Sample)_\w+"?)([\t;,|])', data):
        return declared[1].decode()
    bare = re.sub(rb'"[^"]*"', b"q", data) if b'"' in data else data
    lines = [line for line in bare.split(b"\n") if line.strip()]
    lines = [line for line in lines if not line.startswith(b"#")] or lines
    scores = {}
    for delimiter in "\t;,|":
        counts = Counter(line.count(delimiter.encode()) for line in lines)
        if (absent := counts.pop(0, 0)) <= 0.7 * len(lines) and counts:
            # Lines that lack it count against it: a decimal comma is in every line but the header.
            scores[delimiter] = max(counts.values()) + counts.total() - absent + (delimiter in "\t;") * 1.5
    if scores:
        return max(scores, key=lambda delimiter: scores[delimiter])
    spaced = sum(b" " in line.strip() for line in lines)
    return " " if spaced > 0.8 * len(lines) else "\t"


def find_header(head: Head, request: Request) -> Header:
    """The header of a plain table, below any titles and comments."""
    chosen = request.options.header_row
    if chosen:
        head.extend(chosen)
        row = next((row for row in head.rows if row.line == chosen), None)
        if row is None:
            raise InputError(f"Row {chosen} is empty or absent.", code="no_header", field="header_row")
    else:
        row = _first_full_row(head.rows)
    if titles := [" ".join(filter(None, other.cells[:20])) for other in head.rows if other.line < row.line]:
        request.note(f"The table starts in row {row.line}. Skipped above it: {listing(titles, 3)}.")
    body = [other for other in head.after(row) if not other.is_comment]
    if _lacks_corner(row, body):
        request.note("The header is one cell short, as R writes it, so the first column holds the row names.")
        return Header(["", *row.cells], row)
    if not chosen and body and _is_data(row, body, request):
        previous = [other for other in head.rows if other.line < row.line]
        return Header(_supplied_names(row, request), previous[-1] if previous else Row(0, [], 0))
    first = row.cells[0].removeprefix("#").strip()
    return Header([first, *row.cells[1:]], row)


def _first_full_row(rows: list[Row]) -> Row:
    """The first row that names nearly all the columns in use. Titles and group headings fill only a few."""
    plain = [row for row in rows if not row.is_comment] or rows
    lower = plain[len(plain) // 2 :]
    width = int(np.median([row.extent for row in lower]))
    filled = [sum(map(bool, row.cells)) for row in plain[:50]]
    usual = max(filled[len(filled) // 2 :])
    for at, (row, count) in enumerate(zip(plain, filled, strict=False)):
        following = plain[at + 1] if at + 1 < len(plain) else row
        # The corner may be empty, or left out as R does.
        cornerless = not row.cells[0] or (_lacks_corner(row, lower) and (count > 1 or at == 0))
        full = count + cornerless >= usual or (count > 0.7 * usual and row.extent >= width)
        full = full or (count > 2 and count > 0.7 * usual and _has_numbers(following))
        detail = count <= 2 and row.cells[0].endswith(":")
        # Notes in the margin make a row of data fuller than its header.
        full = full or (_heads_ids(row) and 2 * count >= usual and _is_data_below(following, row))
        if full and not detail and not row.cells[0].startswith("sep="):
            named = [other for other in plain[at : at + 10] if other.extent >= width and _heads_ids(other)]
            if named and not (row.cells[0] and is_named(row.cells[0], ROW_NAME)):
                return named[0]
            return _commented_header(rows, row) or row
    return plain[filled.index(max(filled))]


def _heads_ids(row: Row) -> bool:
    """Whether a row starts with a word such as gene or sample, and goes on with names."""
    return (
        row.extent > 1 and bool(row.cells[0]) and is_named(row.cells[0], ROW_NAME) and not _has_numbers(row)
    )


def _is_data_below(row: Row, header: Row) -> bool:
    return row.line == header.line + 1 and any(map(str.isdigit, row.cells[0]))


def _commented_header(rows: list[Row], first: Row) -> Row | None:
    """A header such as `#OTU ID`, as opposed to the several lines of description that cBioPortal has."""
    alike = [
        row
        for row in rows
        if row.line < first.line and row.cells[0].startswith("#") and row.extent >= max(2, first.extent)
    ]
    if not alike or len(alike[-1].cells) != len(first.cells) or is_named(first.cells[0], ROW_NAME):
        return None
    if _has_numbers(first) or (len(alike) == 1 and not alike[0].cells[0].startswith("# ")):
        return alike[-1]
    return None


def _has_numbers(row: Row) -> bool:
    return any(_NUMBER.fullmatch(cell) for cell in row.cells[1:50])


def _lacks_corner(row: Row, body: list[Row]) -> bool:
    longer = sum(len(other.cells) == len(row.cells) + 1 for other in body)
    return longer > 0.8 * len(body) and any(other.extent == row.extent + 1 for other in body)


def _is_data(row: Row, body: list[Row], request: Request) -> bool:
    """Whether the would-be header is already a row of data. Samples may well be called 1, 2, 3."""
    first, rest = row.cells[0], [cell for cell in row.cells[1:200] if cell.lower() not in MISSING]
    if row.is_comment or is_named(first, ROW_NAME):
        return False
    numbers = [cell for cell in rest if _NUMBER.fullmatch(cell)]
    looks = shapes(as_arrow([first, *(other.cells[0] for other in body)]))
    like_ids = (looks.iloc[1:] == looks.iloc[0]).mean() > 0.5
    if request.kind != "matrix":
        # A column's name is seldom one of its values, or a number above numbers.
        below = [
            {cell for other in body for cell in other.cells[at : at + 1]}
            for at in range(1, min(row.extent, 20))
        ]
        usual = [
            cell in column or bool(_NUMBER.fullmatch(cell) and any(map(_NUMBER.fullmatch, column)))
            for cell, column in zip(row.cells[1:], below, strict=False)
        ]
        return bool(like_ids) or (all(usual) and (bool(usual) or request.kind == "annotation"))
    if not _NUMBER.fullmatch(row.cells[row.extent - 1]) or len(numbers) < len(rest) - 2:
        return False
    if request.samples is not None and request.samples.frame.index.isin(numbers).sum() > len(numbers) / 2:
        return False
    rising = all(cell.isdecimal() for cell in numbers) and all(
        (len(a), a) < (len(b), b) for a, b in pairwise(numbers)
    )
    return bool(like_ids) or len(numbers) == 1 or (len(numbers) == len(rest) and not rising)


def _supplied_names(row: Row, request: Request) -> list[str]:
    """Names for the formats that have no header."""
    cells = row.cells[: row.extent]
    numeric = [bool(_NUMBER.fullmatch(cell)) for cell in cells[:10]]
    generic = [f"column {place}" for place in range(1, len(cells) + 1)]
    if request.kind == "matrix":
        if len(cells) == 4 and cells[0] == "N_unmapped":
            return ["gene_id", "unstranded", "stranded_first", "stranded_second"]
        if len(cells) <= 4 and numeric[-1] and sum(numeric[1:]) == 1:
            return ["gene_id", *generic[1:-1], "count"]
    elif request.kind == "annotation":
        is_bed = numeric[1:3] == [True, True]
        names = [*_BED, *generic[len(_BED) :]][: len(cells)] if is_bed else ["feature", *generic[1:]]
        request.note(f"The file has no header, so its columns were named {listing(names)}.")
        return names
    raise InputError(
        f"Row {row.line} ({listing(cells, 4)}) looks like data, so the columns have no names. Add a header, "
        f"or set header_row to {row.line} if these are the names.",
        code="no_header",
        field="header_row",
    )
