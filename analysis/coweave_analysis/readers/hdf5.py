"""Unpacking an AnnData file with h5py, as a program of its own. `anndata` runs it.

One wrong byte can make the HDF5 library crash or loop for ever, which no exception handler can catch.
The file is standard input; the arguments are a folder for the results, the kind and the layer.
"""

import json
import os
import resource
import sys
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from coweave_analysis.arrays import Floats
from coweave_analysis.errors import InputError, listing, suggestion
from coweave_analysis.readers import limits
from coweave_analysis.readers.labels import as_arrow, as_series, tidy
from coweave_analysis.readers.numbers import number_text
from coweave_analysis.readers.sheet import no_rows
from coweave_analysis.readers.source import Allowance, library_faults

_BLOCK_CELLS = 2**22


def main(folder: Path, kind: str, layer: str) -> None:
    """Write obs and var as Parquet, the values as .npy, and the notes or the error as JSON."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    _allow_seconds(10 + os.fstat(0).st_size / 5e6)
    outcome: dict[str, Any] = {"notes": []}
    try:
        with library_faults("AnnData"), h5py.File(sys.stdin.buffer) as root:
            if kind == "gene_sets" or not {"obs", "var"} <= set(root):
                raise InputError(
                    "The file is HDF5, which is read only as an AnnData matrix with obs and var. Convert it "
                    "to .h5ad, or save the table as CSV.",
                    code="unsupported_format",
                )
            obs, var = (_frame(_member(root, name), outcome["notes"]) for name in ("obs", "var"))
            values = (
                _values(root, (len(obs), len(var)), layer, outcome["notes"]) if kind == "matrix" else None
            )
        _allow_seconds(600)
        obs.to_parquet(folder / "obs.parquet")
        var.to_parquet(folder / "var.parquet")
        if values is not None:
            np.save(folder / "values.npy", values)
    except InputError as error:
        outcome["error"] = vars(error)
    (folder / "outcome.json").write_text(json.dumps(outcome))


def _allow_seconds(seconds: float) -> None:
    """End this process once it has computed for so much longer."""
    used = resource.getrusage(resource.RUSAGE_SELF)
    _, hard = resource.getrlimit(resource.RLIMIT_CPU)
    soft = int(used.ru_utime + used.ru_stime + seconds) + 1
    resource.setrlimit(
        resource.RLIMIT_CPU, (soft if hard == resource.RLIM_INFINITY else min(soft, hard), hard)
    )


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


def _frame(group: Any, notes: list[str]) -> pd.DataFrame:
    """obs or var, as text."""
    if not isinstance(group, h5py.Group):
        raise InputError(
            "The file is from a version of AnnData before 0.7. Read and write it with a newer one.",
            code="unsupported_format",
        )
    index = _column(group, str(group.attrs["_index"]))
    names = [str(name) for name in group.attrs.get("column-order", [])]
    limits.require_within(len(index) * len(names), limits.MAX_TABLE_CELLS, "cells of text")
    _allow_seconds(10 + len(index) * len(names) / 2e5 + len(names) / 50)
    if not len(index):
        raise no_rows()
    if nested := [name for name in names if "/" in name]:
        notes.append(f"Left out for the slash in their names: {listing(nested)}.")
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


def _values(root: h5py.Group, shape: tuple[int, int], wanted: str, notes: list[str]) -> Floats:
    layers = list(_member(root, "layers")) if "layers" in root else []
    if wanted != "X" and wanted not in layers:
        hint = suggestion(wanted, ["X", *layers])
        raise InputError(f"The file has no layer {wanted!r}. {hint}", code="unknown_sheet", field="sheet")
    if layers:
        notes.append(f"The values are {wanted!r}. The option sheet chooses among X, {', '.join(layers)}.")
    limits.require_within(shape[0] * shape[1], limits.MAX_CELLS, "cells, zeros included")
    _allow_seconds(30 + shape[0] * shape[1] / 2e6)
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


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
