import numpy as np
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import brentq
from scipy.special import expit

from coweave_analysis.causal.logistic import PRIOR_SD, fit_logistic
from coweave_analysis.stats.components import standardise


def fit(source, outcome, features, penalise=False):
    base = np.stack([np.ones(len(source)), source])[None]
    forced = np.full(len(features), penalise)
    counts = np.ones((1, len(source)))
    return fit_logistic(base, counts, outcome, features, penalise=forced, interaction=False, tolerance=1e-8)


def test_only_a_feature_that_separates_the_groups_is_penalised():
    rng = np.random.default_rng(0)
    source, outcome = rng.normal(size=80), np.arange(80) % 2.0
    ordinary = outcome + rng.normal(size=80)
    complete = outcome + rng.random(80)
    quasi = np.isin(np.arange(80), [1, 3, 5])
    features = standardise(np.column_stack([ordinary, complete, quasi])).T
    fits = fit(source, outcome, features)
    assert fits.penalised.tolist() == [[False, True, True]] and not fits.base_penalised[0]
    expected = sm.Logit(outcome, np.column_stack([np.ones(80), source, features[0]])).fit(disp=0).params
    assert_allclose(fits.effects[0, 0, :2], expected[1:], atol=1e-9)
    assert fit(source, outcome, features, penalise=True).penalised.all()


@given(
    seed=st.integers(0, 10**6), n=st.sampled_from([6, 30, 2000]), share=st.floats(0, 1), tails=st.booleans()
)
def test_a_separated_fit_is_the_mode_under_the_stated_prior(seed, n, share, tails):
    rng = np.random.default_rng(seed)
    source, feature = standardise(rng.standard_t(1 if tails else 30, (n, 2))).T
    outcome = 1.0 * (source > np.sort(source)[int(share * (n - 2))])
    fits = fit(source, outcome, feature[None])
    assert fits.base_penalised[0] and fits.penalised[0, 0]
    slopes, design = fits.effects[0, 0, :2], np.column_stack([source, feature])
    intercept = brentq(lambda value: np.sum(outcome - expit(value + design @ slopes)), -500, 500)
    gradient = design.T @ (outcome - expit(intercept + design @ slopes))
    assert_allclose(gradient, slopes / PRIOR_SD**2, atol=1e-7)
