"""Running a spec on files, with no service."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile, mkdtemp
from typing import Any

import pandas as pd

from coweave_analysis import export
from coweave_analysis.dataset_files import content_frame, load_dataset, save_dataset
from coweave_analysis.datasets import Annotation, Dataset, SampleTable
from coweave_analysis.errors import InputError, suggestion
from coweave_analysis.kinds import check_job, run_job
from coweave_analysis.progress import Run
from coweave_analysis.readers.options import ReadOptions
from coweave_analysis.readers.reading import Reading, read_file
from coweave_analysis.results import Notice, Result
from coweave_analysis.specs import JobSpec, Reference
from coweave_analysis.threads import thread_count
from coweave_analysis.validation import require_kind

RESULT_FILE = "result.json"
#: Beside the files that a later run may read, their stored data sets, each under its file's checksum.
#: These keep what CSV cannot (scale, column types, lineage, exact ids), and lapse if the file is edited.
_STORED = ".datasets"
#: Added to the path of a matrix, to name the sample table in the same file.
_INNER_TABLE = "#samples"


def checksum(*paths: Path) -> str:
    """The SHA-256 of the files' bytes, one after another."""
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()


def modules_of(result: Result) -> Annotation | None:
    """A result's modules, as the input that a later job's `modules` field takes."""
    table = result.tables.get("modules")
    return Annotation(frame=table.frame.set_index("feature")) if table else None


@dataclass
class Files:
    """A spec's inputs as they were read, and their provenance by field."""

    inputs: dict[str, Dataset] = field(default_factory=dict)
    provenance: dict[str, dict[str, Any]] = field(default_factory=dict)


def name_inner_tables(spec: JobSpec) -> JobSpec:
    """Where one file is given as both matrix and sample table, give the table a name of its own."""
    matrices = {reference.target for reference in spec.references() if reference.kind == "matrix"}
    fields = spec.model_dump()
    for reference in spec.references():
        if reference.kind == "samples" and reference.target in matrices:
            holder: Any = fields
            *parents, last = (int(part) if part.isdigit() else part for part in reference.field.split("."))
            for part in parents:
                holder = holder[part]
            holder[last] += _INNER_TABLE
    return type(spec).model_validate(fields)


def read_inputs(spec: JobSpec, folder: Path, options: Mapping[str, ReadOptions]) -> Files:
    """Read the files that a spec names, relative to `folder`. `options` are keyed by the spec's field."""
    # Sample tables come first, since they settle the matrices; tables inside a matrix's file come last.
    references = sorted(
        spec.references(), key=lambda r: (r.target.endswith(_INNER_TABLE), r.kind != "samples")
    )
    own = [reference for reference in references if not reference.target.endswith(_INNER_TABLE)]
    fields = [reference.field for reference in own]
    for name in options.keys() - fields:
        message = f"Reading options are given for {name!r}, which names no file. {suggestion(name, fields)}"
        raise InputError(message, code="unknown_field", field=name)
    tables = {reference.target for reference in own if reference.kind == "samples"}
    files = Files()
    for reference in references:
        path = _locate(reference, folder)
        sha256 = checksum(path)
        if reference in own and reference.target not in files.inputs:
            # Like `samples=` on an upload, for a spec that has just one sample table.
            table = files.inputs.get(min(tables)) if len(tables) == 1 and reference.kind == "matrix" else None
            reading = _read(reference, path, sha256, options.get(reference.field), table)
            files.inputs[reference.target] = reading.dataset
            if inner := reading.companions.get("samples"):
                files.inputs[reference.target + _INNER_TABLE] = inner
        if not (dataset := files.inputs.get(reference.target)):
            raise InputError(
                f"{path.name} holds no sample table. Give another file, or name the matrix's trait_columns.",
                code="wrong_kind",
                field=reference.field,
            )
        require_kind(reference, dataset.kind)
        files.provenance[reference.field] = {
            "path": str(path),
            "sha256": sha256,
            "notes": list(dataset.notes),
        }
    return files


def run_files(
    spec: JobSpec,
    out: Path,
    *,
    memory_limit: int,
    folder: Path = Path(),
    options: Mapping[str, ReadOptions] | None = None,
    format: export.TableFormat = "csv",
    run: Run | None = None,
) -> dict[str, Any]:
    """Run a spec whose data sets are paths, and write its tables and `result.json` into `out`.

    Returns what `result.json` holds. An earlier result in `out` is replaced once the new one is complete.
    If a table would replace any other file, the result goes into a new subfolder, and the error names it.
    """
    spec = name_inner_tables(spec)
    files = read_inputs(spec, folder, options or {})
    resolved = check_job(spec, files.inputs, memory_limit=memory_limit)
    if clash := _clash(out, [RESULT_FILE], files):
        raise InputError(f"{clash} Choose another output folder.", code="output_exists")
    out.mkdir(parents=True, exist_ok=True)
    TemporaryFile(dir=out).close()  # a folder that takes no files should fail before the computing
    result = run_job(resolved, files.inputs, run)
    with TemporaryDirectory(dir=out, prefix=".draft-") as scratch:
        draft = Path(scratch)
        written = list(_write_outputs(result, draft, format))
        # The tables' names are known only now, and the result may have taken hours.
        if clash := _clash(out, [*written, RESULT_FILE], files):
            out = Path(mkdtemp(dir=out, prefix="result-"))
        paths = {key: str((out / f"{key}.csv").resolve()) for key in result.datasets}
        described = export.describe_result(result)
        document = {
            "spec": resolved.model_dump(mode="json"),
            **described,
            "summary": described["summary"] | paths,
            "files": written,
            "provenance": {
                "inputs": files.provenance,
                "seed": resolved.seed,
                "versions": export.versions(),
                "threads": thread_count(),
            },
        }
        (draft / RESULT_FILE).write_text(json.dumps(document, indent=2) + "\n", encoding="utf-8")
        _publish(draft, out)
    if clash:
        raise InputError(f"{clash} It was saved in {out} instead.", code="output_exists")
    return document


def _locate(reference: Reference, folder: Path) -> Path:
    # Path's own methods raise on an unknown ~user, and on a loop of links.
    named = os.path.expanduser(reference.target.removesuffix(_INNER_TABLE))  # noqa: PTH111
    path = Path(os.path.realpath(folder / named))
    if reference.kind == "modules" and path.is_dir():
        path /= next((name for name in _earlier_files(path) if Path(name).stem == "modules"), "modules.csv")
    if not path.is_file():
        raise InputError(
            f"{reference.field} is {reference.target!r}, but there is no file {path}. "
            "Paths are relative to the spec's folder.",
            code="file_not_found",
            field=reference.field,
        )
    return path


def _read(
    reference: Reference, path: Path, sha256: str, options: ReadOptions | None, table: Dataset | None
) -> Reading:
    stored = path.parent / _STORED / sha256
    if options is None and stored.is_dir():
        return Reading(load_dataset(stored))
    try:
        return read_file(
            path,
            kind="annotation" if reference.kind == "modules" else reference.kind,
            filename=path.name,
            options=options or ReadOptions(),
            samples=table if isinstance(table, SampleTable) else None,
        )
    except InputError as error:
        at = f"{reference.field}.{error.field}" if error.field else reference.field
        raise InputError(f"{path.name}: {error.message}", code=error.code, field=at) from None


def _write_outputs(result: Result, folder: Path, format: export.TableFormat) -> Iterator[str]:
    """Write the tables in `format` and the new data sets as CSV, and yield the files' names."""

    def write(name: str, frame: pd.DataFrame, format: export.TableFormat, dataset: Dataset | None) -> str:
        path = folder / f"{name}.{format}"
        try:
            export.write_table(export.to_arrow(frame), path, format)
        except InputError as error:  # too large for the format, which is no reason to lose the result
            next_step = f"Read {name}.csv, which holds the whole table."
            result.warnings.append(Notice("written_as_csv", f"{name}: {error.message}", next_step))
            return write(name, frame, "csv", dataset)
        if dataset:
            save_dataset(dataset, folder / _STORED / checksum(path))
        return path.name

    for name, table in result.tables.items():
        yield write(name, table.frame, format, modules_of(result) if name == "modules" else None)
    for key, dataset in result.datasets.items():
        yield write(key, content_frame(dataset), "csv", dataset)


def _earlier_files(out: Path) -> list[str]:
    """The files of the result that is in a folder, if one is."""
    try:
        document = json.loads((out / RESULT_FILE).read_bytes())
        # Another program's result.json may list files too.
        ours = "coweave" in document["provenance"]["versions"]
        return [Path(name).name for name in document["files"]] if ours else []
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return []


def _clash(out: Path, new_names: list[str], files: Files) -> str | None:
    """A sentence on the input, or other file from no earlier result, that these names would replace."""
    inputs = [Path(entry["path"]) for entry in files.provenance.values()]
    earlier = _earlier_files(out)
    ours = {*earlier, RESULT_FILE} if earlier else set()
    for name in [*new_names, *earlier]:
        path = (out / name).resolve()
        if path in inputs or (name not in ours and path.exists()):
            return f"The result would replace {path}, which is an input or is not from an earlier run."
    return None


def _publish(draft: Path, out: Path) -> None:
    """Move a result into place, leaving no table of an earlier one."""
    names = [path.name for path in draft.iterdir()]
    for name in _earlier_files(out):
        (out / name).unlink(missing_ok=True)
    shutil.rmtree(out / _STORED, ignore_errors=True)
    for name in sorted(names, key=lambda name: name == RESULT_FILE):
        (draft / name).replace(out / name)
