"""Combining the probes of each gene."""

from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd

from coweave_analysis.blocks import blocks
from coweave_analysis.datasets import Matrix


def collapse(matrix: Matrix, links: pd.DataFrame, how: Literal["median", "mean"]) -> Matrix:
    """Per sample, the median or mean of each gene's observed probes. `links` has `feature` and `gene`.

    Genes come in the order of their first probe. They keep the annotation on which all their probes agree.
    """
    probes = matrix.features.get_indexer(links["feature"])
    order = np.argsort(probes, kind="stable")
    probes = probes[order]
    codes, names = pd.factorize(links["gene"].iloc[order])
    genes = pd.Index(names, dtype="str")
    groups = pd.Categorical.from_codes(codes, range(len(genes)))
    values = np.empty((len(matrix.samples), len(genes)))
    for block in blocks(len(values), len(probes), 2**22):
        frame = pd.DataFrame(matrix.values[block, probes].T, copy=False)
        values[block] = frame.groupby(groups, observed=True).agg(how).to_numpy().T
    by_gene = matrix.annotation.iloc[probes].groupby(codes)
    agreed = [name for name in matrix.annotation.columns if by_gene[name].nunique().max() <= 1]
    annotation = by_gene[agreed].first().set_axis(genes) if agreed else pd.DataFrame(index=genes)
    return replace(matrix, values=values, features=genes, annotation=annotation)
