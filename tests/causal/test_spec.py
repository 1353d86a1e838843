import subprocess
import sys
import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from coweave_analysis.causal.limits import bootstrap_bytes
from coweave_analysis.datasets import MatrixOutline
from coweave_analysis.errors import InputError
from tests.causal.jobs import inputs_of, run, spec_of, study


@pytest.fixture(scope="module")
def inputs():
    """As at submission: the matrix has no values."""
    values, columns, labels = study(n=120)
    columns |= {
        "arm": np.resize(["treated", "control"], 120),
        "stage": np.resize(["I", "II", "III"], 120),
        "site": ["north"] * 120,
        "months": 12 * columns["age"],
        "y_again": 2 * columns["y"],
        "y_rounded": columns["y"].round(5),
        "rare": [0, 1, 2, *[np.nan] * 117],
        "litter": [f"litter {i // 2}" for i in range(120)],
    }
    full = inputs_of(values, columns, labels)
    return full | {"m": MatrixOutline(features=full["m"].features, samples=full["m"].samples, scale="log")}


@pytest.mark.parametrize(
    ("fields", "reference", "case"),
    [
        ({}, None, None),
        ({"phenotype": "arm"}, "control", "treated"),
        ({"phenotype": "arm", "reference": "treated"}, "treated", "control"),
        ({"phenotype": "stage", "case": "III"}, "rest", "III"),
        ({"phenotype": "stage", "case": "III", "reference": "II"}, "II", "III"),
    ],
)
def test_the_contrast_is_resolved_once(inputs, fields, reference, case):
    resolved = spec_of(inputs, **fields).resolve(inputs)
    assert (resolved.reference, resolved.case) == (reference, case)
    assert resolved.resolve(inputs) == resolved


@pytest.mark.parametrize(
    ("fields", "code", "field", "words"),
    [
        ({"phenotype": "stag"}, "unknown_column", "phenotype", "Did you mean 'stage'"),
        ({"phenotype": "site"}, "constant_column", "phenotype", "north"),
        ({"phenotype": "litter"}, "too_many_levels", "phenotype", "60 levels"),
        ({"phenotype": "stage"}, "contrast_needed", "case", "'III'"),
        ({"phenotype": "stage", "reference": "I"}, "contrast_needed", "case", "'III'"),
        ({"confounders": ["y_again"]}, "collinear_confounder", "confounders", "y_again"),
        ({"confounders": ["y_rounded"]}, "collinear_confounder", "confounders", "y_rounded"),
        ({"anchors": {"features": ["genotyp"]}}, "unknown_column", "anchors.features", "'genotype'"),
        ({"anchors": {"phenotype": ["site"]}}, "constant_column", "anchors.phenotype", "site"),
        ({"anchors": {"features": ["y"]}}, "collinear_anchor", "anchors.features", "phenotype_assigned"),
        ({"anchors": {"phenotype": ["y_again"]}}, "collinear_anchor", "anchors.phenotype", "y_again"),
        ({"anchors": {"features": ["rare"]}}, "too_few_samples", "anchors.features", "3 samples"),
        ({"anchors": {"features": ["litter"]}}, "too_many_anchors", "anchors.features", "59"),
        ({"anchors": {"features": ["arm"], "phenotype": ["arm"]}}, "collinear_anchor", "anchors", "both"),
        (
            {"anchors": {"features": ["months"]}, "confounders": ["age"]},
            "collinear_anchor",
            "anchors.features",
            "'age'",
        ),
    ],
)
def test_a_faulty_spec_is_refused_at_submission(inputs, fields, code, field, words):
    with pytest.raises(InputError, match=words) as refusal:
        spec_of(inputs, **fields).resolve(inputs)
    assert (refusal.value.code, refusal.value.field) == (code, field)


def test_modules_of_other_features_are_refused(inputs):
    foreign = inputs | {"given": replace(inputs["given"], frame=inputs["given"].frame.rename(str.upper))}
    with pytest.raises(InputError, match="'F0'") as refusal:
        spec_of(foreign).resolve(foreign)
    assert refusal.value.field == "modules"


def test_given_modules_need_no_memory_for_a_network(inputs):
    wide = inputs | {
        "m": replace(inputs["m"], features=inputs["m"].features.append(pd.RangeIndex(30_000).astype(str)))
    }
    assert spec_of(wide).memory_bytes(wide) < 1e9 < 2e9 < spec_of(wide, modules=None).memory_bytes(wide)


def test_the_memory_estimate_covers_the_bootstrap():
    full = inputs_of(*study(m=600, n=60))
    run(full, resamples=20)
    tracemalloc.start()
    run(full, resamples=4000, confounders=["age"], interaction=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < bootstrap_bytes(4000, 60, 3) < spec_of(full, resamples=4000).memory_bytes(full)


def test_the_spec_imports_no_compiled_code():
    code = "import sys, coweave_analysis.causal.spec; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
