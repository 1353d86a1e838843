"""Starting, stopping and killing real services."""

import contextlib
import subprocess

import httpx2
import pandas as pd
import psutil
import pytest

from coweave_cli.launch import COMMAND
from coweave_client import ApiError, Client
from tests.deployments import run_service
from tests.serving import (
    PATIENCE,
    eventually,
    held_in_child,
    is_gone,
    only_embedded,
    upload_study,
    worker_of,
)

#: No lease runs out in these tests: only the restart itself can bring a job back.
SETTINGS = {"COWEAVE_LEASE_SECONDS": "3600", "OPENBLAS_NUM_THREADS": "2"}


def processes_of(service):
    gateway = psutil.Process(service.process.pid)
    return [gateway, *gateway.children(recursive=True)]


def await_end(processes):
    eventually(lambda: all(is_gone(process) for process in processes))


def refusal(*arguments):
    done = subprocess.run(
        [*COMMAND, "serve", *map(str, arguments)], capture_output=True, text=True, timeout=PATIENCE
    )
    assert done.returncode == 1 and "Traceback" not in done.stderr
    return done.stderr


@only_embedded
def test_a_data_folder_or_port_that_is_in_use_is_refused(service, tmp_path):
    assert "Another coweave serve" in refusal("--data-dir", service.data_dir, "--port", 0)
    assert "--port" in refusal("--data-dir", tmp_path, "--port", httpx2.URL(service.client.url).port)
    with Client(data_dir=service.data_dir) as client:
        assert client.is_ready()


def test_work_survives_sigkill_and_sigterm_of_the_whole_service(tmp_path):
    large = tmp_path / "large.csv"
    large.write_text("gene," + ",".join(f"s{n}" for n in range(100)) + "\n")
    with large.open("a") as file:
        file.writelines(f"g{n}" + ",1.25,2.5" * 50 + "\n" for n in range(60_000))
    data_dir = tmp_path / "data 100%"

    with run_service(data_dir, SETTINGS) as service:
        client, first_key = service.client, (data_dir / "api-key").read_text()
        study = upload_study(client, n_features=3000, n_samples=100)
        undisturbed = client.submit(study.spec()).wait(timeout=PATIENCE)
        assert undisturbed.provenance["threads"] == min(2, len(psutil.Process().cpu_affinity()))
        expected = undisturbed.table("modules")
        with (
            held_in_child(service, lambda: client.submit(study.spec())) as (killed, _),
            held_in_child(service, lambda: client.upload(large, "matrix", wait=False)) as (upload, _),
        ):
            for process in (everything := processes_of(service)):
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
        await_end(everything)
    (partial := data_dir / "objects" / "uploads" / "ds_cut_off").mkdir()
    (partial / "raw#1").write_text("half an upload")

    with run_service(data_dir, SETTINGS) as service:
        client = service.client
        assert (data_dir / "api-key").read_text() == first_key and not partial.exists()
        assert client.dataset(upload.id).wait(timeout=PATIENCE).n_features == 60_000
        assert client.job(killed.id).wait(timeout=PATIENCE).attempts == 2
        pd.testing.assert_frame_equal(client.job(killed.id).table("modules"), expected)

        with (
            held_in_child(service, lambda: client.submit(study.spec())) as (stopped, _),
            client.http.stream("GET", f"/v1/jobs/{stopped.id}/events") as events,
        ):
            for process in (everything := processes_of(service)):  # as systemd does
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.terminate()
            assert b"running" in events.read()
            assert service.process.wait(PATIENCE) == 0
            await_end(everything)
        assert not list((data_dir / "scratch").iterdir()) and not (data_dir / "url").exists()

    with run_service(data_dir, SETTINGS | {"COWEAVE_API_KEY": "a-new-key"}) as service:
        assert service.client.job(stopped.id).wait(timeout=PATIENCE).attempts == 1
        assert not (data_dir / "api-key").exists() and "is now the first key" in service.log.read_text()
        written = [data_dir / "coweave.db", *data_dir.glob("objects/outputs/**/*")]
        assert not any(path.stat().st_mode & 0o077 for path in written)
        with Client(service.client.url, first_key) as outdated, pytest.raises(ApiError, match="not valid"):
            outdated.job(stopped.id)

        with held_in_child(service, lambda: service.client.submit(study.spec())):
            everything = processes_of(service)
            service.process.kill()
            await_end(everything)
    assert "Traceback" not in service.log.read_text()


@only_embedded
def test_a_killed_worker_takes_its_children_along_and_is_replaced(service, client, slow_study):
    with held_in_child(service, lambda: client.submit(slow_study.spec())) as (job, child):
        worker = worker_of(service)
        family = [worker, *worker.children(recursive=True)]
        assert child in family
        worker.kill()
    await_end(family)
    eventually(lambda: not client.is_ready())
    assert client.http.get("/healthz").status_code == 200
    assert job.wait(timeout=PATIENCE).attempts == 2
    eventually(client.is_ready)
