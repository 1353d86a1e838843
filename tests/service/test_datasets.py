import gzip
import hashlib
import io
import socket

import httpx2
import pandas as pd
import pytest

from tests.serving import eventually, problem, stored_files, worker_paused

CSV = b"gene,s1,s2,s3\n007,1.5,2,\n1e5,4,5,6.25\n"


def upload(http, body=CSV, **query):
    return http.post("/v1/datasets", params={"kind": "matrix", "wait": 60} | query, content=body)


def test_an_upload_is_read_described_and_given_back(http):
    body = gzip.compress(CSV)
    response = upload(http, iter([body[:9], body[9:]]), filename="x.csv.gz", scale="log")
    dataset = response.json()
    assert response.status_code == 202
    assert http.get(response.headers["location"]).json() == dataset
    assert (dataset["status"], dataset["n_features"], dataset["n_samples"]) == ("ready", 2, 3)
    assert (dataset["sha256"], dataset["size_bytes"]) == (hashlib.sha256(body).hexdigest(), len(body))
    assert dataset["options"] == {"scale": "log"} and dataset["scale"] == "log"
    assert dataset["notes"] and dataset["error"] is None
    content = http.get(f"/v1/datasets/{dataset['id']}/content?format=csv")
    assert content.content == CSV.replace(b"gene", b"feature")


def test_a_sample_table_settles_the_orientation(http, small_study):
    turned = small_study.frame.iloc[3:].T.to_csv().encode()
    dataset = upload(http, turned, samples=small_study.samples).json()
    assert (dataset["n_features"], dataset["n_samples"]) == (117, 40)
    problem(upload(http, turned, samples=small_study.matrix), 422, "wrong_kind")


def test_traits_inside_a_matrix_file_become_a_data_set_that_outlives_it(client, small_study):
    sheet = pd.concat([small_study.traits[["sex", "age"]], small_study.frame.iloc[3:].T], axis=1)
    matrix = client.upload(sheet, "matrix", trait_columns=["sex", "age"])
    samples = client.dataset(matrix.companions["samples"])
    assert (samples.kind, samples.status, samples.source) == ("samples", "ready", matrix.id)
    matrix.delete()
    assert list(samples.content().sex) == list(small_study.traits.sex)


def test_an_unreadable_file_fails_with_the_reason(http):
    dataset = upload(http, id_column="gen").json()
    assert dataset["status"] == "failed"
    assert dataset["error"]["field"] == "id_column" and "'gene'" in dataset["error"]["message"]
    problem(http.get(f"/v1/datasets/{dataset['id']}/content"), 409, "no_result")
    refusal = problem(http.post("/v1/jobs", json={"kind": "wgcna", "matrix": dataset["id"]}), 422)
    assert dataset["error"]["message"] in refusal["detail"]


@pytest.mark.parametrize(
    ("query", "field", "hint"),
    [
        ({"orientaton": "auto"}, "orientaton", "Did you mean 'orientation'?"),
        ({"kind": "samples", "samples": "ds_1"}, "samples", "Leave it out"),
        ({"kind": "matrx"}, "kind", "'matrix'"),
        ({"orientation": ["auto", "samples_in_rows"]}, "orientation", "samples_in_rows"),
        ({"column_types": "batch"}, "column_types", "name:type"),
        ({"column_types": "batch:factor"}, "column_types", "'categorical'"),
    ],
)
def test_a_bad_option_is_refused_by_name(http, query, field, hint):
    (fault,) = problem(upload(http, **query), 422)["errors"]
    assert fault["field"] == field and hint in fault["detail"]


def test_refused_and_broken_uploads_leave_nothing_behind(service, http):
    before = {dataset.id for dataset in service.client.datasets()}
    megabyte = b"0" * 10**6
    problem(upload(http, megabyte * 41), 413, "too_large")
    problem(upload(http, (megabyte for _ in range(41))), 413, "too_large")
    problem(upload(http, b""), 422, "empty_file")
    problem(http.post("/v1/datasets?kind=matrix", files={"file": CSV}), 415, "multipart_body")

    url = httpx2.URL(service.client.url)
    eventually(lambda: not stored_files(service, "uploads"))
    with socket.create_connection((url.host, url.port)) as connection:
        head = f"Host: x\r\nAuthorization: {http.headers['authorization']}\r\nContent-Length: 30000000"
        connection.sendall(
            f"POST /v1/datasets?kind=matrix HTTP/1.1\r\n{head}\r\n\r\n".encode() + megabyte * 12
        )
        eventually(lambda: stored_files(service, "uploads"))
    eventually(lambda: not stored_files(service, "uploads"))
    assert {dataset.id for dataset in service.client.datasets()} == before


def test_a_data_set_that_is_still_being_read(service, http, small_study):
    with worker_paused(service):
        body = small_study.frame.to_csv().encode()
        dataset, doomed = (upload(http, body, wait=0.05).json() for _ in range(2))
        assert dataset["status"] == "processing" and dataset["n_features"] is None
        problem(http.get(f"/v1/datasets/{dataset['id']}/content"), 409, "not_ready")
        response = http.post("/v1/jobs", json=small_study.spec(matrix=dataset["id"]))
        assert problem(response, 409, "not_ready")["errors"][0]["field"] == "matrix"
        assert response.headers["retry-after"]
        assert http.delete(f"/v1/datasets/{doomed['id']}").status_code == 204
    job = http.post("/v1/jobs?wait=100", json=small_study.spec(matrix=dataset["id"])).json()
    assert job["status"] == "succeeded"


def test_deleting_removes_the_stored_files(service, http):
    before = stored_files(service)
    path = f"/v1/datasets/{upload(http).json()['id']}"
    assert stored_files(service) - before
    assert http.delete(path).status_code == 204
    eventually(lambda: stored_files(service) <= before)
    problem(http.get(path), 404, "not_found")
    problem(http.delete(path), 404, "not_found")


def test_lists_are_paged_newest_first(http):
    made = [upload(http, b"gene,module\na,1\nb,2\n", kind="annotation").json()["id"] for _ in range(3)]
    first = http.get("/v1/datasets", params={"kind": "annotation", "limit": 2}).json()
    rest = http.get("/v1/datasets", params={"kind": "annotation", "after": first["next"]}).json()
    assert [item["id"] for item in first["items"] + rest["items"]][:3] == made[::-1]
    assert rest["next"] is None
    content = http.get(f"/v1/datasets/{made[0]}/content?format=tsv")
    assert pd.read_csv(io.BytesIO(content.content), sep="\t").module.tolist() == [1, 2]
