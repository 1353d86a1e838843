"""What the network's tables and their columns mean."""

import pandas as pd

from coweave_analysis.outliers import ISOLATION_COLUMN, OUTLIER_Z
from coweave_analysis.results import Table

_TABLES = {
    "modules": "Each feature's module, with its membership and connectivity",
    "module_summary": "Each module's size, coherence and hub",
    "eigengenes": "Each module's first principal component over the samples",
    "membership": "The correlation of every feature with every eigengene (R: signedKME)",
    "soft_threshold": "The scale-free fit at each candidate power (R: pickSoftThreshold)",
    "module_traits": "Each eigengene against each trait, given the confounders; FDR over the whole table",
    "feature_traits": "Each feature against each trait, given the confounders; FDR within a trait",
    "hubs": "Each module's most central features: by k_within, or without a network by the size of kme",
    "edges": "Each module's strongest pairs by topological overlap",
    "samples": "How far each sample lies from the others",
}
_COLUMNS = {
    "feature": "Feature id",
    "sample": "Sample id",
    "module": "Module number; 0 is unassigned",
    "color": "The module's colour name; grey is unassigned",
    "name": "The module's name in the table that it came from",
    "kme": "Correlation with the eigengene of its own module",
    "k_total": "Summed adjacency to all other features",
    "k_within": "Summed adjacency within its module",
    "k_out": "k_total minus k_within",
    "k_diff": "k_within minus k_out",
    "size": "Number of features",
    "variance_explained": "Share of the standardised features' variance that the eigengene explains",
    "hub": "The most central feature",
    "rank": "1 for the module's most central feature",
    "power": "Soft power",
    "r_squared": "R² of log frequency on log connectivity (R: SFT.R.sq)",
    "slope": "Slope of that fit; negative in a scale-free network",
    "truncated_r_squared": "Adjusted R² of the exponentially truncated model",
    "mean_k": "Mean connectivity",
    "median_k": "Median connectivity",
    "max_k": "Largest connectivity",
    "trait": "Sample column",
    "r": "Pearson correlation; partial if there are confounders",
    "t": "Student's t",
    "p": "Two-sided p-value",
    "fdr": "Benjamini-Hochberg adjusted p-value",
    "n": "Samples in the test",
    "level": "For a categorical trait, the level that is coded 1",
    "reference": "For a categorical trait, the level that is coded 0, or 'rest' for all others",
    "source": "One feature of the pair",
    "target": "The other feature",
    "tom": "Topological overlap",
    "correlation": "The pair's correlation, by the network's measure",
    "z_k": "Standardised connectivity to the other samples",
    "outlier": f"Whether z_k is below {OUTLIER_Z}, as it is for a few samples in a hundred by chance",
    "isolation": ISOLATION_COLUMN,
    "tree_height": "The height at which it first joins the sample tree",
    "analysed": "Whether it entered the network",
}


def described(name: str, frame: pd.DataFrame) -> Table:
    return Table(frame, _TABLES[name], {column: _describe(column) for column in frame.columns})


def _describe(column: str) -> str:
    if column.startswith("ME"):
        return f"Eigengene of module {column.removeprefix('ME')}, of unit length"
    if column.startswith("kME"):
        return f"Correlation with the eigengene of module {column.removeprefix('kME')}"
    return _COLUMNS[column]
