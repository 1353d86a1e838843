"""Gene sets: GMT, or a table with a row for each member of a set."""

import pandas as pd

from coweave_analysis.datasets import GeneSets
from coweave_analysis.errors import InputError, listing
from coweave_analysis.readers import labels, limits
from coweave_analysis.readers.head import Head
from coweave_analysis.readers.labels import as_arrow, as_series, named, tidy
from coweave_analysis.readers.numbers import matches
from coweave_analysis.readers.sheet import Sheet, no_rows
from coweave_analysis.readers.source import Request

_TERM = "(term|set|geneset|gs|pathway|go|category|module|signature)(id|name)?"
_BLOCK_BYTES = 2**20


def is_member_table(head: Head) -> bool:
    """Whether text is a table of members rather than GMT, which has tabs and no header."""
    first = head.rows[0].cells
    return bool(named(first[:20], _TERM).any() and named(first[:20], labels.FEATURE_NAME).any())


def read_member_table(sheet: Sheet, request: Request) -> GeneSets:
    term, gene, description = (
        named(sheet.names, pattern) for pattern in (_TERM, labels.FEATURE_NAME, "(term|gs)?description")
    )
    if not term.any() or not gene.any():
        raise _not_gene_sets(f"Its columns are {listing(sheet.names)}.")
    cells = sheet.cells()
    term_at, gene_at = int(term.argmax()), int(gene.argmax())
    request.note(f"Sets are named by column {sheet.names[term_at]!r}, genes by {sheet.names[gene_at]!r}.")
    words = cells[int(description.argmax())] if description.any() else ""
    return _gene_sets(
        pd.DataFrame({"term": cells[term_at], "description": words, "gene": cells[gene_at]}), request
    )


def read_gmt(head: Head, request: Request) -> GeneSets:
    """Each line is a set's name, a description or URL, and its genes, separated by tabs."""
    _refuse_sets_in_columns(head)
    parts, block, n_cells = [], head.data, 0
    while block:
        n_cells += block.count(b"\t") + block.count(b"\n")
        limits.require_within(n_cells, limits.MAX_TABLE_CELLS, "cells")
        lines = [line.split("\t") for line in block.decode().split("\n") if line.strip() and line[0] != "#"]
        if short := [cells[0] for cells in lines if len(cells) < 2]:
            raise _not_gene_sets(f"The line {listing(short[:1])} has no tab.")
        parts.append(_members(lines))
        block = head.text.read(_BLOCK_BYTES)
    sets = pd.concat([sets for sets, _ in parts])
    if len(repeated := sets[sets.duplicated()].unique()):
        raise InputError(
            f"These sets are defined more than once: {listing(repeated)}. Rename or remove the repeats. If "
            "the file has a row for each member, give it a header with the columns term and gene.",
            code="duplicate_sets",
        )
    request.note("Read as GMT: a name, a description and genes on each line.")
    result = _gene_sets(pd.concat([members for _, members in parts]), request)
    _require_descriptions(result.frame)
    if len(empty := sets[~sets.isin(result.frame["term"].unique())]):
        request.note(f"Left out for having no genes: {listing(empty)}.")
    return result


def _refuse_sets_in_columns(head: Head) -> None:
    """A spreadsheet's lists, one to a column, would pass for GMT with a gene as each description."""
    widths = {len(row.cells) for row in head.rows}
    if len(widths) == 1 and 1 < widths.pop() < len(head.rows):
        seconds = [row.cells[1] for row in head.rows if row.cells[1] not in ("", row.cells[0])]
        if 1 < len(seconds) == len(set(seconds)) and not matches(as_arrow(seconds[1:]), "[ :/]").any():
            raise _not_gene_sets(f"It seems to have a set in each column: {listing(head.rows[0].cells)}.")


def _require_descriptions(members: pd.DataFrame) -> None:
    """Without its description, a line would lose its first gene. A set may be named after a gene, though."""
    sets = members.drop_duplicates("term")
    suspects = sets[sets["description"].isin(members["gene"].unique())]
    pairs = zip(suspects["term"], suspects["description"], strict=True)
    genes = [second for term, second in pairs if second.casefold() not in term.casefold()]
    if len(genes) > len(sets) / 5:
        raise _not_gene_sets(
            f"Where descriptions belong, it has the genes {listing(genes, 3)}. Put a description, or a "
            "second tab, after each name."
        )


def _members(lines: list[list[str]]) -> tuple[pd.Series, pd.DataFrame]:
    def column(cells: list[str]) -> pd.Series:
        return as_series(tidy(as_arrow(cells))).str.strip('"')

    sizes = [len(cells) - 2 for cells in lines]
    terms, descriptions = (column([cells[at] for cells in lines]) for at in (0, 1))
    # Enrichr writes a weight after each gene.
    genes = column([gene for cells in lines for gene in cells[2:]]).str.replace(r",[\d.]+$", "", regex=True)
    members = {"term": terms.repeat(sizes).array, "description": descriptions.repeat(sizes).array}
    return terms, pd.DataFrame({**members, "gene": genes.array})


def _gene_sets(members: pd.DataFrame, request: Request) -> GeneSets:
    members = members[(members["term"] != "") & (members["gene"] != "")]
    if not len(members):
        raise no_rows()
    members = members.drop_duplicates(["term", "gene"]).reset_index(drop=True)
    labels.report_date_genes(pd.Index(members["gene"].unique()), request)
    return GeneSets(frame=members)


def _not_gene_sets(found: str) -> InputError:
    return InputError(
        "Gene sets must be GMT (a name, a description and genes on each line, separated by tabs) or a "
        f"table with the columns term and gene. {found}",
        code="not_gene_sets",
    )
