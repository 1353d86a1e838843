"""AnnData (.h5ad): X or a layer, obs and var."""

import json
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd

from coweave_analysis.arrays import Floats
from coweave_analysis.datasets import Annotation, Layout, Matrix, SampleTable
from coweave_analysis.errors import InputError
from coweave_analysis.readers.assembly import assemble
from coweave_analysis.readers.labels import find_columns
from coweave_analysis.readers.numbers import NumberStyle
from coweave_analysis.readers.sheet import bad_cell
from coweave_analysis.readers.source import Request, library_faults
from coweave_analysis.readers.tables import annotation_column, trait_table


def read_anndata(
    file: IO[bytes], request: Request
) -> tuple[Matrix | SampleTable | Annotation, SampleTable | None]:
    """The matrix with its sample table; or, for the other kinds, obs or var alone."""
    options = request.options
    style = NumberStyle(missing=options.missing)
    obs, var, values = _unpack(file, request)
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


def _unpack(file: IO[bytes], request: Request) -> tuple[pd.DataFrame, pd.DataFrame, Floats | None]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        program = [sys.executable, "-P", "-m", "coweave_analysis.readers.hdf5"]
        arguments = [name, request.kind, request.options.sheet or "X"]
        done = subprocess.run([*program, *arguments], stdin=file, check=False)
        if done.returncode == -signal.SIGKILL:
            raise MemoryError
        if done.returncode < 0:
            with library_faults("AnnData"):
                raise ValueError(f"the HDF5 library stopped with {signal.Signals(-done.returncode).name}")
        done.check_returncode()
        outcome = json.loads((folder / "outcome.json").read_text())
        if "error" in outcome:
            raise InputError(**outcome["error"])
        request.notes.extend(outcome["notes"])
        obs, var = (pd.read_parquet(folder / f"{part}.parquet") for part in ("obs", "var"))
        return obs, var, np.load(folder / "values.npy") if request.kind == "matrix" else None
