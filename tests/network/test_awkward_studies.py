"""Studies that a network job must get right or refuse."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import pearsonr

from coweave_analysis.datasets import Annotation, Matrix
from coweave_analysis.errors import InputError
from coweave_analysis.kinds import parse_spec, run_job
from coweave_analysis.local import modules_of
from coweave_analysis.network.assignment import read_assignment
from coweave_analysis.network.associations import correlation_test
from tests.network.simulation import as_frame, as_table, simulate, wgcna

VALUES, _ = simulate(0, n_samples=80, n_features=300, n_modules=3, missing=0.02)
AGE, WEIGHT, NOISE = np.random.default_rng(0).normal(size=(3, 80))


@pytest.mark.parametrize("gap", [False, True])
def test_a_feature_that_the_confounders_determine_is_not_tested(gap):
    values = np.column_stack([7 + 3 * AGE, 1e8 + AGE, np.full(80, 0.1), AGE + 1e-3 * WEIGHT + 1e-3 * NOISE])
    values[0] = np.nan if gap else values[0]
    test = correlation_test(values, WEIGHT, AGE[:, None])
    assert np.isnan(test["p"][:3]).all()
    assert test["r"][3] == pytest.approx(pearsonr(WEIGHT + NOISE, WEIGHT).statistic, abs=0.02)


def test_annotation_never_takes_the_place_of_a_result_column():
    matrix = Matrix.from_frame(as_frame(VALUES))
    names = ["module", "module_annotation", "Module", "feature", "symbol"]
    matrix = replace(matrix, annotation=pd.DataFrame({name: name for name in names}, matrix.features))
    result = run_job(parse_spec({"kind": "wgcna", "matrix": "m"}), {"m": matrix})
    modules = result.tables["modules"].frame
    assert modules.iloc[0, -5:].to_dict() == {
        "module_annotation_annotation": "module",
        "module_annotation": "module_annotation",
        "Module_annotation": "Module",
        "feature_annotation": "feature",
        "symbol": "symbol",
    }
    assert read_assignment(modules_of(result))[0].tolist() == modules.module.tolist()


@pytest.mark.parametrize(
    ("given", "labels"),
    [
        ([-1, 2, 1, 1], [0, 2, 1, 1]),
        (["M3", "M3", "M1", "Not.Correlated"], [3, 3, 1, 0]),
        (["ME0", "ME7", "module_2", "00"], [0, 7, 2, 0]),
        (["MEgrey", "MEbrown", "mediumpurple3", "MEbrown"], [0, 3, 40, 3]),
        (["Blue", "blue", "grey60", "gray"], [2, 2, 17, 0]),
        (["unassigned", "unassigned", "me", "metabolism"], [0, 0, 1, 2]),
        (["M1", "turquoise", "turquoise", "grey"], [2, 1, 1, 0]),
    ],
)
def test_given_modules_keep_evident_numbers_and_their_unassigned(given, labels):
    found, _ = read_assignment(Annotation(frame=pd.DataFrame({"module": given}, list("abcd"))))
    assert found.tolist() == labels


@pytest.mark.parametrize("unit", [1e-24, 1e23])
def test_the_unit_changes_nothing(unit):
    usual = wgcna(VALUES, as_table(age=AGE))
    scaled = wgcna(VALUES * unit, as_table(age=AGE / unit / 10), transform="none")
    for name in ("modules", "module_traits", "feature_traits"):
        pd.testing.assert_frame_equal(scaled.tables[name].frame, usual.tables[name].frame, rtol=1e-3)


@pytest.mark.parametrize("unit", [1e-45, 1e40, 1e100])
def test_values_beyond_that_are_refused(unit):
    with pytest.raises(InputError, match="change the unit") as refusal:
        wgcna(VALUES * unit, transform="none")
    assert refusal.value.field == "matrix"
    with pytest.raises(InputError, match="'age' has values of size"):
        wgcna(VALUES, as_table(age=AGE * unit), confounders=["age"])


def test_a_confounder_that_a_dropped_sample_leaves_constant_is_refused_with_the_cause():
    values = VALUES.copy()
    values[0, :200] = np.nan
    with pytest.raises(InputError, match=r"half missing.*'s0'.*'batch' has one value") as refusal:
        wgcna(values, as_table(batch=["a", *"b" * 79]), confounders=["batch"])
    assert refusal.value.field == "confounders"


def test_a_level_of_one_sample_is_not_tested():
    values = VALUES.copy()
    values[0] += 20
    table = as_table(sex=[1, *[2] * 79], site=["typo", *np.resize(["x", "y"], 79)])
    tests = wgcna(values, table).tables["module_traits"].frame
    assert set(tests.trait) == {"site"}
    assert (tests.p.isna() == (tests.level == "typo")).all()
