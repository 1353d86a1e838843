"""The `wgcna` job: its checks, diagnoses, filters and trait tests."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from coweave_analysis.datasets import Annotation, Matrix, MatrixOutline
from coweave_analysis.errors import InputError
from coweave_analysis.kinds import check_job, parse_spec, run_job
from coweave_analysis.network.assignment import read_assignment
from coweave_analysis.network.options import NetworkOptions
from coweave_analysis.network.soft_threshold import fallback_power
from coweave_analysis.progress import Run
from tests.network.simulation import as_frame, as_table, simulate, wgcna

VALUES, TRUTH = simulate(0, n_samples=80, n_features=400, n_modules=3)


def codes(result):
    assert all(warning.message and warning.next_step for warning in result.warnings)
    return {warning.code for warning in result.warnings}


def noise(n_samples, n_features, seed=0):
    return np.random.default_rng(seed).normal(size=(n_samples, n_features))


def test_planted_modules_are_found_and_everything_is_described():
    truth = np.repeat([1, 2, 3, 0], [120, 80, 40, 60])
    result = wgcna(
        noise(100, 4, 1)[:, truth] * (truth > 0) * 1.3 + noise(100, 300), as_table(age=noise(100, 1)[:, 0])
    )
    assert (result.tables["modules"].frame.module == truth).all()
    assert result.summary["module_sizes"] == {"1": 120, "2": 80, "3": 40}
    json.dumps(result.summary, allow_nan=False)
    assert all(list(table.columns) == list(table.frame.columns) for table in result.tables.values())


def test_progress_only_rises():
    seen = []
    spec = parse_spec({"kind": "wgcna", "matrix": "m"})
    run_job(spec, {"m": Matrix.from_frame(as_frame(VALUES))}, Run(lambda stage, share: seen.append(share)))
    assert seen == sorted(seen)
    assert seen[0] == 0
    assert 0.9 < seen[-1] <= 1


def test_noise_gives_no_module_and_still_every_table():
    result = wgcna(noise(60, 300), as_table(age=noise(60, 1, 1)[:, 0]), network={"power": 6})
    assert "no_modules" in codes(result)
    assert (result.tables["modules"].frame.color == "grey").all()
    assert all(result.tables[name].frame.empty for name in ("hubs", "edges", "module_traits"))
    assert list(result.tables["module_traits"].frame)[:6] == ["module", "trait", "r", "t", "p", "fdr"]


def test_one_driver_gives_a_giant_module_and_the_fallback_power():
    result = wgcna(noise(35, 1, 1) * 2 + noise(35, 300))
    assert {"giant_module", "no_scale_free_fit"} <= codes(result)
    assert (result.summary["power"], result.summary["power_source"]) == (7, "sample_size")


def test_mostly_unassigned():
    assert "mostly_unassigned" in codes(wgcna(np.hstack([VALUES - 7, noise(80, 600)]), network={"power": 6}))


def test_repeated_subjects_are_pointed_out():
    assert "repeated_subjects" in codes(wgcna(VALUES, as_table(patient=[f"p{i // 2}" for i in range(80)])))
    assert "repeated_subjects" not in codes(wgcna(VALUES, as_table(patient=[f"p{i}" for i in range(80)])))


def test_few_samples():
    assert "few_samples" in codes(wgcna(VALUES[:14]))
    assert "few_samples" not in codes(wgcna(VALUES[:15]))


@pytest.mark.parametrize(("n", "power"), [(19, 9), (20, 8), (29, 8), (30, 7), (40, 7), (41, 6)])
def test_fallback_powers(n, power):
    assert fallback_power(n, NetworkOptions(network_type="signed_hybrid")) == power
    assert fallback_power(n, NetworkOptions(network_type="signed")) == 2 * power


def test_an_undefined_correlation_is_no_edge():
    values = VALUES.copy()
    values[:, 0] = np.arange(80) == 3
    values[3, 1] = np.nan
    result = wgcna(values)
    assert "undefined_correlations" in codes(result)
    assert result.tables["modules"].frame.k_total.notna().all()


def test_unfit_features_are_unassigned_and_unfit_samples_are_named():
    values = VALUES.copy()
    values[:, 0], values[:41, 1], values[79, 2:300] = 5, np.nan, np.nan
    result = wgcna(values)
    modules = result.tables["modules"].frame
    assert modules.feature[:2].tolist() == ["f0", "f1"]
    assert modules.module[:2].tolist() == [0, 0]
    assert result.summary["samples_left_out"]["mostly_missing"] == ["s79"]
    assert {"features_removed", "samples_removed"} <= codes(result)


@pytest.mark.parametrize("measure", ["sd", "mad"])
def test_top_features_keep_their_order(measure):
    frame = pd.DataFrame(VALUES)
    spread = frame.std() if measure == "sd" else (frame - frame.median()).abs().median()
    found = wgcna(VALUES, top_features=150, rank_features_by=measure).tables["modules"].frame.feature
    assert found.tolist() == [f"f{i}" for i in sorted(spread.nlargest(150).index)]


def test_an_outlier_is_flagged_and_can_be_left_out_either_way():
    values = VALUES.copy()
    values[7] += noise(1, 400)[0] * 5
    flagged = wgcna(values)
    quality = flagged.tables["samples"].frame
    assert quality["sample"][quality.outlier].tolist() == ["s7"]
    assert flagged.summary["n_samples"] == 80
    assert "outlier_samples" in codes(flagged)

    cut = wgcna(values, sample_tree_height=quality.tree_height[7] - 1)
    excluded = wgcna(values, exclude_samples=["s7"])
    assert cut.summary["samples_left_out"]["outside_sample_tree"] == ["s7"]
    pd.testing.assert_frame_equal(cut.tables["eigengenes"].frame, excluded.tables["eigengenes"].frame)
    assert len(cut.tables["eigengenes"].frame) == 79


def test_samples_join_by_id():
    table = as_table(age=noise(90, 1)[:, 0])
    shuffled = table.take_samples(np.random.default_rng(0).permutation(np.arange(2, 90)))
    result = wgcna(VALUES, shuffled)
    expected = wgcna(VALUES, table, exclude_samples=["s0", "s1"])
    pd.testing.assert_frame_equal(
        result.tables["module_traits"].frame, expected.tables["module_traits"].frame
    )
    left_out = result.summary["samples_left_out"]
    assert left_out["not_in_sample_table"] == ["s0", "s1"]
    assert sorted(left_out["not_in_matrix"]) == [f"s{i}" for i in range(80, 90)]


def test_raw_counts_are_normalised_before_they_enter():
    rng = np.random.default_rng(0)
    depth = rng.lognormal(0, 0.7, (60, 1))
    counts = rng.poisson(depth * rng.uniform(30, 300, 300))
    result = wgcna(counts, network={"power": 6})
    assert result.summary["transform"]["applied"] == "tmm_logcpm"
    assert result.summary["n_modules"] == 0
    assert {"untransformed_values", "giant_module"} <= codes(wgcna(counts, transform="none"))


def test_typed_traits_given_confounders_equal_least_squares():
    rng = np.random.default_rng(0)
    table = as_table(
        weight=np.where(np.arange(80) % 9 == 0, np.nan, VALUES[:, 0]),
        group=rng.choice(["case", "control"], 80),
        site=rng.choice(["x", "y", "z"], 80),
        batch=rng.choice([1, 2, 3], 80),
        age=np.where(np.arange(80) == 1, np.nan, rng.normal(50, 9, 80)),
        species=["mouse"] * 80,
    )
    result = wgcna(VALUES, table, confounders=["batch", "age"])
    tests = result.tables["module_traits"].frame.query("module == 1")
    assert tests.trait.tolist() == ["weight", "group", "site", "site", "site"]
    assert tests.reference[1:].tolist() == ["control", "rest", "rest", "rest"]
    assert result.summary["confounders"] == {"batch": "categorical", "age": "continuous"}
    assert "confounder_missing" in codes(result)
    data = table.frame.assign(e=result.tables["eigengenes"].frame.ME1.to_numpy())
    for row in tests.itertuples():
        x = data[row.trait] if pd.isna(row.level) else (data[row.trait] == row.level) * 1.0
        fit = smf.ols("e ~ x + C(batch) + age", data.assign(x=x)).fit()
        assert (row.t, row.p, row.n) == pytest.approx((fit.tvalues.x, fit.pvalues.x, fit.nobs))


def test_null_traits_are_significant_five_times_in_a_hundred():
    table = as_table(**{f"t{i}": column for i, column in enumerate(noise(80, 600, 2).T)})
    tests = wgcna(VALUES, table, top_features=200).tables["module_traits"].frame
    assert (tests.p < 0.05).mean() == pytest.approx(0.05, abs=0.02)
    assert (tests.fdr < 0.05).sum() == 0


@pytest.mark.parametrize(
    ("fields", "field", "words"),
    [
        ({"traits": ["Wieght"]}, "traits", "Did you mean 'weight'"),
        ({"confounders": ["batchh"]}, "confounders", "Did you mean 'batch'"),
        ({"traits": ["species"]}, "traits", "does not vary"),
        ({"traits": ["cage"]}, "traits", "40 levels"),
        ({"traits": ["site"], "confounders": ["batch"]}, "traits", "collinear"),
        ({"confounders": ["batch", "site"]}, "confounders", "'site' is determined"),
        ({"exclude_samples": ["S1"]}, "exclude_samples", "Did you mean 's1'"),
        ({"traits": ["weight"], "samples": None}, "samples", "sample table"),
        ({"sample_tree_height": 0.1}, "sample_tree_height", "cut it higher"),
    ],
)
def test_refusals_name_the_field_and_the_way_out(fields, field, words):
    number = np.arange(80)
    cages, sites = [f"c{i % 40}" for i in number], np.where(number % 2, "x", "y")
    table = as_table(weight=VALUES[:, 0], batch=number % 2, site=sites, species=["mouse"] * 80, cage=cages)
    with pytest.raises(InputError, match=words) as refusal:
        wgcna(VALUES, table, **fields)
    assert refusal.value.field == field


def test_a_job_too_large_for_memory_is_refused_from_the_outline_alone():
    ids = pd.RangeIndex(100_000).astype(str)
    inputs = {"m": MatrixOutline(features=ids, samples="s" + ids[:50], scale="log")}
    spec = parse_spec({"kind": "wgcna", "matrix": "m"})
    assert check_job(spec, inputs, memory_limit=3 * 10**9).top_features == 20_000
    with pytest.raises(InputError, match="Lower top_features"):
        check_job(spec.model_copy(update={"top_features": None}), inputs, memory_limit=16 * 10**9)


@pytest.mark.parametrize("network", [{"powr": 6}, {"power": 0}, {"powers": [3, 2]}, {"powers": [31]}])
def test_bad_options(network):
    with pytest.raises(ValidationError):
        parse_spec({"kind": "wgcna", "matrix": "m", "network": network})


def test_a_recipe_sets_defaults_that_survive_a_round_trip():
    options = NetworkOptions(recipe="stepwise")
    assert options.cut_height is None
    assert NetworkOptions(**options.model_dump()) == options
    assert NetworkOptions(recipe="stepwise", cut_height=0.99).cut_height == 0.99


@settings(max_examples=150)
@given(
    st.integers(0, 2**32 - 1),
    st.integers(4, 12),
    st.integers(4, 40),
    st.sampled_from([0, 0.1, 0.4]),
    st.sampled_from(["noise", "codes", "copies"]),
    st.fixed_dictionaries(
        {
            "recipe": st.sampled_from(["blockwise", "stepwise"]),
            "correlation": st.sampled_from(["pearson", "bicor", "spearman"]),
            "zero_mad": st.sampled_from(["individual", "all", "none"]),
            "network_type": st.sampled_from(["unsigned", "signed", "signed_hybrid"]),
            "min_module_size": st.integers(2, 8),
            "deep_split": st.integers(0, 4),
            "power": st.sampled_from([None, 1, 30]),
            "reassign_threshold": st.sampled_from([0, 1]),
            "pam_respects_dendrogram": st.booleans(),
        }
    ),
)
def test_degenerate_matrices_give_a_result_or_a_clear_refusal(seed, n, p, missing, shape, network):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(n, p))
    values = {"noise": values, "codes": (values > 0.5) * 1.0, "copies": values[:, rng.integers(0, 2, p)]}[
        shape
    ]
    values[rng.random((n, p)) < missing] = np.nan
    try:
        result = wgcna(values, as_table(group=rng.choice(["a", "b"], n)), network=network, transform="none")
    except InputError as refusal:
        assert refusal.code in ("too_few_features", "too_few_samples")
    else:
        assert len(result.tables["modules"].frame) == p
        assert all(size >= network["min_module_size"] for size in result.summary["module_sizes"].values())
        json.dumps(result.summary, allow_nan=False)


@pytest.mark.parametrize(
    ("columns", "labels", "names"),
    [
        ({"Module": [2.0, 0.0, np.nan, 7.0], "other": 1}, [2, 0, 0, 7], {}),
        ({"colour": ["brown", "Grey", "blue", "brown"]}, [3, 0, 2, 3], {2: "blue", 3: "brown"}),
        ({"set": ["immune", "lipid", "lipid", None]}, [2, 1, 1, 0], {1: "lipid", 2: "immune"}),
    ],
)
def test_modules_from_a_table(columns, labels, names):
    found, found_names = read_assignment(Annotation(frame=pd.DataFrame(columns, list("abcd"))))
    assert (found.tolist(), found_names) == (labels, names)


def test_a_feature_in_two_modules_is_refused():
    with pytest.raises(InputError, match="'a' in more than one"):
        read_assignment(Annotation(frame=pd.DataFrame({"module": [1, 2, 1, 1]}, list("aabb"))))


@pytest.mark.parametrize("faulty", [0, 1, 3])
def test_only_isolated_samples_are_worth_a_warning(faulty):
    values = simulate(1, n_samples=500, n_features=300, n_modules=3)[0]
    values[:faulty] += 3 * noise(1, 300)
    result = wgcna(values)
    assert result.tables["samples"].frame.outlier[faulty:].any(), "R's flag also marks clean samples"
    told = "".join(warning.message for warning in result.warnings if warning.code == "outlier_samples")
    assert [i for i in range(500) if f"'s{i}'" in told] == list(range(faulty))
