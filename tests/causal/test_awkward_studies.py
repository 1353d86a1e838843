"""Studies that a causal job must get right or refuse."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from coweave_analysis.causal.limits import bootstrap_bytes
from coweave_analysis.errors import InputError
from coweave_analysis.kinds import run_job
from coweave_analysis.progress import Run
from coweave_analysis.specs import INTERPRETER_BYTES
from coweave_analysis.stats.moderated import moderated_test
from tests.causal.jobs import codes, inputs_of, run, spec_of, study


def test_a_group_lost_at_run_time_is_refused_before_the_network():
    values, columns, _ = study(n=60)
    values[:2, :50] = np.nan
    inputs, stages = inputs_of(values, columns | {"y": ["case"] * 3 + ["control"] * 57}), set()
    with pytest.raises(InputError, match=r"'s0', 's1'\. Without them: 'y' is 'case' in only 1"):
        run_job(spec_of(inputs), inputs, Run(lambda stage, done: stages.add(stage)))
    assert stages == {"prepare"}


def test_the_summary_names_the_groups_that_were_compared():
    values, columns, labels = study(n=60)
    values[0, :50] = np.nan
    summary = run(inputs_of(values, columns | {"y": [5, *[0] * 29, *[1] * 30]}, labels)).summary
    assert (summary["reference"], summary["case"], summary["group_sizes"]) == ("0", "1", {"0": 29, "1": 30})


def test_codes_taken_as_a_trend_are_reported():
    values, columns, labels = study(n=60)
    inputs = inputs_of(values, columns | {"code": np.resize([1, 2, 3], 60)}, labels)
    assert "phenotype_taken_as_number" in codes(run(inputs, phenotype="code"))
    assert "phenotype_taken_as_number" not in codes(run(inputs, phenotype="code", case=3)) | codes(
        run(inputs)
    )


def test_the_lineage_of_the_matrix_is_heeded():
    values, columns, labels = study()
    values = (values + 1) * np.linspace(1, 4, 70)
    inputs = inputs_of(values, columns, labels)
    steps = ({"step": "tmm_logcpm"}, {"step": "combat", "adjusts_values": True, "sample_columns": ["y"]})
    found = run(inputs | {"m": replace(inputs["m"], lineage=steps)})
    assert "phenotype_in_values" in codes(found)
    trend = moderated_test(values[:, :40], np.column_stack([np.ones(300), columns["y"]]), 1, trend=True)
    assert_allclose(
        np.sort(found.tables["feature_tests"].frame.query("module == 1").t), np.sort(trend.statistic)
    )


def test_given_modules_go_by_their_own_names():
    values, columns, labels = study()
    found = run(inputs_of(values, columns, np.where(labels == 1, "blue", "lipids")))
    assert found.summary["findings"][0].startswith("Module 1 (blue, size 40)")
    assert found.tables["module_tests"].frame.name.tolist() == ["blue", "lipids"]


def test_the_memory_of_given_modules_ignores_top_features():
    inputs = inputs_of(*study())
    assert spec_of(inputs, top_features=4).memory_bytes(inputs) == spec_of(inputs).memory_bytes(inputs)


def test_gaps_that_follow_the_phenotype_make_no_driver():
    values, columns, labels = study("module causes", binary=True, n=400)
    values[:, 3] -= 3  # A scarce protein: its neighbours would fill its gaps far too high.
    values[np.flatnonzero(columns["y"] == 0)[:75], 3] = np.nan
    values[:, 4] = np.where(np.arange(400) % 6, values[:, 4] + columns["y"], np.nan)
    found = run(inputs_of(values, columns, labels), confounders=["age"])
    roles = found.tables["mediation"].frame.set_index("feature").role
    assert (roles["f3"], roles["f4"]) == ("follower", "direct")


@pytest.mark.parametrize(("n_modules", "n_traits"), [(1500, 0), (2, 12)])
def test_the_memory_estimate_covers_large_tables(n_modules, n_traits):
    rng = np.random.default_rng(0)
    columns = {f"t{i}": rng.permutation(np.resize(list("abcdefghij"), 40)) for i in range(n_traits)}
    labels = 1 + np.arange(3000) % n_modules
    inputs = inputs_of(rng.normal(size=(40, 3000)), columns | {"y": rng.normal(size=40)}, labels)
    spec = spec_of(inputs, resamples=20).resolve(inputs)
    tables = run_job(spec, inputs).tables.values()
    held = sum(table.frame.memory_usage(deep=True).sum() for table in tables)
    assert held < spec.memory_bytes(inputs) - INTERPRETER_BYTES - bootstrap_bytes(20, 40, 2) < 4 * held


def test_gaps_in_one_group_make_no_differential_module():
    rng, case = np.random.default_rng(0), np.arange(200) < 100
    values = 0.3 * (rng.normal(size=(200, 1)) + rng.normal(size=(200, 40)))
    values[np.ix_(case & (rng.random(200) < 0.7), np.arange(10))] = np.nan

    def t_with(means):
        found = run(inputs_of(values + means, {"y": 1.0 * case}, [1] * 40), resamples=20)
        return found.tables["module_tests"].frame.t[0]

    # Filled unscaled, the ten scarce features would be far too high in the cases.
    assert t_with(np.repeat([17, 20], [10, 30])) == pytest.approx(t_with(0)) and abs(t_with(0)) < 2
