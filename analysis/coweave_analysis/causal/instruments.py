"""What anchors say about the effect of an exposure on an outcome: the tests of instrumental variables."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.linalg import orth
from scipy.special import fdtrc, fdtri

from coweave_analysis.arrays import Floats
from coweave_analysis.causal.anchors import Anchors
from coweave_analysis.causal.partial import Adjustment
from coweave_analysis.stats.components import standardise

#: The partial F at which anchors count as strong (Staiger and Stock 1997).
STRONG_F = 10

Verdict = Literal["effect", "no_effect", "weak", "shared", "inconsistent", "misplaced", "inconclusive"]


@dataclass(frozen=True)
class Evidence:
    verdict: Verdict
    #: The anchors that were tested jointly, and their partial F on the exposure.
    anchors: tuple[str, ...]
    f: float
    #: Their joint test against the outcome.
    p: float = np.nan
    #: The outcome's change per unit of exposure by two-stage least squares, with its Anderson-Rubin interval.
    effect: float = np.nan
    low: float = np.nan
    high: float = np.nan
    #: With the verdict "shared": the other exposure that the anchors are strong for.
    rival: int | None = None


class _JointTest:
    """The F test of some anchor columns against any variable, given an adjustment."""

    def __init__(self, columns: Floats, adjustment: Adjustment) -> None:
        self._adjustment = adjustment
        self._basis = orth(standardise(adjustment.residuals(columns)), 1e-7)
        self.df = (self._basis.shape[1], adjustment.df - self._basis.shape[1])

    def squares(self, *variables: Floats) -> tuple[Floats, Floats]:
        """The variables' sums of products: those that the anchors explain, and those that they leave."""
        residuals = self._adjustment.residuals(np.column_stack(variables))
        fitted = self._basis.T @ residuals
        left = residuals - self._basis @ fitted
        return fitted.T @ fitted, left.T @ left

    def f(self, variable: Floats) -> float:
        explained, left = (float(square[0, 0]) for square in self.squares(variable))
        return explained / max(left, 1e-16 * explained) * self.df[1] / self.df[0] if explained else 0.0

    def p(self, variable: Floats) -> float:
        f = self.f(variable)
        return float(fdtrc(*self.df, f)) if f else 1.0


def weigh_anchors(
    anchors: Anchors,
    exposure: Floats,
    outcome: Floats,
    confounders: Floats,
    *,
    alpha: float,
    rivals: Mapping[int, Floats] | None = None,
) -> Evidence:
    """Judge exposure -> outcome from anchors that reach the outcome only through such exposures.

    `rivals` are other exposures that the anchors might act through. Variables cover all of the design's
    samples; every test is given the confounders, on the samples that have the anchors.
    """
    exposure, outcome, confounders = (array[anchors.rows] for array in (exposure, outcome, confounders))
    adjustment = Adjustment(confounders)
    terms, f = _relevant(anchors.terms, exposure, adjustment, alpha)
    if f < STRONG_F:
        return Evidence("weak", tuple(terms), f)
    test = _JointTest(np.hstack(list(terms.values())), adjustment)
    evidence = Evidence("inconclusive", tuple(terms), f, test.p(outcome))
    given_exposure = Adjustment(confounders, exposure)
    for name, rival in (rivals or {}).items():
        if _relevant(terms, rival[anchors.rows], given_exposure, alpha)[1] >= STRONG_F:
            return replace(evidence, verdict="shared", rival=name)

    explained, left = test.squares(exposure, outcome)
    critical = fdtri(*test.df, 0.95) * test.df[0] / test.df[1]
    low, high = _accepted_effects(explained - critical * left)
    evidence = replace(evidence, effect=explained[0, 1] / explained[0, 0], low=low, high=high)
    if evidence.p >= alpha:
        observed_slope = (explained + left)[0, 1] / (explained + left)[0, 0]
        refuted = test.p(outcome - observed_slope * exposure) < alpha
        return replace(evidence, verdict="no_effect") if refuted else evidence
    if test.f(outcome) >= f:
        return replace(evidence, verdict="misplaced")
    return replace(evidence, verdict="inconsistent" if np.isnan(low) else "effect")


def _relevant(
    terms: Mapping[str, Floats], exposure: Floats, adjustment: Adjustment, alpha: float
) -> tuple[dict[str, Floats], float]:
    """The anchors that pass Bonferroni on their own, with their joint F; if none does, an F below strong."""
    kept = {
        name: term
        for name, term in terms.items()
        if len(terms) == 1 or _JointTest(term, adjustment).p(exposure) < alpha / len(terms)
    }
    return kept, _JointTest(np.hstack(list(kept.values())), adjustment).f(exposure) if kept else 0.0


def _accepted_effects(form: Floats) -> tuple[float, float]:
    """The range of b in which (-b, 1) makes the quadratic form negative (Anderson and Rubin 1949).

    NaN if there is no such b, which means that several anchors imply different effects.
    """
    if form[0, 0] <= 0:
        return -np.inf, np.inf
    discriminant = form[0, 1] ** 2 - form[0, 0] * form[1, 1]
    half_width = np.sqrt(discriminant) if discriminant >= 0 else np.nan
    return (form[0, 1] - half_width) / form[0, 0], (form[0, 1] + half_width) / form[0, 0]
