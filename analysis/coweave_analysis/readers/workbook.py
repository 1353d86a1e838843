"""A sheet of an Excel or OpenDocument workbook, as comma-separated text for the one reader of tables."""

import datetime
import io
from collections import defaultdict
from collections.abc import Iterator
from typing import IO, Any

from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    MergedCellsNotSupported,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from coweave_analysis.errors import InputError, listing, suggestion
from coweave_analysis.readers import limits
from coweave_analysis.readers.head import Head
from coweave_analysis.readers.sheet import no_rows
from coweave_analysis.readers.source import Request, Text, library_faults

_SHEET_CELLS = "cells in one sheet, up to its furthest filled cell"
_SHEET_NAMES = {
    "samples": ("sample", "trait", "pheno", "clinical", "meta", "design", "coldata"),
    "annotation": ("annotation", "feature", "module", "region"),
    "gene_sets": ("sets", "pathway"),
}


def workbook_head(file: IO[bytes], request: Request) -> Head:
    with (
        library_faults("a workbook without a password"),
        CalamineWorkbook.from_filelike(file) as workbook,
    ):
        sheet = _chosen_sheet(workbook, request)
        _, left = sheet.start or (0, 0)
        limits.require_within(sheet.height * (left + sheet.width), limits.MAX_SHEET_CELLS, _SHEET_CELLS)
        text = io.BytesIO()
        merges = _merges(workbook, sheet.name) if request.kind != "matrix" else []
        # Rows come from the top of the sheet, so that messages give Excel's own row numbers.
        for row in _unmerged(sheet.iter_rows(preserve_errors=True), merges, left):
            text.write((",".join(map(_cell, row)) + "\n").encode())
    text.seek(0)
    return Head(Text(io.TextIOWrapper(text, "utf-8")), ",")


def _chosen_sheet(workbook: CalamineWorkbook, request: Request) -> Any:
    """The sheet asked for; else the largest for a matrix, or the first whose name suits the kind."""
    every, wanted = workbook.sheet_names, request.options.sheet
    if wanted:
        by_key = {str(at): name for at, name in enumerate(every, 1)} | {
            name.casefold(): name for name in every
        }
        if wanted.casefold() not in by_key:
            hint = suggestion(wanted, every)
            raise InputError(
                f"The workbook has no sheet {wanted!r}. {hint}", code="unknown_sheet", field="sheet"
            )
        names = [by_key[wanted.casefold()]]
    else:
        names = [
            sheet.name
            for sheet in workbook.sheets_metadata
            if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
        ]
    best, best_rank = None, (False, False, 0)
    for name in names:
        sheet = _load(workbook, name)
        table = sheet.height > 1 and sheet.width > 1
        suits = any(word in name.lower() for word in _SHEET_NAMES.get(request.kind, ()))
        rank = (
            table,
            suits,
            sheet.height * sheet.width if request.kind == "matrix" else int(sheet.height > 0),
        )
        if rank > best_rank:
            best, best_rank = sheet, rank
    if best is None:
        raise no_rows()
    others = [name for name in every if name != best.name]
    request.note(
        f"Read the sheet {best.name!r}."
        + (f" The option sheet can choose {listing(others, 12)}." if others else "")
    )
    return best


def _load(workbook: CalamineWorkbook, name: str) -> Any:
    try:
        return workbook.get_sheet_by_name(name, load_merged_cells=False)
    except CalamineError as error:
        if "limit exceeded" in str(error):
            limits.require_within(limits.MAX_SHEET_CELLS + 1, limits.MAX_SHEET_CELLS, _SHEET_CELLS)
        raise


def _merges(workbook: CalamineWorkbook, name: str) -> list[Any]:
    try:
        return workbook.get_sheet_by_name(name, load_merged_cells=True).merged_cell_ranges
    except MergedCellsNotSupported:
        return []


def _unmerged(rows: Iterator[list[Any]], merges: list[Any], left: int) -> Iterator[list[Any]]:
    """A label that is merged down a column holds for each of its rows."""
    starts = defaultdict(list)
    for (top, column), (bottom, right) in merges:
        if column == right:
            starts[top].append((column - left, bottom))
    running: list[tuple[int, int, object]] = []
    for at, row in enumerate(rows):
        running = [merge for merge in running if merge[1] >= at]
        for column, _, value in running:
            row[column] = value
        running += [
            (column, bottom, row[column]) for column, bottom in starts.get(at, ()) if 0 <= column < len(row)
        ]
        yield row


def _cell(value: object) -> str:
    if type(value) is float:
        return str(int(value)) if value.is_integer() and abs(value) < 1e16 else repr(value)
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        value = value.date()
    text = str(value)
    return '"' + text.replace('"', '""') + '"' if text else ""
