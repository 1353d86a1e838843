"""Results as JSON, and tables as files."""

import functools
import itertools
import json
import math
import platform
from collections.abc import Mapping
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from coweave_analysis.errors import InputError
from coweave_analysis.results import Result

TableFormat = Literal["csv", "tsv", "json", "parquet", "xlsx"]
MEDIA_TYPES: dict[TableFormat, str] = {
    "csv": "text/csv",
    "tsv": "text/tab-separated-values",
    "json": "application/json",
    "parquet": "application/vnd.apache.parquet",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}
#: Excel's own limits, and a number of cells that is written in under a minute.
_XLSX_ROWS, _XLSX_COLUMNS, _XLSX_CELLS = 1_048_575, 16_384, 5_000_000

_FORMULA = r"^ *[=+\-@\t\r]"
# Signed numbers, and signs such as the genotype +/-, compute nothing.
_HARMLESS = r"^([+\-/]+|[+-]\d*\.?\d+([eE][+-]?\d+)?)$"


def plain(value: Any) -> Any:
    """A value as strict JSON has it: NumPy's types become Python's, and NaN and infinity become null."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): plain(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [plain(member) for member in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def describe_result(result: Result) -> dict[str, Any]:
    """All of a result but the rows of its tables and its new data sets, as JSON."""
    tables = {
        name: {
            "description": table.description,
            "n_rows": len(table.frame),
            "columns": {column: table.columns.get(column, "") for column in table.frame.columns},
        }
        for name, table in result.tables.items()
    }
    warnings = [asdict(notice) for notice in result.warnings]
    return plain(
        {"summary": result.summary, "warnings": warnings, "tables": tables, "timings": result.timings}
    )


@functools.cache
def versions() -> dict[str, str]:
    """The software that a result's numbers depend on."""
    packages = ("coweave", "numpy", "scipy", "pandas", "numba", "statsmodels")
    return {**{name: version(name) for name in packages}, "python": platform.python_version()}


def to_arrow(frame: pd.DataFrame) -> pa.Table:
    return pa.Table.from_pandas(frame, preserve_index=False, nthreads=1)


def json_rows(table: pa.Table) -> list[dict[str, Any]]:
    return plain(table.to_pylist())


def write_table(table: pa.Table, path: Path, format: TableFormat) -> None:
    """Write a table. Parquet, JSON and xlsx keep text exactly; for CSV and TSV see `_write_delimited`."""
    match format:
        case "csv" | "tsv":
            _write_delimited(table, path, "," if format == "csv" else "\t")
        case "json":
            path.write_text(json.dumps(json_rows(table), allow_nan=False), encoding="utf-8")
        case "parquet":
            pq.write_table(table, path)
        case "xlsx":
            _write_workbook(table, path)


def _write_delimited(table: pa.Table, path: Path, delimiter: str) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    columns, header = table.columns, _defuse(pa.array(table.column_names, pa.large_string()))
    texts = [header]
    for place, column in enumerate(columns):
        kind = column.type
        if pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_dictionary(kind):
            columns[place] = _defuse(column.cast(pa.large_string()))
            texts.append(columns[place])
    # Arrow quotes either all text or none. Without quotes, the file also suits cut and awk.
    special = any(pc.any(pc.match_substring_regex(text, r'[,;\t\r\n"]')).as_py() for text in texts)
    quoting = "needed" if special else "none"
    options = pyarrow.csv.WriteOptions(delimiter=delimiter, quoting_style=quoting, quoting_header=quoting)
    pyarrow.csv.write_csv(pa.table(columns, names=header.to_pylist()), path, options)


def _defuse(text: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    formula = pc.and_not(pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _HARMLESS))
    return pc.if_else(formula, pc.utf8_replace_slice(text, 0, 0, "'"), text)


def _write_workbook(table: pa.Table, path: Path) -> None:
    import xlsxwriter

    n_rows, n_columns = table.shape
    if n_rows > _XLSX_ROWS or n_columns > _XLSX_COLUMNS or n_rows * n_columns > _XLSX_CELLS:
        raise InputError(
            f"A table of {n_rows:,} rows and {n_columns:,} columns is too large for xlsx, which takes "
            f"{_XLSX_ROWS:,} rows, {_XLSX_COLUMNS:,} columns and {_XLSX_CELLS:,} cells. Use csv or parquet.",
            code="too_large",
            field="format",
        )
    with xlsxwriter.Workbook(path, {"constant_memory": True, "tmpdir": path.parent}) as workbook:
        sheet = workbook.add_worksheet()
        sheet.freeze_panes(1, 0)
        rows = (row.values() for batch in table.to_batches(1000) for row in batch.to_pylist())
        for row, values in enumerate(itertools.chain([table.column_names], rows)):
            for column, value in enumerate(values):
                _write_cell(sheet, row, column, value)


def _write_cell(sheet: Any, row: int, column: int, value: object) -> None:
    if value is None:
        return
    if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        sheet.write(row, column, value)
    elif (text := str(value)).startswith("<r>"):
        # XlsxWriter would copy such a string into the file as markup.
        sheet.write_rich_string(row, column, text[0], text[1], text[2:])
    else:
        sheet.write_string(row, column, text)
