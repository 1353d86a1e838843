"""Sample tables and annotation tables, from a sheet's text."""

import re
from enum import IntEnum

import numpy as np
import pandas as pd
import pyarrow as pa

from coweave_analysis.datasets import Annotation, ColumnType, SampleTable
from coweave_analysis.errors import InputError, listing
from coweave_analysis.matching import duplicate_samples
from coweave_analysis.readers import labels, limits
from coweave_analysis.readers.column_types import CODE, ID_SUFFIX, typed_column
from coweave_analysis.readers.labels import as_arrow, is_named
from coweave_analysis.readers.numbers import NUMBER, WORD, NumberStyle, is_missing, matches, parse_numbers
from coweave_analysis.readers.sheet import Sheet, no_rows
from coweave_analysis.readers.source import Request

_FRACTION_OR_DATE = r"^[-+]?\d*[.,]\d+$|^\d+[-/.]\d+[-/.]\d{4}|^\d{4}-\d\d-\d\d"
_NO_ID = r"^(|NA|N/A|NaN|#N/A|NULL|<NA>)$"


class _Rank(IntEnum):
    """How well a column suits as the sample ids, from worst to best."""

    UNFIT = 0
    NAME_ONLY = 1
    POSSIBLE = 2
    ROW_NUMBERS = 3
    REPEATED_SUBJECTS = 4
    NAMED_NUMBERS = 5
    LABELS = 6
    FIRST = 7
    CERTAIN = 8


def read_samples(sheet: Sheet, request: Request) -> SampleTable:
    if sheet.traits is not None:
        request.note(f"Read the sample traits of {sheet.format}, without its values.")
        return trait_table(sheet.traits, sheet.style, request)
    cells, names = sheet.cells(), sheet.names
    if request.options.orientation == "features_in_rows":
        cells, names = _turned(cells, names)
    cells = _named_columns(cells, names, request)
    name = _sample_id_column(cells, request)
    cells = _rows_with_ids(cells, name, matches(as_arrow(cells[name]), _NO_ID), request)
    cells = _without_row_numbers(cells, name, request)
    ids = cells.pop(name)
    request.note(f"Samples are named by column {name!r}.")
    if not ids.is_unique:
        advice = f"If {name!r} does not hold the sample ids, name the column that does in id_column."
        raise duplicate_samples(ids[ids.duplicated()].unique().tolist(), advice)
    index = pd.Index(ids, name="sample" if name == "column 1" and "sample" not in cells else name)
    side = "column" if request.options.orientation == "features_in_rows" else "row"
    places = [f"{side} {line} ({sample[:80]!r})" for line, sample in zip(cells.index, ids, strict=True)]
    return trait_table(cells.set_axis(index), sheet.style, request, places)


def trait_table(
    cells: pd.DataFrame, style: NumberStyle, request: Request, places: list[str] | None = None
) -> SampleTable:
    """Typed columns from text that is indexed by sample."""
    ids = cells.index
    limits.require_within(cells.shape[1], limits.MAX_TABLE_COLUMNS, "columns of traits")
    if not ids.is_unique:
        raise duplicate_samples(ids[ids.duplicated()].unique().tolist(), "")
    given = {name: kind for name, kind in request.options.column_types.items() if name != ids.name}
    found = labels.find_columns(list(cells.columns), given, field="column_types")
    declared = dict(zip(cells.columns[found], given.values(), strict=True))
    cells = cells.set_axis(places or [f"sample {sample[:80]!r}" for sample in ids])
    types: dict[str, ColumnType] = {}
    columns = {}
    for name, column in cells.items():
        types[name], values = typed_column(column, declared.get(name), style, request)
        columns[name] = values.array
    return SampleTable(frame=pd.DataFrame(columns, index=ids), types=types, declared=frozenset(declared))


def read_annotation(sheet: Sheet, request: Request) -> Annotation:
    cells = _named_columns(sheet.cells(), sheet.names, request)
    name = _chosen_column(cells, request) or _feature_column(cells)
    cells = _without_row_numbers(cells, name, request)
    cells = _rows_with_ids(cells, name, (cells[name] == "").to_numpy(), request)
    ids = pd.Index(cells.pop(name), name="feature" if name == "column 1" and "feature" not in cells else name)
    request.note(f"Rows are named by column {name!r}.")
    labels.report_date_genes(ids, request)
    columns = {str(key): annotation_column(column, sheet.style).array for key, column in cells.items()}
    return Annotation(frame=pd.DataFrame(columns, index=ids))


def _feature_column(cells: pd.DataFrame) -> str:
    """The first column, unless it numbers the rows, or gives a module or score beside a column of genes."""
    first = cells.iloc[:, 0]
    if cells.shape[1] > 1 and _is_row_numbers(first) and labels.counts_up(first):
        return _feature_column(cells.iloc[:, 1:])
    genes = cells.columns[labels.named(cells.columns, labels.FEATURE_NAME)]
    beside = (
        is_named(first.name, "(module|cluster|colou?r|label)+s?")
        or matches(as_arrow(first), r"^-?\d\.\d").all()
    )
    return genes[0] if beside and len(genes) else first.name


def annotation_column(cells: pd.Series, style: NumberStyle) -> pd.Series:
    """A column about features: numbers if all are numbers and none is an id, else text."""
    text = as_arrow(cells)
    name = str(cells.name)
    ids = is_named(name, f"{labels.FEATURE_NAME}|id") or re.search(ID_SUFFIX, name, re.I)
    # The first cells spare most columns of words the full conversion.
    if not ids and not (parse_numbers(text[:100], style)[1] >= WORD).any():
        numbers, kinds = parse_numbers(text, style)
        if (kinds == NUMBER).any() and not (kinds >= WORD).any() and not matches(text, CODE).any():
            whole = ((numbers == np.rint(numbers)) & (np.abs(numbers) < 2**53)).all()
            return pd.Series(numbers.astype(np.int64) if whole else numbers, index=cells.index)
    return cells.mask(is_missing(text, style.missing))


def _turned(cells: pd.DataFrame, names: list[str]) -> tuple[pd.DataFrame, list[str]]:
    """A sample table that has a column for each sample."""
    limits.require_within(len(cells), limits.MAX_TABLE_COLUMNS, "rows of traits")
    rows = np.vstack([names, cells.to_numpy(object)]).T
    turned = pd.DataFrame(rows[1:], index=range(2, len(rows) + 1), dtype="str")
    return turned, [names[0] if is_named(names[0], labels.SAMPLE_NAME) else "", *rows[0, 1:]]


def _named_columns(cells: pd.DataFrame, names: list[str], request: Request) -> pd.DataFrame:
    """The cells under unique names, without columns that have neither a name nor a value."""
    used = [at for at, name in enumerate(names) if name or (cells[at] != "").any()]
    if not used or not len(cells):
        raise no_rows()
    placed = labels.with_placeholders(names[used[0] :])
    given = [placed[at - used[0]] for at in used]
    unique = labels.made_unique(given)
    if renamed := [new for old, new in zip(given, unique, strict=True) if old != new]:
        request.note(f"Columns that repeat a name were called {listing(renamed)}.")
    return cells[used].set_axis(unique, axis="columns")


def _chosen_column(cells: pd.DataFrame, request: Request) -> str | None:
    wanted = request.options.id_column
    found = labels.find_columns(list(cells.columns), [wanted] if wanted else [], field="id_column")
    return cells.columns[found[0]] if found else None


def _is_row_numbers(column: pd.Series) -> bool:
    return labels.is_row_numbers(str(column.name).removeprefix("column "), column)


def _sample_id_column(cells: pd.DataFrame, request: Request) -> str:
    """The column whose name and values best suit sample ids; of equals, the first.

    A few repeats do not disqualify a column: they are a mistake to report, not a reason to use another.
    """
    if chosen := _chosen_column(cells, request):
        return chosen
    ranks = []
    for at, (_, column) in enumerate(cells.items()):
        ranks.append(_id_rank(column, at == 0))
        if ranks[-1] == _Rank.CERTAIN:
            break
    if max(ranks) == _Rank.UNFIT:
        raise InputError(
            f"No column of {listing(cells.columns)} has a different id for each sample. Add one, or name it "
            "in id_column. If each sample is a column, set orientation to features_in_rows.",
            code="no_id_column",
            field="id_column",
        )
    return cells.columns[int(np.argmax(ranks))]


def _id_rank(column: pd.Series, first: bool) -> _Rank:
    name = str(column.name)
    present = as_arrow(column[column != ""])
    distinct = len(present.unique())
    if not distinct:
        return _Rank.UNFIT
    by_name = is_named(name, labels.SAMPLE_NAME)
    if distinct <= len(column) / 2 or matches(present, _FRACTION_OR_DATE).all():
        named = by_name or (first and is_named(name, labels.ROW_NAME + "|column1"))
        return _Rank.NAME_ONLY if named else _Rank.UNFIT
    if first and is_named(name, "column1|x|v1|unnamed0|index") and _are_small_numbers(present):
        return _Rank.ROW_NUMBERS
    if by_name or (first and name == "column 1"):
        return _Rank.CERTAIN
    unique, digits = distinct == len(column), matches(present, r"^[-+]?[\d.,]+$").mean() > 0.5
    repeats = distinct <= 0.8 * len(present)
    if repeats and is_named(name, labels.SUBJECT_NAME):
        return _Rank.REPEATED_SUBJECTS if first else _Rank.POSSIBLE
    if is_named(name, labels.ROW_NAME) or re.search(ID_SUFFIX, name, re.I):
        return _Rank.FIRST if first else _Rank.NAMED_NUMBERS if digits else _Rank.LABELS
    if not digits and (unique or (first and not repeats)):
        return _Rank.FIRST if first else _Rank.LABELS
    return _Rank.POSSIBLE if first and (unique or not digits) else _Rank.UNFIT


def _are_small_numbers(cells: pa.Array) -> bool:
    """Whether these could be the row numbers of a table that was filtered."""
    numbers, kinds = parse_numbers(cells, NumberStyle())
    if (kinds == NUMBER).mean() <= 0.9 or matches(cells, CODE).any():
        return False
    return bool(np.nanmax(numbers) <= 20 * len(cells))


def _without_row_numbers(cells: pd.DataFrame, id_name: str, request: Request) -> pd.DataFrame:
    first = cells.iloc[:, 0]
    if first.name == id_name or not _is_row_numbers(first):
        return cells
    if not labels.counts_up(first):
        return cells if "row_id" in cells else cells.rename(columns={first.name: "row_id"})
    request.note("The first column only numbers the rows, and was left out.")
    return cells.iloc[:, 1:]


def _rows_with_ids(cells: pd.DataFrame, name: str, nameless: np.ndarray, request: Request) -> pd.DataFrame:
    """Without rows that have no id, repeat the header or hold a total."""
    ids = cells[name]
    if nameless.any():
        request.note(f"Left out for having no id: rows {listing(cells.index[nameless])}.")
    other = np.zeros(len(ids), bool)
    if request.kind == "samples" and cells.shape[1] > 1:
        other = labels.summary_rows(ids, (cells.iloc[-10:].to_numpy(object) != "").sum(axis=1) == 1)
    if len(repeats := np.flatnonzero(ids == name)):
        other[repeats] = (cells.iloc[repeats] == list(cells.columns)).all(axis=1)
    if request.kind == "samples":
        # QIIME 2 and TCGA's clinical tables describe their columns in further rows of header.
        other[:3] |= ((ids[:3] == name) | ids[:3].str.startswith(("#q2:", "CDE_ID:"))).to_numpy()
    if other.any():
        request.note(
            f"Left out as totals, footnotes or repeats of the header: rows {listing(cells.index[other])}."
        )
    if (nameless | other).all():
        raise no_rows()
    return cells[~(nameless | other)] if (nameless | other).any() else cells
