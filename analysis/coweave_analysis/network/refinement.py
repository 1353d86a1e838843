"""After the tree cut: dropping weak members by kME, and merging close modules."""

from collections.abc import Callable

import numpy as np
from scipy.cluster.hierarchy import fcluster, leaves_list, linkage
from scipy.spatial.distance import squareform
from scipy.special import erfc

from coweave_analysis.arrays import Floats, Ints
from coweave_analysis.network.colors import color_name
from coweave_analysis.network.correlation import Scored, correlate
from coweave_analysis.network.eigengenes import Eigengenes, module_numbers
from coweave_analysis.network.options import NetworkOptions
from coweave_analysis.network.tree_cut import number_by_size


def refine(labels: Ints, scored: Scored, eigengenes: Eigengenes, options: NetworkOptions) -> Ints:
    """The tree cut's modules as the recipe finishes them."""
    if options.recipe == "stepwise":
        return _merge(labels, eigengenes, options.merge_height, None, color_name)
    if labels.any():
        membership = correlate(scored, scored.alike(eigengenes.matrix(labels, module_numbers(labels))))
        if options.network_type == "unsigned":
            membership = np.abs(membership)
        labels = _trim(labels, membership, options)
        labels = _reassign(labels, membership, scored.n_samples, options)
    labels = _merge(labels, eigengenes, options.merge_height, scored, int)
    return number_by_size(labels, module_numbers(labels))


def _trim(labels: Ints, membership: Floats, options: NetworkOptions) -> Ints:
    labels = labels.copy()
    min_core = options.min_module_size / 3 if options.min_core_size is None else options.min_core_size
    for module in module_numbers(labels):
        members = np.flatnonzero(labels == module)
        kme = membership[members, module - 1]
        weak = kme < options.min_kme
        survives = (kme > options.min_core_kme).sum() >= min_core and (~weak).sum() >= options.min_module_size
        labels[members[weak] if survives else members] = 0
    return labels


def _reassign(labels: Ints, membership: Floats, n_samples: int, options: NetworkOptions) -> Ints:
    survivors, assigned = np.array(module_numbers(labels)), np.flatnonzero(labels)
    if not options.reassign_threshold or not len(survivors):
        return labels
    candidates = np.nan_to_num(membership[np.ix_(assigned, survivors - 1)], nan=-np.inf)
    own, best = membership[assigned, labels[assigned] - 1], candidates.max(axis=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        p_best, p_own = erfc(np.abs(np.arctanh([best, own])) * np.sqrt((n_samples - 3) / 2))
        moves = (best > own) & (p_best / p_own < options.reassign_threshold)
    moved = labels.copy()
    moved[assigned[moves]] = survivors[candidates.argmax(axis=1)[moves]]
    staying = np.bincount(labels[assigned[~moves]], minlength=labels.max() + 1)
    return np.where(staying[moved] < options.min_module_size, 0, moved)


def _merge(
    labels: Ints,
    eigengenes: Eigengenes,
    height: float,
    measure: Scored | None,
    name: Callable[[int], str | int],
) -> Ints:
    """Merge until no eigengenes join at `height` or below, correlated as `measure` is, else by Pearson.

    Which number a merged module keeps depends on the modules' order: R sorts them by `name`.
    """
    while len(modules := sorted(module_numbers(labels), key=name)) > 1:
        vectors = eigengenes.matrix(labels, modules)
        pearson_tree = _tree(vectors.T @ vectors)
        tree = _tree(correlate(measure.alike(vectors))) if measure else pearson_tree
        groups = fcluster(tree, height, "distance")
        if groups.max() == len(modules):
            break
        # As in R, a merged module goes by the name of its first leaf in the Pearson tree.
        names: dict[int, int] = {}
        merged = np.zeros(labels.max() + 1, np.int64)
        for leaf in leaves_list(pearson_tree):
            merged[modules[leaf]] = names.setdefault(groups[leaf], modules[leaf])
        labels = merged[labels]
    return labels


def _tree(correlation: Floats) -> Floats:
    return linkage(squareform(np.maximum(1 - np.nan_to_num(correlation), 0), checks=False), "average")
