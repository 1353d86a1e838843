"""Quality control of a matrix: its samples' distributions, outliers and principal components."""

import numpy as np
import pandas as pd
from scipy import special

from coweave_analysis.arrays import Floats
from coweave_analysis.counts import library_sizes, log_cpm
from coweave_analysis.datasets import Matrix, SampleTable
from coweave_analysis.design import covariate, encode
from coweave_analysis.filtering import most_variable
from coweave_analysis.outliers import (
    ISOLATION_COLUMN,
    OUTLIER_Z,
    isolation,
    sample_distances,
    standardised_connectivity,
    warn_of_outliers,
)
from coweave_analysis.progress import Run
from coweave_analysis.results import Table
from coweave_analysis.scales import UNLOGGED
from coweave_analysis.stats.components import principal_components
from coweave_analysis.threads import in_threads

_FEATURES = 5000
_COMPONENTS = 5
_NAMES = [f"PC{number + 1}" for number in range(_COMPONENTS)]
_STAGE = {"stage": "`before` the steps (of several matrices, as the merge leaves them) or `after` them"}
_TABLES = {
    "sample_qc": (
        "Each sample's distribution, and how near it is to the others",
        {
            "sample": "Sample id",
            "missing": "The share of its values that are missing",
            "zeros": "The share of its values that are 0",
            "total": "The sum of its values",
            "min": "Its lowest value",
            "q1": "Its lower quartile",
            "median": "Its median",
            "q3": "Its upper quartile",
            "max": "Its highest value",
            "z_k": "Standardised connectivity, on the features of the PCA",
            "outlier": f"Whether z_k is below {OUTLIER_Z}",
            "isolation": ISOLATION_COLUMN,
        },
    ),
    "pca": (
        f"Principal components of the {_FEATURES:,} most variable features, logged if they were not",
        {"sample": "Sample id", **{name: f"The sample's score on {name}" for name in _NAMES}},
    ),
    "pca_variance": (
        "How much each principal component explains",
        {"component": "Principal component", "variance_share": "Its share of the variance"},
    ),
    "pca_associations": (
        "Which sample columns follow the principal components",
        {
            "component": "Principal component",
            "variable": "Sample column",
            "r_squared": "The share of the component's variance that the column explains by itself",
            "p": "p-value of the F test",
        },
    ),
}


#: One stage's rows of each table.
Quality = dict[str, pd.DataFrame]


def assess(matrix: Matrix, table: SampleTable) -> Quality:
    values = _comparable(matrix)
    values = values[:, most_variable(values, _FEATURES)]
    distances = sample_distances(values)
    z = standardised_connectivity(distances) if len(values) > 2 else np.zeros(len(values))
    described = list(_TABLES["sample_qc"][1])[1:-3]
    samples = pd.DataFrame(in_threads(_describe, matrix.values), columns=described)
    samples.insert(0, "sample", matrix.samples)

    # A gap takes its feature's mean, and so adds nothing to a component.
    means = np.nansum(values, axis=0) / np.maximum((~np.isnan(values)).sum(axis=0), 1)
    found = principal_components(np.nan_to_num(values - means), _COMPONENTS)
    real = found.vectors.any(axis=0)
    scores, names = found.vectors[:, real] * np.sqrt(found.squares[real]), _NAMES[: real.sum()]
    scores *= np.sign(scores[np.abs(scores).argmax(axis=0), np.arange(len(names))])
    pca = pd.DataFrame(scores, columns=names).reindex(columns=_NAMES)
    pca.insert(0, "sample", matrix.samples)
    variance = pd.DataFrame(
        {"component": pd.array(names, "str"), "variance_share": found.squares[real] / (found.total or 1)}
    )
    return {
        "sample_qc": samples.assign(z_k=z, outlier=z < OUTLIER_Z, isolation=isolation(distances)),
        "pca": pca,
        "pca_variance": variance,
        "pca_associations": _associations(scores, table),
    }


def _comparable(matrix: Matrix) -> Floats:
    """The values, logged if they are not: otherwise a few abundant features are all that a PCA shows."""
    if matrix.scale not in UNLOGGED:
        return matrix.values
    values = np.maximum(matrix.values, 0)
    if matrix.scale == "counts" and library_sizes(values).all():
        return log_cpm(values, np.ones(len(values)))
    values += 1
    return np.log2(values, out=values)


def _describe(sample: Floats) -> list[float]:
    ordered = np.sort(sample)
    seen = ordered[: np.searchsorted(ordered, np.nan)]
    if not len(seen):
        return [1.0, 0.0, 0.0, *[np.nan] * 5]
    places = np.linspace(0, len(seen) - 1, 5)
    below, above = seen[np.floor(places).astype(int)], seen[np.ceil(places).astype(int)]
    quartiles = below + places % 1 * (above - below)
    return [1 - len(seen) / len(sample), np.count_nonzero(seen == 0) / len(sample), seen.sum(), *quartiles]


def _associations(scores: Floats, table: SampleTable) -> pd.DataFrame:
    rows: list[tuple[str, str, float, float]] = []
    for name, kind in table.types.items():
        if kind not in ("continuous", "categorical") or table.frame[name].nunique() < 2:
            continue
        values = covariate(table, name, field="samples")
        known = values.notna().to_numpy()
        columns = encode(values[known])
        df, residual_df = columns.shape[1], known.sum() - columns.shape[1] - 1
        if residual_df < 1:
            continue
        centred = scores[known] - scores[known].mean(axis=0)
        basis = np.linalg.qr(columns - columns.mean(axis=0)).Q
        total = np.maximum((centred**2).sum(axis=0), np.finfo(float).tiny)
        share = np.minimum(((basis.T @ centred) ** 2).sum(axis=0) / total, 1)
        p = special.betainc(residual_df / 2, df / 2, 1 - share)
        rows += zip(_NAMES, [name] * len(p), share, p, strict=False)
    frame = pd.DataFrame(rows, columns=list(_TABLES["pca_associations"][1]))
    return frame.astype({"component": "str", "variable": "str", "r_squared": float, "p": float})


def quality_tables(before: Quality, after: Quality, run: Run) -> dict[str, Table]:
    """Both stages' tables, and a warning if outliers remain."""
    next_step = "Look at them in sample_qc and pca. A subset_samples step drops them."
    warn_of_outliers(after["sample_qc"], next_step, run)
    tables = {}
    for name, (description, columns) in _TABLES.items():
        frame = pd.concat({"before": before[name], "after": after[name]}, names=["stage"])
        tables[name] = Table(frame.reset_index("stage").reset_index(drop=True), description, _STAGE | columns)
    return tables
