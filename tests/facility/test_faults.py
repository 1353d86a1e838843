"""Outages of the servers, and the end of a gateway or worker."""

import socket
import time

import httpx2
import pytest
from sqlalchemy import update

from coweave_service.housekeeping import tidy
from coweave_store.models import Transfer, now
from tests.deployments import coweave
from tests.facility.fault_run import PARTS, fault_run
from tests.serving import (
    PATIENCE,
    eventually,
    held_in_child,
    is_gone,
    only_facility,
    problem,
    scratch_files,
    stored_files,
)

pytestmark = only_facility


def test_every_job_ends_once_while_each_part_is_killed(deployment, servers, tmp_path):
    report = fault_run(servers, tmp_path, n_jobs=20, rounds=1)
    assert report["kills"] == dict.fromkeys(PARTS, 1) and report["webhooks received"] >= 20


@pytest.mark.parametrize(("server", "part"), [("database", "database"), ("store", "object store")])
def test_an_outage_longer_than_a_lease_costs_no_attempt(
    servers, service, anonymous, slow_study, server, part
):
    client = service.client
    with (
        held_in_child(service, lambda: client.submit(slow_study.spec())) as (job, child),
        getattr(servers, server).down(),
    ):
        child.resume()
        assert part in problem(anonymous.get("/readyz"), 503)["detail"]
        assert anonymous.get("/healthz").status_code == 200
        for response in (
            client.http.post("/v1/jobs", json=slow_study.spec()),
            client.http.post("/v1/datasets?kind=matrix", content=b"gene,a,b\nx,1,2\n"),
            client.http.get(f"/v1/datasets/{slow_study.matrix}/content"),
        ):
            assert problem(response, 503, "unavailable") and int(response.headers["retry-after"]) > 0
        eventually(lambda: is_gone(child))
        time.sleep(2 * service.store.settings.lease_seconds)
    assert job.wait(timeout=PATIENCE).attempts == 1 and len(job.table("modules")) == 3000
    eventually(client.is_ready)
    passwords = (servers.database.password, servers.store.password)
    assert not any(password in service.log.read_text() for password in passwords)


def test_a_job_accepted_without_redis_runs_once_it_is_back_empty(servers, client, small_study):
    with servers.broker.down():
        job = client.submit(small_study.spec())
    assert job.wait(timeout=PATIENCE).attempts == 1


def begin_upload(service, megabytes):
    """A connection that has sent all but the last byte of an upload, some of which is stored."""
    eventually(lambda: not stored_files(service, "uploads"))
    url, body = httpx2.URL(service.client.url), b"gene,a,b\nx,1,2\ny,3,4" + b"\n" * megabytes * 10**6
    head = f"Host: x\r\nAuthorization: {service.client.http.headers['authorization']}"
    connection = socket.create_connection((url.host, url.port), PATIENCE)
    start = f"POST /v1/datasets?kind=matrix HTTP/1.1\r\n{head}\r\nContent-Length: {len(body) + 1}\r\n\r\n"
    connection.sendall(start.encode() + body)
    eventually(lambda: stored_files(service, "uploads"))
    return connection


def test_a_gateway_finishes_an_upload_on_sigterm_and_another_clears_one_after_sigkill(service):
    (gateway,) = service.gateways
    with begin_upload(service, 9) as connection:
        gateway.process.terminate()
        eventually(lambda: not service.client.is_ready())
        connection.sendall(b"\n")
        assert connection.recv(100).startswith(b"HTTP/1.1 202")
    assert gateway.process.wait(PATIENCE) == 0
    gateway.restart()
    eventually(service.client.is_ready)

    with begin_upload(service, 9):
        gateway.restart()
    tidy(service.store)
    service.store.collect_garbage()
    assert stored_files(service, "uploads"), "for all that others know, it is still arriving"
    with service.store.database.write() as session:
        session.execute(update(Transfer).values(expires_at=now()))
    tidy(service.store)  # as every gateway does each minute
    eventually(lambda: not stored_files(service, "uploads"))
    eventually(service.client.is_ready)


def test_a_worker_hands_its_job_back_on_sigterm(service, client, slow_study, tmp_path):
    (worker,) = service.workers
    variables = service.environment | {"COWEAVE_DATA_DIR": str(tmp_path)}
    coweave(variables, "worker", "--probe")
    with held_in_child(service, lambda: client.submit(slow_study.spec())) as (job, child):
        worker.process.terminate()
        assert worker.process.wait(PATIENCE) == 0
    assert is_gone(child) and not scratch_files(service)
    assert (job.refresh().status, job.attempts) == ("queued", 0)
    assert "No worker" in problem(client.http.get("/readyz"), 503)["detail"]
    assert coweave(variables, "worker", "--probe", check=False).returncode == 1

    (left_behind := worker.folder / "worker-1" / "scratch" / "task-killed").mkdir()
    worker.restart()
    assert job.wait(timeout=PATIENCE).attempts == 1 and not left_behind.exists()
    eventually(client.is_ready)
