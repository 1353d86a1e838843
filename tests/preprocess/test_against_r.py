"""edgeR, sva and limma on the same simulated values. Tolerances of 1e-9 allow for rounding only."""

import numpy as np
import pytest

from coweave_analysis.counts import tmm_factors
from coweave_analysis.preprocess.combat import combat
from tests.preprocess.jobs import (
    logs,
    matrix_of,
    read_counts,
    read_from_r,
    run,
    table_of,
    with_gaps,
    write_for_r,
)


def prepared(values, step, table=None, scale=None):
    inputs = {"matrix": matrix_of(values, scale=scale)} | ({"samples": table} if table else {})
    return run("preprocess", inputs, steps=[step])


@pytest.mark.parametrize("depth", [100, 2, 0.1], ids=["deep", "many ties", "upper quartiles of 0"])
def test_tmm_and_log_cpm_agree_with_edger(r, tmp_path, depth):
    counts = read_counts(9, 2000, depth)
    counts[:3, :100] *= 8
    code = """
    d <- calcNormFactors(DGEList(y))
    put(d$samples$norm.factors, 'factors'); put(cpm(d, log = TRUE), 'cpm')
    """
    r(write_for_r(tmp_path, counts) + code, tmp_path, "edgeR")
    result = prepared(counts, {"step": "tmm_logcpm", "drop_low_counts": False}, scale="counts")
    factors = result.tables["library_sizes"].frame["factor"]
    np.testing.assert_allclose(factors, read_from_r(tmp_path, "factors"), rtol=1e-9)
    np.testing.assert_allclose(
        result.datasets["matrix"].values, read_from_r(tmp_path, "cpm", 9, -1), atol=1e-9
    )


def test_quantile_normalisation_agrees_with_limma(r, tmp_path):
    cases = [logs(8, 300), logs(8, 300).round(), with_gaps(logs(8, 300).round(1), 0.2)]
    code = "for (i in 0:2) put(normalizeQuantiles(y[, 8 * i + 1:8]), paste0('case', i))"
    r(write_for_r(tmp_path, np.vstack(cases)) + code, tmp_path, "limma")
    for number, values in enumerate(cases):
        ours = prepared(values, {"step": "quantile_normalize"}, scale="log").datasets["matrix"].values
        np.testing.assert_allclose(ours, read_from_r(tmp_path, f"case{number}", 8, -1), atol=1e-9)


def batched_study():
    rng = np.random.default_rng(2)
    batch = np.repeat([0, 1, 2], [10, 14, 18])
    group, age = rng.integers(0, 2, 42), rng.normal(50, 10, 42)
    values = (
        logs(42, 300) + rng.normal(0.5, 1, (3, 300))[batch] + rng.normal(size=(42, 300)) * batch[:, None] / 2
    )
    values += np.outer(group, rng.normal(size=300)) + np.outer(age, rng.normal(0, 0.02, 300))
    lone = np.where(np.arange(42) == 0, "d", np.array(list("abc"))[batch])
    return values, table_of(
        batch=np.array(list("abc"))[batch], lone=lone, group=np.array(["x", "y"])[group], age=age
    )


COMBAT = {
    "s$batch": {},
    "s$batch, mod": {"covariates": ["group", "age"]},
    "s$batch, mod, ref.batch = 'b'": {"covariates": ["group", "age"], "reference": "b"},
    "s$batch, mod, mean.only = TRUE": {"covariates": ["group", "age"], "mean_only": True},
    "s$lone": {"batch": "lone"},
}


@pytest.mark.parametrize("gaps", [False, True])
def test_combat_agrees_with_sva(r, tmp_path, gaps):
    values, table = batched_study()
    if gaps:
        values[1:] = with_gaps(values[1:])
    else:
        values[:10, 5] = 7.0
    code = "mod <- model.matrix(~ group + age, s)\n"
    code += "".join(f"put(ComBat(y, {call}), 'case{number}')\n" for number, call in enumerate(COMBAT))
    r(write_for_r(tmp_path, values, table) + code, tmp_path, "sva")
    for number, (call, fields) in enumerate(COMBAT.items()):
        ours = (
            prepared(values, {"step": "combat", "batch": "batch", **fields}, table).datasets["matrix"].values
        )
        # sva stops iterating at a relative change of 1e-4.
        np.testing.assert_allclose(
            ours, read_from_r(tmp_path, f"case{number}", 42, -1), atol=1e-4, err_msg=call
        )


@pytest.mark.parametrize("gaps", [False, True])
def test_regressing_out_agrees_with_limma(r, tmp_path, gaps):
    values, table = batched_study()
    values = with_gaps(values) if gaps else values
    code = """
    age <- s$age - mean(s$age)
    put(removeBatchEffect(y, s$batch, covariates = age, design = model.matrix(~ group, s)), 'out')
    """
    r(write_for_r(tmp_path, values, table) + code, tmp_path, "limma")
    step = {"step": "regress_out", "covariates": ["batch", "age"], "keep": ["group"]}
    ours = prepared(values, step, table).datasets["matrix"].values
    np.testing.assert_allclose(ours, read_from_r(tmp_path, "out", 42, -1), atol=1e-9)


def test_values_recorded_from_edger_3_40_and_sva_3_46():
    gene, sample = np.arange(1, 41), np.arange(1, 9)[:, None]
    counts = (7 * gene**2 + 13 * sample**2 * gene + 5 * sample) % 97 + 300.0 * ((gene < 6) & (sample > 4))
    factors = [0.90308049, 1.33348018, 1.27576641, 1.28909092, 0.81559962, 0.93298282, 0.8098598, 0.81935434]
    first_gene = [6.147576, 7.216168, 6.690401, 6.665012, 7.226434, 7.008887, 6.904384, 6.936447]
    np.testing.assert_allclose(tmm_factors(counts), factors, rtol=1e-7)
    adjusted = combat(np.log2(counts + 1), np.repeat([0, 1], 4), np.empty((8, 0))).values
    np.testing.assert_allclose(adjusted[:, 0], first_gene, atol=1e-4)
