"""From a file to a data set."""

import shutil
import tempfile
import zipfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO

from coweave_analysis.datasets import Dataset, DatasetKind, Matrix, SampleTable
from coweave_analysis.errors import InputError
from coweave_analysis.readers import archive, gene_sets, limits
from coweave_analysis.readers.anndata import read_anndata
from coweave_analysis.readers.delimited import DelimitedSheet
from coweave_analysis.readers.head import DELIMITERS, Head
from coweave_analysis.readers.matrix import read_matrix
from coweave_analysis.readers.options import ReadOptions
from coweave_analysis.readers.parquet import ParquetSheet
from coweave_analysis.readers.sheet import Sheet
from coweave_analysis.readers.source import (
    Allowance,
    Container,
    Request,
    Text,
    container_of,
    decompressor,
    library_faults,
    unpacked,
)
from coweave_analysis.readers.tables import read_annotation, read_samples
from coweave_analysis.readers.workbook import workbook_head

_DEFAULTS = ReadOptions()
_MATRIX_OPTIONS = ("scale", "trait_columns", "annotation_columns", "measure", "duplicates")
#: A data set, and the sample table that its file held beside it.
Found = tuple[Dataset, SampleTable | None]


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
    """Read a file as a data set of `kind`. Every fault of the file raises `InputError`.

    The format is told from the content; `filename` only names the sample of a file that has just one.
    `samples` settles which way round a matrix is, and which of its columns are samples.
    """
    size = path.stat().st_size
    limits.require_within(size, limits.MAX_BYTES, "bytes")
    with path.open("rb") as file:
        request = Request(kind, filename, options, samples, size * (4 if decompressor(file.peek()) else 1))
        dataset, traits = _read_stream(file, request, Allowance(), in_zip=False)
    _note_idle_options(request, split=traits is not None)
    notes = tuple(dict.fromkeys(request.notes))
    companions: dict[str, Dataset] = {"samples": replace(traits, notes=notes)} if traits else {}
    return Reading(replace(dataset, notes=notes), companions)


def _note_idle_options(request: Request, *, split: bool) -> None:
    idle = set() if request.kind == "matrix" else set(_MATRIX_OPTIONS)
    if request.kind != "samples" and not split:
        idle.add("column_types")
    if given := [name for name in request.options.model_dump(exclude_defaults=True) if name in idle]:
        request.note(f"These options do not apply to this data set and had no effect: {', '.join(given)}.")


def _read_stream(file: IO[bytes], request: Request, allowance: Allowance, *, in_zip: bool) -> Found:
    stream, compressed = unpacked(file, allowance)
    container = container_of(stream.peek())
    if container == "text":
        head = Head(Text.decode(stream, request))
        request.note(f"Cells are separated by {DELIMITERS[head.delimiter]}.")
        return _read_head(head, request)
    if not in_zip and not compressed:
        file.seek(0)
        return _read_container(container, file, request, in_zip=False)
    # These formats are read out of order, which a compressed stream does not allow.
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(stream, copy)
        copy.seek(0)
        return _read_container(container, copy, request, in_zip=in_zip)


def _read_container(container: Container, file: IO[bytes], request: Request, *, in_zip: bool) -> Found:
    if container == "parquet":
        return _read_sheet(ParquetSheet(file, request), request)
    if container == "hdf5":
        return read_anndata(file, request)
    if container == "zip":
        with library_faults("a zip"):
            opened = zipfile.ZipFile(file)
        if not archive.is_workbook(opened):
            if in_zip:
                raise InputError("A zip within a zip is not read. Unpack it.", code="unsupported_format")
            return _read_zip(opened, request)
        file.seek(0)
    return _read_head(workbook_head(file, request), request)


def _read_zip(opened: zipfile.ZipFile, request: Request) -> Found:
    allowance = Allowance()

    def read(member: zipfile.ZipInfo, inner: Request) -> Found:
        with library_faults("a zip without a password"):
            file = opened.open(member)
        with file:
            return _read_stream(file, inner, allowance, in_zip=True)

    def read_part(member: zipfile.ZipInfo, inner: Request) -> Matrix:
        part = read(member, inner)[0]
        assert isinstance(part, Matrix)
        return part

    members = archive.data_members(opened, request)
    if len(members) > 1:
        return archive.join_members(members, read_part, request), None
    request.note(f"Read {members[0].filename!r} from the zip.")
    return read(
        members[0], replace(request, filename=members[0].filename, expected_bytes=members[0].file_size)
    )


def _read_head(head: Head, request: Request) -> Found:
    if request.kind == "gene_sets" and not gene_sets.is_member_table(head):
        return gene_sets.read_gmt(head, request), None
    return _read_sheet(DelimitedSheet(head, request), request)


def _read_sheet(sheet: Sheet, request: Request) -> Found:
    if request.kind == "gene_sets":
        return gene_sets.read_member_table(sheet, request), None
    request.notes.extend(sheet.style.notes())
    if request.kind == "matrix":
        return read_matrix(sheet, request)
    return (read_samples if request.kind == "samples" else read_annotation)(sheet, request), None
