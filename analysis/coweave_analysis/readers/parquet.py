"""A Parquet file as a sheet. The index of a pandas DataFrame becomes its first column."""

from collections.abc import Collection, Iterator
from typing import IO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from coweave_analysis.errors import InputError
from coweave_analysis.readers import limits
from coweave_analysis.readers.labels import as_arrow, as_series, tidy
from coweave_analysis.readers.numbers import NumberStyle, number_text
from coweave_analysis.readers.sheet import Grid, Sheet, no_rows
from coweave_analysis.readers.source import Allowance, Request, library_faults

_BATCH_CELLS = 2**20


class ParquetSheet(Sheet):
    def __init__(self, file: IO[bytes], request: Request) -> None:
        options = request.options
        self.style = NumberStyle(options.decimal or ".", options.decimal is not None, options.missing)
        with library_faults("Parquet"):
            self._file = pq.ParquetFile(file, pre_buffer=False)
            schema, metadata = self._file.schema_arrow, self._file.metadata
            self._n_rows = metadata.num_rows
            limits.require_within(self._n_rows, limits.MAX_ROWS, "rows")
            limits.require_within(len(schema), limits.MAX_COLUMNS, "columns")
            limits.require_within(self._n_rows * len(schema), limits.MAX_CELLS, "cells")
            groups = range(metadata.num_row_groups)
            Allowance().spend(sum(metadata.row_group(group).total_byte_size for group in groups))
            index = (schema.pandas_metadata or {}).get("index_columns", [])
            stored = [name for name in index if isinstance(name, str)]
            self._fields = stored + [name for name in schema.names if name not in stored]
            names = ["" if name.startswith("__index_level_") else name for name in self._fields]
            # pandas stores an index of evenly spaced numbers as its range alone.
            self._range = None
            if len(index) == 1 and not stored and (index[0]["name"] or index[0]["start"]):
                self._range = index[0]["start"] + index[0]["step"] * np.arange(self._n_rows)
                names.insert(0, str(index[0]["name"] or ""))
        if len(set(self._fields)) < len(self._fields):
            raise InputError("The Parquet file has two columns of one name. Rename one.", code="damaged_file")
        if self._n_rows <= 0 or not names:
            raise no_rows()
        self.names = tidy(as_arrow(names)).to_pylist()
        self._lines = np.arange(1, self._n_rows + 1)
        request.note("Read as Parquet.")

    def grid(self, keep: Collection[int], needed: int | None = None) -> Grid:
        numbers = np.empty((self._n_rows, len(self.names)))
        texts = {}
        for start, columns in self._batches():
            block = np.full((len(columns), self._n_rows), np.nan)
            for at, column in enumerate(columns, start):
                if at in keep or not _is_numeric(column):
                    texts[at] = self._text(column, at)
                    limits.require_within(len(texts), limits.MAX_TABLE_COLUMNS, "columns of text")
                    limits.require_within(len(texts) * self._n_rows, limits.MAX_TABLE_CELLS, "cells of text")
                else:
                    block[at - start] = _floats(column)
            numbers[:, start : start + len(columns)] = block.T
        return Grid.build(self._lines, numbers, texts, [], self.style)

    def cells(self) -> pd.DataFrame:
        limits.require_within(len(self.names), limits.MAX_TABLE_COLUMNS, "columns for a table of this kind")
        limits.require_within(self._n_rows * len(self.names), limits.MAX_TABLE_CELLS, "cells of text")
        columns = {
            at: as_series(tidy(self._text(column, at)))
            for start, batch in self._batches()
            for at, column in enumerate(batch, start)
        }
        return pd.DataFrame(columns).set_axis(self._lines)

    def _batches(self) -> Iterator[tuple[int, list[pa.ChunkedArray]]]:
        """A few columns at a time, so that the table is never in memory twice."""
        shift = int(self._range is not None)
        if shift:
            yield 0, [pa.chunked_array([self._range])]
        step = max(1, _BATCH_CELLS // self._n_rows)
        for start in range(0, len(self._fields), step):
            with library_faults("Parquet"):
                fields = self._fields[start : start + step]
                table = self._file.read(fields, use_threads=False).select(fields)
                table.validate(full=True)
                if len(table) != self._n_rows:
                    raise ValueError(f"it declares {self._n_rows} rows and has {len(table)}")
            yield start + shift, table.columns

    def _text(self, column: pa.ChunkedArray, at: int) -> pa.Array:
        if pa.types.is_floating(column.type):
            text = number_text(_floats(column))
            return pc.replace_substring(text, ".", self.style.decimal)
        try:
            text = column.cast(pa.string()).combine_chunks().fill_null("")
        except pa.ArrowException as error:
            raise InputError(
                f"Column {self.names[at]!r} has the type {column.type}, which is neither numbers nor text. "
                "Leave it out.",
                code="unsupported_format",
            ) from error
        if pa.types.is_timestamp(column.type):
            return pc.replace_substring_regex(text, r" 00:00:00(\.0+)?$", "")
        return text


def _is_numeric(column: pa.ChunkedArray) -> bool:
    return any(test(column.type) for test in (pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal))


def _floats(column: pa.ChunkedArray) -> np.ndarray:
    return (column if column.type == pa.float64() else column.cast(pa.float64(), safe=False)).to_numpy()
