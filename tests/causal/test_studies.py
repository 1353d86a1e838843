"""Whole jobs on the demo study and on real data."""

import numpy as np
import pandas as pd
import pytest

from coweave_analysis.causal.scan import scan_anchors
from coweave_analysis.datasets import Matrix
from coweave_analysis.readers.reading import read_file
from coweave_analysis.simulate import demo_study
from tests.causal.jobs import codes, run
from tests.network.simulation import as_table

NNT, TMEM68 = "ENSMUSP00000096753", "ENSMUSP00000029891"
FOUNDERS = [f"founder_{letter}" for letter in "BCDEFGH"]


def read(folder, matrix, samples):
    return {
        "m": read_file(folder / matrix, kind="matrix").dataset,
        "s": read_file(folder / samples, kind="samples").dataset,
    }


def test_the_demo_tells_its_story_for_most_seeds():
    told = []
    for seed in range(8):
        demo = demo_study(seed)
        table = as_table(**demo.samples.reset_index(drop=True))
        table.frame.index = demo.samples.index
        result = run({"m": Matrix.from_frame(demo.expression), "s": table}, **demo.spec, resamples=20)
        mediation = result.tables["mediation"].frame
        passengers = set(mediation.feature[mediation.call == "passenger"])
        told.append(
            sorted(result.summary["drivers"]) == demo.drivers
            and len(passengers & set(demo.responding_module)) > 0.9 * len(demo.responding_module)
            and not passengers & set(demo.causal_module)
        )
    assert sum(told) >= 6


def test_nnt_explains_the_locus_of_tmem68(shared_data):
    proteins = pd.read_csv(shared_data / "anchored" / "mouse_protein.csv.gz", index_col=0).drop(TMEM68)
    mice = pd.read_csv(shared_data / "anchored" / "mouse_samples.csv", index_col=0).loc[proteins.columns]
    male, chow = mice.sex == "M", mice.diet == "chow"
    confounders = np.column_stack([male, chow, male & chow]).astype(float)
    scan = scan_anchors(proteins.to_numpy().T, mice.Tmem68.to_numpy(), confounders, mice[FOUNDERS].to_numpy())
    first = scan.lod_drop.idxmax()
    assert proteins.index[first] == NNT
    assert [scan.lod_before[first], scan.lod_after[first]] == pytest.approx([28.7, 1.4], abs=0.05)


def test_the_default_job_puts_nnt_first(shared_data):
    inputs = read(shared_data / "anchored", "mouse_protein.csv.gz", "mouse_samples.csv")
    result = run(inputs, phenotype="Tmem68", confounders=["sex", "diet"], anchors={"features": FOUNDERS})
    scan, mediation = result.tables["anchor_scan"].frame, result.tables["mediation"].frame
    assert scan.feature[0] == NNT and scan.lod_drop[0] > 27 and scan.lod_drop[1] < 3
    assert result.summary["features_left_out"]["same_as_phenotype"] == [TMEM68]
    assert NNT in set(mediation.feature[mediation.role == "direct"])


def test_liver_modules_follow_weight_in_no_known_direction(shared_data):
    inputs = read(shared_data / "liver", "LiverFemale3600_134.csv.gz", "ClinicalTraits.csv")
    result = run(inputs, phenotype="weight_g")
    modules, mediation = result.tables["module_tests"].frame, result.tables["mediation"].frame
    assert (modules.module[0], modules.color[0], modules["size"][0]) == (3, "brown", 409)
    assert set(modules.direction) == {"undetermined"} and "direction_undetermined" in codes(result)
    assert result.summary["n_samples_tested"] == 131
    assert 0 < result.summary["calls"]["direct"] < 30 < 500 < result.summary["published_calls"]["passenger"]
    assert mediation.filter(regex="n[id]e").notna().all(axis=None) and "gene_symbol" in mediation
