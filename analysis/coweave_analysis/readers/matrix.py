"""A matrix from a sheet, with the sample table that the sheet may hold beside it."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from coweave_analysis.arrays import Bools, Floats
from coweave_analysis.datasets import Layout, Matrix, SampleTable
from coweave_analysis.errors import InputError, listing
from coweave_analysis.matching import match_sides
from coweave_analysis.readers import labels, limits
from coweave_analysis.readers.assembly import assemble, compact
from coweave_analysis.readers.labels import as_arrow, find_columns, is_named
from coweave_analysis.readers.matrix_columns import Census, annotation_by_name, find_id_column, value_columns
from coweave_analysis.readers.numbers import matches
from coweave_analysis.readers.sheet import Grid, Sheet, bad_cell, no_rows
from coweave_analysis.readers.source import Request
from coweave_analysis.readers.tables import annotation_column, trait_table
from coweave_analysis.readers.tool_formats import READ_TALLIES, ToolFormat, file_sample, recognise
from coweave_analysis.scales import Scale

_SAMPLES_CORNER = f"{labels.SAMPLE_NAME}|{labels.SUBJECT_NAME}"
#: Among features, only names such as Total, subject_id or age are no measurement.
_NO_FEATURE = "|".join((labels.SUMMARY_NAME, _SAMPLES_CORNER, labels.TRAIT_NAME, "id"))


@dataclass(frozen=True, eq=False)
class _Plan:
    """The part that each column plays."""

    values: Bools
    #: What the value columns are called, as samples or as features.
    names: pd.Index
    #: The columns that describe the rows: annotation, or traits.
    others: list[int]
    samples_in_rows: bool = False
    settled: bool = True
    #: Of `others`, the numeric ones that a sample table may yet claim; and those that would be features.
    set_aside: list[int] = field(default_factory=list)
    features_if_turned: list[int] = field(default_factory=list)


def read_matrix(sheet: Sheet, request: Request) -> tuple[Matrix, SampleTable | None]:
    options, names = request.options, sheet.names
    tool = recognise(sheet, request) if options.orientation != "samples_in_rows" or sheet.format else None
    chosen = find_columns(names, [options.id_column] if options.id_column else [], field="id_column")
    traits = [] if sheet.format else find_columns(names, options.trait_columns, field="trait_columns")
    declared = find_columns(names, options.annotation_columns, field="annotation_columns")
    first = next((at for at, name in enumerate(names) if name), 0)
    fixed = [tool.id_column, *tool.flags] if tool else []
    needed = max([*tool.samples, *fixed]) + 1 if tool else None
    grid = sheet.grid({max(first - 1, 0), first, *chosen, *traits, *declared, *fixed}, needed)
    id_column = chosen[0] if chosen else tool.id_column if tool else find_id_column(names, grid, request)
    ids = grid.text(id_column)
    rows, tallied = _data_rows(ids, grid, tool, request)
    if tool:
        plan = _tool_plan(tool, len(names), id_column, declared, request)
    else:
        plan = _plain_plan(names, grid, id_column, rows, traits, declared, request)
    _require_numbers(grid, plan, names, ids, rows)

    index = pd.Index(ids[rows])
    placed = labels.with_placeholders(names)
    titles = dict(zip(plan.others, labels.made_unique(placed[at] for at in plan.others), strict=True))
    limits.require_within(len(titles), limits.MAX_TABLE_COLUMNS, "columns that hold no values")
    described = pd.DataFrame({title: grid.text(at)[rows].array for at, title in titles.items()}, index=index)
    exact = {titles[at]: grid.numbers[rows, at] for at in plan.set_aside}
    numbers = compact(grid.numbers, rows, plan.values)
    _require_finite(numbers, grid.lines[rows], index, plan.names)
    side = "samples" if plan.samples_in_rows else "features"
    request.note(f"Rows are {side}, named by column {placed[id_column]!r}.")
    if titles:
        role = "traits, in a sample table of their own" if plan.samples_in_rows else "feature annotation"
        request.note(f"Read as {role}: {listing(titles.values(), 30)}.")

    if plan.samples_in_rows:
        matrix = assemble(numbers, index, pd.DataFrame(index=plan.names), None, Layout(settled=True), request)
        described = described.rename_axis(names[id_column] or "sample")
        return matrix, trait_table(described, sheet.style, request) if titles else None
    annotation = pd.DataFrame(
        {title: _annotation(cells, exact.get(title), sheet).array for title, cells in described.items()},
        index=index,
    )
    settled = plan.settled or tallied
    doubt = None if settled else _doubt(names[id_column], index, plan.names)
    if doubt:
        request.note(f"The rows may be samples, since {doubt}. A job needs a sample table to settle it.")
    layout = Layout(
        settled=settled,
        doubt=doubt,
        set_aside=[titles[at] for at in plan.set_aside],
        features_if_turned=[titles[at] for at in plan.features_if_turned],
    )
    scale = _format_scale(numbers, tool, tallied, request)
    matrix = assemble(numbers.T, plan.names, annotation, scale, layout, request)
    has_traits = sheet.traits is not None and len(sheet.traits.columns)
    return matrix, trait_table(sheet.traits, sheet.style, request) if has_traits else None


def _annotation(cells: pd.Series, numbers: Floats | None, sheet: Sheet) -> pd.Series:
    """A numeric column stays numeric, in case it is a sample; whole numbers are not shown as 69339.0."""
    if numbers is None:
        return annotation_column(cells, sheet.style)
    whole = np.isnan(numbers) | ((numbers == np.rint(numbers)) & (np.abs(numbers) < 2**53))
    return pd.Series(numbers).astype("Int64" if whole.all() else np.float64)


def _format_scale(numbers: Floats, tool: ToolFormat | None, tallied: bool, request: Request) -> Scale | None:
    scale = tool.scale if tool else None
    if scale == "intensities":
        # Perseus keeps MaxQuant's header after it has logged the values.
        if not (numbers > 100).any():
            return None
        zeros = numbers == 0
        numbers[zeros] = np.nan
        request.note(f"An intensity of 0 means not measured: {zeros.sum():,} values were read as missing.")
    if scale == "counts" or (tallied and scale is None):
        # The header and the tallies outlive a normalisation. Estimated counts are fractional too, but large.
        first = numbers[:5000]
        first = first[~np.isnan(first)]
        whole = (first == np.rint(first)).all()
        estimated = scale and (numbers.shape[1] == 1 or (first > 100).any())
        return "counts" if (first >= 0).all() and (whole or estimated) else None
    return scale


def _data_rows(ids: pd.Series, grid: Grid, tool: ToolFormat | None, request: Request) -> tuple[Bools, bool]:
    """Which rows are features or samples, and whether a read counter's tallies were among the others."""
    text = as_arrow(ids)
    # One NA is a gene (the fly's narrow abdomen, influenza's neuraminidase); several are missing names.
    absent = matches(text, "^(?-i:NA)$")
    nameless = matches(text, r"^(|#N/A|---?|\?|(?-i:NaN|NULL|<NA>))$") | (absent & (absent.sum() > 1))
    tallies = matches(text, READ_TALLIES)
    if tallies.any():
        tallies = tallies | (ids == "ambiguous").to_numpy()
    flagged = np.zeros(len(ids), bool)
    for column in tool.flags if tool else []:
        flagged |= (grid.text(column) == "+").to_numpy()
    totals = labels.summary_rows(ids, np.isnan(grid.numbers[-10:]).mean(axis=1) == 1)
    if nameless.any():
        request.note(f"Left out for having no id: rows {listing(grid.lines[nameless])}.")
    for left, reason in (
        (tallies, "tallies of reads that belong to no gene"),
        (flagged, "decoys, contaminants or identified only by site"),
        (totals, "totals or footnotes"),
    ):
        if left.any():
            request.note(f"{left.sum():,} rows were left out as {reason}: {listing(ids[left])}.")
    rows = ~(nameless | tallies | flagged | totals)
    if not rows.any():
        raise no_rows()
    return rows, bool(tallies.any())


def _tool_plan(tool: ToolFormat, width: int, id_column: int, declared: list[int], request: Request) -> _Plan:
    request.note(f"Read as {tool.name}.")
    samples = {at: name for at, name in tool.samples.items() if at != id_column and at not in declared}
    values = np.zeros(width, bool)
    values[list(samples)] = True
    others = {*(np.flatnonzero(~values).tolist() if tool.annotation is None else tool.annotation), *declared}
    return _Plan(values, pd.Index(list(samples.values()), dtype="str"), sorted(others - {id_column}))


def _plain_plan(
    names: list[str],
    grid: Grid,
    id_column: int,
    rows: Bools,
    traits: list[int],
    declared: list[int],
    request: Request,
) -> _Plan:
    header, census = pd.Index(names, dtype="str"), Census.take(grid, rows)
    beside = np.arange(len(names)) != id_column
    first = int(census.filled.argmax())
    if first != id_column and labels.is_row_numbers(names[first], grid.text(first)):
        beside[first] = False
    free = beside.copy()
    free[traits + declared] = False
    by_name = (annotation_by_name(header) | labels.named(header, labels.TRAIT_NAME)) & free
    row_ids = pd.Index(grid.text(id_column)[rows])
    samples_in_rows, settled, known = _orientation(header, free, row_ids, census, id_column, traits, request)
    no_feature = labels.named(header, _NO_FEATURE)
    values = value_columns(header, grid, census, free, no_feature if samples_in_rows else by_name, known)
    if (empty := free & ~census.filled & (header != "")).any():
        request.note(f"Left out for having no values: columns {listing(header[empty])}.")
    others = beside & census.filled & ~values
    others[traits] = True
    numeric = (
        others
        & free
        & (census.words + census.doubtful == 0)
        & (header != "")
        & ~header.duplicated(keep=False)
    )
    # In a turned matrix, the columns before a column of text are traits.
    after_text = np.arange(len(names)) > np.flatnonzero(others & census.wordy & (values.cumsum() == 0)).max(
        initial=-1
    )
    column_names = header[values]
    if values.sum() == 1 and not samples_in_rows:
        column_names = _only_sample(column_names, row_ids, header[others & census.wordy], request)
    return _Plan(
        values,
        column_names,
        np.flatnonzero(others).tolist(),
        samples_in_rows,
        settled,
        set_aside=np.flatnonzero(numeric).tolist(),
        features_if_turned=np.flatnonzero(numeric & by_name & after_text & ~no_feature).tolist(),
    )


def _orientation(
    header: pd.Index,
    free: Bools,
    row_ids: pd.Index,
    census: Census,
    id_column: int,
    traits: list[int],
    request: Request,
) -> tuple[bool, bool, Bools]:
    """Whether samples are in rows, whether that is settled, and which columns a sample table names."""
    known = np.zeros(len(header), bool)
    declared = request.options.orientation
    if traits and declared == "features_in_rows":
        raise InputError(
            "trait_columns names columns, so the rows must be samples. Leave out orientation, or use "
            "annotation_columns for columns that describe features.",
            code="conflicting_options",
            field="trait_columns",
        )
    if traits or declared == "samples_in_rows":
        return True, True, known
    candidates = header[free & (header != "")].unique()
    if request.samples is not None and len(candidates) and census.filled[free].sum() > 1:
        match = match_sides(candidates, row_ids.unique(), request.samples, settled=declared != "auto")
        request.note(f"The sample table's ids match the {'rows' if match.in_rows else 'columns'}.")
        if not match.in_rows:
            known = header.isin(candidates[match.places >= 0]) & free
        return match.in_rows, True, known
    if declared != "auto":
        return False, True, known
    columns = header[free & census.filled]
    if _mostly(columns, labels.FEATURE_ID) or (
        _mostly(row_ids, labels.SAMPLE_ID) and not _mostly(columns, labels.SAMPLE_ID)
    ):
        return True, True, known
    if is_named(header[id_column], _SAMPLES_CORNER):
        # Xena puts "sample" above its genes, so the word alone proves nothing. Groups beside it do.
        groups = census.wordy & (census.variety <= len(row_ids) / 2) & ~annotation_by_name(header)
        if (free & (groups | labels.named(header, labels.TRAIT_NAME))).any():
            return True, True, known
    return False, False, known


def _mostly(names: pd.Index, pattern: str) -> bool:
    return 2 * matches(as_arrow(names[:1000]), pattern).sum() > len(names[:1000])


def _doubt(corner: str, features: pd.Index, samples: pd.Index) -> str | None:
    """What speaks against features in rows, where nothing settled it."""
    if _mostly(features, labels.FEATURE_ID) or _mostly(samples, labels.SAMPLE_ID):
        return None
    if len(samples) > max(2000, 10 * len(features)) and not (
        corner and is_named(corner, labels.FEATURE_NAME)
    ):
        return f"it has {len(samples):,} columns and only {len(features):,} rows"
    numbered = [labels.shapes(names[:1000]).nunique(dropna=False) == 1 for names in (features, samples)]
    if corner != "sample" and is_named(corner, _SAMPLES_CORNER) and numbered != [False, True]:
        return f"its rows are named under {corner!r}"
    return None


def _only_sample(name: pd.Index, row_ids: pd.Index, wordy: pd.Index, request: Request) -> pd.Index:
    """The name for a single column of values, unless the table is in long form."""
    if len(wordy) and row_ids.nunique() <= len(row_ids) / 2:
        raise InputError(
            f"The table has one value to a row: its ids repeat beside {listing(wordy, 2)}, and only "
            f"{name[0]!r} is numeric. Pivot it so that each sample has a column.",
            code="long_table",
        )
    return pd.Index([file_sample(request)]) if is_named(name[0], "(raw|read)?counts?|value|") else name


def _require_numbers(grid: Grid, plan: _Plan, names: list[str], ids: pd.Series, rows: Bools) -> None:
    if not plan.values.any():
        raise InputError(
            f"None of the columns {listing(names)} holds measurements. A matrix has ids and a column of "
            "numbers for each sample. For a table of traits use kind=samples; if the names are not in the "
            "first full row, set header_row.",
            code="no_values",
        )
    if (unnamed := np.flatnonzero(plan.values)[plan.names == ""]).size:
        raise InputError(
            f"Column {unnamed[0] + 1} has values but no name. Name or remove it. If it is the last, the "
            "header may stand one cell too far to the left.",
            code="unnamed_column",
        )
    strays = grid.strays
    strays = strays[rows[strays["row"].to_numpy()] & plan.values[strays["column"].to_numpy()]]
    if len(strays):
        row, column, text, doubtful = strays.sort_values(["row", "column"]).iloc[0]
        if (strays["row"] == row).sum() > max(1, plan.values.sum() / 2):
            advice = (
                "If the row is a second header, remove it or set header_row; if it holds a trait and "
                "stands directly below the header, name it in trait_columns."
            )
        else:
            option = "trait_columns" if plan.samples_in_rows else "annotation_columns"
            advice = f"If the column holds no measurements, name it in {option}."
        advice += f" {len(strays):,} cells are no numbers." if len(strays) > 1 else ""
        raise bad_cell(text, _place(grid.lines[row], ids.iloc[row], names[column]), advice, doubtful=doubtful)


def _require_finite(numbers: Floats, lines: np.ndarray, ids: pd.Index, names: pd.Index) -> None:
    if (infinite := np.isinf(numbers)).any():
        row, column = np.unravel_index(infinite.argmax(), numbers.shape)
        text = "Inf" if numbers[row, column] > 0 else "-Inf"
        advice = "If it is the logarithm of 0, upload the values before the logarithm."
        raise bad_cell(text, _place(lines[row], ids[row], names[column]), advice, doubtful=False)


def _place(line: int, row: str, column: str) -> str:
    return f"row {line} ({row[:80]!r}), column {column[:80]!r},"
