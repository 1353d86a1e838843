import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from coweave_analysis.stats.moderated import moderated_test

LIMMA = """
y <- t(as.matrix(read.csv("values.csv", header = FALSE)))
design <- as.matrix(read.csv("design.csv", header = FALSE))
fit <- suppressWarnings(eBayes(lmFit(y, design), trend = {trend}))
write.csv(data.frame(effect = fit$coefficients[, 2], t = fit$t[, 2], p = fit$p.value[, 2], mean = fit$Amean,
                     fdr = p.adjust(fit$p.value[, 2], "BH"), d0 = fit$df.prior, s0 = fit$s2.prior,
                     F = fit[, 2:3]$F, Fp = fit[, 2:3]$F.p.value), "limma.csv")
"""


def simulate(n_features, *, gaps=0.0, equal_variances=False, seed=1):
    """24 samples in three groups, with an age."""
    rng = np.random.default_rng(seed)
    group = np.arange(24) % 3
    design = np.column_stack([np.ones(24), group == 1, group == 2, rng.normal(50, 10, 24)])
    mean = rng.uniform(2, 12, n_features)
    errors = rng.normal(size=(24, n_features))
    if equal_variances:
        errors /= errors.std(axis=0)
    else:
        errors *= np.sqrt(4 / rng.chisquare(4, n_features)) * 3 / mean
    values = mean + np.outer(design[:, 1], rng.normal(size=n_features)) + errors
    values[rng.random(values.shape) < gaps] = np.nan
    return values, design


def limma(r, folder, values, design, trend=False):
    np.savetxt(folder / "values.csv", values, delimiter=",")
    np.savetxt(folder / "design.csv", design, delimiter=",")
    r(LIMMA.format(trend=str(trend).upper()), folder, "limma")
    return pd.read_csv(folder / "limma.csv")


@pytest.mark.parametrize("trend", [False, True])
@pytest.mark.parametrize(
    ("n_features", "options"),
    [(1, {}), (2, {}), (4, {}), (12, {}), (300, {}), (300, {"gaps": 0.15}), (50, {"equal_variances": True})],
)
def test_equals_limma(r, tmp_path, n_features, options, trend):
    values, design = simulate(n_features, **options)
    expected = limma(r, tmp_path, values, design, trend)
    test = moderated_test(values, design, 1, trend=trend)
    found = {"effect": test.effect, "t": test.statistic, "p": test.p, "fdr": test.fdr, "mean": test.mean}
    found |= {"d0": test.prior.df, "s0": test.prior.variance}
    if "gaps" not in options:  # With gaps, limma's F borrows the complete design's correlations.
        joint = moderated_test(values, design, [1, 2], trend=trend)
        found |= {"F": joint.statistic, "Fp": joint.p}
    for name, column in found.items():
        assert_allclose(column, expected[name], rtol=1e-6, err_msg=name)


@pytest.mark.parametrize("trend", [False, True])
def test_equals_limma_on_degenerate_features(r, tmp_path, trend):
    values, design = simulate(100)
    values[:, 0] = np.nan
    values[design[:, 1] == 1, 1] = np.nan  # the tested group is unobserved
    values[design[:, 2] == 1, 2] = np.nan  # another group is
    values[4:, 3] = np.nan  # no residual df
    values[:, 3] += 20  # and a mean beyond the trend's last knot
    values[:, 4] = 0
    if trend:  # limma refuses a feature without a mean
        values = values[:, 1:]
    expected = limma(r, tmp_path, values, design, trend)
    test = moderated_test(values, design, 1, trend=trend)
    assert_allclose(test.statistic, expected["t"], rtol=1e-6)
    assert_allclose(test.fdr, expected["fdr"], rtol=1e-6)


def test_colorectal_check_values(shared_data):
    expression = pd.read_csv(shared_data / "crc" / "expression.csv.gz", index_col=0)
    labels = pd.read_csv(shared_data / "crc" / "samples.csv", index_col=0)["label"][expression.columns]
    design = np.column_stack([np.ones(len(labels)), labels.str.lower() == "tumor"])
    test = moderated_test(expression.to_numpy().T, design, 1)
    cdh3 = expression.index.get_loc("CDH3")
    assert_allclose([test.prior.df, test.prior.variance[0]], [4.46355, 0.736567], rtol=2e-6)
    assert_allclose([test.effect[cdh3], test.statistic[cdh3]], [6.391784, 36.79023], rtol=1e-6)
    assert_allclose(test.p[cdh3], 2.08227e-84, rtol=1e-5)
    called = test.effect[test.fdr < 0.05]
    assert ((called > 1).sum(), (called < -1).sum()) == (390, 659)


def test_one_feature_gets_the_ordinary_tests_on_its_observed_samples():
    values, design = simulate(1, gaps=0.2)
    groups = [values[np.arange(24) % 3 == level, 0] for level in range(3)]
    anova = stats.f_oneway(*groups, nan_policy="omit")
    joint = moderated_test(values, design[:, :3], [1, 2])
    assert_allclose([joint.statistic[0], joint.p[0]], [anova.statistic, anova.pvalue])


def test_a_coefficient_aliased_by_gaps_is_missing_and_no_test():
    values, design = simulate(40)
    values[np.arange(24) % 3 == 0, 0] = np.nan  # without the baseline no group has an effect
    for coefficients in (1, [1, 2]):
        test = moderated_test(values, design, coefficients)
        assert np.isnan([*test.effects[0], test.statistic[0], test.p[0], test.fdr[0]]).all()
        assert_allclose(test.fdr[1:], stats.false_discovery_control(test.p[1:]))


def test_mostly_constant_features_do_not_collapse_the_prior():
    values, design = simulate(30)
    values[:, :20] = 7.3
    assert moderated_test(values, design, 1).p[:20].min() > 0.99


@pytest.mark.parametrize("n_features", [0, 1, 3])
def test_nothing_observed_gives_no_test(n_features):
    test = moderated_test(np.full((24, n_features), np.nan), simulate(1)[1], 1, trend=True)
    assert test.p.shape == (n_features,) and np.isnan(test.p).all()


def test_null_p_values_are_uniform_with_gaps():
    values, design = simulate(6000, gaps=0.2)
    assert stats.kstest(moderated_test(values, design, [2, 3]).p, "uniform", nan_policy="omit").pvalue > 0.01


@given(seed=st.integers(0, 1000), unit=st.sampled_from([1e-6, 1.0, 1e6]), shift=st.sampled_from([0, 1e5]))
def test_units_do_not_matter(seed, unit, shift):
    values, design = simulate(20, gaps=0.1, seed=seed)
    expected = moderated_test(values, design, 1).statistic
    design[:, 3] = (design[:, 3] + shift) / unit
    assert_allclose(moderated_test(values * unit, design, 1).statistic, expected, rtol=1e-6)
