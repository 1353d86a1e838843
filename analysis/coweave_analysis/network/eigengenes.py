"""Module eigengenes (Langfelder and Horvath 2007)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from coweave_analysis.arrays import Floats, Ints
from coweave_analysis.network.imputation import impute_by_neighbours
from coweave_analysis.stats.components import principal_components, standardise
from coweave_analysis.threads import in_threads


class Eigengene(NamedTuple):
    #: Over samples, of unit length, signed to follow the module's average.
    values: Floats
    variance_explained: float


def eigengene(values: Floats) -> Eigengene:
    """The first principal component of a module's standardised features, after filling their gaps."""
    standard = standardise(impute_by_neighbours(values))
    components = principal_components(standard, 1)
    leading = components.vectors[:, 0]
    sign = -1 if leading @ standard.mean(axis=1) < 0 else 1
    return Eigengene(sign * leading, float(components.squares[0] / components.total))


def module_numbers(labels: Ints) -> list[int]:
    """The modules that have features, ascending, without 0."""
    return np.unique(labels[labels > 0]).tolist()


class Eigengenes:
    """The eigengenes of one matrix's modules. A module that keeps its features is not computed again."""

    def __init__(self, values: Floats) -> None:
        self._values = values
        self._known: dict[bytes, Eigengene] = {}

    def of(self, labels: Ints, modules: Sequence[int]) -> list[Eigengene]:
        return in_threads(lambda module: self._one(np.flatnonzero(labels == module)), modules)

    def matrix(self, labels: Ints, modules: Sequence[int]) -> Floats:
        """Samples by modules."""
        return np.reshape([found.values for found in self.of(labels, modules)], (-1, len(self._values))).T

    def _one(self, members: Ints) -> Eigengene:
        key = members.tobytes()
        if key not in self._known:
            self._known[key] = eigengene(self._values[:, members])
        return self._known[key]
