"""The stored form of a data set, and its views for the API.

A data set is a folder of plain files, which every later release must open:

- `dataset.json`: the format version, the kind, and all that is not a table.
- A matrix has `features.parquet`, `samples.parquet`, `annotation.parquet` and `values.npy` (float64,
  samples by features). The other kinds have `table.parquet`.

Parquet columns are named by position and their real names kept in the JSON, so that nothing depends on
pandas' own metadata.
"""

import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from coweave_analysis.datasets import (
    Annotation,
    Dataset,
    GeneSets,
    Layout,
    Matrix,
    MatrixOutline,
    SampleTable,
)
from coweave_analysis.errors import InputError

FORMAT_VERSION = 1
Read = Callable[[str], bytes]


def save_dataset(dataset: Dataset, folder: Path) -> None:
    """Write a data set's files into a folder, which is made if need be."""
    folder.mkdir(parents=True, exist_ok=True)
    record: dict[str, Any] = {"format_version": FORMAT_VERSION, **describe(dataset)}
    if isinstance(dataset, Matrix):
        frames = {
            "features": pd.DataFrame(index=dataset.features),
            "samples": pd.DataFrame(index=dataset.samples),
            "annotation": dataset.annotation.reset_index(drop=True),
        }
        record["layout"] = asdict(dataset.layout)
        np.save(folder / "values.npy", dataset.values.astype(np.float64, copy=False), allow_pickle=False)
    else:
        frames = {"table": _table(dataset)}
    if isinstance(dataset, SampleTable):
        record["declared"] = sorted(dataset.declared)
    record["tables"] = {
        name: _save_frame(frame, folder / f"{name}.parquet") for name, frame in frames.items()
    }
    (folder / "dataset.json").write_text(json.dumps(record), encoding="utf-8")


def load_dataset(folder: Path, *, mapped: bool = False) -> Dataset:
    """The data set that `save_dataset` wrote. If `mapped`, a matrix's values stay on disk until used."""

    def read(name: str) -> bytes:
        return (folder / name).read_bytes()

    record = _load_record(read)
    outline = _outline(record, read)
    if not isinstance(outline, MatrixOutline):
        return outline
    annotation = _load_frame(record, read, "annotation").set_axis(outline.features)
    values = np.load(folder / "values.npy", "r" if mapped else None, allow_pickle=False)
    return Matrix(**vars(outline) | {"annotation": annotation}, values=values)


def load_outline(read: Read) -> Dataset:
    """A matrix without its values, or a data set of another kind whole. `read` fetches a file by name."""
    return _outline(_load_record(read), read)


def describe(dataset: Dataset) -> dict[str, Any]:
    """What the API shows of a data set, as JSON. Fields that do not apply to its kind are None."""
    facts: dict[str, Any] = {
        "kind": dataset.kind,
        **dict.fromkeys(("n_features", "n_samples", "n_sets", "scale", "scale_source", "column_types")),
        "notes": list(dataset.notes),
        "lineage": [dict(step) for step in dataset.lineage],
    }
    match dataset:
        case MatrixOutline():
            facts.update(n_features=len(dataset.features), n_samples=len(dataset.samples))
            facts.update(scale=dataset.scale, scale_source=dataset.scale_source)
        case SampleTable(frame=frame):
            facts.update(n_features=frame.shape[1], n_samples=len(frame), column_types=dict(dataset.types))
        case Annotation(frame=frame):
            types = {name: "continuous" if frame[name].dtype.kind in "fiu" else "text" for name in frame}
            facts.update(n_features=frame.index.nunique(), column_types=types)
        case GeneSets(frame=frame):
            facts.update(n_features=frame["gene"].nunique(), n_sets=frame["term"].nunique())
    return facts


def content_frame(dataset: Dataset) -> pd.DataFrame:
    """The data set as it was understood, with the ids as first column. A matrix has features in rows."""
    if isinstance(dataset, GeneSets):
        return dataset.frame.reset_index(drop=True)
    if isinstance(dataset, Matrix):
        frame = pd.DataFrame(dataset.values.T, index=dataset.features, columns=dataset.samples, copy=False)
        name = "feature"
    else:
        frame = _table(dataset)
        name = frame.index.name or ("sample" if isinstance(dataset, SampleTable) else "feature")
    while name in frame.columns:
        name += "_id"
    return frame.rename_axis(index=name, columns=None).reset_index()


def _table(dataset: Dataset) -> pd.DataFrame:
    if not isinstance(dataset, SampleTable | Annotation | GeneSets):
        raise TypeError(f"A {type(dataset).__name__} holds no table")
    return dataset.frame


def _save_frame(frame: pd.DataFrame, path: Path) -> dict[str, Any]:
    columns = [frame.index, *(column for _, column in frame.items())]
    table = pa.table({str(place): pa.array(column, from_pandas=True) for place, column in enumerate(columns)})
    pq.write_table(table, path)
    return {"index": frame.index.name, "columns": list(frame.columns)}


def _load_frame(record: dict[str, Any], read: Read, name: str) -> pd.DataFrame:
    names = record["tables"][name]
    table = pq.ParquetFile(pa.BufferReader(read(f"{name}.parquet"))).read(use_threads=False)
    frame = table.to_pandas(use_threads=False)
    for place, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_integer(column.type) and column.null_count:
            frame[place] = column.to_pandas(types_mapper=lambda _: pd.Int64Dtype())
    frame = frame.set_index("0")
    return frame.set_axis(names["columns"], axis="columns").rename_axis(names["index"])


def _load_record(read: Read) -> dict[str, Any]:
    record = json.loads(read("dataset.json"))
    if record["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"The data set was stored in format {record['format_version']}, and this release of Coweave "
            f"reads up to format {FORMAT_VERSION}. Upgrade Coweave, or upload the file again.",
            code="newer_format",
        )
    return record


def _outline(record: dict[str, Any], read: Read) -> Dataset:
    common: dict[str, Any] = {"notes": tuple(record["notes"]), "lineage": tuple(record["lineage"])}
    if record["kind"] == "matrix":
        return MatrixOutline(
            features=_load_frame(record, read, "features").index,
            samples=_load_frame(record, read, "samples").index,
            scale=record["scale"],
            scale_source=record["scale_source"],
            layout=Layout(**record["layout"]),
            annotation=pd.DataFrame(columns=record["tables"]["annotation"]["columns"]),
            **common,
        )
    frame = _load_frame(record, read, "table")
    if record["kind"] == "samples":
        declared = frozenset(record["declared"])
        return SampleTable(frame=frame, types=record["column_types"], declared=declared, **common)
    return (GeneSets if record["kind"] == "gene_sets" else Annotation)(frame=frame, **common)
