"""AnnData (.h5ad), read with h5py from the format's description: X or a layer, obs and var."""

from typing import IO, Any

import h5py
import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from coweave_analysis.arrays import Floats
from coweave_analysis.datasets import Annotation, Layout, Matrix, SampleTable
from coweave_analysis.errors import InputError, suggestion
from coweave_analysis.readers import limits
from coweave_analysis.readers.assembly import assemble
from coweave_analysis.readers.labels import as_arrow, as_series, find_columns, tidy
from coweave_analysis.readers.numbers import NumberStyle, number_text
from coweave_analysis.readers.sheet import bad_cell, no_rows
from coweave_analysis.readers.source import Allowance, Request, library_faults
from coweave_analysis.readers.tables import annotation_column, trait_table

_BLOCK_CELLS = 2**22


def read_anndata(
    file: IO[bytes], request: Request
) -> tuple[Matrix | SampleTable | Annotation, SampleTable | None]:
    """The matrix with its sample table; or, for the other kinds, obs or var alone."""
    options = request.options
    style = NumberStyle(missing=options.missing)
    with library_faults("AnnData"), h5py.File(file) as root:
        if request.kind == "gene_sets" or not {"obs", "var"} <= set(root):
            raise InputError(
                "The file is HDF5, which is read only as an AnnData matrix with obs and var. Convert it to "
                ".h5ad, or save the table as CSV.",
                code="unsupported_format",
            )
        obs, var = _frame(_member(root, "obs"), request), _frame(_member(root, "var"), request)
        values = _values(root, (len(obs), len(var)), request) if request.kind == "matrix" else None
    request.note("Read as AnnData: obs are the samples, var the features.")
    if options.id_column:
        named = obs if request.kind == "samples" else var
        name = named.columns[find_columns(list(named.columns), [options.id_column], field="id_column")[0]]
        ids = named.pop(name)
        named.index = pd.Index(ids.mask(ids == "", named.index))
    if request.kind == "samples":
        return trait_table(obs.rename_axis(obs.index.name or "sample"), style, request), None
    columns = {name: annotation_column(cells, style).array for name, cells in var.items()}
    annotation = pd.DataFrame(columns, index=var.index)
    if values is None:
        return Annotation(frame=annotation), None
    style.blank_missing(values)
    if (infinite := np.isinf(values)).any():
        row, column = np.unravel_index(infinite.argmax(), values.shape)
        place = f"row {row + 1} ({obs.index[row]!r}), column {var.index[column]!r},"
        raise bad_cell("Inf" if values[row, column] > 0 else "-Inf", place, "", doubtful=False)
    matrix = assemble(values, obs.index, annotation, None, Layout(settled=True), request)
    return matrix, trait_table(obs.rename_axis("sample"), style, request) if len(obs.columns) else None


def _member(group: h5py.Group, name: str) -> Any:
    """A member whose data is in this file. HDF5 could also point to any other file on the server."""
    member = (
        group[name] if "/" not in name and isinstance(group.get(name, getlink=True), h5py.HardLink) else None
    )
    if member is None or (isinstance(member, h5py.Dataset) and (member.is_virtual or member.external)):
        raise InputError(
            f"The AnnData file lacks {name!r}, or keeps it in another file. Write it again as one file.",
            code="damaged_file",
        )
    if isinstance(member, h5py.Dataset):
        limits.require_within(member.size, limits.MAX_CELLS, "cells")
        Allowance().spend(member.nbytes)
    return member


def _frame(group: Any, request: Request) -> pd.DataFrame:
    """obs or var, as text."""
    if not isinstance(group, h5py.Group):
        raise InputError(
            "The file is from a version of AnnData before 0.7. Read and write it with a newer one.",
            code="unsupported_format",
        )
    index = _column(group, str(group.attrs["_index"]))
    names = [str(name) for name in group.attrs.get("column-order", [])]
    limits.require_within(len(index) * len(names), limits.MAX_TABLE_CELLS, "cells of text")
    if not len(index):
        raise no_rows()
    if nested := [name for name in names if "/" in name]:
        request.note(f"Left out for the slash in their names: {', '.join(nested)}.")
    columns = {name: _column(group, name).array for name in names if name not in nested}
    return pd.DataFrame(columns, index=pd.Index(index))


def _column(group: h5py.Group, name: str) -> pd.Series:
    member = _member(group, name)
    if isinstance(member, h5py.Group):
        if "codes" in member:
            return _decoded(_column(member, "categories"), _member(member, "codes"))
        return _column(member, "values").mask(_member(member, "mask")[()], "")
    limits.require_within(member.size, limits.MAX_ROWS, "rows")
    if "categories" in member.attrs:
        return _decoded(_column(_member(group, "__categories"), name), member)
    if h5py.check_string_dtype(member.dtype):
        return as_series(tidy(as_arrow(member.asstr("utf-8")[()])))
    if member.dtype.kind == "f":
        return as_series(number_text(member[()].astype(np.float64)))
    return pd.Series(member[()]).astype("str")


def _decoded(categories: pd.Series, codes: h5py.Dataset) -> pd.Series:
    limits.require_within(codes.size, limits.MAX_ROWS, "rows")
    return pd.Series(categories.array.take(codes[()], allow_fill=True, fill_value=""))


def _values(root: h5py.Group, shape: tuple[int, int], request: Request) -> Floats:
    layers = list(_member(root, "layers")) if "layers" in root else []
    wanted = request.options.sheet or "X"
    if wanted != "X" and wanted not in layers:
        hint = suggestion(wanted, ["X", *layers])
        raise InputError(f"The file has no layer {wanted!r}. {hint}", code="unknown_sheet", field="sheet")
    if layers:
        request.note(f"The values are {wanted!r}. The option sheet chooses among X, {', '.join(layers)}.")
    limits.require_within(shape[0] * shape[1], limits.MAX_CELLS, "cells, zeros included")
    stored = _member(root, "X") if wanted == "X" else _member(root["layers"], wanted)
    dense = isinstance(stored, h5py.Dataset)
    if (found := stored.shape if dense else tuple(stored.attrs["shape"])) != shape:
        raise ValueError(f"its matrix is {found}, for obs and var of {shape}")
    if dense:
        return stored[()].astype(np.float64) if stored.dtype.kind == "b" else stored.astype(np.float64)[()]
    if stored.attrs["encoding-type"] == "csc_matrix":
        return _expanded(stored, shape[1], shape[0]).T
    return _expanded(stored, *shape)


def _expanded(group: h5py.Group, n_rows: int, n_columns: int) -> Floats:
    """Compressed sparse rows, made dense a block at a time."""
    data, indices, pointers = (_member(group, name) for name in ("data", "indices", "indptr"))
    values = np.empty((n_rows, n_columns))
    step = max(1, _BLOCK_CELLS // n_columns)
    for start in range(0, n_rows, step):
        rows = values[start : start + step]
        edges = pointers[start : start + len(rows) + 1]
        span = slice(edges[0], edges[-1])
        block = csr_array((data[span].astype(np.float64), indices[span], edges - edges[0]), shape=rows.shape)
        block.check_format(full_check=True)
        block.toarray(out=rows)
    return values
