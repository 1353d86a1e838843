"""A table with named columns, whatever file it came from, in the two forms that readers take it."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from coweave_analysis.arrays import Floats, Ints
from coweave_analysis.errors import InputError
from coweave_analysis.readers.labels import as_arrow, as_series, tidy
from coweave_analysis.readers.numbers import DOUBTFUL, WORD, NumberStyle, number_text, parse_numbers


@dataclass(eq=False)
class Grid:
    """A sheet as numbers. Nothing is lost: what is no number is in `strays`."""

    #: Each row's number in the file.
    lines: Ints
    #: Rows by columns, NaN where a cell is missing or no number.
    numbers: Floats
    #: The columns that were also kept as they were written.
    texts: dict[int, pd.Series]
    #: The cells that are neither numbers nor missing: `row`, `column`, `text`, `doubtful`.
    strays: pd.DataFrame

    @classmethod
    def build(
        cls,
        lines: Ints,
        numbers: Floats,
        texts: dict[int, pa.Array],
        strays: list[pd.DataFrame],
        style: NumberStyle,
    ) -> Self:
        """Fill in the numbers and strays of the columns that are so far only text."""
        style.blank_missing(numbers)
        texts = {column: tidy(text) for column, text in texts.items()}
        rows = np.arange(len(lines), dtype=np.int32)
        for column, text in texts.items():
            strays.append(convert_cells(numbers, rows, np.full_like(rows, column), text, style))
        series = {column: as_series(text) for column, text in texts.items()}
        return cls(lines, numbers, series, pd.concat(strays, ignore_index=True))

    @cached_property
    def counts(self) -> Ints:
        """How many numbers each column has."""
        return count_numbers(self.numbers)

    @cached_property
    def variety(self) -> Ints:
        """How many different strays each column has."""
        distinct = self.strays["column"].to_numpy()[~self.strays.duplicated(["column", "text"]).to_numpy()]
        return np.bincount(distinct, minlength=self.numbers.shape[1])

    def text(self, column: int) -> pd.Series:
        """A column as text, with '' for an empty cell."""
        if column in self.texts:
            return self.texts[column]
        text = as_series(number_text(self.numbers[:, column]))
        strays = self.strays[self.strays["column"] == column]
        text.iloc[strays["row"].to_numpy()] = as_series(tidy(as_arrow(strays["text"]))).array
        return text


def count_numbers(numbers: Floats, rows: Ints | None = None) -> Ints:
    """How many of each column's cells, in these rows or all, are not NaN."""
    counts = np.zeros(numbers.shape[1], np.int64)
    step = min(2**15, 1 + 2**18 // numbers.shape[1])
    for start in range(0, len(numbers if rows is None else rows), step):
        block = numbers[start : start + step] if rows is None else numbers[rows[start : start + step]]
        counts += len(block) - np.isnan(block).view(np.uint8).sum(axis=0, dtype=np.uint16)
    return counts


def convert_cells(
    numbers: Floats, rows: Ints, columns: Ints, text: pa.Array, style: NumberStyle
) -> pd.DataFrame:
    """Write these cells into `numbers`, and return those that are strays."""
    numbers[rows, columns], kinds = parse_numbers(text, style)
    stray = kinds >= WORD
    return pd.DataFrame(
        {
            "row": rows[stray],
            "column": columns[stray],
            "text": as_series(text.filter(stray)),
            "doubtful": kinds[stray] == DOUBTFUL,
        }
    )


class Sheet(ABC):
    """A table that is read once, by `grid` or by `cells`."""

    #: The column names, '' where there is none.
    names: list[str]
    style: NumberStyle
    #: A format that the lines above the table declared. All of those have features in rows.
    format: str | None = None
    #: Sample traits from above or below the header, as text: a row for each of the last columns.
    traits: pd.DataFrame | None = None

    @abstractmethod
    def grid(self, keep: Collection[int], needed: int | None = None) -> Grid:
        """The cells as numbers. Columns of words, and those in `keep`, are kept as text too.

        A row may end before its last columns of words or, if that is given, after `needed` columns.
        """

    @abstractmethod
    def cells(self) -> pd.DataFrame:
        """The cells as text, '' where empty, with columns by position and rows by number in the file."""


def bad_cell(text: str, place: str, advice: str, *, doubtful: bool) -> InputError:
    """The error for a cell that should be a number."""
    if doubtful and text.lstrip("+-")[:1] in "0123456789.,":
        return InputError(
            f"{text[:80]!r} in {place} is ambiguous: the file does not show whether its mark is a decimal "
            "mark or separates thousands, or uses both styles. Set the option decimal to '.' or ',', or "
            "write all numbers alike.",
            code="ambiguous_number",
            field="decimal",
        )
    return InputError(
        f"{text[:80]!r} in {place} is not a finite number. Correct it, or list it in the option missing if "
        f"it means that there is no value. {advice}".strip(),
        code="bad_cell",
    )


def no_rows() -> InputError:
    return InputError("The file has no rows of data. Export the table again.", code="empty_file")
