import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

from coweave_analysis.causal.bootstrap import Estimate, Mediation
from coweave_analysis.causal.module import effect_columns
from coweave_analysis.kinds import run_job
from coweave_analysis.progress import Run
from coweave_analysis.stats.fdr import benjamini_hochberg
from coweave_analysis.stats.moderated import moderated_test
from tests.causal.jobs import codes, inputs_of, run, spec_of, study
from tests.causal.worlds import WORLDS

ANCHORED = {"confounders": ["age"], "anchors": {"features": ["genotype"]}}
TABLES = ("module_tests", "feature_tests", "mediation", "anchor_scan")


@pytest.fixture(scope="module")
def planted():
    return study(n=600)


@pytest.fixture(scope="module")
def result(planted):
    return run(inputs_of(*planted), **ANCHORED)


def frame(result, name):
    return result.tables[name].frame


def assert_well_formed(found, usual):
    json.dumps(found.summary, allow_nan=False)
    assert all(warning.message and warning.next_step for warning in found.warnings)
    for name in TABLES:
        assert frame(found, name).dtypes.equals(frame(usual, name).dtypes)
        assert list(found.tables[name].columns) == list(frame(found, name).columns)


def test_drivers_of_an_anchored_module_are_called_and_lead_the_summary(result):
    summary = result.summary
    assert list(summary)[:2] == ["findings", "drivers"]
    assert sorted(summary["drivers"]) == ["f0", "f1", "f2"]
    assert "acts on 'y'" in summary["findings"][0] and "genotype" in summary["findings"][0]
    assert list(frame(result, "module_tests").direction) == ["forward", "undetermined"]
    # The published rule drops true drivers, and calls their followers passengers.
    mediation = frame(result, "mediation")
    assert list(mediation.published_call[:3]) == ["none"] * 3
    assert summary["published_calls"]["passenger"] > 20


def test_tables_have_their_leading_columns(result):
    leading = {
        "module_tests": ["module", "effect", "t", "p", "fdr", "direction", "basis"],
        "feature_tests": ["feature", "effect", "t", "p", "fdr"],
        "mediation": ["module", "feature", "role", "call", "published_call"],
        "modules": ["feature", "module", "color", "kme"],
    }
    for name, columns in leading.items():
        assert list(frame(result, name).columns[: len(columns)]) == columns
    assert_well_formed(result, result)


def test_tests_and_effects_can_be_reproduced_from_the_tables(planted, result):
    values, columns, _ = planted
    design = np.column_stack([np.ones(600), columns["y"], columns["age"]])
    eigengenes = frame(result, "eigengenes")[["ME1", "ME2"]].to_numpy()
    modules = moderated_test(eigengenes, design, 1)
    assert_allclose(frame(result, "module_tests")[["effect", "fdr"]].T, [modules.effect, modules.fdr])
    names = [f"f{i}" for i in range(40)]
    features = frame(result, "feature_tests").set_index("feature").loc[names]
    assert_allclose(features.fdr, benjamini_hochberg(moderated_test(values[:, :40], design, 1).p))
    assert_allclose(features.fdr_all, moderated_test(values, design, 1).fdr[:40])

    row = frame(result, "mediation").set_index("feature").loc["f1"]
    module = eigengenes[:, 0] * np.sqrt(599)
    fit = sm.OLS(columns["y"], np.column_stack([values[:, 1], module, design[:, [0, 2]]])).fit()
    assert_allclose(row.forward_nde, fit.params[1])
    assert_allclose(row.forward_sensitivity, fit.tvalues[0] / np.hypot(fit.tvalues[0], np.sqrt(fit.df_resid)))


def test_kinds_of_mediation_and_the_proportion():
    indirect = Estimate(*np.array([[1, 1, 1, 1], [-1, 0.5, 0.5, 0.5], [2, 2, 2, 2]]))
    direct = Estimate(*np.array([[3, 1, 3, -3], [2, -1, 2, -4], [4, 2, 4, -2]]))
    columns = effect_columns(Mediation(indirect, direct, None, None, None, 0))
    assert list(columns["mediation"]) == ["none", "complete", "partial", "inconsistent"]
    assert_allclose(columns["proportion"], [0.25, 0.5, 0.25, np.nan])
    assert [bool(note) for note in columns["proportion_note"]] == [False, False, False, True]


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("name", WORLDS)
def test_no_direction_without_evidence(name, binary):
    found = run(inputs_of(*study(name, binary=binary)), confounders=["age"], resamples=20)
    mediation = frame(found, "mediation")
    assert set(frame(found, "module_tests").direction) == {"undetermined"}
    assert len(mediation) >= 40 and (mediation.call == mediation.role).all()
    assert "direction_undetermined" in codes(found) and "anchor_scan" not in found.tables


def test_an_assigned_phenotype_makes_differential_features_passengers():
    values, columns, labels = study("phenotype causes", binary=True)
    values[:, 5] = np.random.default_rng(1).normal(size=300)
    found = run(inputs_of(values, columns, labels), design="phenotype_assigned")
    mediation = frame(found, "mediation")
    assert list(frame(found, "module_tests").direction) == ["reverse", "undetermined"]
    assert list(mediation.feature[mediation.call != "passenger"]) == ["f5"]


def test_a_design_that_the_anchors_contradict_gives_no_direction(planted):
    found = run(inputs_of(*planted), design="phenotype_assigned", **ANCHORED)
    assert "direction_conflict" in codes(found)
    assert found.summary["calls"]["driver"] == found.summary["calls"]["passenger"] == 0


def test_only_the_seed_changes_the_intervals(planted, result):
    again, other = (frame(run(inputs_of(*planted), seed=seed, **ANCHORED), "mediation") for seed in (0, 1))
    assert_frame_equal(again, frame(result, "mediation"), check_exact=True)
    assert (other.forward_nie == again.forward_nie).all()
    assert (other.forward_nie_low != again.forward_nie_low).all()


def test_a_built_network_and_its_modules_given_back_agree(planted):
    values, columns, _ = planted
    built = run(inputs_of(values, columns), network={"power": 4, "min_module_size": 20})
    given = run(inputs_of(values, columns, frame(built, "modules").module.to_numpy()))
    assert len(frame(built, "mediation")) == 40
    assert_frame_equal(frame(built, "mediation"), frame(given, "mediation"))


def test_progress_rises_and_annotation_is_joined(planted):
    inputs, seen = inputs_of(*planted), []
    features = inputs["m"].features
    inputs["m"] = replace(inputs["m"], annotation=pd.DataFrame({"symbol": features.str.upper()}, features))
    found = run_job(spec_of(inputs, **ANCHORED), inputs, Run(lambda stage, done: seen.append(done)))
    assert np.diff(seen).min() > -1e-12 and 0.8 < seen[-1] <= 1
    for name in TABLES[1:]:
        assert (frame(found, name).symbol == frame(found, name).feature.str.upper()).all()


def test_top_modules_limits_mediation_only(planted):
    values, columns, labels = planted
    values = values + np.outer(0.2 * columns["y"], labels == 2)
    found = run(inputs_of(values, columns, labels), top_modules=1)
    assert set(frame(found, "feature_tests").module) == {1, 2}
    assert set(frame(found, "mediation").module) == {1}
    assert "not tested as mediators" in found.summary["findings"][1]


def test_a_contrast_and_gaps_leave_samples_out_and_list_them(result):
    values, columns, labels = study()
    stage = np.array(["I", "II", "III"], object)[np.digitize(columns["y"], [-0.7, 0.7])]
    stage[:4] = [None, "I", "I", "II"]
    columns["age"][1] = columns["genotype"][2] = np.nan
    inputs = inputs_of(values, columns | {"stage": stage}, labels)
    found = run(inputs, phenotype="stage", case="III", reference="I", **ANCHORED)
    left_out = found.summary["samples_left_out"]
    assert [left_out[f"{key}_missing"] for key in ("phenotype", "confounder", "features_anchor")] == [
        ["s0"],
        ["s1"],
        ["s2"],
    ]
    assert len(left_out["outside_contrast"]) == np.sum(stage == "II")
    assert found.summary["group_sizes"] == {"I": np.sum(stage == "I") - 1, "III": np.sum(stage == "III")}
    assert frame(found, "module_tests").effect[0] > 0
    assert (frame(found, "anchor_scan").n == found.summary["n_samples_tested"] - 1).all()
    assert_well_formed(found, result)


def test_features_with_gaps_are_filled_up_to_a_fifth(planted):
    values, columns, labels = planted
    values = values.copy()
    values[:120, 0] = values[:121, 7] = np.nan
    values[:, 8] = columns["age"]
    found = run(inputs_of(values, columns, labels), **ANCHORED)
    mediation = frame(found, "mediation").set_index("feature")
    assert (mediation.imputed_share["f0"], mediation.call["f0"]) == (0.2, "driver")
    left_out = found.summary["features_left_out"]
    assert (left_out["mostly_imputed"], left_out["no_variation"]) == (["f7"], ["f8"])
    assert len(mediation) == 38 and len(frame(found, "feature_tests")) == 40


def test_the_phenotype_as_a_row_calls_no_module(planted):
    values, columns, labels = planted
    values = np.hstack([values, np.outer(columns["y"], np.arange(1, 13))])
    found = run(inputs_of(values, columns, [*labels, *[2] * 11, 3]), **ANCHORED)
    traits = frame(found, "module_traits").set_index(["module", "trait"])
    assert traits.fdr[2, "y"] < 0.05, "the rows do pull the network's own eigengene"
    assert list(frame(found, "module_tests").differential) == [True, False]
    copies = found.summary["features_left_out"]["same_as_phenotype"]
    assert len(copies) == 12 and "feature_is_phenotype" in codes(found)
    assert not frame(found, "anchor_scan").feature.isin(copies).any()


def test_separated_groups_give_flagged_finite_effects(result):
    values, columns, labels = study("phenotype causes", binary=True, n=80)
    values[:, :40] += 6 * columns["y"][:, None]
    batch = np.where(np.arange(80) < 20, np.where(columns["y"], "cases only", "a"), "a")
    fields = ANCHORED | {"confounders": ["batch"]}
    found = run(inputs_of(values, columns | {"batch": batch}, labels), **fields)
    mediation = frame(found, "mediation").query("module == 1")
    assert {"separation", "confounders_separate_groups"} <= codes(found)
    assert mediation.penalised.all() and (mediation.penalised_share == 1).all()
    assert (mediation.filter(regex="n[id]e").abs() < 10).all(axis=None)
    assert_well_formed(found, result)


def test_uneven_weights_and_a_tiny_group_are_reported(planted):
    values, columns, labels = planted
    proxy = values[:, :40].mean(axis=1) + 0.15 * np.random.default_rng(1).normal(size=600)
    found = run(inputs_of(values, columns | {"proxy": proxy}, labels), confounders=["proxy"], alpha=0.5)
    first = frame(found, "module_tests").set_index("module").loc[1]
    assert "extreme_weights" in codes(found) and first.forward_capped > 0 and first.forward_effective_n < 300

    two = np.arange(600) < 2
    found = run(inputs_of(values + 4 * two[:, None], columns | {"y": 1.0 * two}, labels))
    assert {"few_samples_for_mediation", "resamples_unusable"} <= codes(found)


def unrelated():
    values, columns, labels = study()
    return inputs_of(values, columns | {"y": np.resize([0.0, 1.0], 300)}, labels)


def noise_only():
    return inputs_of(np.random.default_rng(0).normal(size=(300, 70)), study()[1])


def only_the_phenotype():
    _, columns, labels = study()
    return inputs_of(np.outer(columns["y"], np.arange(1, 71)), columns, labels)


def tiny_modules():
    values, columns, _ = study()
    return inputs_of(values, columns, np.repeat([1, 2, 3, 0], [1, 2, 9, 58]))


def eight_samples():
    values, columns, labels = study(n=8)
    return inputs_of(values + 5 * np.outer(columns["y"], labels == 1), columns, labels)


@pytest.mark.parametrize(
    ("make", "code"),
    [
        (unrelated, "no_differential_modules"),
        (noise_only, "no_modules_to_test"),
        (only_the_phenotype, "no_modules_to_test"),
        (tiny_modules, "module_too_small"),
        (eight_samples, "too_few_samples_for_mediation"),
    ],
)
def test_nothing_to_mediate_is_a_finished_result(result, make, code):
    found = run(make(), **ANCHORED)
    assert code in codes(found) and frame(found, "mediation").empty and found.summary["findings"]
    assert_well_formed(found, result)


@pytest.mark.parametrize(("n", "m", "tested"), [(100, 10, 10), (300, 12, 0), (300, 13, 13), (1600, 29, 0)])
def test_a_larger_study_needs_larger_modules(n, m, tested):
    found = run(inputs_of(*study(n=n, m=m)))
    assert (frame(found, "mediation").module == 1).sum() == tested
    assert ("module_too_small" in codes(found)) == (not tested)
