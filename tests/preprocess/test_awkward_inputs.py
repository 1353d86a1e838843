"""Whatever the data and steps, a job gives a result or an `InputError`, and never a NumPy warning."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from coweave_analysis.errors import InputError
from tests.preprocess.jobs import annotation_of, ids, logs, matrix_of, read_counts, run, table_of, with_gaps

STEPS = [
    *({"step": name} for name in ("auto_transform", "log2", "tmm_logcpm", "quantile_normalize", "beta_to_m")),
    *({"step": name} for name in ("tpm", "collapse_probes", "probes_to_genes", "remove_outliers")),
    *({"step": "impute_values", "method": method} for method in ("neighbours", "median", "low_abundance")),
    {"step": "filter", "min_count": 2, "max_sample_missing": 0.5},
    {"step": "filter", "min_cv": 0.01, "top_features": 5, "rank_features_by": "mad"},
    {"step": "exclude_regions", "regions": ["chr1:1-200"]},
    {"step": "combat", "batch": "batch"},
    {"step": "combat", "batch": "batch", "covariates": ["dose"], "reference": "a"},
    {"step": "regress_out", "covariates": ["batch", "dose"]},
    {"step": "impute_samples", "columns": ["age", "sex"], "predictors": ["batch"], "sweeps": 2},
    {"step": "split_trait", "column": "age"},
    {"step": "subset_samples", "require": ["age"]},
]


@st.composite
def studies(draw):
    n, p, seed = (
        draw(st.sampled_from([1, 2, 4, 7, 16])),
        draw(st.sampled_from([1, 3, 30])),
        draw(st.integers(0, 999)),
    )
    rng = np.random.default_rng(seed)
    values, scale = draw(
        st.sampled_from(
            [
                (logs(n, p, seed), "log"),
                (read_counts(n, p, seed=seed), "counts"),
                (rng.random((n, p)), "proportions"),
            ]
        )
    )
    values = with_gaps(values, draw(st.sampled_from([0, 0.1, 0.6])), seed)
    for where in (np.s_[:, 0], np.s_[0]):
        if (constant := draw(st.sampled_from([None, None, 0.0, np.nan]))) is not None:
            values[where] = constant
    about = annotation_of(
        ids("g", p),
        gene=rng.choice(["A", "B;C", None], p),
        region=rng.choice(["TSS200", "Body", None], p),
        chrom=rng.choice(["1", "1", "1", None], p),
        position=with_gaps(np.arange(p) * 90.0, 0.1, seed),
        length=with_gaps(rng.uniform(500, 900, p), 0.1, seed),
    )
    table = table_of(
        batch=rng.choice(list("aabc"), n),
        sex=rng.choice(["f"] * 6 + ["m"] * 3 + [None], n),
        age=with_gaps(rng.normal(50, 9, n), 0.15, seed),
        dose=rng.random(n),
    )
    return {
        "matrix": replace(matrix_of(values, scale=scale), annotation=about.frame),
        "samples": table,
    }, about


@settings(max_examples=100)
@given(studies(), st.lists(st.sampled_from(STEPS), max_size=3))
def test_preprocess(study, steps):
    with suppress(InputError):
        made = run("preprocess", study[0], steps=steps).datasets
        matrix = made["matrix"]
        assert matrix.values.shape == (len(made["samples"].frame), len(matrix.annotation))
        assert matrix.samples.equals(made["samples"].frame.index)
        assert not np.isinf(matrix.values).any()


@settings(max_examples=60)
@given(studies(), st.sampled_from(["batch", "sex", "age"]), st.sampled_from([[], ["chr1:1-200"], ["1"]]))
def test_differential(study, phenotype, excluded):
    inputs, about = study
    with suppress(InputError):
        fields = {"annotation": "about", "exclude_regions": excluded, "regions": {"resamples": 19}}
        result = run("differential", inputs | {"about": about}, phenotype=phenotype, **fields)
        assert result.tables["feature_tests"].frame["p"].dropna().between(0, 1).all()


@settings(max_examples=60)
@given(studies(), st.sampled_from([None, "sex"]))
def test_confounders(study, phenotype):
    with suppress(InputError):
        variables = (
            run("confounders", study[0], phenotype=phenotype, permutations=19).tables["variables"].frame
        )
        assert variables["permutation_p"].dropna().between(0.05, 1).all()
