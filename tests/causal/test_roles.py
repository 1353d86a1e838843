import itertools

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

from coweave_analysis.causal.roles import assign_roles
from tests.causal.worlds import PLANTED, WORLDS, role_rates, simulate


@pytest.mark.parametrize("name", WORLDS)
def test_error_rate_and_power_in_the_six_worlds(name):
    # Where nothing is planted the rate is near 5%, and 1,200 runs put 7% three standard errors away.
    runs, rng = 80 if name in PLANTED else 300, np.random.default_rng(0)
    rates = {
        (binary, secondary): role_rates(name, runs, rng, binary=binary, secondary=secondary).mean(axis=1)
        for binary, secondary in itertools.product([False, True], repeat=2)
    }
    assert np.mean([false for false, _ in rates.values()]) <= 0.07
    if name in PLANTED:
        assert (rates[False, False][1] + rates[False, True][1]) / 2 >= 0.9


@pytest.mark.parametrize("factors", [1, 3])
def test_the_link_is_a_regression_on_the_factors_above_the_noise(factors):
    rng = np.random.default_rng(1)
    values = rng.normal(size=(200, factors)) @ rng.choice([-1, 1], (factors, 100)) + rng.normal(
        size=(200, 100)
    )
    phenotype, confounder = values[:, 0] + rng.normal(size=200), rng.normal(size=(200, 1))
    roles = assign_roles(values, phenotype, confounder, alpha=0.05)
    assert roles.n_components == factors
    components = np.linalg.svd((values - values.mean(0)) / values.std(0))[0][:, :factors]
    given = np.column_stack([np.ones(200), confounder, components])
    fits = [sm.OLS(phenotype, np.column_stack([feature, given])).fit() for feature in values.T]
    t, p = np.transpose([(fit.tvalues[0], fit.pvalues[0]) for fit in fits])
    assert_allclose(roles.r, t / np.hypot(t, np.sqrt(fits[0].df_resid)))
    # Normal residuals exceed their expected variance by a standard error about one time in six.
    assert np.isclose(roles.p, p).mean() > 0.75 and (roles.p > p * (1 - 1e-7)).all()


@pytest.mark.parametrize("noise", [0.0, 0.4])
def test_a_copy_of_a_driver_is_linked_and_names_it(noise):
    rng = np.random.default_rng(2)
    world = simulate("drivers", rng)
    world.values[:, 10] = world.values[:, 1] + noise * rng.normal(size=300)
    phenotype = world.phenotype + world.values[:, :3].sum(axis=1)
    roles = assign_roles(world.values, phenotype, world.confounder, alpha=0.001)
    original, copy = (1, 10) if roles.role[1] == "direct" or noise else (10, 1)
    assert set(np.flatnonzero(roles.role == "direct")) == {0, original, 2}
    assert (roles.role[copy], roles.tracks[copy]) == ("linked", original)
    assert (roles.tracks[roles.role != "linked"] == -1).all()


def test_features_that_the_components_determine_have_no_link():
    rng = np.random.default_rng(3)
    factors = rng.normal(size=(100, 2))
    values = factors @ rng.normal(size=(2, 40))
    roles = assign_roles(values, factors[:, 0] + rng.normal(size=100), np.empty((100, 0)), alpha=0.05)
    assert set(roles.role) == {"follower"} and (roles.p == 1).all()


@pytest.mark.parametrize(("n", "m"), [(150, 10), (300, 20)])
@pytest.mark.parametrize("name", PLANTED)
def test_small_modules_hold_the_error_rate(name, n, m):
    false, found = role_rates(name, 200, np.random.default_rng(4), n=n, m=m).mean(axis=1)
    assert false <= 0.05 and found > 0.35


@pytest.mark.parametrize(("cases", "spread", "tail_df"), [(40, 1.5, 1000), (4, 1, 3)])
def test_a_small_group_with_large_residuals_is_no_link(cases, spread, tail_df):
    rng, phenotype = np.random.default_rng(5), 1.0 * (np.arange(200) < cases)

    def any_direct():
        own = rng.standard_t(tail_df, (200, 100)) * np.where(phenotype, spread, 1)[:, None]
        values = (rng.normal(size=200) + phenotype)[:, None] + own
        return (assign_roles(values, phenotype, np.empty((200, 0)), alpha=0.05).role == "direct").any()

    # Student's test alone gives 30% and more.
    assert np.mean([any_direct() for _ in range(400)]) < 0.08
