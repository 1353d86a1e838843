"""What each column of a sample table is, and its values in that type."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from coweave_analysis.arrays import Bools, Floats, Ints
from coweave_analysis.datasets import ColumnType
from coweave_analysis.design import MAX_LEVELS
from coweave_analysis.errors import listing
from coweave_analysis.readers.labels import SAMPLE_NAME, SUBJECT_NAME, as_arrow, as_series, is_named
from coweave_analysis.readers.numbers import (
    ABSENT,
    DOUBTFUL,
    NUMBER,
    WORD,
    NumberStyle,
    is_missing,
    matches,
    number_text,
    parse_numbers,
)
from coweave_analysis.readers.sheet import bad_cell
from coweave_analysis.readers.source import Request
from coweave_analysis.spellings import unify_spellings

_ID_NAME = f"{SAMPLE_NAME}|{SUBJECT_NAME}|id|identifier|number|no|nr|.*barcode|.*accession"
#: As in Mouse_ID or ProteomeID, but not Lipid or LIPID.
ID_SUFFIX = r"(?-i:[a-z]I[Dd])$|[ _.]id$"
_REMARK_NAME = "(comment|note|remark)s?"
_DATE_NAME = r"(^|[^a-z])(date|dob)($|[^a-z])|(?-i:[a-z]Date)$"
_TIME = r"([ T]\d\d?:\d\d.*)?"
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
#: Patterns of a date, each with the orders of its parts that may be meant.
_DATES = {
    r"\d{4}[-/.]\d\d?[-/.]\d\d?": ["%Y %m %d"],
    r"\d\d?[-/.]\d\d?[-/.]\d{4}": ["%d %m %Y", "%m %d %Y"],
    r"\d\d?/\d\d?/\d\d|\d\d\.\d\d\.\d\d": [],
    rf"\d\d?[-. ]+{_MONTH}[-., ]+\d\d(\d\d)?": ["%d %b %Y", "%d %B %Y"],
    rf"{_MONTH}\.? \d\d?,? \d{{4}}": ["%b %d %Y", "%B %d %Y"],
}
_UNIT = r"^[-+]?[\d.,]*\d ?(%|(?:[kmun\x{b5}]?[glm]|cm|h|min|y|yrs?|years?|months?|weeks?|days?)(?:/\w+)?)$"
_UNIT_END = r" ?[^\d.,+-]+$"
#: With a leading zero, or more digits than a float holds, a whole number is a code.
CODE = r"^(0\d+|\d{16,})$"


def typed_column(
    cells: pd.Series, declared: ColumnType | None, style: NumberStyle, request: Request
) -> tuple[ColumnType, pd.Series]:
    """A column's type and values. `cells` is text, indexed by a description of each cell's row."""
    text = as_arrow(cells)
    numbers, kinds = parse_numbers(text, style)
    numeric = not (kinds >= WORD).any() and (kinds == NUMBER).any()
    absent = kinds == ABSENT if numeric else is_missing(text, style.missing)
    labels = as_series(pc.if_else(absent, None, text)).set_axis(cells.index).rename(cells.name)
    kind = declared or _infer(str(cells.name), text.filter(~absent), numbers, kinds)
    unit = _unit(labels) if declared in (None, "continuous") and not (kinds == NUMBER).any() else None
    if unit and (declared or unit == "%" or labels.nunique() > MAX_LEVELS):
        request.note(f"Column {cells.name!r} was read as numbers, without their unit {unit!r}.")
        bare = labels.str.replace(_UNIT_END, "", regex=True).fillna("")
        kind, (numbers, kinds) = "continuous", parse_numbers(as_arrow(bare), style)
    if kind == "continuous":
        return kind, _continuous(cells, numbers, kinds, request)
    if kind == "date":
        return kind, _iso_dates(labels, request)
    if kind == "categorical":
        return kind, _levels(labels, numbers, kinds, declared is not None, request)
    return kind, labels


def _infer(name: str, text: pa.Array, numbers: Floats, kinds: Ints) -> ColumnType:
    """The type of a column, from its name, the text of its filled cells, and all its cells as numbers."""
    count, distinct = len(text), len(text.unique())
    if not count or is_named(name, _REMARK_NAME):
        return "text"
    words, doubtful = np.sum(kinds == WORD), np.sum(kinds == DOUBTFUL)
    if words and matches(text, f"^({'|'.join(_DATES)}){_TIME}$").mean() > 0.8:
        return "date"
    id_like = is_named(name, _ID_NAME) or re.search(ID_SUFFIX, name, re.I) or matches(text, CODE).any()
    known = numbers[kinds == NUMBER]
    whole = bool((known == np.rint(known)).all())
    if len(known) + doubtful > words and not (id_like and whole):
        # Spreadsheets count days from 1900; some write 20240131.
        if whole and len(known) and known.min() > 10_000 and re.search(_DATE_NAME, name, re.I):
            return "date"
        # Stages 1, 2, 2b and ages <50, >=50 are levels. Any other stray is an error.
        few = distinct <= min(MAX_LEVELS, count / 2 if len(known) else count)
        marks = doubtful > matches(text, "^[<>=~\u2264\u2265]").sum()
        return "categorical" if words + doubtful and few and not marks else "continuous"
    if distinct <= count * 2 / 3 or (distinct <= MAX_LEVELS and not (id_like and distinct == count)):
        return "categorical"
    return "id" if id_like or (distinct == count and matches(text, r" .* ").mean() < 0.5) else "text"


def _unit(labels: pd.Series) -> str | None:
    """The unit that follows every number of a column such as 45 kg, 51 kg."""
    present = labels.dropna()
    if not len(present) or not matches(as_arrow(present), _UNIT).all():
        return None
    units = present.str.replace(r"^[-+\d., ]+", "", regex=True)
    return units.iloc[0] if units.nunique() == 1 else None


def _continuous(cells: pd.Series, numbers: Floats, kinds: Ints, request: Request) -> pd.Series:
    wrong: Bools = (kinds >= WORD) | np.isinf(numbers)
    if wrong.any():
        at = int(wrong.argmax())
        advice = "If the column holds groups, declare it categorical in column_types."
        if at == 0:
            advice += " If this row is part of the header or gives units, remove it."
        place = f"{cells.index[at]}, column {cells.name!r},"
        raise bad_cell(cells.iloc[at], place, advice, doubtful=kinds[at] == DOUBTFUL)
    spellings = sorted(set(as_arrow(cells).filter(kinds == ABSENT).unique().to_pylist()) - {"", "NA"})
    if spellings:
        request.note(f"In column {cells.name!r}, read as missing: {listing(spellings)}.")
    return pd.Series(numbers)


def _levels(labels: pd.Series, numbers: Floats, kinds: Ints, declared: bool, request: Request) -> pd.Series:
    strays, numeric = kinds >= WORD, kinds == NUMBER
    if not declared and strays.any() and numeric.sum() >= strays.sum() / 4:
        request.note(
            f"Column {labels.name!r} has {listing(labels[strays].unique(), 3)} beside numbers, in only "
            f"{labels.nunique()} different values, so it was read as groups."
        )
    # pandas writes the batches 1 and 2 as 1.0 and 2.0 once one is missing.
    decimals = matches(as_arrow(labels.fillna("")), r"^\d+[.,]0$") & numeric
    if decimals.any():
        labels = labels.mask(decimals, number_text(numbers).to_pylist())
    labels, notes = unify_spellings(labels)
    request.notes.extend(notes)
    return labels


def _iso_dates(labels: pd.Series, request: Request) -> pd.Series:
    """Dates as 2024-01-31 where only one reading fits them all; otherwise as they were written."""
    present = labels.dropna()
    if len(present) and matches(as_arrow(present), r"^\d{5}$").all():
        days = pd.to_timedelta(labels.astype(np.float64), unit="D")
        request.note(f"Column {labels.name!r} was read as a spreadsheet's count of days since 1900.")
        return (pd.Timestamp("1899-12-30") + days).dt.strftime("%Y-%m-%d").astype("str")
    formats = next(
        (fits for shape, fits in _DATES.items() if matches(as_arrow(present), f"^({shape})$").all()), []
    )
    parts = labels.str.replace(re.compile(r"[-/., ]+"), " ", regex=True)
    parsed = [pd.to_datetime(parts, format=order, errors="coerce") for order in formats]
    readings = [dates.dt.strftime("%Y-%m-%d") for dates in parsed if dates.count() == len(present)]
    if readings and all(reading.equals(readings[0]) for reading in readings):
        return readings[0].astype("str")
    if readings:
        request.note(
            f"The dates in column {labels.name!r}, such as {present.iloc[0]!r}, could have the day or the "
            "month first. They were kept as written."
        )
    return labels
