"""The tables of a `differential` job that need an annotation."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import fisher_exact

from coweave_analysis.datasets import Matrix
from coweave_analysis.design import Design
from coweave_analysis.differential.regions import find_regions
from coweave_analysis.differential.spec import DifferentialSpec, RegionOptions
from coweave_analysis.feature_annotation import as_text, find_column, gene_links, split_lists
from coweave_analysis.genome import locate
from coweave_analysis.results import Table
from coweave_analysis.stats.fdr import benjamini_hochberg

#: A column with more different values than this names places, not kinds of region.
_MAX_KINDS = 100
_REGIONS = {
    "chrom": "Chromosome",
    "start": "Position of the first probe",
    "end": "Position of the last probe",
    "n_probes": "Probes in the region",
    "effect": "Mean of their effects",
    "area": "Sum of their absolute smoothed effects",
    "p": "The share of all the null draws' regions that are as large; not adjusted for the search",
    "fwer": "Family-wise p: the share of null draws with any region as large",
    "significant": "Whether fwer is below max_fdr",
    "genes": "The probes' genes",
    "features": "The probes",
}
_DISTRIBUTION = {
    "category": "`gene_region` or `cpg_island`",
    "region": "Kind of region. A probe counts for each kind that it is annotated to",
    "n_tested": "Probes tested there",
    "n_significant": "Of those, the significant",
    "n_up": "Significant with a positive effect",
    "n_down": "Significant with a negative effect",
    "share_of_tested": "The share of all tested probes that lie there",
    "share_of_significant": "The share of all significant probes that lie there",
    "p": "Fisher's exact test of the two shares. It takes probes as independent, so it is a rough guide",
    "fdr": "Benjamini-Hochberg p, over the rows",
}


def genes_of(rows: pd.DataFrame) -> pd.Series | None:
    """Each feature's distinct genes, joined by semicolons."""
    if (column := find_column(rows, "gene")) is None:
        return None
    links = gene_links(rows, column)
    # One pass per place in the lists is much faster than one join per feature.
    place = links.groupby("feature", sort=False).cumcount()
    genes = links["gene"][place == 0].set_axis(links["feature"][place == 0])
    for _, more in links[place > 0].groupby(place):
        genes[more["feature"]] += (";" + more["gene"]).array
    return genes


def has_probe_positions(rows: pd.DataFrame) -> bool:
    """Genes have a start and a distant end; probes have a position, or a start and end that are adjacent."""
    if not find_column(rows, "chrom"):
        return False
    if find_column(rows, "position"):
        return True
    return bool(find_column(rows, "start") and find_column(rows, "end") and not locate(rows)["reach"].any())


def region_table(
    spec: DifferentialSpec,
    options: RegionOptions,
    matrix: Matrix,
    design: Design,
    tests: pd.DataFrame,
    rows: pd.DataFrame,
    genes: pd.Series | None,
) -> tuple[Table, dict[str, Any]]:
    """The regions, and their part of the summary. `tests` is in the matrix's order."""
    places = locate(rows)
    places = places[~places.index.duplicated()]
    places = places.assign(column=matrix.features.get_indexer(places.index))
    places = places[tests["fdr"].notna().to_numpy()[places["column"]]]
    rng = np.random.default_rng(spec.seed)
    found = find_regions(matrix.values, places, design.phenotype, design.confounders.values, options, rng)
    first, last, probes = found.frame["first"].to_numpy(), found.frame["last"].to_numpy(), found.probes
    columns, effects = probes["column"].to_numpy(), tests["effect"].to_numpy()
    members = [columns[start : stop + 1] for start, stop in zip(first, last, strict=True)]
    names = matrix.features.to_numpy()
    symbols = (
        np.full(len(names), "") if genes is None else genes.reindex(matrix.features, fill_value="").to_numpy()
    )
    frame = found.frame.assign(
        chrom=probes["chrom"].array[first],
        start=probes["position"].to_numpy(np.int64)[first],
        end=probes["position"].to_numpy(np.int64)[last],
        n_probes=last - first + 1,
        effect=np.array([effects[member].mean() for member in members]),
        significant=found.frame["fwer"] < spec.max_fdr,
        genes=pd.array([_distinct(symbols[member]) for member in members], "str"),
        features=pd.array([";".join(names[member]) for member in members], "str"),
    )
    summary = {
        "n_candidates": len(frame),
        "n_significant": int(frame["significant"].sum()),
        "n_probes_searched": len(probes),
        "cutoff": found.cutoff,
    }
    return Table(frame[list(_REGIONS)], "Candidate differentially methylated regions", _REGIONS), summary


def _distinct(lists: Iterable[str]) -> str:
    return ";".join(gene for gene in dict.fromkeys(";".join(lists).split(";")) if gene)


def distribution_table(tests: pd.DataFrame, rows: pd.DataFrame) -> Table | None:
    """Where the significant probes lie, and where all tested ones do. None if the annotation is silent."""
    tested = tests[tests["fdr"].notna()]
    probes = rows.index.unique()
    tested = tested[probes.get_indexer(tested["feature"]) >= 0]
    features = pd.Index(tested["feature"])
    significant, effect = tested["significant"].to_numpy(), tested["effect"].to_numpy()
    n_tested, n_significant = len(tested), int(significant.sum())
    lines = []
    for category, column, elsewhere in (
        ("gene_region", find_column(rows, "region"), "Intergenic"),
        ("cpg_island", find_column(rows, "island"), "OpenSea"),
    ):
        if column is None:
            continue
        kinds = split_lists(as_text(rows[column]).set_axis(features.get_indexer(rows.index)).dropna())
        kinds = kinds[(kinds.index >= 0) & (kinds != "")]
        if kinds.nunique() > _MAX_KINDS:
            continue
        groups = {str(kind): np.unique(where) for kind, where in kinds.groupby(kinds.array).groups.items()}
        rest = np.setdiff1d(np.arange(n_tested), kinds.index)
        groups[elsewhere] = np.union1d(groups.get(elsewhere, rest), rest)
        for kind, where in groups.items():
            if not len(where):
                continue
            hits = effect[where[significant[where]]]
            outside = n_significant - len(hits)
            p = fisher_exact(
                [[len(hits), len(where) - len(hits)], [outside, n_tested - len(where) - outside]]
            ).pvalue
            shares = len(where) / n_tested, len(hits) / n_significant if n_significant else np.nan
            lines.append(
                (category, kind, len(where), len(hits), (hits > 0).sum(), (hits < 0).sum(), *shares, p)
            )
    if not lines:
        return None
    frame = pd.DataFrame(lines, columns=list(_DISTRIBUTION)[:-1])
    frame["fdr"] = benjamini_hochberg(frame["p"].to_numpy())
    return Table(frame, "The distribution of probes over genomic regions", _DISTRIBUTION)
