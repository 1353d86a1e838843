"""Many small logistic regressions: one per resample and feature.

Each is fitted by maximum likelihood where that exists, and otherwise under a weak normal prior.
"""

from typing import NamedTuple

import numpy as np

from coweave_analysis.arrays import Bools, Floats
from coweave_analysis.network.compiled import helper, kernel

#: The prior SD of every coefficient but the intercept, in log-odds per SD, once the groups are separated.
PRIOR_SD = 2.5
#: A coefficient beyond this many log-odds per SD has diverged for all practical purposes.
DIVERGED = 10.0
_LIKELIHOOD_STEPS, _PENALISED_STEPS = 20, 200
_LONGEST_STEP = 3.0
#: Samples are padded with empty ones to a multiple of this, so that loops over them have no scalar tail.
_LANES = 16


class LogisticFits(NamedTuple):
    #: The model without a feature: resamples by base columns, and whether each fit is penalised.
    base: Floats
    base_penalised: Bools
    #: Resamples by features by coefficients: the last base column's, the feature's, their product's.
    effects: Floats
    penalised: Bools


def fit_logistic(
    base: Floats,
    counts: Floats,
    outcome: Floats,
    features: Floats,
    *,
    penalise: Bools,
    interaction: bool,
    tolerance: float,
) -> LogisticFits:
    """Regress a 0/1 outcome on `base`, and then on `base` and each feature in turn.

    `base` is resamples by columns by samples, with the intercept first and other columns standardised or
    all zero. `counts` is resamples by samples, and `features` is features by samples, standardised.
    `penalise` marks features that get the prior in any case. Newton's method stops after a step shorter
    than `tolerance`, which leaves an error near its square.
    """
    resamples, width, _ = base.shape
    fits = LogisticFits(
        np.zeros((resamples, width)),
        np.zeros(resamples, bool),
        np.zeros((resamples, len(features), 3)),
        np.tile(penalise, (resamples, 1)),
    )
    base, counts, outcome, features = (
        np.require(array, np.float64, ["C", "W"]) for array in (base, counts, outcome, features)
    )
    _fit_resamples(base, counts, outcome, features, 2 if interaction else 1, tolerance, *fits)
    return fits


@helper
def _misfit(margin: float) -> float:
    """1 / (1 + exp(margin)) to 1e-12, in plain arithmetic: a call to exp would not vectorise."""
    x = min(max(margin, -40.0), 40.0) * (1 / 256)
    square = x * x
    high = 1 / 720 + x * (1 / 5040) + square * (1 / 40320 + x * (1 / 362880))
    power = 1 + x + square * (1 / 2 + x * (1 / 6) + square * (1 / 24 + x * (1 / 120) + square * high))
    for _ in range(8):
        power *= power
    return 1 / (1 + power)


@helper
def _weigh(design: Floats, counts: Floats, theta: Floats, residuals: Floats, curvature: Floats) -> None:
    """Each sample's share of the gradient and of the Hessian at `theta`."""
    for i in range(len(counts)):
        curvature[i] = 0.0
    for j in range(len(theta)):
        coefficient = theta[j]
        for i in range(len(counts)):
            curvature[i] += coefficient * design[j, i]
    for i in range(len(counts)):
        misfit = _misfit(curvature[i])
        residuals[i] = counts[i] * misfit
        curvature[i] = counts[i] * misfit * (1 - misfit)


@helper
def _accumulate(design: Floats, residuals: Floats, curvature: Floats, first: int, system: Floats) -> None:
    """Rows `first` onwards of the Hessian's lower triangle, with the gradient in the last column."""
    width = len(system)
    for j in range(first, width):
        total = 0.0
        for i in range(len(residuals)):
            total += residuals[i] * design[j, i]
        system[j, width] = total
        for k in range(j + 1):
            total = 0.0
            for i in range(len(residuals)):
                total += curvature[i] * design[j, i] * design[k, i]
            system[j, k] = total


@helper
def _solve(system: Floats, step: Floats) -> bool:
    """Newton's step by elimination on the lower triangle. False if the Hessian is singular."""
    width = len(step)
    for j in range(width):
        if not system[j, j] > 1e-11:
            return False
        inverse = 1 / system[j, j]
        for row in range(j + 1, width):
            ratio = system[row, j] * inverse
            system[row, width] -= ratio * system[j, width]
            for column in range(j + 1, row + 1):
                system[row, column] -= ratio * system[column, j]
    for j in range(width - 1, -1, -1):
        total = system[j, width]
        for row in range(j + 1, width):
            total -= system[row, j] * step[row]
        step[j] = total / system[j, j]
    return True


@helper
def _newton(
    design: Floats,
    counts: Floats,
    theta: Floats,
    step: Floats,
    system: Floats,
    work: Floats,
    penalised: bool,
    tolerance: float,
) -> bool:
    """Improve `theta` in place, given the `system` at its start. False if the likelihood has no maximum.

    The design's samples are signed by their outcome, so that every one should get a positive margin.
    """
    width = len(theta)
    precision = 1 / PRIOR_SD**2 if penalised else 0.0
    ascent = 0.0
    for iteration in range(_PENALISED_STEPS if penalised else _LIKELIHOOD_STEPS):
        if iteration:
            _weigh(design, counts, theta, work[0], work[1])
            _accumulate(design, work[0], work[1], 0, system)
        for j in range(1, width):
            system[j, j] += precision if system[j, j] else 1.0
            system[j, width] -= precision * theta[j]
        slope = 0.0
        for j in range(width):
            slope += system[j, width] * step[j]
        if iteration and slope < -0.5 * ascent:  # The last step overshot: take half of it back.
            for j in range(width):
                step[j] *= 0.5
                theta[j] -= step[j]
            ascent *= 0.5
            continue
        for j in range(width):
            work[0, j] = system[j, width]
        if not _solve(system, step):
            return False
        longest = 0.0
        for j in range(width):
            longest = max(longest, abs(step[j]))
        ascent = largest = 0.0
        for j in range(width):
            step[j] *= min(1.0, _LONGEST_STEP / longest)
            theta[j] += step[j]
            ascent += work[0, j] * step[j]
            largest = max(largest, abs(theta[j]) if j else 0.0)
        if not penalised and largest > DIVERGED:
            return False
        if longest < tolerance:
            return True
    return False


@kernel(
    "void(f8[:, :, ::1], f8[:, ::1], f8[::1], f8[:, ::1], i8, f8,"
    " f8[:, ::1], b1[::1], f8[:, :, ::1], b1[:, ::1])"
)
def _fit_resamples(
    base: Floats,
    all_counts: Floats,
    outcome: Floats,
    features: Floats,
    added: int,
    tolerance: float,
    base_fits: Floats,
    base_penalised: Bools,
    effects: Floats,
    penalised: Bools,
) -> None:
    resamples, known, n_samples = base.shape
    width = known + added
    rows = np.empty(n_samples, np.uint32)
    theta, step = np.zeros(width), np.zeros(width)
    system, base_system = np.zeros((width, width + 1)), np.zeros((known, known + 1))
    for r in range(resamples):
        drawn = 0
        for i in range(n_samples):
            rows[drawn] = i
            drawn += all_counts[r, i] > 0
        padded = (max(drawn, width) + _LANES - 1) // _LANES * _LANES
        design, counts = np.zeros((width, padded)), np.zeros(padded)
        work, base_work = np.zeros((2, padded)), np.zeros((2, padded))
        for i in range(drawn):
            counts[i] = all_counts[r, rows[i]]
            for j in range(known):
                design[j, i] = (2 * outcome[rows[i]] - 1) * base[r, j, rows[i]]

        start = base_fits[r]
        for attempt in range(2):
            base_penalised[r] = attempt
            for j in range(known):
                start[j] = 0.0
            _weigh(design, counts, start, work[0], work[1])
            _accumulate(design, work[0], work[1], 0, base_system)
            if _newton(design, counts, start, step[:known], base_system, work, attempt > 0, tolerance):
                break
        # Every feature starts from the base fit, whose weights and Hessian are therefore shared.
        _weigh(design, counts, start, base_work[0], base_work[1])
        _accumulate(design, base_work[0], base_work[1], 0, base_system)

        for f in range(len(features)):
            for i in range(drawn):
                design[known, i] = design[0, i] * features[f, rows[i]]
            if added == 2:
                for i in range(drawn):
                    design[known + 1, i] = design[known - 1, i] * features[f, rows[i]]
            for attempt in range(int(penalised[r, f] or base_penalised[r]), 2):
                penalised[r, f] = attempt
                for j in range(width):
                    theta[j] = start[j] if j < known else 0.0
                for j in range(known):
                    system[j, width] = base_system[j, known]
                    for k in range(j + 1):
                        system[j, k] = base_system[j, k]
                _accumulate(design, base_work[0], base_work[1], known, system)
                if _newton(design, counts, theta, step, system, work, attempt > 0, tolerance):
                    break
            for j in range(1 + added):
                effects[r, f, j] = theta[known - 1 + j]
