"""The test of a direct link: which features carry an association that their module does not explain."""

from dataclasses import dataclass

import numpy as np
from scipy.special import betainc

from coweave_analysis.arrays import Floats, Ints
from coweave_analysis.causal.partial import Adjustment, correlations
from coweave_analysis.causal.regression import ALIASED
from coweave_analysis.stats.components import principal_components, standardise
from coweave_analysis.stats.fdr import benjamini_hochberg

_MAX_COMPONENTS = 10


@dataclass(frozen=True, eq=False)
class Roles:
    """Per feature, in the input's order."""

    #: "direct", "linked" or "follower".
    role: np.ndarray
    #: The partial correlation with the phenotype given the confounders and components, and its test.
    r: Floats
    p: Floats
    fdr: Floats
    #: For a linked feature, the position of the direct one that it tracks most closely; else -1.
    tracks: Ints
    n_components: int


def assign_roles(values: Floats, phenotype: Floats, confounders: Floats, *, alpha: float) -> Roles:
    """Test one module's features (samples by features, without gaps). Error control is within the module."""
    standard = standardise(values)
    components = shared_components(standard)
    adjustment = Adjustment(confounders, components)
    features, outcome = adjustment.residuals(standard), adjustment.residuals(phenotype)
    r = correlations(features, outcome)
    p = _p_value(r, adjustment.df - 1)
    fdr = benjamini_hochberg(p)
    passed = np.flatnonzero(fdr < alpha)
    direct = passed[_select_forward(features[:, passed], outcome, adjustment.df, alpha / len(p))]

    role, tracks = np.full(len(p), "follower"), np.full(len(p), -1)
    role[passed] = "linked"
    if len(direct):
        closeness = [np.abs(correlations(features[:, passed], features[:, chosen])) for chosen in direct]
        tracks[passed] = direct[np.argmax(closeness, axis=0)]
    role[direct], tracks[direct] = "direct", -1
    return Roles(role, r, p, fdr, tracks, components.shape[1])


def shared_components(standard: Floats) -> Floats:
    """The first principal component, and each next one that exceeds the largest that noise would give."""
    n, m = standard.shape
    most = max(1, min(_MAX_COMPONENTS, n // 10, m // 5))
    components = principal_components(standard, most)
    count = 1
    while count < most:
        rows, columns = n - 1 - count, m - count
        noise = (components.total - components.squares[:count].sum()) / (rows * columns)
        if components.squares[count] <= noise * (np.sqrt(rows) + np.sqrt(columns)) ** 2:
            break
        count += 1
    return components.vectors[:, :count]


def _select_forward(features: Floats, outcome: Floats, df: int, level: float) -> list[int]:
    """Add the feature that best explains what is left, while its p is within `level` per feature chosen."""
    chosen: list[int] = []
    floors = ALIASED * np.sum(features**2, axis=0)
    while len(chosen) < min(features.shape[1], df - 1):
        r = correlations(features, outcome)
        best = int(np.abs(r).argmax())
        if r[best] == 0 or _p_value(r[best], df - 1 - len(chosen)) > level * (len(chosen) + 1):
            break
        chosen.append(best)
        if 1 - r[best] ** 2 < ALIASED:
            break
        axis = features[:, best] / np.linalg.norm(features[:, best])
        features, outcome = features - np.outer(axis, axis @ features), outcome - axis * (axis @ outcome)
        features *= np.sum(features**2, axis=0) > floors
    return chosen


def _p_value(r: Floats, df: int) -> Floats:
    """The two-sided t test of a correlation."""
    return betainc(df / 2, 0.5, 1 - r**2)
