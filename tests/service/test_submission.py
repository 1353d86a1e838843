import numpy as np
import pandas as pd
import pytest

from tests.serving import problem

CAUSAL = {"kind": "causal_wgcna", "phenotype": "weight"}


@pytest.mark.parametrize(
    ("fields", "code", "field", "hint"),
    [
        ({"kind": "wcgna"}, "unknown_kind", "kind", "Did you mean 'wgcna'?"),
        ({"top_feature": 9}, "unknown_field", "top_feature", "Did you mean 'top_features'?"),
        ({"power": 6}, "unknown_field", "power", "Did you mean 'network.power'?"),
        ({"network": {"deep_splt": 1}}, "unknown_field", "network.deep_splt", "Did you mean 'deep_split'?"),
        ({"network": {"correlation": "kendall"}}, "invalid_value", "network.correlation", "'bicor'"),
        ({"traits": ["age", 3]}, "invalid_value", "traits.1", "is 3"),
        ({"kind": "causal_wgcna"}, "missing_field", "phenotype", "required"),
        ({"traits": ["wieght"]}, "unknown_column", "traits", "Did you mean 'weight'?"),
        (CAUSAL | {"phenotype": "Weight"}, "unknown_column", "phenotype", "Did you mean 'weight'?"),
        (CAUSAL | {"phenotype": "species"}, "constant_column", "phenotype", "species"),
        (CAUSAL | {"phenotype": "cage"}, None, "phenotype", "cage"),
        (
            CAUSAL | {"phenotype": "age", "confounders": ["age_months"]},
            "collinear_confounder",
            "confounders",
            "age",
        ),
    ],
)
def test_a_bad_spec_is_refused_with_the_field_and_the_way_out(http, small_study, fields, code, field, hint):
    (fault,) = problem(http.post("/v1/jobs", json=small_study.spec() | fields), 422, code)["errors"]
    assert (fault["field"], fault["pointer"]) == (field, "#/" + field.replace(".", "/"))
    assert hint in fault["detail"]


@pytest.mark.parametrize(
    ("step", "field", "hint"),
    [
        ({}, "steps.0.step", "required"),
        ({"step": "combt"}, "steps.0", "'combat'"),
        (
            {"step": "combat", "batch": "sex", "covariate": []},
            "steps.0.covariate",
            "Did you mean 'covariates'?",
        ),
    ],
)
def test_a_bad_step_is_named_by_its_place(http, small_study, step, field, hint):
    spec = {"kind": "preprocess", "matrix": small_study.matrix, "steps": [step]}
    (fault,) = problem(http.post("/v1/jobs", json=spec), 422)["errors"]
    assert fault["field"] == field and hint in fault["detail"]


def test_all_malformed_fields_are_named_at_once(http, small_study):
    document = problem(http.post("/v1/jobs", json=small_study.spec(seed=-1, colour="red")), 422)
    assert {fault["field"] for fault in document["errors"]} == {"seed", "colour"}


@pytest.mark.parametrize(
    "body", [b"", b"{", b"[]", b"\xff", b'{"kind": NaN}', b'{"kind": "\\ud800"}', b"[" * 9999]
)
def test_a_body_that_is_no_spec_is_refused(http, body):
    problem(http.post("/v1/jobs", content=body), 422)


def test_a_sample_table_with_other_ids_is_refused(client, http, small_study):
    strangers = client.upload(small_study.traits.rename(index="mouse_{}".format), "samples")
    document = problem(
        http.post("/v1/jobs", json=small_study.spec(samples=strangers.id)), 422, "no_shared_samples"
    )
    assert "mouse_001" in document["detail"]


def test_a_job_that_will_not_fit_in_memory_is_refused(client, http):
    wide = (
        pd.DataFrame(np.random.default_rng(0).normal(8, 1, (30_000, 6)))
        .add_prefix("g", axis=0)
        .add_prefix("s")
    )
    spec = {"kind": "wgcna", "matrix": client.upload(wide, "matrix").id, "top_features": None}
    document = problem(http.post("/v1/jobs", json=spec), 422, "too_large")
    assert document["errors"][0]["field"] == "top_features" and "2.0 GB" in document["detail"]


def test_ids_must_exist_and_be_of_the_right_kind(http, small_study, finished_job):
    def refused(status, code, **fields):
        return problem(http.post("/v1/jobs", json=small_study.spec(**fields)), status, code)["errors"][0][
            "field"
        ]

    assert refused(404, "not_found", matrix="ds_missing") == "matrix"
    assert refused(422, "wrong_kind", matrix=small_study.samples) == "matrix"
    assert refused(422, "wrong_kind", samples=finished_job.id) == "samples"
    assert refused(422, "wrong_kind", **CAUSAL, modules=small_study.matrix) == "modules"
