"""From a file to a data set."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from coweave_analysis.datasets import Annotation, ColumnType, Dataset, DatasetKind, Matrix, SampleTable
from coweave_analysis.errors import InputError
from coweave_analysis.readers.options import ReadOptions

_DEFAULTS = ReadOptions()


@dataclass(frozen=True, eq=False)
class Reading:
    """A data set, and those that came in the same file, such as the `samples` of a GEO series."""

    dataset: Dataset
    companions: dict[str, Dataset] = field(default_factory=dict)


def read_file(
    path: Path,
    *,
    kind: DatasetKind,
    filename: str | None = None,
    options: ReadOptions = _DEFAULTS,
    samples: SampleTable | None = None,
) -> Reading:
    """Read a comma- or tab-separated file, plain or gzipped. Raises `InputError`."""
    with Path(path).open("rb") as file:
        compression = "gzip" if file.read(2) == b"\x1f\x8b" else None
    try:
        commas = pd.read_csv(path, compression=compression, nrows=0).shape[1] > 1
        cells = pd.read_csv(path, compression=compression, sep="," if commas else "\t", dtype=str)
    except (ValueError, OSError, EOFError) as error:
        raise InputError(f"The file cannot be read: {error}", code="unreadable_file") from error
    numbered = kind == "samples" and cells.columns[0] == "Unnamed: 0" and cells.iloc[0, 0] == "1"
    cells = cells.set_index(options.id_column or cells.columns[int(numbered)]).iloc[:, int(numbered) :]
    numbers = cells.apply(pd.to_numeric, errors="coerce").astype(float)
    text = [name for name in cells if numbers[name].count() < cells[name].count()]
    frame = numbers.assign(**{name: cells[name] for name in text})
    if kind == "annotation":
        return Reading(Annotation(frame=frame))
    if kind == "samples":
        types: dict[str, ColumnType] = {
            name: "continuous"
            if name not in text
            else "categorical"
            if cells[name].nunique() < 13
            else "text"
            for name in cells
        }
        return Reading(SampleTable(frame=frame, types=types))
    start = cells.columns.get_loc(text[-1]) + 1 if text else 0
    start += cells.columns[start:].str.contains("(?i)position|chromosome").sum()
    matrix = Matrix.from_frame(frame.iloc[:, start:], scale=options.scale)
    return Reading(replace(matrix, annotation=frame.iloc[:, :start]))
