import itertools

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from threadpoolctl import threadpool_limits

from coweave_analysis.causal.bootstrap import mediate, resample_counts, resampled_effects
from coweave_analysis.causal.module import both_chains
from coweave_analysis.causal.weights import effective_sample_size
from coweave_analysis.stats.components import standardise
from tests.causal.worlds import coverage, scaled

R_EFFECTS = """
data <- read.csv("data.csv"); rows <- as.matrix(read.csv("rows.csv", header = FALSE))
exact <- glm.control(epsilon = 1e-13)
effects <- function(d, A, T, g, interaction) {
  binary <- function(v) all(v %in% 0:1)
  d <- transform(d, A = d[[A]], T = d[[T]], g = d[[g]])
  w <- if (binary(d$A)) {
    p <- fitted(glm(A ~ age + batch, binomial, d, control = exact)); 1 / ifelse(d$A == 1, p, 1 - p)
  } else {
    fit <- lm(A ~ age + batch, d); dnorm(d$A, mean(d$A), sd(d$A)) / dnorm(d$A, fitted(fit), sigma(fit))
  }
  d$w <- w / mean(w)
  mediator <- lm(g ~ A + age + batch, d, weights = w)
  model <- if (interaction) T ~ A * g + age + batch else T ~ A + g + age + batch
  th <- coef(if (binary(d$T)) glm(model, binomial, d, control = exact) else lm(model, d))
  th3 <- if (interaction) th[["A:g"]] else 0
  nde <- th[["A"]] + th3 * mean(predict(mediator, transform(d, A = 0)))
  if (binary(d$T)) nde <- nde + th3 * sigma(mediator)^2 * (th[["g"]] + th3 / 2)
  c((th[["g"]] + th3) * coef(mediator)[["A"]], nde)
}
for (interaction in c(FALSE, TRUE)) for (ends in list(c("E", "Y"), c("Y", "E"))) for (r in 1:nrow(rows))
  for (g in c("g0", "g1", "g2"))
    cat(sprintf("%.15g", effects(data[rows[r, ], ], ends[1], ends[2], g, interaction)), "\\n")
"""


def example(binary, n=150, seed=3, m=3):
    """An eigengene, a phenotype, an age with two batch indicators, and features."""
    rng = np.random.default_rng(seed)
    age, batch = rng.normal(50, 10, n), np.arange(n) % 3
    module = scaled(0.04 * age + 0.4 * (batch == 1) + rng.normal(size=n))
    features = 8 + 0.02 * age[:, None] + 0.7 * module[:, None] + rng.normal(size=(n, m))
    eta = 0.4 * module + 0.6 * scaled(features[:, 0]) * (1 + 0.4 * module) + 0.03 * (age - 50)
    phenotype = 1.0 * (rng.random(n) < expit(eta)) if binary else 30 + 4 * (eta + rng.normal(size=n))
    return module, phenotype, np.column_stack([age, batch == 1, batch == 2]), features


@pytest.mark.parametrize("binary", [False, True])
def test_effects_equal_lm_and_glm_in_the_data_and_in_resamples(r, tmp_path, binary):
    module, phenotype, confounders, features = example(binary)
    counts = resample_counts(5, range(3), len(module))
    rows = [np.repeat(np.arange(len(module)), row.astype(int)) for row in [np.ones(len(module)), *counts]]
    np.savetxt(tmp_path / "rows.csv", np.array(rows) + 1, "%d", ",")
    batch = [f"b{int(level)}" for level in confounders[:, 1:] @ [1, 2]]
    outcome = phenotype if binary else phenotype - phenotype.mean()
    data = (
        pd.DataFrame(features).add_prefix("g").assign(E=module, Y=outcome, age=confounders[:, 0], batch=batch)
    )
    data.to_csv(tmp_path / "data.csv")
    expected = np.array(r(R_EFFECTS, tmp_path).split(), float).reshape(2, 2, 4, 3, 2)

    for interaction, by_direction in zip([False, True], expected, strict=True):
        chains = both_chains(module, phenotype, confounders, binary=binary, interaction=interaction, cap=1e9)
        for chain, in_r in zip(chains.values(), by_direction, strict=True):
            found = mediate(chain, features, counts)
            assert_allclose(np.transpose([found.indirect.value, found.direct.value]), in_r[0], atol=1e-9)
            *draws, _ = resampled_effects(chain, standardise(features).T, counts, found.penalised)
            assert_allclose(np.stack(draws, axis=2), in_r[1:], atol=5e-5)  # Newton stops early in resamples
            bounds = np.quantile(in_r[1:, :, 0], [0.025, 0.975], axis=0)
            assert_allclose([found.indirect.low, found.indirect.high], bounds, atol=5e-5)


@pytest.mark.parametrize("cap", [1e9, 1.5])
def test_weights_are_capped_relative_to_the_group_share(cap):
    module, phenotype, confounders, features = example(binary=True)
    propensity = sm.Logit(phenotype, sm.add_constant(confounders)).fit(disp=0).predict()
    share = np.where(phenotype, phenotype.mean(), 1 - phenotype.mean())
    relative = share / np.where(phenotype, propensity, 1 - propensity)
    capped = np.minimum(relative, cap)
    design = sm.add_constant(np.column_stack([phenotype, confounders]))
    slope = sm.WLS(features[:, 0], design, capped / share).fit().params[1]
    outcome = sm.OLS(module, np.column_stack([design, features[:, 0]])).fit().params

    chain = both_chains(module, phenotype, confounders, binary=True, interaction=False, cap=cap)["reverse"]
    found = mediate(chain, features, resample_counts(0, range(5), 150))
    assert_allclose([found.indirect.value[0], found.direct.value[0]], [slope * outcome[-1], outcome[1]])
    assert found.weights.capped.sum() == (relative > cap).sum() and (relative > 1.5).any()
    assert_allclose(
        effective_sample_size(found.weights.relative), 150 / (1 + capped.var() / capped.mean() ** 2)
    )


def test_without_confounders_the_effects_add_up_to_the_total():
    module, phenotype, _, features = example(binary=False)
    chain = both_chains(module, phenotype, np.empty((150, 0)), binary=False, interaction=False, cap=10)
    found = mediate(chain["forward"], features, resample_counts(0, range(5), 150))
    assert_allclose(found.indirect.value + found.direct.value, np.polyfit(module, phenotype, 1)[0])


def test_a_resample_depends_only_on_the_seed_and_its_number():
    counts = resample_counts(7, range(10), 50)
    assert_array_equal(counts[6:9], resample_counts(7, range(6, 9), 50))
    assert (counts.sum(axis=1) == 50).all()
    assert len(np.unique(np.vstack([counts, resample_counts(8, range(10), 50)]), axis=0)) == 20


@pytest.mark.parametrize(("binary", "interaction"), list(itertools.product([False, True], repeat=2)))
def test_draws_are_identical_however_resamples_features_and_threads_are_split(binary, interaction):
    module, phenotype, confounders, values = example(binary, m=41)
    features, counts, plain = standardise(values).T, resample_counts(1, range(700), 150), np.zeros(41, bool)
    chains = both_chains(module, phenotype, confounders, binary=binary, interaction=interaction, cap=10)
    for chain in chains.values():
        with threadpool_limits(1):
            whole = np.array(resampled_effects(chain, features, counts, plain))
        with threadpool_limits(3):
            shards = [
                resampled_effects(chain, features, part, plain) for part in np.split(counts, [1, 8, 130])
            ]
        assert_array_equal(np.concatenate(shards, axis=1), whole)
        assert_array_equal(resampled_effects(chain, features[7:9], counts, plain[7:9]), whole[:, :, 7:9])


def test_a_rare_level_or_value_may_be_absent_from_a_resample():
    module, phenotype, confounders, features = example(binary=True)
    rare = np.isin(np.arange(150), [phenotype.argmax(), phenotype.argmin()])
    features[:, 1] = np.arange(150) == phenotype.argmax()
    counts = resample_counts(0, range(200), 150)
    absent = counts[counts[:, rare].sum(axis=1) == 0]
    options = {"binary": True, "interaction": False, "cap": 10}
    with_level = both_chains(module, phenotype, np.column_stack([confounders, rare]), **options)
    without = both_chains(module, phenotype, confounders, **options)
    for direction, chain in with_level.items():
        draws = [
            resampled_effects(one, standardise(features).T, absent, np.zeros(3, bool))[0]
            for one in (chain, without[direction])
        ]
        assert len(absent) > 10 and len(draws[0]) == len(absent)
        assert_allclose(*draws, atol=1e-4)
        assert not mediate(chain, features, counts).indirect.excludes_zero[1]


@given(
    seed=st.integers(0, 10**6),
    n=st.integers(14, 60),
    sharpness=st.sampled_from([1, 10, 1000]),
    interaction=st.booleans(),
)
def test_no_effect_diverges_however_small_or_separated_the_groups(seed, n, sharpness, interaction):
    module, _, confounders, features = example(binary=True, n=n, seed=seed)
    rng = np.random.default_rng(seed)
    score = sharpness * module + rng.logistic(size=n)
    phenotype = 1.0 * (score >= np.sort(score)[-rng.integers(2, n // 2)])
    chains = both_chains(module, phenotype, confounders, binary=True, interaction=interaction, cap=10)
    for chain in chains.values():
        found = mediate(chain, features, resample_counts(seed, range(40), n))
        assert np.isfinite([*found.indirect, *found.direct]).all()
        assert interaction or np.abs([*found.indirect, *found.direct]).max() < 30


@pytest.mark.parametrize(
    ("direction", "binary"), list(itertools.product(["forward", "reverse"], [False, True]))
)
def test_intervals_cover_the_true_effects(direction, binary):
    covered = coverage(direction, 200, np.random.default_rng(0), binary=binary, resamples=200)
    # Three standard errors around 93.5%, which is what 200 resamples give a 95% percentile interval.
    assert all(0.88 < rate < 0.99 for rate in covered.mean(axis=1))
