"""From sample columns to model columns."""

from dataclasses import replace

import numpy as np
import pytest

from coweave_analysis.design import build_design
from coweave_analysis.errors import InputError
from tests.network.simulation import as_table

NUMBER = np.arange(30)
TABLE = as_table(
    group=np.where(NUMBER % 2, "Control", "Case"),
    arm=np.where(NUMBER % 2, "b", "a"),
    status=NUMBER % 2 + 1,
    stage=np.array(["I", "II", "III"])[NUMBER % 3],
    batch=NUMBER // 10 + 1,
    age=np.where(NUMBER == 4, np.nan, 40 + np.sqrt(NUMBER)),
    months=12 * (40 + np.sqrt(NUMBER)),
    cage=[f"c{i // 2}" for i in NUMBER],
    species=["mouse"] * 30,
)


@pytest.mark.parametrize(
    ("phenotype", "options", "reference", "levels", "n_samples", "n_cases"),
    [
        ("group", {}, "Control", ["Case"], 30, 15),
        ("arm", {}, "a", ["b"], 30, 15),
        ("status", {}, "1", ["2"], 30, 15),
        ("arm", {"case": "a"}, "b", ["a"], 30, 15),
        ("stage", {"reference": "II"}, "II", ["I", "III"], 30, 20),
        ("stage", {"case": "III", "reference": "I"}, "I", ["III"], 20, 10),
        ("stage", {"case": "III"}, "rest", ["III"], 30, 10),
        ("stage", {"case": "III", "reference": "rest"}, "rest", ["III"], 30, 10),
    ],
)
def test_groups(phenotype, options, reference, levels, n_samples, n_cases):
    design = build_design(TABLE, phenotype, **options)
    assert (design.reference, design.levels) == (reference, levels)
    assert (design.rows.sum(), design.phenotype.sum()) == (n_samples, n_cases)


def test_small_whole_numbers_are_levels_unless_declared():
    assert build_design(TABLE, "age", confounders=["batch"]).matrix.shape == (29, 4)
    declared = replace(TABLE, declared=frozenset(["batch"]))
    assert build_design(declared, "age", confounders=["batch"]).matrix.shape == (29, 3)


@pytest.mark.parametrize(
    ("phenotype", "options", "code", "field"),
    [
        ("grop", {}, "unknown_column", "phenotype"),
        ("species", {}, "constant_column", "phenotype"),
        ("cage", {}, "too_many_levels", "phenotype"),
        ("group", {"reference": "ctrl"}, "unknown_level", "reference"),
        ("group", {"confounders": ["age", "arm"]}, "collinear_confounder", "confounders"),
        ("age", {"confounders": ["months"]}, "collinear_confounder", "confounders"),
        ("group", {"confounders": ["species"]}, "constant_column", "confounders"),
    ],
)
def test_refusals(phenotype, options, code, field):
    with pytest.raises(InputError) as refusal:
        build_design(TABLE, phenotype, **options)
    assert (refusal.value.code, refusal.value.field) == (code, field)
