import io
import json
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

from tests.serving import PATIENCE, eventually, held_in_child, problem, read_workbook, stored_files


def events(http, job_id, **headers):
    response = http.get(f"/v1/jobs/{job_id}/events", headers=headers)
    assert response.headers["content-type"].startswith("text/event-stream")
    blocks = [
        dict(line.split(": ", 1) for line in block.splitlines()) for block in response.text.split("\n\n")
    ]
    return {int(block["id"]): json.loads(block["data"]) for block in blocks if "id" in block}


def test_a_job_says_what_it_did_and_from_what(http, small_study):
    response = http.post("/v1/jobs?wait=100", json=small_study.spec(seed=7, labels={"lims": "A-1"}))
    job = response.json()
    assert response.status_code == 202 and http.get(response.headers["location"]).json() == job
    assert (job["status"], job["progress"], job["attempts"], job["error"]) == ("succeeded", 1, 1, None)
    assert job["created_at"] <= job["started_at"] <= job["finished_at"]
    assert job["spec"]["network"]["correlation"] == "pearson" and "weight" in job["spec"]["traits"]
    assert job["spec"]["labels"] == {"lims": "A-1"}
    assert job["tables"]["modules"]["n_rows"] == 120 and job["tables"]["modules"]["columns"]["kme"]
    assert job["timings"] and job["summary"]
    matrix = http.get(f"/v1/datasets/{small_study.matrix}").json()
    assert job["provenance"]["inputs"]["matrix"] == {"id": matrix["id"], "sha256": matrix["sha256"]}
    assert job["provenance"]["seed"] == 7 and {"coweave", "numpy"} <= job["provenance"]["versions"].keys()

    again = http.post("/v1/jobs?wait=100", json=job["spec"]).json()
    assert (again["spec"], again["summary"]) == (job["spec"], job["summary"])
    listed = http.get("/v1/jobs?kind=wgcna&status=succeeded&limit=2").json()["items"]
    assert listed == [again, job]


@pytest.mark.parametrize("format", ["csv", "tsv", "xlsx"])
def test_a_table_is_the_same_in_every_format(http, finished_job, format):
    response = http.get(f"/v1/jobs/{finished_job.id}/tables/modules", params={"format": format})
    assert response.headers["content-disposition"] == f'attachment; filename="modules.{format}"'
    file, expected = io.BytesIO(response.content), finished_job.table("modules")
    if format == "xlsx":
        table = read_workbook(response.content)
    else:
        table = pd.read_csv(file, sep="," if format == "csv" else "\t", dtype={"feature": str})
        expected = expected.replace({"feature": {"=1+1": "'=1+1"}})
    pd.testing.assert_frame_equal(table, expected, check_dtype=False)


def test_json_pages_add_up_to_the_table(http, finished_job):
    rows, offset = [], 0
    while offset is not None:
        query = {"format": "json", "limit": 50, "offset": offset}
        page = http.get(f"/v1/jobs/{finished_job.id}/tables/modules", params=query).json()
        rows, offset = rows + page["rows"], page["next_offset"]
    assert page["total"] == 120
    expected = finished_job.table("modules")
    pd.testing.assert_frame_equal(pd.DataFrame(rows, columns=page["columns"]), expected, check_dtype=False)


def test_a_wrong_table_or_format_is_explained(http, finished_job):
    tables = f"/v1/jobs/{finished_job.id}/tables"
    assert "Did you mean 'modules'?" in problem(http.get(f"{tables}/moduls"), 404)["detail"]
    assert "'parquet'" in problem(http.get(f"{tables}/modules?format=xls"), 422)["detail"]
    assert http.get(f"{tables}/modules?format=json&offset=500").json()["rows"] == []


def test_events_follow_a_job_to_its_end_and_can_be_resumed(client, http, slow_study):
    job = client.submit(slow_study.spec())
    seen = events(http, job.id)
    statuses = [event["status"] for event in seen.values()]
    assert statuses == ["queued", *["running"] * (len(seen) - 2), "succeeded"]
    assert (progress := [event["progress"] for event in seen.values()]) == sorted(progress)
    assert {event["stage"] for event in seen.values()} - {None} == set(job.refresh().timings)
    third = list(seen)[2]
    assert events(http, job.id, **{"Last-Event-ID": str(third)}) == {n: seen[n] for n in seen if n > third}
    problem(http.get("/v1/jobs/job_missing/events"), 404, "not_found")


def test_waiting_callers_outnumber_the_threads_and_block_no_one(service, client, http, slow_study):
    with (
        ThreadPoolExecutor(60) as pool,
        held_in_child(service, lambda: client.submit(slow_study.spec())) as (job, _),
    ):
        waits = [pool.submit(http.get, f"/v1/jobs/{job.id}?wait=100") for _ in range(60)]
        assert http.get(f"/v1/jobs/{job.id}?wait=0.7").json()["status"] == "running"
        assert not any(wait.done() for wait in waits)
        job.cancel()
    assert {wait.result().json()["status"] for wait in waits} == {"cancelled"}


def test_the_inputs_of_an_unfinished_job_cannot_be_deleted(service, client, http, slow_study):
    with held_in_child(service, lambda: client.submit(slow_study.spec())) as (job, _):
        assert job.id in problem(http.delete(f"/v1/datasets/{slow_study.samples}"), 409, "in_use")["detail"]
        problem(http.get(f"/v1/jobs/{job.id}/tables/modules"), 409, "not_ready")
        job.cancel()
    problem(http.get(f"/v1/jobs/{job.id}/tables/modules"), 409, "no_result")
    assert job.cancel().status == "cancelled"


def test_a_result_cannot_be_cancelled_and_survives_its_inputs(service, client, http, small_study):
    before = stored_files(service)
    matrix = client.upload(small_study.frame, "matrix")
    job = client.submit(small_study.spec(matrix=matrix)).wait(timeout=PATIENCE)
    problem(http.post(f"/v1/jobs/{job.id}/cancel"), 409, "already_finished")
    matrix.delete()
    assert len(job.table("modules")) == 120
    job.delete()
    problem(http.get(f"/v1/jobs/{job.id}"), 404, "not_found")
    eventually(lambda: stored_files(service) <= before)


def test_a_job_makes_data_sets_that_outlive_it(client, http, small_study):
    steps = [{"step": "quantile_normalize"}]
    job = client.submit(
        kind="preprocess", matrix=small_study.matrix, samples=small_study.samples, steps=steps
    )
    made = client.dataset(job.wait(timeout=PATIENCE).summary["matrix"])
    assert (made.status, made.source, made.n_features) == ("ready", job.id, 120) and made.lineage
    causal = small_study.spec("causal_wgcna", phenotype="weight", modules=job.id)
    assert "made no modules" in problem(http.post("/v1/jobs", json=causal), 422, "wrong_kind")["detail"]
    job.delete()
    later = client.submit(small_study.spec(matrix=made, samples=job.summary["samples"])).wait(
        timeout=PATIENCE
    )
    assert later.provenance["inputs"]["matrix"]["sha256"] == made.sha256


def test_modules_come_from_an_earlier_job_or_an_upload(client, small_study, finished_job):
    modules = finished_job.table("modules")[["feature", "module"]]
    spec = small_study.spec("causal_wgcna", phenotype="weight", resamples=50)
    jobs = [
        client.submit(spec, modules=given) for given in (finished_job, client.upload(modules, "annotation"))
    ]
    first, second = (job.wait(timeout=PATIENCE).table("mediation") for job in jobs)
    assert len(first) > 0
    pd.testing.assert_frame_equal(first, second)
    pd.testing.assert_frame_equal(jobs[0].table("modules")[["feature", "module"]], modules)


def test_input_found_bad_only_while_computing_fails_the_job_with_its_code(client, small_study):
    flat = client.upload(small_study.frame * 0 + 8.5, "matrix", scale="log")
    job = client.submit(small_study.spec(matrix=flat)).refresh(wait=PATIENCE)
    assert (job.status, job.attempts) == ("failed", 1)
    assert job.error["code"] != "internal_error" and job.error["message"]
