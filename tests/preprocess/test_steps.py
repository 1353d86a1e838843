from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from coweave_analysis.errors import InputError
from coweave_analysis.preprocess import filling
from coweave_analysis.preprocess.combat import combat
from coweave_analysis.preprocess.quantiles import normalise_quantiles
from tests.preprocess.jobs import (
    annotation_of,
    codes,
    ids,
    logs,
    matrix_of,
    read_counts,
    run,
    table_of,
    with_gaps,
)

NAN = np.nan


def one_step(name, matrix, table=None, inputs=None, **fields):
    inputs = {"matrix": matrix, **({"samples": table} if table else {}), **(inputs or {})}
    return run("preprocess", inputs, steps=[{"step": name, **fields}])


def output(*args, **fields):
    return one_step(*args, **fields).datasets["matrix"]


@pytest.mark.parametrize(
    ("rules", "features"),
    [
        ({"max_missing": 0.25}, ["flat", "wide", "small", "gap"]),
        ({"min_variance": 0}, ["wide", "small", "gap", "holes"]),
        ({"min_variance": 5}, ["wide", "holes"]),
        ({"min_cv": 0.4}, ["small", "holes"]),
        ({"top_features": 1}, ["holes"]),
        ({"max_missing": 0.25, "top_features": 2}, ["wide", "gap"]),
    ],
)
def test_filters_keep_features_in_their_order(rules, features):
    rows = {
        "flat": [0.1, 0.1, 0.1, 0.1],
        "wide": [20, 24, 28, 32],
        "small": [0.1, 0.9, 0.2, 0.7],
        "gap": [5, 6, 7, NAN],
        "holes": [1, 20, NAN, NAN],
    }
    result = one_step(
        "filter", matrix_of(np.transpose(list(rows.values())), features=list(rows), scale="log"), **rules
    )
    assert list(result.datasets["matrix"].features) == features
    assert set(result.tables["removed_features"].frame["feature"]) == rows.keys() - set(features)


def test_a_mostly_missing_sample_is_dropped_from_both_data_sets():
    values = logs(6)
    values[2, 10:] = NAN
    result = one_step("filter", matrix_of(values), table_of(age=range(6)), max_sample_missing=0.5)
    assert list(result.datasets["samples"].frame["age"]) == [0, 1, 3, 4, 5]
    assert list(result.tables["removed_samples"].frame["sample"]) == ["s2"]


def test_the_count_filter_allows_for_depth_and_is_not_overruled_by_tmm():
    counts = read_counts(10)
    counts[0] *= 50
    counts[1] *= 50
    counts[:, 0] = [40, 40, 0, 0, 0, 0, 0, 0, 0, 0]
    counts[:, 1] = [0, 0, 4, 4, 4, 4, 4, 4, 4, 4]
    steps = [{"step": "filter", "min_count": 3}, {"step": "tmm_logcpm"}]
    loose = run("preprocess", {"matrix": matrix_of(counts)}, steps=steps).datasets["matrix"].features
    assert ("g0" in loose, "g1" in loose) == (False, True)
    assert "g1" not in output("tmm_logcpm", matrix_of(counts)).features


@pytest.mark.parametrize(
    ("values", "scale", "expected"),
    [
        ([1, 8], "linear", [0, 3]),
        ([0, 7], "linear", [0, 3]),
        ([1, 7], "counts", [1, 3]),
        ([0, 8], "intensities", [NAN, 3]),
        ([-5, 8], "unknown", [NAN, 3]),
    ],
)
def test_log2_adds_one_only_where_zero_is_a_value(values, scale, expected):
    result = one_step("log2", matrix_of([values], scale=scale))
    np.testing.assert_array_equal(result.datasets["matrix"].values[0], expected)
    assert ("values_made_missing" in codes(result)) == (scale == "unknown")


def test_tpm_takes_lengths_from_the_matrix_or_from_an_annotation():
    counts = matrix_of([[10, 20, 5], [30, 20, 5]], scale="counts")
    lengths = annotation_of(ids("g", 3), Length=[1000, 2000, NAN])
    expected = np.array([[5e5, 5e5], [7.5e5, 2.5e5]])
    own = one_step("tpm", replace(counts, annotation=lengths.frame))
    np.testing.assert_allclose(own.datasets["matrix"].values, np.log2(expected + 1))
    assert "features_without_length" in codes(own)
    plain = output("tpm", counts, inputs={"lengths": lengths}, annotation="lengths", log=False)
    np.testing.assert_allclose(plain.values, expected)
    assert plain.scale == "linear"


@pytest.mark.parametrize(
    ("shared", "expected"),
    [("keep", {"A": 2, "A /// B": 20, "B": 6}), ("drop", {"A": 2, "B": 6}), ("each", {"A": 5.5, "B": 13})],
)
def test_probes_collapse_to_the_median_of_those_observed(shared, expected):
    symbols = ["A", "A", "A", "A /// B", "B", "B", "---", None]
    matrix = matrix_of([[1, 2, 9, 20, 6, NAN, 3, 4]], scale="log")
    matrix = replace(matrix, annotation=pd.DataFrame({"Gene Symbol": symbols}, index=matrix.features))
    genes = output("collapse_probes", matrix, shared_probes=shared)
    assert dict(zip(genes.features, genes.values[0], strict=True)) == expected


def test_gene_ids_that_were_read_as_numbers_keep_their_spelling():
    entrez = annotation_of(ids("g", 3), entrez=[7157.0, 7157.0, NAN])
    genes = output(
        "collapse_probes", matrix_of(logs(4, 3)), inputs={"a": entrez}, annotation="a", gene_column="entrez"
    )
    assert list(genes.features) == ["7157"]


MANIFEST = annotation_of(
    ids("g", 6),
    UCSC_RefGene_Name=["A;A", "A;B", "A;B", "B", None, "A"],
    UCSC_RefGene_Group=["TSS200;1stExon", "TSS1500;Body", "TSS200;TSS200", "1stExon", None, "Body"],
)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, [[0.15, 0.4], [0.8, 0.5]]),
        ({"shared_probes": "each"}, [[0.2, 0.35], [0.7, 0.55]]),
        ({"gene_regions": ["body"]}, [[0.2, 0.9], [0.8, 0.1]]),
    ],
)
def test_genes_get_the_mean_of_their_observed_promoter_probes(fields, expected):
    betas = matrix_of([[0.1, 0.2, 0.3, 0.4, 0.7, 0.9], [NAN, 0.8, 0.6, 0.5, 0.2, 0.1]], scale="proportions")
    genes = output("probes_to_genes", betas, inputs={"manifest": MANIFEST}, annotation="manifest", **fields)
    np.testing.assert_allclose(genes.values, expected)
    assert genes.scale == "proportions"
    assert genes.lineage[-1]["sources"] == ["matrix", "manifest"]


def test_promoters_of_the_27k_array_go_by_distance():
    manifest = annotation_of(ids("g", 4), Symbol=list("AAAB"), Distance_to_TSS=[0, 199, 200, NAN])
    betas = matrix_of([[0.1, 0.3, 0.9, 0.5]], scale="proportions")
    genes = output("probes_to_genes", betas, inputs={"manifest": manifest}, annotation="manifest")
    assert (list(genes.features), genes.values.tolist()) == (["A"], [[0.2]])


def test_lists_of_unequal_length_are_refused_by_probe():
    manifest = annotation_of(["g0"], gene=["A;B;C"], region=["TSS200;Body"])
    with pytest.raises(InputError, match="'g0' lists") as caught:
        one_step("probes_to_genes", matrix_of([[0.5]]), inputs={"m": manifest}, annotation="m")
    assert caught.value.field == "steps.0.annotation"


def test_regions_exclude_probes_inside_them():
    places = annotation_of(
        ids("g", 7), CHR=["1", "1", "1", "1", "X", "2", None], MAPINFO=[100, 101, 900, 901, 5, 150, NAN]
    )
    # BED counts starts from 0. The second region lies inside the first.
    bed = annotation_of(["chr1", "chr1"], chromStart=[100, 120], chromEnd=[900, 130])
    inputs = {"places": places, "bed": bed}
    fields = {"annotation": "places", "region_table": "bed", "regions": ["chrX"]}
    result = one_step("exclude_regions", matrix_of(logs(4, 7)), inputs=inputs, **fields)
    assert list(result.datasets["matrix"].features) == ["g0", "g3", "g5", "g6"]
    assert "features_without_position" in codes(result)


def test_regions_exclude_genes_by_their_transcription_start():
    genes = annotation_of(
        ["11", "12", "13", "14"],
        symbol=ids("g", 4),
        chrom=["chr1"] * 4,
        start=[21_500, 21_501, 1_000, 1_000],
        end=[30_000, 30_000, 9_000, 9_000],
        strand=list("++-+"),
    )
    fields = {"annotation": "genes", "regions": ["1:10,000-20,000"]}
    assert list(
        output("exclude_regions", matrix_of(logs(4, 4)), inputs={"genes": genes}, **fields).features
    ) == ["g1", "g3"]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"keep": ["s3", "s1"]}, [1, 3]),
        ({"exclude": ["s0"], "where": {"batch": [1, 3]}}, [1, 4]),
        ({"where_not": {"site": ["a"]}}, [1, 2, 4]),
        ({"between": {"age": {"min": 40}}}, [1, 3, 4]),
        ({"require": ["site", "age"]}, [0, 1, 3]),
    ],
)
def test_subsets(fields, expected):
    table = table_of(batch=[1, 1, 2, 2, 3], site=["a", "b", "b", "a", None], age=[30, 40, NAN, 50, 60])
    result = one_step("subset_samples", matrix_of(logs(5)), table, **fields)
    np.testing.assert_array_equal(result.datasets["matrix"].values, logs(5)[expected])
    assert result.datasets["samples"].frame.equals(table.frame.iloc[expected])


def test_a_split_trait_has_its_low_side_as_baseline():
    table = table_of(bmi=[20, 25, 30, 35, 40, NAN])
    made = one_step("split_trait", matrix_of(logs(6)), table, column="bmi", threshold=30).datasets
    assert list(made["samples"].frame["bmi_group"].fillna("?")) == ["low", "low", "high", "high", "high", "?"]
    assert run("differential", made, phenotype="bmi_group").summary["reference"] == "low"


def test_sample_variables_are_imputed_from_their_relations():
    rng = np.random.default_rng(0)
    age = rng.uniform(20, 80, 200)
    stage = np.array(["early", "middle", "late"], object)[np.digitize(age + rng.normal(0, 2, 200), [40, 60])]
    truth = table_of(age=age, years=age - 18 + rng.normal(0, 3, 200), stage=stage, sparse=age)
    gaps = pd.DataFrame(rng.random((200, 4)) < [0.1, 0.1, 0.1, 0.5], truth.frame.index, truth.frame.columns)
    table = replace(truth, frame=truth.frame.mask(gaps))
    fields = {"columns": ["age", "stage", "sparse"], "predictors": ["years"]}
    result = one_step("impute_samples", matrix_of(logs(200)), table, **fields)
    filled = result.datasets["samples"].frame
    assert filled.mask(gaps).equals(table.frame)
    assert filled[["years", "sparse"]].equals(table.frame[["years", "sparse"]])
    assert filled["age"].isin(table.frame["age"].dropna()).all()
    # Random draws would miss by 20 years, and hit one stage in three.
    assert (filled["age"] - age)[gaps["age"]].abs().mean() < 7
    assert (filled["stage"] == stage)[gaps["stage"]].mean() > 0.7
    assert len(result.tables["imputed_cells"].frame) == gaps[["age", "stage"]].sum().sum()
    assert "too_sparse_to_impute" in codes(result)
    assert (
        one_step("impute_samples", matrix_of(logs(200)), table, **fields)
        .datasets["samples"]
        .frame.equals(filled)
    )


def test_an_outlier_is_removed_by_either_rule():
    values = logs(30)
    values[7] += np.random.default_rng(1).normal(0, 3, 60)
    for fields in ({}, {"tree_height": 15}):
        result = one_step("remove_outliers", matrix_of(values), **fields)
        assert list(result.tables["removed_samples"].frame["sample"]) == ["s7"]
    with pytest.raises(InputError, match="cut higher"):
        one_step("remove_outliers", matrix_of(values), tree_height=0.1)


def modular(n_features):
    rng = np.random.default_rng(0)
    return (
        8 + rng.normal(size=(30, 6))[:, rng.integers(0, 6, n_features)] + rng.normal(0, 0.2, (30, n_features))
    )


def test_neighbours_fill_gaps_better_than_medians():
    truth = modular(300)
    values = with_gaps(truth)
    values[:20, 0] = NAN
    gaps = np.isnan(values[:, 1:])
    errors = {}
    for method in ("neighbours", "median"):
        filled = output("impute_values", matrix_of(values), method=method).values
        np.testing.assert_array_equal(filled[~gaps], truth[:, 1:][~gaps])
        errors[method] = np.std((filled - truth[:, 1:])[gaps])
    assert errors["neighbours"] < 0.25 < 0.8 < errors["median"]


def test_neighbours_within_groups_are_as_good_as_among_all(monkeypatch):
    monkeypatch.setattr(filling, "_EXACT_PAIRS", 0)
    truth = modular(4000)
    values = with_gaps(truth)
    assert np.std((filling.by_neighbours(values, 10) - truth)[np.isnan(values)]) < 0.25


def test_low_abundance_draws_lie_below_each_sample():
    values = with_gaps(logs(6, 4000) + np.arange(6)[:, None], 0.1)
    filled = output("impute_values", matrix_of(values), method="low_abundance", max_missing=0.9).values
    drawn = ((filled - np.nanmean(values, axis=1)[:, None]) / np.nanstd(values, axis=1)[:, None])[
        np.isnan(values)
    ]
    assert (drawn.mean(), drawn.std()) == pytest.approx((-1.8, 0.3), abs=0.02)


@pytest.mark.parametrize(
    "step", [{"name": "combat", "batch": "batch"}, {"name": "regress_out", "covariates": ["batch"]}]
)
def test_a_feature_absent_from_one_batch_is_adjusted_in_the_others(step):
    batch = np.repeat([0, 1, 2], 20)
    values = logs(60) + 3 * batch[:, None]
    values[:20, 0] = values[:40, 1] = values[1:20, 2] = values[:, 3] = NAN
    adjusted = output(matrix=matrix_of(values), table=table_of(batch=batch), **step).values
    np.testing.assert_array_equal(np.isnan(adjusted), np.isnan(values))
    assert np.abs(adjusted[20:40, [0, 2]].mean(axis=0) - adjusted[40:, [0, 2]].mean(axis=0)).max() < 0.5


@given(st.integers(0, 10**6), st.integers(1, 30), st.booleans())
def test_combat_commutes_with_each_features_units_and_spares_the_reference(seed, n_features, gaps):
    rng = np.random.default_rng(seed)
    values, batches = with_gaps(logs(15, n_features, seed), 0.3 * gaps, seed), np.arange(15) % 3
    age, gain, level = (
        rng.normal(50, 10, (15, 1)),
        rng.uniform(0.1, 10, n_features),
        rng.normal(0, 99, n_features),
    )
    plain = combat(values, batches, age, reference=1).values
    np.testing.assert_array_equal(np.isfinite(plain), np.isfinite(values))
    np.testing.assert_array_equal(plain[1::3], values[1::3])
    np.testing.assert_allclose(
        combat(values * gain + level, batches, age, reference=1).values, plain * gain + level, atol=1e-4
    )


@given(st.integers(0, 10**6), st.integers(1, 40))
def test_quantile_normalisation_keeps_ranks_and_equalises_distributions(seed, n_features):
    values = logs(5, n_features, seed)
    normalised = normalise_quantiles(values)
    np.testing.assert_array_equal(normalised.argsort(), values.argsort())
    np.testing.assert_allclose(np.sort(normalised), np.tile(np.sort(values).mean(axis=0), (5, 1)))
