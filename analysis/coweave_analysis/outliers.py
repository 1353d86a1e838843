"""Outlying samples: standardised connectivity (Oldham et al. 2012) and the sample tree."""

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

from coweave_analysis.arrays import Bools, Floats
from coweave_analysis.blocks import blocks
from coweave_analysis.errors import listing
from coweave_analysis.progress import Run
from coweave_analysis.stats.distances import MeanSquaredDifferences

#: A sample is flagged when its Z.k is below this.
OUTLIER_Z = -2.5
#: A flagged sample is worth a warning when its `isolation` is above this.
ISOLATED = 2
ISOLATION_COLUMN = "Distance to its third nearest sample, as a multiple of the median over the samples"


def sample_distances(values: Floats) -> Floats:
    """Euclidean distances between samples. With gaps, the shared features stand for all of them.

    Two samples that share no feature are as far apart as any.
    """
    total, shared = np.zeros((2, len(values), len(values)))
    for block in blocks(values.shape[1], len(values), max(2**22, len(values) ** 2)):
        present = ~np.isnan(values[:, block])
        counts = present.shape[1] if present.all() else (mask := present.astype(np.float32)) @ mask.T
        total += np.nan_to_num(MeanSquaredDifferences(values[:, block])[:]) * counts
        shared += counts
    distances = np.sqrt(total * values.shape[1] / np.where(shared > 0, shared, np.nan))
    np.fill_diagonal(distances, 0)
    return np.nan_to_num(distances, nan=float(np.nanmax(distances)))


def standardised_connectivity(distances: Floats) -> Floats:
    """Z.k: each sample's connectivity to the others, in SDs from the mean."""
    connectivity = (1 - (distances / (distances.max() or 1)) ** 2).sum(axis=1)
    spread = connectivity.std(ddof=1)
    return (connectivity - connectivity.mean()) / (spread if spread > 1e-9 else np.inf)


def isolation(distances: Floats) -> Floats:
    """Each sample's distance to its third nearest, as a multiple of the median of those distances.

    Z.k flags a few samples in a hundred of any clean study: those at the ends of its main trends. They have
    neighbours as near as anyone's, and a faulty sample has not, even if two others share its fault.
    """
    third = min(3, len(distances) - 1)
    nearest = np.partition(distances, third, axis=1)[:, third]
    return nearest / (np.median(nearest) or nearest.mean() or 1)


def warn_of_outliers(samples: pd.DataFrame, next_step: str, run: Run) -> None:
    """From a table with the columns sample, outlier and isolation."""
    far = samples[samples.outlier & (samples.isolation > ISOLATED)].sort_values("isolation", ascending=False)
    if len(far):
        run.warn(
            "outlier_samples",
            f"Unlike all other samples, but kept: {listing(far['sample'])}. The most isolated lies "
            f"{far.isolation.iloc[0]:.1f} times as far from its neighbours as is usual here.",
            next_step,
        )


def sample_tree(distances: Floats) -> Floats:
    """Average linkage, in SciPy's form."""
    return linkage(squareform(distances, checks=False), "average")


def main_branch(tree: Floats, height: float) -> Bools:
    """The samples of the largest group that is left when the tree is cut at `height`."""
    groups = fcluster(tree, height, "distance")
    return groups == np.bincount(groups).argmax()
