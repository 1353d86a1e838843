"""Zip files: what they hold, and joining the matrices of their members into one."""

import re
import zipfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import PurePosixPath

import numpy as np
import pandas as pd

from coweave_analysis.datasets import Layout, Matrix
from coweave_analysis.errors import InputError, listing
from coweave_analysis.readers import limits
from coweave_analysis.readers.assembly import assemble
from coweave_analysis.readers.labels import sample_names
from coweave_analysis.readers.source import Allowance, Request

_WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
#: What operating systems, download portals and aligners leave beside the counts.
_CLUTTER = re.compile(
    r"(?i)(^|/)(__MACOSX/|\.[^/.]|(logs|aux_info|libParams)/|(readme|manifest|licen[sc]e|md5sums?)[^/]*$"
    r"|(annotations\.txt|thumbs\.db|desktop\.ini)$)|(\.(summary|log|json|md|pdf|html|md5|parcel|h5)"
    r"|Log(\.\w+)?\.out|SJ\.out\.tab)$"
)


def is_workbook(archive: zipfile.ZipFile) -> bool:
    if _WORKBOOK_PARTS.isdisjoint(archive.namelist()):
        return False
    size = sum(member.file_size for member in archive.infolist())
    limits.require_within(size, limits.MAX_WORKBOOK_BYTES, "bytes for an unpacked workbook")
    return True


def data_members(archive: zipfile.ZipFile, request: Request) -> list[zipfile.ZipInfo]:
    files = sorted((member for member in archive.infolist() if not member.is_dir()), key=_natural_order)
    limits.require_within(len(files), limits.MAX_ZIP_MEMBERS, "files in a zip")
    Allowance().spend(sum(member.file_size for member in files))
    if clutter := [member.filename for member in files if _CLUTTER.search(member.filename)]:
        request.note(f"Skipped in the zip: {listing(clutter)}.")
    members = [member for member in files if not _CLUTTER.search(member.filename)]
    if not members:
        raise InputError("The zip holds no data files.", code="empty_file")
    if len(members) > 1 and request.kind != "matrix":
        raise InputError(
            f"The zip holds {listing(member.filename for member in members)}, and only the files of a "
            "matrix are joined. Upload the table by itself.",
            code="unsupported_format",
        )
    return members


def _natural_order(member: zipfile.ZipInfo) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), member.filename)


def join_members(
    members: list[zipfile.ZipInfo], read: Callable[[zipfile.ZipInfo, Request], Matrix], request: Request
) -> Matrix:
    """One matrix from a file for each sample. Rows are matched by id, and samples named after the files."""
    paths = [member.filename for member in members]
    # A sample table would be asked about each file's header, which names no sample.
    options = request.options.model_copy(update={"orientation": "features_in_rows"})
    first, values, scales = None, np.empty((0, 0)), set()
    for at, member in enumerate(members):
        inner = replace(
            request,
            filename=PurePosixPath(paths[at]).name,
            options=options,
            samples=None,
            notes=[],
            expected_bytes=member.file_size,
        )
        try:
            part = read(member, inner)
        except InputError as error:
            message = f"In {paths[at]!r} of the zip: {error.message}"
            raise InputError(message, code=error.code, field=error.field) from error
        if first is None:
            first = part
            limits.require_within(len(members) * len(part.features), limits.MAX_CELLS, "cells")
            values = np.empty((len(members), len(part.features)))
            request.notes.extend(f"In {paths[0]!r}: {note}" for note in inner.notes)
        values[at] = _aligned(part, first, paths[at], paths[0])
        scales.add(part.scale if part.scale_source == "format" else None)
    assert first is not None
    if len(scales - {None}) > 1:
        raise InputError("The zip's files hold different measures. Zip one kind.", code="mismatched_files")
    request.note(f"Joined {len(members):,} files by feature id, and named each sample after its file.")
    samples = pd.Index(sample_names(paths), dtype="str")
    scale = scales.pop() if len(scales) == 1 else None
    return assemble(values, samples, first.annotation, scale, Layout(settled=True), request)


def _aligned(part: Matrix, first: Matrix, path: str, first_path: str) -> np.ndarray:
    if len(part.samples) > 1:
        raise InputError(
            f"{path!r} of the zip has {len(part.samples)} columns of values ({listing(part.samples, 3)}), "
            "and each file must be one sample. Take it out of the zip, or name the other columns in "
            "annotation_columns. To join matrices, upload each and merge them in a preprocess job.",
            code="mismatched_files",
        )
    if part.features.equals(first.features):
        return part.values[0]
    if len(odd := first.features.symmetric_difference(part.features, sort=False)):
        raise InputError(
            f"{first_path!r} and {path!r} of the zip differ in features: only one has {listing(odd, 3)}. "
            "Count all samples against the same annotation, and take other files out of the zip.",
            code="mismatched_files",
        )
    return part.values[0, part.features.get_indexer(first.features)]
