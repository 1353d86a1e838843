"""The test of a direct link: which features carry an association that their module does not explain."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr

from coweave_analysis.arrays import Bools, Floats, Ints
from coweave_analysis.causal.partial import Adjustment, correlations
from coweave_analysis.stats.components import ALIASED, principal_components, standardise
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


def fewest_features(n_samples: int) -> int:
    """The smallest module in which false direct links are held to alpha.

    The components of a few features measure their common factor with an error, which a large study detects
    as a link of the features that measure it best.
    """
    return max(10, math.ceil(0.75 * math.sqrt(n_samples)))


def assign_roles(
    values: Floats, phenotype: Floats, confounders: Floats, *, alpha: float, imputed: Bools | None = None
) -> Roles:
    """Test one module's features (samples by features, without gaps). Error control is within the module.

    `imputed` cells shape the components, but are no evidence of a link: a value borrowed from other features
    lacks the feature's own variation, which would pass for a link where gaps follow the phenotype.
    """
    standard = standardise(values)
    components = shared_components(standard)
    adjustment = Adjustment(confounders, components)
    imputed = np.zeros(values.shape, bool) if imputed is None else imputed
    observed = adjustment.refill(standard, imputed)
    features, outcome = adjustment.residuals(observed), adjustment.residuals(phenotype)
    r, t = _links(features, outcome, adjustment.df - 1)
    p = _p_value(t, adjustment.df - 1)
    fdr = benjamini_hochberg(p)
    passed = np.flatnonzero(fdr < alpha)
    chosen = passed[_select_forward(features[:, passed], outcome, adjustment.df, alpha / len(p))]
    chosen = chosen[: len(p) - 1]
    rest = shared_components(np.delete(standard, chosen, axis=1)) if len(chosen) else components
    apart = _p_apart(observed[:, chosen], imputed[:, chosen], phenotype, confounders, rest)
    direct = chosen[apart <= alpha * len(chosen) / len(p)]

    role, tracks = np.full(len(p), "follower"), np.full(len(p), -1)
    role[passed] = "linked"
    if len(direct):
        closeness = [np.abs(correlations(features[:, passed], features[:, one])) for one in direct]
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
        r, t = _links(features, outcome, df - 1 - len(chosen))
        best = int(t.argmax())
        if r[best] == 0 or _p_value(t[best], df - 1 - len(chosen)) > level * (len(chosen) + 1):
            break
        chosen.append(best)
        if 1 - r[best] ** 2 < ALIASED:
            break
        axis = features[:, best] / np.linalg.norm(features[:, best])
        features, outcome = features - np.outer(axis, axis @ features), outcome - axis * (axis @ outcome)
        features *= np.sum(features**2, axis=0) > floors
    return chosen


def _p_apart(chosen: Floats, imputed: Bools, phenotype: Floats, *given: Floats) -> Floats:
    """Each chosen feature's p-value, given the other chosen ones and some columns.

    A feature with a link of its own shifts the components, and so lends the link to its neighbours: the
    more, the smaller the module and the larger the study. Components of the features that were not chosen
    are free of that.
    """
    p = np.ones(chosen.shape[1])
    for position in range(len(p)):
        adjustment = Adjustment(*given, np.delete(chosen, position, axis=1))
        own = adjustment.residuals(adjustment.refill(chosen[:, [position]], imputed[:, [position]]))
        if (df := adjustment.df - 1) > 0:
            p[position] = _p_value(_links(own, adjustment.residuals(phenotype), df)[1], df)[0]
    return p


def _links(features: Floats, outcome: Floats, df: int) -> tuple[Floats, Floats]:
    """The correlation of each column of residuals with the outcome's, and the size of its t statistic.

    Student's test fails where a feature's large residuals fall on the outcome's: at a shared outlier, or in
    a small group that varies more. Where the products of the residuals vary more than normal ones would, by
    a standard error, their own variance is used (the generalised covariance measure, Shah and Peters 2020).
    """
    r, squares = correlations(features, outcome), features**2
    independent = squares.mean(axis=0) * (outcome @ outcome)
    mean_square = outcome**2 @ squares / np.where(independent > 0, independent, np.inf)
    excessive = mean_square > (1 + 2 * r**2) * (1 + 2 / np.sqrt(len(outcome)))
    variance = np.where(excessive, mean_square, 1) - r**2
    return r, np.abs(r) * np.sqrt(df / np.maximum(variance, 1e-16))


def _p_value(t: Floats, df: int) -> Floats:
    return 2 * stdtr(df, -t)
