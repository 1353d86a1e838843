"""The same modules as R's WGCNA, number for number."""

import hashlib
import json

import numpy as np
import pandas as pd
import pytest

from coweave_analysis.kinds import parse_spec, run_job
from coweave_analysis.network.construction import build_network
from coweave_analysis.network.options import NetworkOptions
from coweave_analysis.readers.reading import read_file
from tests.network.reference import CASES, STORED, case, r_script

R_MODULES = json.loads(STORED.read_text())


@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize("name", CASES)
def test_stored_modules_of_r(name, precision):
    labels = build_network(*case(name, precision=precision)).labels
    assert " ".join(map(str, labels)) == R_MODULES[name]


def assert_same_as_r(r, folder, cases):
    r(r_script(folder, cases), folder, "WGCNA", "jsonlite")
    for (values, options), theirs in zip(
        cases, json.loads((folder / "modules.json").read_text()), strict=True
    ):
        assert max(theirs) > 1
        assert build_network(values, options).labels.tolist() == theirs


def test_other_simulations_beside_r(r, tmp_path):
    names = ["blockwise, bicor, gaps, signed", "stepwise, gaps"]
    rng = np.random.default_rng(1)
    equal_modules = np.repeat(rng.normal(size=(80, 14)), 20, axis=1) + rng.normal(0, 0.5, (80, 280))
    ties = (equal_modules, NetworkOptions(power=6, min_module_size=10))
    assert_same_as_r(r, tmp_path, [*(case(name, seed=1) for name in names), ties])


def leukaemia(r, folder, probes):
    r(
        f"data(ALL); x <- t(exprs(ALL)); x <- x[, sort(order(-apply(x, 2, sd))[1:{probes}])]\n"
        "write.csv(x, 'all.csv', row.names = FALSE)",
        folder,
        "ALL",
    )
    return pd.read_csv(folder / "all.csv").to_numpy(), NetworkOptions(power=6)


def test_leukaemia_beside_r(r, tmp_path):
    assert_same_as_r(r, tmp_path, [leukaemia(r, tmp_path, 5000)])


def test_all_leukaemia_probes(r, tmp_path):
    """R takes minutes here, so this is the checksum of WGCNA 1.72's labels. The benchmark runs R anew."""
    labels = " ".join(map(str, build_network(*leukaemia(r, tmp_path, 12625)).labels))
    expected = "95eea8e3cc661f0d72462e307d3b5ee765ebb59220d8cd1982cd26519051aa10"
    assert hashlib.sha256(labels.encode()).hexdigest() == expected


def test_liver_tutorial(shared_data):
    folder = shared_data / "liver"
    inputs = {
        "m": read_file(folder / "LiverFemale3600_134.csv.gz", kind="matrix").dataset,
        "s": read_file(folder / "ClinicalTraits.csv", kind="samples").dataset,
    }
    result = run_job(parse_spec({"kind": "wgcna", "matrix": "m", "samples": "s"}), inputs)
    modules, expected = result.tables["modules"].frame, pd.read_csv(folder / "tutorial_modules.csv")
    assert (result.summary["power"], result.summary["power_source"]) == (6, "scale_free_fit")
    assert modules.module.tolist() == expected.female_label.tolist()
    assert modules.color.tolist() == expected.female_color.tolist()
    assert modules.gene_symbol[1] == "Mast2"
    assert len(result.summary["samples_left_out"]["not_in_matrix"]) == 361 - 134

    traits = result.tables["module_traits"].frame
    assert traits.query("module == 3 and trait == 'weight_g'").r.item() == pytest.approx(0.591, abs=5e-4)
    assert not {"Mouse_ID", "DOB", "Western_Diet", "Strain", "comments", "Number"} & set(traits.trait)
    significance = result.tables["feature_traits"].frame.query("trait == 'weight_g'").r.to_numpy()
    brown = modules.module == 3
    assert np.corrcoef(abs(modules.kme[brown]), abs(significance[brown]))[0, 1] == pytest.approx(
        0.484, abs=5e-4
    )


def test_preselected_features_do_not_get_r_s_power_of_20(shared_data):
    inputs = {"m": read_file(shared_data / "crc" / "expression.csv.gz", kind="matrix").dataset}
    result = run_job(parse_spec({"kind": "wgcna", "matrix": "m"}), inputs)
    assert (result.summary["power"], result.summary["power_source"]) == (6, "sample_size")
    assert "no_scale_free_fit" in {warning.code for warning in result.warnings}
