"""The hybrid dynamic tree cut (Langfelder, Zhang and Horvath 2008): from a tree to modules."""

import math
from dataclasses import dataclass, field

import numpy as np

from coweave_analysis.arrays import Floats, Ints
from coweave_analysis.network.compiled import kernel
from coweave_analysis.network.options import NetworkOptions
from coweave_analysis.network.placement import Unplaced, place_unassigned

_MAX_SCATTER = (0.64, 0.73, 0.82, 0.91, 0.95)


@dataclass(eq=False, slots=True)
class _Simple:
    """A candidate module. Its first features are its core."""

    features: list[int]
    attached_at: float | None = None
    absorbed: bool = False
    small_cluster: bool = False


@dataclass(eq=False, slots=True)
class _Composite:
    """A subtree of finished candidates, and the features that hang loose on it."""

    branches: list[_Simple]
    loose: list[int] = field(default_factory=list)


@kernel("f8(real[:, ::1], i8[::1])")
def _mean_dissimilarity(similarity: Floats, features: Ints) -> float:
    total = 0.0
    for i in range(len(features)):
        for j in range(i):
            total += similarity[features[i], features[j]]
    return 1 - total / (len(features) * (len(features) - 1) / 2)


class _Cut:
    """The thresholds of one cut, and the branches found on the way up the tree."""

    def __init__(self, similarity: Floats, heights: Floats, options: NetworkOptions) -> None:
        self.similarity, self.min_size = similarity, options.min_module_size
        self.floor = heights[max(1, round(0.05 * len(heights))) - 1]
        automatic = self.floor + 0.99 * (heights[-1] - self.floor)
        self.height = automatic if options.cut_height is None else min(options.cut_height, heights[-1])
        share = _MAX_SCATTER[options.deep_split]
        self.max_scatter = self.floor + share * (self.height - self.floor)
        self.min_gap = 0.75 * (1 - share) * (self.height - self.floor)
        self.simples: list[_Simple] = []
        self.composites: list[_Composite] = []

    def scatter(self, branch: _Simple) -> float:
        size, base = len(branch.features), self.min_size / 2 + 1
        core = int(base + math.sqrt(size - base)) if size > base else size
        return _mean_dissimilarity(self.similarity, np.array(branch.features[:core], np.int64))

    def is_module(self, branch: _Simple) -> bool:
        if branch.absorbed or len(branch.features) < self.min_size:
            return False
        scatter = self.scatter(branch)
        attached_at = self.height if branch.attached_at is None else branch.attached_at
        return scatter < self.max_scatter and attached_at - scatter > self.min_gap

    def climb(self, children: Ints, heights: Floats) -> None:
        size = len(self.similarity)
        joined: list[_Simple | _Composite] = []
        for (first, second), height in zip(children.tolist(), heights.tolist(), strict=True):
            if height > self.height:
                break
            if second < size:
                self.simples.append(_Simple([first, second]))
                joined.append(self.simples[-1])
            elif first < size:
                _growing(joined[second - size]).append(first)
                joined.append(joined[second - size])
            else:
                joined.append(self._meet(joined[first - size], joined[second - size], height))

    def _meet(
        self, first: _Simple | _Composite, second: _Simple | _Composite, height: float
    ) -> _Simple | _Composite:
        weak = []
        for branch in (first, second):
            if isinstance(branch, _Simple):
                scatter = self.scatter(branch)
                diffuse = scatter > self.max_scatter or height - scatter < self.min_gap
                if diffuse or len(branch.features) < self.min_size or height < self.floor:
                    weak.append((branch, diffuse))
        if weak:
            loser, diffuse = min(weak, key=lambda entry: len(entry[0].features))
            loser.absorbed, loser.small_cluster = True, not diffuse
            winner = second if loser is first else first
            _growing(winner).extend(loser.features)
            return winner
        self.composites.append(_Composite([]))
        for branch in (first, second):
            if isinstance(branch, _Simple):
                branch.attached_at = height
            self.composites[-1].branches += [branch] if isinstance(branch, _Simple) else branch.branches
        return self.composites[-1]


def _growing(branch: _Simple | _Composite) -> list[int]:
    return branch.features if isinstance(branch, _Simple) else branch.loose


def cut_tree(similarity: Floats, children: Ints, heights: Floats, options: NetworkOptions) -> Ints:
    """Each feature's module, numbered from 1 by decreasing size; 0 is unassigned."""
    labels: Ints = np.zeros(len(similarity), np.int64)
    cut = _Cut(similarity, heights, options)
    if (heights <= cut.height).sum() < options.min_module_size:
        return labels
    cut.climb(children, heights)
    modules = {branch: label for label, branch in enumerate(filter(cut.is_module, cut.simples), 1)}
    for branch, label in modules.items():
        labels[branch.features] = label
    if modules and options.pam_stage:
        # As in R, a requested height counts here even where the tree ends below it.
        reach = cut.height if options.cut_height is None else options.cut_height
        labels = place_unassigned(similarity, labels, _unplaced(cut, modules, options), reach)
    return number_by_size(labels, list(modules.values()))


def _unplaced(cut: _Cut, modules: dict[_Simple, int], options: NetworkOptions) -> Unplaced:
    size = len(cut.similarity)
    groups = np.arange(size)
    if options.respect_small_clusters:
        # In order of birth, so that the latest-born cluster around a feature claims it.
        for number, branch in enumerate(cut.simples, size):
            if branch.small_cluster:
                groups[branch.features] = number
    allowed = np.full((size, len(modules)), not options.pam_respects_dendrogram)
    if options.pam_respects_dendrogram:
        for host in cut.composites:
            held = [modules[branch] - 1 for branch in host.branches if branch in modules]
            allowed[np.ix_(np.array(host.loose, int), np.array(held, int))] = True
    return Unplaced(groups, allowed)


def number_by_size(labels: Ints, tie_order: list[int]) -> Ints:
    """Renumber the modules in `tie_order` from 1 by decreasing size. 0 stays 0."""
    sizes = np.bincount(labels)
    numbers = np.zeros(len(sizes), np.int64)
    numbers[sorted(tie_order, key=lambda label: -sizes[label])] = np.arange(1, len(tie_order) + 1)
    return numbers[labels]
