"""Tests of eigengenes and features against sample traits."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import stdtr

from coweave_analysis.arrays import Floats
from coweave_analysis.datasets import SampleTable
from coweave_analysis.design import Confounders, rank
from coweave_analysis.network.traits import contrasts, testable
from coweave_analysis.stats.components import ALIASED, span, standardise
from coweave_analysis.stats.fdr import benjamini_hochberg
from coweave_analysis.stats.moderated import fit_features
from coweave_analysis.threads import in_threads


def correlation_test(values: Floats, trait: Floats, adjusting: Floats) -> dict[str, Floats]:
    """For each column of `values`: its partial correlation with `trait`, on the samples that have both.

    With nothing in `adjusting` this is Pearson's r with Student's test, as R's `corPvalueStudent`.
    """
    known = ~np.isnan(trait)
    if not known.all():
        values, trait, adjusting = values[known], trait[known], adjusting[known]
    n = (~np.isnan(values)).sum(axis=0)
    if not testable(trait) or rank(adjusting, trait[:, None]) == rank(adjusting):
        return {name: np.full(len(n), np.nan) for name in ("r", "t", "p", "fdr")} | {"n": n}
    # A confounder's level may be absent from this trait's samples.
    fits = fit_features(values, np.column_stack([standardise(trait[:, None]), span(adjusting)]), [0])
    ranges = np.fmax.reduce(values) - np.fmin.reduce(values)
    with np.errstate(divide="ignore", invalid="ignore"):
        t = fits.effects[:, 0] / np.sqrt(fits.covariance[:, 0, 0] * fits.rss / fits.df)
        # What the confounders leave of a feature that they determine is rounding error.
        left = fits.rss + fits.effects[:, 0] ** 2 / fits.covariance[:, 0, 0]
        t[(ranges == 0) | (left < ALIASED * ranges**2) | (fits.df < 1)] = np.nan
        r = np.sign(t) / np.sqrt(1 + fits.df / t**2)
    p = 2 * stdtr(fits.df, -np.abs(t))
    return {"r": r, "t": t, "p": p, "fdr": benjamini_hochberg(p), "n": n}


def trait_tests(
    values: Floats, names: pd.Index, table: SampleTable, traits: Sequence[str], confounders: Confounders
) -> pd.DataFrame:
    """One row per trait contrast and column of `values`, which `names` names. FDR is within a contrast."""
    rows = confounders.rows
    values = values if rows.all() else values[rows]
    tested = [(trait, *contrast) for trait in traits for contrast in contrasts(table, trait)]
    tests = in_threads(lambda entry: correlation_test(values, entry[3][rows], confounders.values), tested)
    contrast, column = np.divmod(np.arange(len(tested) * len(names)), max(1, len(names)))

    def label(position: int) -> pd.Index:
        return pd.Index([entry[position] for entry in tested], dtype="str")[contrast]

    def statistic(name: str) -> Floats:
        return np.ravel([test[name] for test in tests])

    return pd.DataFrame(
        {names.name: names[column], "trait": label(0)}
        | {name: statistic(name) for name in ("r", "t", "p", "fdr")}
        | {"n": statistic("n").astype(np.int64), "level": label(1), "reference": label(2)}
    )
