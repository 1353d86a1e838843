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
    for feature in (0, 50):
        design = np.column_stack([values[:, feature], np.ones(200), confounder, components])
        assert_allclose(roles.p[feature], sm.OLS(phenotype, design).fit().pvalues[0])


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
