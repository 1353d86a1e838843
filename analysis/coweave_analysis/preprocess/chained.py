"""Imputing sample variables by chained equations (van Buuren and Groothuis-Oudshoorn 2011).

statsmodels' `MICEData` treats every variable as a number, so it cannot fill or use a categorical one.
"""

import numpy as np
import pandas as pd

from coweave_analysis.arrays import Bools, Floats, Ints
from coweave_analysis.design import encode, is_grouped

_DONORS = 5
#: Keeps the equations solvable when predictors are collinear.
_RIDGE = 1e-5


def fill_at_random(values: pd.Series, rng: np.random.Generator) -> pd.Series:
    """Each gap takes one of the observed values."""
    rows, gaps = np.arange(len(values)), values.isna().to_numpy()
    rows[gaps] = rng.choice(rows[~gaps], gaps.sum())
    return values.iloc[rows].set_axis(values.index)


def choose_donors(columns: dict[str, pd.Series], sweeps: int, rng: np.random.Generator) -> dict[str, Ints]:
    """For each column, the row whose observed value each sample takes: its own, unless it has a gap.

    Columns are continuous, or grouped as `design.as_groups` gives them. In each sweep every incomplete
    column is redrawn given all the others.
    """
    gaps = {name: values.isna().to_numpy() for name, values in columns.items()}
    encoded = {name: _standardised(encode(values), ~gaps[name]) for name, values in columns.items()}
    donors = {
        name: fill_at_random(pd.Series(np.arange(len(gap))).mask(gap), rng).to_numpy(np.intp, copy=True)
        for name, gap in gaps.items()
    }
    varying = [name for name, values in columns.items() if values.nunique() > 1]
    incomplete = [name for name in varying if gaps[name].any()] if len(varying) > 1 else []
    for _ in range(sweeps):
        for name in incomplete:
            predictors = np.hstack([encoded[other][donors[other]] for other in varying if other != name])
            draw = _draw_levels if is_grouped(columns[name]) else _match_means
            donors[name][gaps[name]] = draw(columns[name], predictors, gaps[name], rng)
    return donors


def _standardised(columns: Floats, seen: Bools) -> Floats:
    spread = columns[seen].std(axis=0)
    return (columns - columns[seen].mean(axis=0)) / np.where(spread > 0, spread, 1)


def _match_means(values: pd.Series, predictors: Floats, gaps: Bools, rng: np.random.Generator) -> Ints:
    """Predictive mean matching, with coefficients drawn from their posterior."""
    # Shuffled, so that donors with equal predictions are equally likely.
    seen = rng.permutation(np.flatnonzero(~gaps))
    design = np.column_stack([np.ones(len(gaps)), predictors])
    known, target = design[seen], values.to_numpy(np.float64)[seen]
    covariance = np.linalg.inv(known.T @ known + _RIDGE * len(seen) * np.eye(design.shape[1]))
    fitted = covariance @ (known.T @ (target - target.mean()))
    predicted = known @ fitted
    residuals = target - target.mean() - predicted
    sd = np.sqrt(residuals @ residuals / rng.chisquare(max(1, len(seen) - design.shape[1])))
    drawn = fitted + sd * np.linalg.cholesky(covariance) @ rng.standard_normal(len(fitted))
    picks = []
    for wanted in design[gaps] @ drawn:
        distances = np.abs(predicted - wanted)
        reach = np.partition(distances, nearest := min(_DONORS, len(seen)) - 1)[nearest]
        picks.append(rng.choice(seen[distances <= reach]))
    return np.array(picks)


def _draw_levels(values: pd.Series, predictors: Floats, gaps: Bools, rng: np.random.Generator) -> Ints:
    """A level drawn from a logistic or multinomial fit, whose light penalty survives perfect separation."""
    from sklearn.linear_model import LogisticRegression

    seen = np.flatnonzero(~gaps)
    _, first, levels = np.unique(values.cat.codes.to_numpy()[seen], return_index=True, return_inverse=True)
    # A weight of 10 makes the penalty a tenth; the penalty's own parameter is named differently by version.
    model = LogisticRegression(max_iter=1000).fit(predictors[seen], levels, sample_weight=10)
    return seen[first[rng.multinomial(1, model.predict_proba(predictors[gaps])).argmax(axis=1)]]
