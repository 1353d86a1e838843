"""Outlying samples: standardised connectivity (Oldham et al. 2012) and the sample tree."""

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

from coweave_analysis.arrays import Bools, Floats
from coweave_analysis.blocks import blocks
from coweave_analysis.stats.distances import MeanSquaredDifferences

#: A sample is flagged when its Z.k is below this.
OUTLIER_Z = -2.5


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


def sample_tree(distances: Floats) -> Floats:
    """Average linkage, in SciPy's form."""
    return linkage(squareform(distances, checks=False), "average")


def main_branch(tree: Floats, height: float) -> Bools:
    """The samples of the largest group that is left when the tree is cut at `height`."""
    groups = fcluster(tree, height, "distance")
    return groups == np.bincount(groups).argmax()
