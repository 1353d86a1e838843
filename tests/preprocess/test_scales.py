import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from coweave_analysis.errors import InputError
from coweave_analysis.progress import Run
from coweave_analysis.scales import infer_scale
from coweave_analysis.transforms import apply_transform
from tests.preprocess.jobs import logs, matrix_of, read_counts, refusal, table_of, with_gaps


def fpkm(rng, n):
    """A whole annotation: most genes are silent, so that the 99th percentile is under 50."""
    values = rng.lognormal(-1, 2.2, 6000) * (rng.random(6000) < 0.4) * rng.lognormal(0, 0.4, (n, 6000))
    assert np.quantile(values, 0.99) < 50
    return values


def changed(values, where, to):
    values[where] = to
    return values


def estimated(rng, n):
    counts = read_counts(n, depth=3)
    counts = counts[:, counts.max(axis=0) < 49]
    return counts + (counts > 0) * (rng.random(counts.shape) < 0.2) * rng.random(counts.shape)


CASES = {
    "counts": ("counts", lambda rng, n: read_counts(n)),
    "shallow counts": ("counts", lambda rng, n: read_counts(n, depth=1)),
    "counts that never pass 8": ("counts", lambda rng, n: np.minimum(read_counts(n, depth=0.5), 8)),
    "counts with -1 for missing": ("unknown", lambda rng, n: changed(read_counts(n, depth=1), (0, 0), -1)),
    "shallow estimated counts": ("linear", estimated),
    "FPKM": ("linear", fpkm),
    "small concentrations": (
        "linear",
        lambda rng, n: rng.lognormal(-2, 1.2, 300) * rng.lognormal(0, 0.3, (n, 300)),
    ),
    "background subtracted": (
        "unknown",
        lambda rng, n: rng.normal(0, 20, (n, 500)) + (rng.random(500) < 0.2) * rng.lognormal(6, 1, 500),
    ),
    "half the samples logged": ("unknown", lambda rng, n: np.vstack([logs(n), 2 ** logs(n)])),
    "one sample not logged": ("unknown", lambda rng, n: np.vstack([logs(n), 2 ** logs(1)])),
    "array intensities": ("linear", lambda rng, n: 2 ** logs(n)),
    "logs": ("log", lambda rng, n: logs(n)),
    "logs of mass spectrometry": ("log", lambda rng, n: logs(n) + 22),
    "log FPKM": ("log", lambda rng, n: np.log2(fpkm(rng, n) + 1)),
    "logs of sparse counts": ("log", lambda rng, n: np.log2(read_counts(n, 2000, depth=1) + 1)),
    "log-CPM with negatives": ("log", lambda rng, n: logs(n) - 6),
    "logs with a row of weights": ("log", lambda rng, n: changed(logs(n), np.s_[:, 0], rng.normal(75, 5, n))),
    "logs with a mistyped cell": ("log", lambda rng, n: changed(logs(n), (0, 0), 7572)),
    "rounded logs": ("log", lambda rng, n: np.rint(logs(n, 200) * np.linspace(0.5, 1.3, 200))),
    "z-scores": ("ratios", lambda rng, n: rng.normal(size=(n, 200))),
    "betas": ("proportions", lambda rng, n: rng.beta(0.5, 0.5, (n, 200))),
    "genotypes": ("codes", lambda rng, n: rng.binomial(2, 0.1, (n, 200))),
    "copy numbers": ("codes", lambda rng, n: rng.binomial(7, 0.3, (n, 200))),
}


@pytest.mark.parametrize("n_samples", [6, 60])
@pytest.mark.parametrize("case", CASES)
def test_the_scale_is_told_from_the_values(case, n_samples):
    expected, make = CASES[case]
    values = np.asarray(make(np.random.default_rng(0), n_samples), float)
    assert infer_scale(values) == expected
    assert infer_scale(with_gaps(values)) == expected


def test_values_scaled_to_a_median_of_one_are_linear_and_their_logs_are_not():
    values = np.random.default_rng(0).lognormal(0, 0.6, (60, 300))
    assert infer_scale(values) == "linear"
    assert infer_scale(np.log2(values)) == "ratios"


@given(
    arrays(
        float,
        array_shapes(min_dims=2, max_dims=2, max_side=30),
        elements=st.floats(-1e9, 1e9) | st.just(np.nan),
    )
)
def test_auto_gives_finite_values_or_a_refusal_and_is_never_applied_twice(values):
    try:
        once, _ = apply_transform(matrix_of(values), "auto", Run())
    except InputError as error:
        assert error.field == "transform"
        return
    assert not np.isinf(once.values).any()
    assert apply_transform(once, "auto", Run())[1]["applied"] == "none"


@pytest.mark.parametrize(
    ("values", "transform", "expected"),
    [
        (logs(), "auto", set()),
        (logs(), "log2", {"logged_twice"}),
        (changed(logs(), (0, 0), -999), "auto", {"extreme_values"}),
        (read_counts(), "auto", {"transformed"}),
        (read_counts(), "none", {"untransformed_values"}),
        (read_counts() * np.geomspace(1, 9, 12)[:, None], "auto", {"transformed", "unequal_totals"}),
        (read_counts() / read_counts().sum(axis=1, keepdims=True), "auto", {"untransformed_values"}),
        (np.random.default_rng(0).beta(0.5, 0.5, (24, 200)), "auto", set()),
    ],
)
def test_doubts_about_the_scale_are_voiced(values, transform, expected):
    run = Run()
    apply_transform(matrix_of(values), transform, run)
    assert {warning.code for warning in run.warnings} == expected


def test_a_matrix_on_record_as_logged_is_not_logged_again():
    inputs = {"matrix": matrix_of(logs(), scale="log"), "samples": table_of(group=list("ab") * 12)}
    error = refusal("differential", inputs, phenotype="group", transform="log2p1")
    assert (error.code, error.field) == ("already_logged", "transform")


@pytest.mark.parametrize(
    ("values", "transform", "words"),
    [
        (changed(read_counts(), (3, 7), -2), "tmm_logcpm", "'g7' is -2 in sample 's3'"),
        (changed(read_counts(), 3, 0), "auto", "no reads for 's3'"),
        (np.minimum(read_counts(depth=0.5), 6), "auto", "no feature has 10 reads"),
        (logs(), "beta_to_m", "between 0 and 1"),
    ],
)
def test_values_that_do_not_suit_a_transform_are_named(values, transform, words):
    with pytest.raises(InputError, match=words):
        apply_transform(matrix_of(values), transform, Run())


def test_m_values_use_a_fixed_clip():
    result, _ = apply_transform(matrix_of([[0, 0.2, 0.5, 1, np.nan]]), "beta_to_m", Run())
    np.testing.assert_allclose(result.values[0], [-19.931567, -2, 0, 19.931567, np.nan], atol=1e-6)
