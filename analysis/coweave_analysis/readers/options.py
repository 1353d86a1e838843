"""The reading options. The gateway imports this module, so it stays free of the readers themselves."""

import codecs
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field
from pydantic_core import from_json

from coweave_analysis.datasets import ColumnType
from coweave_analysis.scales import Scale
from coweave_analysis.specs import Name, Options

DuplicateRule = Literal["auto", "sum", "mean", "highest_mean", "first", "refuse"]


def _names(value: object) -> object:
    """A query string gives a list as `a,b` or, for names that hold commas, as a JSON array."""
    if not isinstance(value, str):
        return value
    return from_json(value) if value.startswith('["') else [name.strip() for name in value.split(",")]


def _pairs(value: object) -> object:
    """A query string gives a mapping as `a:x,b:y` or as a JSON object."""
    if isinstance(value, list):
        value = ",".join(map(str, value))
    if not isinstance(value, str):
        return value
    if value.startswith("{"):
        return from_json(value)
    pairs = [pair.rpartition(":") for pair in value.split(",")]
    if not all(name for name, _, _ in pairs):
        raise ValueError("write each column as name:type, such as batch:categorical,age:continuous")
    return {name.strip(): kind.strip() for name, _, kind in pairs}


def _text_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise ValueError(f"{name!r} is not a text encoding; try utf-8, cp1252 or gb18030") from None
    return codecs.lookup(name).name


Names = Annotated[list[Name], BeforeValidator(_names), Field(max_length=10_000)]


class ReadOptions(Options):
    """How to read a file, where its structure does not say. Every value can also be given as a string."""

    orientation: Literal["auto", "features_in_rows", "samples_in_rows"] = "auto"
    """Which way round a matrix is. `auto` follows the format, then the sample table."""
    id_column: Name | None = None
    """The column that names the rows."""
    sheet: Name | None = None
    """The sheet of a workbook, by name or by number from 1; or the layer of an AnnData file."""
    scale: Scale | None = None
    """The scale of a matrix's values, which decides what `transform: auto` does."""
    column_types: Annotated[dict[Name, ColumnType], BeforeValidator(_pairs)] = Field(default_factory=dict)
    """Types of sample columns, as `batch:categorical,age:continuous` or a JSON object."""
    trait_columns: Names = Field(default_factory=list)
    """Columns of a sheet with samples in rows that are traits. They become a sample table of their own."""
    annotation_columns: Names = Field(default_factory=list)
    """Columns of a matrix that describe the features and are not samples."""
    measure: Name | None = None
    """Which measure to take from a file that has several, such as `stranded_second` or `iBAQ`."""
    duplicates: DuplicateRule = "auto"
    """How rows of one feature are collapsed. `auto` sums counts, takes the first of codes, else averages."""
    missing: Names = Field(default_factory=list)
    """Further spellings of a missing value, such as `-999` or `<LOD`."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, for a file whose numbers (1,234) could be read either way."""
    header_row: int | None = Field(None, ge=1, le=1000)
    """The row that holds the column names, counted from 1."""
    encoding: Annotated[Name, AfterValidator(_text_encoding)] | None = None
    """The encoding of a text file that is not Unicode or Western European."""
