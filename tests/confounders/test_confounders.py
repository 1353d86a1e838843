from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from coweave_analysis.confounders.anova import association, type_three
from tests.preprocess.jobs import (
    codes,
    logs,
    matrix_of,
    read_from_r,
    refusal,
    run,
    table_of,
    with_gaps,
    write_for_r,
)


def study(n=60, n_features=40):
    """Batch and age move the features. Sex does not, and `proxy` only follows age."""
    rng = np.random.default_rng(3)
    batch, age = rng.integers(1, 4, n), rng.normal(50, 10, n)
    values = logs(n, n_features) + rng.normal(0, 1, (4, n_features))[batch]
    values += np.outer(age - 50, rng.normal(0, 0.06, n_features))
    return values, {
        "batch": batch,
        "age": age,
        "sex": rng.choice(["f", "m"], n),
        "proxy": age + rng.normal(0, 6, n),
    }


def screen(values, table, **fields):
    return run("confounders", {"matrix": matrix_of(values), "samples": table}, **fields)


def test_type_three_tests_agree_with_car(r, tmp_path):
    values, columns = study()
    values[:, 20:] = with_gaps(values[:, 20:], 0.15)
    values[columns["batch"] == 1, 39] = np.nan
    table = table_of(**columns)
    code = """
    tests <- apply(y, 1, function(v) Anova(lm(v ~ factor(batch) + age + sex + proxy, s), type = 3)[2:5, ])
    put(sapply(tests, function(a) a[['F value']]), 'f'); put(sapply(tests, function(a) a[['Pr(>F)']]), 'p')
    put(sapply(tests, function(a) a[['Sum Sq']] / a$Df), 'ms')
    """
    r(write_for_r(tmp_path, values, table) + code, tmp_path, "car")
    result = screen(values, table)
    variables = result.tables["variables"].frame.set_index("variable").loc[list(columns)]
    for name in ("f", "p", "ms"):
        np.testing.assert_allclose(
            variables[f"mean_{name}"], read_from_r(tmp_path, name, 40, 4).mean(axis=0), rtol=1e-8
        )
    each = result.tables["feature_anova"].frame.query("variable == 'batch'")
    np.testing.assert_allclose(each["p"], read_from_r(tmp_path, "p", 40, 4)[:, 0], rtol=1e-7)


def test_one_variable_gives_the_one_way_anova():
    values, columns = study()
    expected = stats.f_oneway(*(values[columns["batch"] == level] for level in (1, 2, 3)))
    result = screen(values, table_of(**columns), traits=["batch"]).tables["feature_anova"].frame
    np.testing.assert_allclose(result["f"], expected.statistic)
    np.testing.assert_allclose(result["p"], expected.pvalue)


def test_only_the_variables_that_act_are_influential():
    values, columns = study(n_features=300)
    result = screen(values, table_of(**columns), top_features=200)
    variables = result.tables["variables"].frame.set_index("variable")
    assert result.summary["influential"] == ["batch", "age"]
    assert result.summary["n_features"] == 200
    assert variables.loc["batch", ["type", "df", "permutation_p"]].tolist() == ["categorical", 2, 0.001]
    assert variables["share_significant"]["batch"] > 0.8
    assert variables["share_significant"]["sex"] < 0.02


@pytest.mark.parametrize("gaps", [0, 0.1])
def test_the_permutation_p_holds_its_level_where_mean_f_above_one_does_not(gaps):
    """Correlated, heavy-tailed features, and an idle variable that is correlated with a strong one."""
    rng = np.random.default_rng(0)
    p, above_one = [], []
    for seed in range(300):
        age = rng.normal(size=(24, 1))
        values = 2 * age * rng.normal(size=30) + rng.normal(size=(24, 2)) @ rng.normal(size=(2, 30))
        values = with_gaps(values + rng.standard_t(4, (24, 30)), gaps, seed)
        terms = {"age": age, "idle": (age + rng.normal(size=(24, 1)) > 0) * 1.0}
        test = type_three(values, terms, permutations=99, rng=rng)["idle"]
        p.append(test.permutation_p)
        above_one.append(np.nanmean(test.f) > 1)
    # The standard error of a 5% rate over 300 studies is 1.3%.
    assert 0.02 <= np.mean(np.array(p) <= 0.05) <= 0.085
    assert np.mean(above_one) > 0.35


def test_aliased_variables_are_reported_not_dropped():
    values, columns = study()
    site = np.where(columns["batch"] == 1, "north", "south")
    result = screen(values, table_of(**columns, site=site, months=columns["age"] * 12))
    variables = result.tables["variables"].frame.set_index("variable")
    assert variables["df"].to_dict() == {"batch": 1, "sex": 1, "proxy": 1, "site": 0, "age": 0, "months": 0}
    assert variables["aliased_with"][["batch", "site", "age", "sex"]].tolist() == [
        "site",
        "batch",
        "months",
        "",
    ]
    assert variables["mean_f"].isna().sum() == 3
    assert "aliased_variables" in codes(result)
    assert set(result.summary["influential"]) == {"batch", "site", "age", "months"}


def test_by_default_columns_that_cannot_be_used_or_cost_many_samples_are_passed_over():
    values, columns = study()
    columns["age"][:3] = np.nan
    table = table_of(
        **columns, rare=[1.5, 2.5, 4, 7, 9, 8] + [np.nan] * 54, lab=["x"] * 60, name=list(map(str, range(60)))
    )
    result = screen(values, replace(table, types={**table.types, "name": "id"}))
    assert result.summary["columns_not_screened"] == ["rare", "lab", "name"]
    assert result.summary["samples_left_out"]["not_in_model"] == ["s0", "s1", "s2"]


def test_each_variable_is_compared_with_the_phenotype():
    values, columns = study()
    result = screen(values, table_of(**columns), phenotype="proxy", traits=["age", "sex"])
    variables = result.tables["variables"].frame.set_index("variable")
    assert variables["phenotype_association"]["age"] == pytest.approx(
        np.corrcoef(columns["age"], columns["proxy"])[0, 1]
    )
    assert variables["phenotype_p"]["age"] < 1e-6 < 0.05 < variables["phenotype_p"]["sex"]


def test_the_association_of_two_categories_is_cramers_v():
    first, second = np.random.default_rng(0).integers(0, [[3], [4]], (2, 90))
    expected = stats.contingency.association(stats.contingency.crosstab(first, second).count)
    assert association(np.eye(3)[first, 1:], np.eye(4)[second, 1:])[0] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("traits", "code"),
    [(["aeg"], "unknown_column"), (["lab"], "constant_column"), (["pair", "age", "bmi"], "too_few_samples")],
)
def test_unusable_traits_are_refused_at_submission(traits, code):
    table = table_of(
        age=[31, 45, 52, 38, 66, 70], bmi=[20, 31, 22, 27, 24, 35], lab=["x"] * 6, pair=list("aabbcc")
    )
    error = refusal("confounders", {"matrix": matrix_of(logs(6)), "samples": table}, traits=traits)
    assert (error.code, error.field) == (code, "traits")


@pytest.mark.parametrize(("shift", "lowest", "highest"), [(0, 0.01, 0.1), (0.5, 0.8, 1)])
@pytest.mark.parametrize("beside", ["nothing", "age", "pairs"])
def test_a_small_noisy_group_is_influential_only_if_it_is_shifted(beside, shift, lowest, highest):
    rng, small = np.random.default_rng(0), (np.arange(30) < 6)[:, None] * 1.0
    others = {"nothing": {}, "age": {"age": small + rng.normal(size=(30, 1))}}
    terms = others.get(beside, {"pairs": np.tile(np.eye(15)[:, 1:], (2, 1))}) | {"small": small}
    p = []
    for _ in range(30 if shift else 400):
        values = rng.normal(size=(30, 400)) * (1 + small / 2) + small * rng.normal(0, shift, 400)
        p.append(type_three(values, terms, permutations=99, rng=rng)["small"].permutation_p)
    assert lowest <= np.mean(np.array(p) <= 0.05) <= highest
