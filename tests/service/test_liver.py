"""The WGCNA tutorial's mouse liver data, as its files are, over HTTP."""

import io

import pandas as pd
import pytest


@pytest.fixture(scope="module")
def liver(http, shared_data):
    def upload(name, kind):
        body = (shared_data / "liver" / name).read_bytes()
        return http.post(
            "/v1/datasets", params={"kind": kind, "filename": name, "wait": 100}, content=body
        ).json()["id"]

    return {
        "matrix": upload("LiverFemale3600_134.csv.gz", "matrix"),
        "samples": upload("ClinicalTraits.csv", "samples"),
    }


def run(http, **spec):
    job = http.post("/v1/jobs?wait=300", json=spec).json()
    assert job["status"] == "succeeded", job
    return job


def table(http, job, name):
    return pd.read_csv(io.BytesIO(http.get(f"/v1/jobs/{job['id']}/tables/{name}").content))


@pytest.fixture(scope="module")
def network(http, liver):
    return run(http, kind="wgcna", **liver)


def test_default_settings_give_the_tutorials_modules(http, network, shared_data):
    assert network["summary"]["power"] == 6
    modules = table(http, network, "modules")
    expected = pd.read_csv(shared_data / "liver" / "tutorial_modules.csv", index_col=0).female_label
    assert dict(zip(modules.feature, modules.module, strict=True)) == expected.to_dict()
    assert "gene_symbol" in modules
    traits = table(http, network, "module_traits").set_index(["module", "trait"])
    assert round(traits.r[3, "weight_g"], 2) == 0.59
    assert len(network["summary"]["samples_left_out"]["not_in_matrix"]) == 361 - 134


def test_the_causal_job_is_the_same_from_scratch_and_from_those_modules(http, liver, network):
    spec = {"kind": "causal_wgcna", "phenotype": "weight_g", **liver}
    fresh, reused = run(http, **spec), run(http, **spec, modules=network["id"])
    tests = table(http, fresh, "module_tests")
    assert tests.module[0] == 3 and tests.fdr[0] < 1e-10
    assert set(tests.direction) == {"undetermined"}, "the study has no anchor, so it gives no direction"
    for name in ("module_tests", "mediation"):
        pd.testing.assert_frame_equal(table(http, reused, name), table(http, fresh, name))
