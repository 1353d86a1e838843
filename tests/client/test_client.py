import fcntl
import pickle

import httpx2
import numpy as np
import pandas as pd
import pytest

from coweave_client import ApiError, Client, CoweaveError, Failed, Job, Unreachable
from coweave_client.connection import Connection, find_service
from tests.serving import PATIENCE, held_in_child


def test_a_frame_comes_back_exactly_with_its_ids_as_text(client, small_study, finished_job):
    pd.testing.assert_frame_equal(
        client.dataset(small_study.matrix).content(), small_study.frame, check_names=False
    )
    assert list(finished_job.table("modules").feature[:3]) == ["007", "1e5", "=1+1"]
    assert finished_job.table("eigengenes")["sample"][0] == "001"


def test_ids_are_found_in_the_index_or_the_first_column(client, small_study):
    filtered = small_study.traits.reset_index().iloc[[5, 2, 9]]
    assert list(client.upload(filtered, "samples").content().index) == ["006", "003", "010"]
    entrez = pd.DataFrame([[1, 2, 3], [4, 5, 6]], index=[7157, 672], columns=["a", "b", "c"])
    assert list(client.upload(entrez, "matrix").content().index) == ["7157", "672"]


def test_options_and_specs_take_python_values(client, small_study):
    samples = client.upload(small_study.traits, "samples", column_types={"age": "categorical"}, header_row=1)
    assert samples.column_types["age"] == "categorical"
    job = client.submit(small_study.spec(), seed=np.int64(4), traits=small_study.traits.columns[:1])
    assert (job.spec["seed"], job.spec["traits"]) == (4, ["weight"])
    assert job.wait(timeout=PATIENCE).id in [listed.id for listed in client.jobs(kind="wgcna")]


def test_progress_is_reported_until_the_end(service, client, slow_study, capsys):
    with (
        held_in_child(service, lambda: client.submit(slow_study.spec())) as (job, _),
        pytest.raises(TimeoutError),
    ):
        job.wait(timeout=0.1)
    seen = []
    job.wait(progress=lambda stage, share: seen.append(share))
    assert seen == sorted(seen) and seen[0] < seen[-1] == 1
    job.wait(progress=True)
    assert "100%" in capsys.readouterr().err


def test_errors_carry_the_services_message(client, small_study):
    with pytest.raises(ApiError, match="Did you mean 'weight'") as refused:
        client.submit(small_study.spec(traits=["wieght"]))
    error = pickle.loads(pickle.dumps(refused.value))
    assert (error.status, error.code, error.field) == (422, "unknown_column", "traits")
    with pytest.raises(Failed, match="'sample'") as failed:
        client.upload(small_study.traits, "samples", id_column="sampel")
    assert client.dataset(failed.value.id).status == "failed"


def test_a_download_is_whole_or_absent(finished_job, tmp_path):
    with pytest.raises(ApiError, match="no table"):
        finished_job.download("missing", tmp_path / "missing.csv")
    path = finished_job.download("hubs", tmp_path / "hubs.parquet")
    assert list(tmp_path.iterdir()) == [path]
    pd.testing.assert_frame_equal(pd.read_parquet(path), finished_job.table("hubs"))


def test_waiting_rides_out_a_restart_and_tolerates_new_fields():
    answers = iter(
        [httpx2.ConnectError("down"), httpx2.Response(502), {"id": "job_1", "status": "succeeded", "new": 1}]
    )

    def answer(request):
        if isinstance(next_answer := next(answers), Exception):
            raise next_answer
        return httpx2.Response(200, json=next_answer) if isinstance(next_answer, dict) else next_answer

    connection = Connection("http://localhost", "key")
    connection.http = httpx2.Client(base_url=connection.url, transport=httpx2.MockTransport(answer))
    assert Job(connection, {"id": "job_1", "status": "running"}).wait().new == 1


def test_a_local_key_goes_only_to_its_own_service(tmp_path, monkeypatch):
    for name in ("COWEAVE_URL", "COWEAVE_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("COWEAVE_DATA_DIR", str(tmp_path))
    with pytest.raises(Unreachable, match="coweave serve"):
        Client()
    (tmp_path / "url").write_text("http://local.invalid\n")
    (tmp_path / "api-key").write_text("local\n")
    assert find_service(None, None, None) == ("http://local.invalid", "local")
    monkeypatch.setenv("COWEAVE_URL", "http://facility.invalid/")
    with pytest.raises(CoweaveError, match="no API key"):
        Client()
    monkeypatch.setenv("COWEAVE_API_KEY", "remote")
    assert find_service(None, None, None) == ("http://facility.invalid", "remote")
    assert find_service(None, None, tmp_path) == ("http://local.invalid", "local")
    with (tmp_path / "serve.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert find_service(None, None, tmp_path) == ("http://local.invalid", "local")
    with pytest.raises(Unreachable, match="coweave serve"):
        find_service(None, None, tmp_path)


def test_a_categorical_of_numbers_stays_categorical(client):
    frame = pd.DataFrame({"dose": pd.Categorical([10, 20, 50]), "age": [10, 20, 50]}, ["a", "b", "c"])
    assert client.upload(frame, "samples").column_types == {"dose": "categorical", "age": "continuous"}
