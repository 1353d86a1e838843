"""The job as a whole: checks at submission, merging, lineage and quality control."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError

from coweave_analysis.dataset_files import load_dataset, save_dataset
from coweave_analysis.errors import InputError
from coweave_analysis.kinds import parse_spec
from coweave_analysis.lineage import steps_that_used
from coweave_analysis.progress import Run
from coweave_analysis.transforms import apply_transform
from tests.preprocess.jobs import (
    annotation_of,
    codes,
    ids,
    logs,
    matrix_of,
    read_counts,
    refusal,
    run,
    table_of,
)

TABLE = table_of(
    batch=list("aabbcc") * 2,
    site=list("xxxxyy") * 2,
    group=list("uv") * 6,
    age=[np.nan, *np.linspace(30, 70, 11)],
    bmi=[22, 31, 27, 35, 24, 29, 33, 21, 26, 38, 23, 30],
)
COMBAT = {"step": "combat", "batch": "batch"}
LOG = {"step": "log2"}


@pytest.mark.parametrize(
    ("steps", "code", "field"),
    [
        ([COMBAT], "wrong_scale", "steps.0"),
        ([{"step": "quantile_normalize"}, COMBAT], "wrong_scale", "steps.1"),
        ([{"step": "regress_out", "covariates": ["bmi"]}], "wrong_scale", "steps.0"),
        ([{"step": "collapse_probes"}], "wrong_scale", "steps.0"),
        ([{"step": "impute_values"}], "wrong_scale", "steps.0"),
        ([{"step": "remove_outliers"}], "wrong_scale", "steps.0"),
        ([{"step": "beta_to_m"}], "wrong_scale", "steps.0"),
        ([{"step": "probes_to_genes"}], "wrong_scale", "steps.0"),
        ([{"step": "tmm_logcpm"}, LOG], "wrong_scale", "steps.1"),
        ([LOG, {"step": "tpm"}], "wrong_scale", "steps.1"),
        ([LOG, {"step": "filter", "min_count": 5}], "wrong_scale", "steps.1"),
        ([LOG, COMBAT | {"batch": "bacth"}], "unknown_column", "steps.1.batch"),
        ([LOG, COMBAT | {"batch": "bmi"}], "unusable_column", "steps.1.batch"),
        ([LOG, COMBAT | {"reference": "z"}], "unknown_level", "steps.1.reference"),
        ([LOG, COMBAT | {"covariates": ["site"]}], "collinear_confounder", "steps.1.covariates"),
        ([LOG, COMBAT | {"covariates": ["age"]}], "missing_values", "steps.1.covariates"),
        (
            [{"step": "subset_samples", "where": {"batch": ["a"]}}, LOG, COMBAT],
            "unusable_column",
            "steps.2.batch",
        ),
        (
            [LOG, {"step": "regress_out", "covariates": ["batch"], "keep": ["site"]}],
            "collinear_confounder",
            "steps.1.keep",
        ),
        ([LOG, {"step": "regress_out", "covariates": ["group"]}], "uses_phenotype", "steps.1.covariates"),
        ([{"step": "subset_samples", "exclude": ["s99"]}], "unknown_sample", "steps.0.exclude"),
        ([{"step": "subset_samples", "where": {"site": ["X"]}}], "unknown_level", "steps.0.where"),
        ([{"step": "subset_samples", "keep": []}], "nothing_left", "steps.0"),
        ([{"step": "split_trait", "column": "site"}], "unusable_column", "steps.0.column"),
        ([{"step": "split_trait", "column": "bmi", "threshold": 99}], "constant_column", "steps.0.threshold"),
        ([{"step": "split_trait", "column": "bmi", "name": "age"}], "duplicate_column", "steps.0.name"),
        (
            [{"step": "impute_samples", "columns": ["age"], "predictors": ["group"]}],
            "uses_phenotype",
            "steps.0.predictors",
        ),
        ([{"step": "merge"}], "invalid_input", "steps.0"),
        ([LOG, {"step": "collapse_probes"}], "unknown_column", "steps.1.gene_column"),
        ([{"step": "tpm", "annotation": "genes"}], "unknown_column", "steps.0.length_column"),
        ([{"step": "tpm", "annotation": "others"}], "no_shared_features", "steps.0.annotation"),
        (
            [{"step": "exclude_regions", "regions": ["X"], "annotation": "genes"}],
            "unknown_column",
            "steps.0.annotation",
        ),
        ([{"step": "exclude_regions", "region_table": "genes"}], "unknown_column", "steps.0.region_table"),
    ],
)
def test_a_faulty_step_is_refused_at_submission(steps, code, field):
    inputs = {"matrix": matrix_of(read_counts()), "samples": TABLE}
    inputs |= {"genes": annotation_of(["g1"], symbol=["A"]), "others": annotation_of(["x"], Length=[5])}
    error = refusal("preprocess", inputs, steps=steps, phenotype="group")
    assert (error.code, error.field) == (code, field)


@pytest.mark.parametrize(
    "step",
    [
        {"step": "smooth"},
        {"step": "filter"},
        {"step": "subset_samples"},
        {"step": "log2", "base": 10},
        {"step": "exclude_regions", "regions": ["chr1:9-5"]},
    ],
)
def test_a_malformed_step_does_not_parse(step):
    with pytest.raises(ValidationError, match=r"steps\.0"):
        parse_spec({"kind": "preprocess", "matrix": "m", "steps": [step]})


def test_counts_hidden_by_a_column_that_is_no_sample_are_refused_once_seen():
    matrix = matrix_of(np.vstack([read_counts(), np.full(400, 0.5)]), samples=[*ids("s", 12), "gc"])
    with pytest.raises(InputError, match="'counts'") as caught:
        run("preprocess", {"matrix": matrix, "samples": TABLE}, steps=[COMBAT])
    assert caught.value.field == "steps.0"


def test_the_jobs_scale_overrules_the_data_sets():
    result = run("preprocess", {"matrix": matrix_of(logs())}, steps=[LOG], scale="linear")
    np.testing.assert_allclose(result.datasets["matrix"].values, np.log2(logs()))


@pytest.mark.parametrize(
    ("values", "steps", "later"),
    [
        (read_counts(), [], "tmm_logcpm"),
        (read_counts(), [{"step": "tmm_logcpm"}], "none"),
        (read_counts(), [{"step": "auto_transform"}, COMBAT], "none"),
        (read_counts(), [{"step": "quantile_normalize"}], "log2p1"),
        # What is left of these no longer looks like what it is.
        (
            np.hstack([2 ** logs(12), logs(12) * np.tile([[0.1], [3]], (6, 1))]),
            [{"step": "filter", "min_cv": 0.9}],
            "log2p1",
        ),
        (2.0 ** np.arange(120).reshape(12, 10), [LOG], "none"),
    ],
)
def test_a_later_job_logs_the_result_exactly_once(tmp_path, values, steps, later):
    result = run("preprocess", {"matrix": matrix_of(values), "samples": TABLE}, steps=steps)
    save_dataset(result.datasets["matrix"], tmp_path)
    assert apply_transform(load_dataset(tmp_path), "auto", Run())[1]["applied"] == later


def test_lineage_follows_a_column_through_splits_imputations_and_jobs():
    steps = [
        {"step": "subset_samples", "require": ["group"]},
        {"step": "split_trait", "column": "bmi", "name": "obese"},
        {"step": "impute_samples", "columns": ["age"], "predictors": ["bmi"]},
    ]
    first = run("preprocess", {"matrix": matrix_of(logs(12)), "samples": TABLE}, steps=steps).datasets
    second = run("preprocess", first, steps=[COMBAT | {"covariates": ["age"]}]).datasets
    matrix, table = second["matrix"], second["samples"]
    assert [entry["step"] for entry in matrix.lineage] == [
        "subset_samples",
        "split_trait",
        "impute_samples",
        "combat",
    ]
    assert matrix.lineage[1]["parameters"]["threshold"] == 28
    assert matrix.lineage[3]["sample_columns"] == ["batch", "age", "bmi"]
    assert matrix.lineage[3]["sources"] == ["matrix", "samples"]
    assert "ComBat adjusted for 3 batches" in matrix.notes[-1]
    assert steps_that_used(matrix, table, "obese") == ["combat"]
    assert steps_that_used(matrix, table, "group") == []
    assert "phenotype_in_values" in codes(run("differential", second, phenotype="obese"))


def test_combat_warns_of_the_phenotype_and_of_batches_with_one_class():
    inputs = {
        "matrix": matrix_of(logs(12)),
        "samples": table_of(batch=list("aaaabbbbcccc"), group=list("uuuuuvuvuvuv")),
    }
    blind = run("preprocess", inputs, steps=[COMBAT], phenotype="group")
    told = run("preprocess", inputs, steps=[COMBAT | {"covariates": ["group"]}], phenotype="group")
    assert codes(blind) - {"outlier_samples"} == {"batch_with_one_class"}
    assert codes(told) - {"outlier_samples"} == {"batch_with_one_class", "phenotype_in_values"}


def two_platforms():
    """Forty genes on two arrays, with probes in different orders; one is logged, the other is not."""
    genes, order = ids("gene", 40), np.random.default_rng(0).permutation(40)[:35]
    values = logs(16, 40)
    first = matrix_of(values[:8], features=ids("a", 40), samples=ids("x", 8))
    second = matrix_of(2 ** (values[8:, order] + 2), features=ids("b", 35), samples=ids("y", 8))
    return values[:, np.sort(order)], {
        "first": replace(first, annotation=pd.DataFrame({"symbol": genes}, index=first.features)),
        "second": replace(second, annotation=pd.DataFrame({"symbol": genes[order]}, index=second.features)),
        "x": table_of(ids("x", 8), group=list("uv") * 4, stage=[1, 2] * 4),
        "y": table_of(ids("y", 8), group=list("uv") * 4, stage=["2", "3b"] * 4, age=range(8)),
    }


def test_platforms_are_logged_and_collapsed_apart_then_merged_and_adjusted():
    truth, inputs = two_platforms()
    steps = [
        {"step": "auto_transform"},
        {"step": "collapse_probes"},
        {"step": "merge", "column": "study", "names": ["old", "new"]},
        {"step": "combat", "batch": "study", "reference": "old"},
    ]
    result = run("preprocess", inputs, matrices=["first", "second"], samples=["x", "y"], steps=steps)
    matrix, table = result.datasets["matrix"], result.datasets["samples"]
    np.testing.assert_array_equal(matrix.values[:8], truth[:8])
    assert np.abs(matrix.values[8:] - truth[8:]).mean() < 0.3
    assert list(table.frame["study"]) == ["old"] * 8 + ["new"] * 8
    assert (set(table.frame["stage"]), table.frame["age"].count()) == ({"1", "2", "3b"}, 8)
    assert matrix.lineage[-1]["sources"] == ["first", "x", "second", "y"]
    follows = result.tables["pca_associations"].frame.query("variable == 'study' and component == 'PC1'")
    shares = follows.set_index("stage")["r_squared"]
    assert shares["before"] > 0.95
    assert shares["after"] < 0.2


def test_several_matrices_are_merged_first_when_no_step_says_when():
    inputs = {"a": matrix_of(logs(4)), "b": matrix_of(logs(4, 50), samples=ids("t", 4))}
    result = run(
        "preprocess", inputs, matrices=["a", "b"], steps=[{"step": "combat", "batch": "source_matrix"}]
    )
    assert result.datasets["matrix"].values.shape == (8, 50)
    assert result.summary["steps"] == ["merge", "combat"]


@pytest.mark.parametrize(
    ("second", "steps", "code", "field"),
    [
        (matrix_of(logs(4)), [], "duplicate_samples", "matrices"),
        (
            matrix_of(logs(4), samples=ids("t", 4), features=ids("h", 60)),
            [],
            "no_shared_features",
            "matrices",
        ),
        (matrix_of(read_counts(4), samples=ids("t", 4)), [{"step": "merge"}], "wrong_scale", "steps.0"),
        (matrix_of(logs(4), samples=ids("t", 4)), [COMBAT, {"step": "merge"}], "invalid_input", "steps.0"),
    ],
)
def test_matrices_that_cannot_be_merged_are_refused_at_submission(second, steps, code, field):
    error = refusal("preprocess", {"a": matrix_of(logs(4)), "b": second}, matrices=["a", "b"], steps=steps)
    assert (error.code, error.field) == (code, field)


def test_quality_control_describes_both_stages():
    values = logs(12)
    values[3] += 4
    result = run(
        "preprocess", {"matrix": matrix_of(values), "samples": TABLE}, steps=[{"step": "quantile_normalize"}]
    )
    before, after = (rows for _, rows in result.tables["sample_qc"].frame.groupby("stage", sort=False))
    np.testing.assert_allclose(
        before[["min", "q1", "median", "q3", "max"]].T, np.percentile(values, [0, 25, 50, 75, 100], 1)
    )
    assert list(before["sample"][before["outlier"]]) == ["s3"]
    assert after["median"].std() < 1e-12
    left, sizes, _ = np.linalg.svd(values - values.mean(axis=0), full_matrices=False)
    scores = result.tables["pca"].frame.query("stage == 'before'")[["PC1", "PC2"]]
    np.testing.assert_allclose(scores.abs(), np.abs(left * sizes)[:, :2], atol=1e-8)
    assert result.tables["pca_variance"].frame["variance_share"][0] == pytest.approx(
        sizes[0] ** 2 / (sizes**2).sum()
    )


def test_specs_import_no_heavy_library():
    code = "import sys, coweave_analysis.kinds; print(sorted({'numba', 'sklearn'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


SPLIT = {"step": "split_trait", "column": "bmi", "name": "obese"}
IMPUTE = {"step": "impute_samples", "columns": ["age"], "predictors": ["bmi"]}


@pytest.mark.parametrize(
    ("phenotype", "steps", "field"),
    [
        ("obese", [IMPUTE, SPLIT], "steps.0.predictors"),
        ("obese", [SPLIT, IMPUTE], "steps.1.predictors"),
        ("obese", [SPLIT, {"step": "regress_out", "covariates": ["bmi"]}], "steps.1.covariates"),
        ("bmi", [SPLIT, {"step": "regress_out", "covariates": ["obese"]}], "steps.1.covariates"),
        ("site", [{"step": "regress_out", "covariates": ["batch"]}], "steps.0.covariates"),
        ("site", [COMBAT], "steps.0.batch"),
    ],
)
def test_no_step_imputes_or_removes_the_phenotype_under_another_name(phenotype, steps, field):
    inputs = {"matrix": matrix_of(logs(12)), "samples": TABLE}
    error = refusal("preprocess", inputs, steps=steps, phenotype=phenotype)
    assert (error.code, error.field) == ("uses_phenotype", field)


def test_merged_studies_spell_their_groups_one_way():
    inputs = {
        "a": matrix_of(logs(4)),
        "b": matrix_of(logs(2), samples=ids("t", 2)),
        "a_table": table_of(tissue=["tumor", "normal"] * 2),
        "b_table": table_of(ids("t", 2), tissue=["Tumor", "Normal"]),
    }
    table = run("preprocess", inputs, matrices=["a", "b"], samples=["a_table", "b_table"]).datasets["samples"]
    assert table.frame["tissue"].tolist() == ["tumor", "normal"] * 3
    assert "'Tumor' as 'tumor'" in table.notes[0]
