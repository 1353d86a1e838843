"""Finding what an annotation says about a matrix's features: genes, gene regions, lengths."""

import re
from typing import Literal

import pandas as pd
import pyarrow as pa

from coweave_analysis.errors import InputError, listing, suggestion

Role = Literal[
    "gene", "region", "tss_distance", "island", "length", "chrom", "position", "start", "end", "strand"
]
#: The usual names of each column, best first, in lower case and without punctuation.
_NAMES: dict[Role, tuple[str, ...]] = {
    "gene": ("ucscrefgenename", "genesymbol", "symbol", "hugosymbol", "hgncsymbol",
             "genename", "genenames", "gene", "genes"),
    "region": ("ucscrefgenegroup", "generegion", "genegroup", "region", "group"),
    "tss_distance": ("distancetotss", "disttotss", "tssdistance"),
    "island": ("relationtoucsccpgisland", "relationtoisland", "relationtocpgisland", "island"),
    "length": ("length", "genelength", "effectivelength", "transcriptlength"),
    "chrom": ("chr", "chrom", "chromosome", "chromosomename", "seqnames", "seqname", "cpgchrm"),
    "position": ("mapinfo", "pos", "position", "cpgbeg"),
    "start": ("start", "chromstart", "startposition", "txstart"),
    "end": ("end", "chromend", "endposition", "txend", "stop"),
    "strand": ("strand",),
}  # fmt: skip
#: What platforms write for a probe without a gene.
_NO_GENE = ("", "---", "-", "NA")


def plain_name(name: object) -> str:
    return re.sub(r"[^a-z0-9]", "", str(name).lower())


def find_column(frame: pd.DataFrame, role: Role) -> str | None:
    """The column that has one of a role's usual names."""
    names = {plain_name(name): name for name in reversed(frame.columns)}
    return next((names[name] for name in _NAMES[role] if name in names), None)


def require_column(frame: pd.DataFrame, role: Role, given: str | None = None, *, field: str) -> str:
    """The `given` column, else the one with a usual name, else an error on `field`."""
    found = find_column(frame, role) if given is None else given
    if found is not None and found in frame.columns:
        return found
    if frame.columns.empty:
        way_out = "The matrix has no annotation columns: upload a table of them, and name it in annotation."
    elif given is not None:
        way_out = suggestion(given, list(frame.columns))
    elif field.endswith("column"):
        way_out = f"Set {field} to one of {listing(frame.columns, 12)}."
    else:
        way_out = f"Add a column named {role!r}; it has {listing(frame.columns, 12)}."
    raise InputError(
        f"The annotation has no {given or role!r} column. {way_out}", code="unknown_column", field=field
    )


def rows_about(annotation: pd.DataFrame, features: pd.Index) -> pd.DataFrame:
    """The annotation's rows for these features, indexed by feature.

    Rows are matched on their ids, or on the column that names more of the features, such as the symbol.
    """
    ids, matched = annotation.index, features.get_indexer(annotation.index) >= 0
    if 2 * matched.sum() < min(len(features), len(annotation)):
        for name in annotation.columns:
            other = pd.Index(as_text(annotation[name]))
            found = features.get_indexer(other) >= 0
            if other[found].nunique() > ids[matched].nunique():
                ids, matched = other, found
    if not matched.any():
        raise InputError(
            f"The annotation names none of the matrix's features. The matrix has {listing(features[:3])}; "
            f"the annotation has {listing(annotation.index[:3])}. Use one with the same kind of id.",
            code="no_shared_features",
            field="annotation",
        )
    return annotation.set_axis(ids.rename(None))[matched]


def as_text(values: pd.Series) -> pd.Series:
    """Ids as they were written, even where the column was read as numbers."""
    return (values.convert_dtypes() if values.dtype.kind == "f" else values).astype("str").str.strip()


def as_numbers(values: pd.Series) -> pd.Series:
    return pd.to_numeric(values, errors="coerce").astype("float64")


def gene_links(
    rows: pd.DataFrame, gene_column: str, region_column: str | None = None, *, split: bool = True
) -> pd.DataFrame:
    """One row per distinct (feature, gene), or (feature, gene, region). Lists in a cell are split in step."""
    columns = {"gene": gene_column} | ({"region": region_column} if region_column else {})
    links = pd.DataFrame({name: as_text(rows[column]).array for name, column in columns.items()})
    links = links.assign(feature=rows.index).dropna().drop_duplicates().reset_index(drop=True)
    if split:
        parts = {name: split_lists(links[name]) for name in columns}
        if region_column:
            parts = _in_step(parts["gene"], parts["region"], links)
        links = pd.DataFrame({**parts, "feature": links["feature"].reindex(parts["gene"].index)})
    return links[~links["gene"].isin(_NO_GENE)].drop_duplicates().reset_index(drop=True)


def split_lists(cells: pd.Series) -> pd.Series:
    """The members of lists such as `A;B` or `A /// B`, each under its cell's index."""
    lists = (
        cells.str.replace("///", ";", regex=False)
        .str.strip("; ")
        .astype(pd.ArrowDtype(pa.string()))
        .str.split(";")
    )
    return lists.explode().astype("str").str.strip()


def _in_step(genes: pd.Series, regions: pd.Series, links: pd.DataFrame) -> dict[str, pd.Series]:
    """Parallel lists, where a single gene or region stands for the whole of the other list."""
    sizes = pd.DataFrame({"genes": genes.groupby(level=0).size(), "regions": regions.groupby(level=0).size()})
    longest = sizes.max(axis=1)
    if (uneven := (sizes.min(axis=1) > 1) & (sizes.min(axis=1) < longest)).any():
        row = links[uneven].iloc[0]
        raise InputError(
            f"Probe {row['feature']!r} lists the genes {row['gene'][:80]!r} beside the regions "
            f"{row['region'][:80]!r}. The two lists must be equally long.",
            code="invalid_annotation",
            field="annotation",
        )
    return {
        "gene": genes.repeat((longest // sizes["genes"]).reindex(genes.index)),
        "region": regions.repeat((longest // sizes["regions"]).reindex(regions.index)),
    }
