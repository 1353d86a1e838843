"""Formats that announce themselves above their table: GEO series matrices, GCT and Illumina's files."""

import re
from dataclasses import replace
from itertools import takewhile

import pandas as pd

from coweave_analysis.errors import InputError, listing
from coweave_analysis.readers import limits
from coweave_analysis.readers.head import Head, Header, Row, find_header
from coweave_analysis.readers.labels import TRAIT_NAME, is_named, made_unique
from coweave_analysis.readers.source import Request

#: Lines of a GEO series that describe the samples, as opposed to protocols and contacts.
_GEO_FIELDS = ("title", "source_name_ch1", "source_name_ch2", "organism_ch1", "platform_id")
_UNIT = re.compile("count|beta|signal|intensity|ratio|[fr]pkm|[tc]pm|log", re.IGNORECASE)


def read_header(head: Head, request: Request) -> Header:
    """The header, by the rules of the format that the first rows show."""
    first = head.rows[0].cells[0]
    if not request.options.header_row:
        if first.startswith(("!Series_", "!Sample_", "!series_matrix_table_begin")):
            return _geo(head, request)
        if first in ("#1.2", "#1.3"):
            return _gct(head)
        for at, row in enumerate(head.rows[:-1]):
            if row.extent == 1 and row.cells[0] in ("[Assay]", "[Data]"):
                request.note(f"Read the section {row.cells[0]} of an Illumina file, without the others.")
                names = head.rows[at + 1]
                return Header(names.cells, names, terminator=b"[Controls]")
    return _with_trait_rows(find_header(head, request), head, request)


def _geo(head: Head, request: Request) -> Header:
    header = next((row for row in head.rows if not row.is_comment), None)
    described = [row for row in head.rows if row.cells[0].startswith("!Sample_")]
    accessions = next((row for row in described if row.cells[0] == "!Sample_geo_accession"), header)
    if accessions is None:
        raise InputError("The GEO series has no samples. Download it again.", code="damaged_file")
    samples = accessions.cells[1 : accessions.extent]
    if request.kind == "matrix" and (header is None or all(row.is_comment for row in head.after(header))):
        raise InputError(
            f"This GEO series matrix describes {len(samples)} samples but holds no values. For sequencing "
            "series the values are in GEO's supplementary files: upload one of those as the matrix, and "
            "this file with kind=samples for the traits.",
            code="empty_series",
        )
    traits = _geo_traits(described, samples)
    header = header or accessions
    names = header.cells[: header.extent]
    return Header(names, header, "a GEO series matrix", traits, b"!series_matrix_table_end", True)


def _geo_traits(described: list[Row], samples: list[str]) -> pd.DataFrame | None:
    """Characteristics go by the key in each cell, because GEO shifts them up when a sample lacks one."""
    columns: dict[str, dict[int, str]] = {}
    spellings: dict[str, str] = {}
    for row in described:
        field = row.cells[0].removeprefix("!Sample_")
        if field not in _GEO_FIELDS and not field.startswith("characteristics"):
            continue
        cells = row.cells[1 : len(samples) + 1]
        # Some series hold several characteristics in one cell: "age: 54; sex: F".
        split = [[cell] if field in _GEO_FIELDS else re.split(r";(?=[^;:]+: )", cell) for cell in cells]
        for sample, cell in ((sample, cell) for sample, parts in enumerate(split) for cell in parts):
            key, colon, value = cell.partition(":")
            if field in _GEO_FIELDS or not colon:
                key, value = field.removesuffix("_ch1"), cell
            elif not field.endswith("_ch1"):
                key += field.removeprefix("characteristics")
            if value := value.strip():
                column = columns.setdefault(spellings.setdefault(key.strip().casefold(), key.strip()), {})
                column[sample] = f"{column[sample]}; {value}" if sample in column else value
    limits.require_within(len(columns), limits.MAX_TABLE_COLUMNS, "sample characteristics")
    frame = pd.DataFrame(columns, index=range(len(samples)), dtype="str").fillna("")
    return frame.set_axis(pd.Index(samples, dtype="str", name="geo_accession")) if columns else None


def _gct(head: Head) -> Header:
    version = head.rows[0].cells[0][1:]
    sizes = " ".join(head.rows[1].cells).split() if len(head.rows) > 2 else []
    if len(sizes) not in (2, 4) or not all(size.isdecimal() and len(size) < 12 for size in sizes):
        raise InputError(
            "The second line of a GCT file must give its numbers of rows and columns, above the header.",
            code="damaged_file",
        )
    n_rows, n_samples, n_annotations, n_traits = map(int, sizes if len(sizes) == 4 else [*sizes, "1", "0"])
    limits.require_within(n_rows * n_samples, limits.MAX_CELLS, "cells")
    head.extend(n_traits)
    header, trait_rows = head.rows[2], head.rows[3 : 3 + n_traits]
    if header.extent != 1 + n_annotations + n_samples or not n_samples:
        raise InputError(
            f"The GCT file declares {n_samples} samples and {n_annotations} columns of annotation, but its "
            f"header has {header.extent - 1} after the id. Correct its second line.",
            code="damaged_file",
        )
    names = header.cells[: header.extent]
    traits = _trait_frame(trait_rows, names, 1 + n_annotations)
    return Header(names, [header, *trait_rows][-1], f"GCT {version}", traits, n_rows=n_rows)


def _with_trait_rows(header: Header, head: Head, request: Request) -> Header:
    """Where samples are in columns, the rows directly below the header may hold traits, or a unit."""
    if request.kind != "matrix":
        return header
    below = head.after(header.above)
    if len(below) > 1 and _is_unit_row(below[0], header):
        request.note(f"Skipped row {below[0].line}, which says {below[0].cells[1]!r} of every sample.")
        header, below = replace(header, above=below[0]), below[1:]
    wanted = {name.casefold() for name in request.options.trait_columns}
    rows = list(
        takewhile(lambda row: row.cells[0].casefold() in wanted or is_named(row.cells[0], TRAIT_NAME), below)
    )
    if not rows or not wanted <= {row.cells[0].casefold() for row in rows}:
        return header
    request.note(f"Read as traits, in a sample table of their own: {listing(row.cells[0] for row in rows)}.")
    start = min(next((at for at, cell in enumerate(row.cells) if at and cell), 1) for row in rows)
    names = header.names[: max(at for at, name in enumerate(["-", *header.names[1:]]) if name) + 1]
    traits = _trait_frame(rows, names, start)
    return replace(header, names=names, above=rows[-1], format="a sheet with rows of traits", traits=traits)


def _is_unit_row(row: Row, header: Header) -> bool:
    """A second header, as in TCGA's files: `Beta_value` or `normalized_count` under every sample."""
    words = set(row.cells[1 : row.extent])
    return row.extent == len(header.names) > 2 and len(words) == 1 and bool(_UNIT.search(words.pop()))


def _trait_frame(rows: list[Row], names: list[str], start: int) -> pd.DataFrame:
    cells = [(row.cells + [""] * len(names))[start : len(names)] for row in rows]
    columns = dict(zip(made_unique(row.cells[0] for row in rows), cells, strict=True))
    # cmapPy writes -666 for a missing annotation.
    frame = pd.DataFrame(columns, index=pd.Index(names[start:], dtype="str", name="sample"), dtype="str")
    return frame.mask(frame == "-666", "")
