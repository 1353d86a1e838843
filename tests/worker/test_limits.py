"""Memory, time and disks running out, on a small service of its own. Each must harm no other job."""

import contextlib
import gzip
import resource
import shutil
import subprocess
import time

import pytest
from standardwebhooks import Webhook as Verifier

from coweave_client import Failed
from coweave_store.models import DEFAULT_PROJECT, Project
from tests.deployments import run_service
from tests.serving import (
    PATIENCE,
    eventually,
    fork_server_of,
    held_in_child,
    is_gone,
    scratch_files,
    stored_files,
    upload_study,
    worker_of,
)
from tests.worker.receiver import receiver

SMALL = {"COWEAVE_MEMORY_LIMIT_GB": "0.7", "COWEAVE_WEBHOOK_HOSTS": "127.0.0.1"}


def zeros(n_features, n_samples):
    """A file that is tiny beside the matrix in it."""
    rows = (b"g%d%s\n" % (row, b",0" * (n_samples - 1) + b",1") for row in range(n_features))
    return gzip.compress(
        b",".join([b"gene", *(b"s%d" % n for n in range(n_samples))]) + b"\n" + b"".join(rows), 1
    )


def upload(service, content):
    answer = service.client.http.post("/v1/datasets?kind=matrix", content=content)
    return service.client.dataset(answer.json()["id"])


def error_of(record):
    with pytest.raises(Failed) as failed:
        record.wait(timeout=PATIENCE)
    return failed.value.code, str(failed.value)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    with run_service(tmp_path_factory.mktemp("small"), SMALL) as service:
        service.study = upload_study(service.client, n_features=1000, n_samples=60)
        yield service


def hold(service, **fields):
    return held_in_child(service, lambda: service.client.submit(service.study.spec(**fields)))


def test_what_outgrows_the_memory_is_stopped_by_the_worker(small):
    content = zeros(20_000, 5_000)
    with hold(small) as (bystander, child):
        hog = upload(small, content)
        eventually(lambda: "outgrew" in small.log.read_text() or hog.refresh().finished)
        assert not is_gone(child)
    code, message = error_of(hog)
    assert code == "out_of_memory" and "was stopped" in message and "0.7 GB" in message
    assert bystander.wait(timeout=PATIENCE).attempts == 1


def test_a_job_is_stopped_at_the_time_limit(tmp_path):
    with run_service(tmp_path, {"COWEAVE_TIME_LIMIT_SECONDS": "3"}) as service:
        service.study = upload_study(service.client, n_features=1000, n_samples=60)
        with hold(service) as (job, child):
            service.client.submit(service.study.spec(top_features=100)).wait(timeout=PATIENCE)
            code, message = error_of(job)
            assert (code, job.attempts, is_gone(child)) == ("time_limit", 1, True) and "3 s" in message


def test_cancel_frees_the_processor_within_two_seconds(small):
    # The second process stands for one that the job started, which is in the job's group.
    with hold(small) as (job, child), subprocess.Popen(["sleep", "20"], process_group=child.pid) as second:
        job.cancel()
        cancelled = time.monotonic()
        eventually(lambda: is_gone(child) and second.poll())
        assert time.monotonic() - cancelled < 2


def test_every_ending_is_announced_with_the_projects_signature(small):
    with small.store.database.read() as session:
        verifier = Verifier(session.get(Project, DEFAULT_PROJECT).webhook_secret)
    with receiver() as server:
        succeeded = small.client.submit(small.study.spec(webhook_url=server.url)).wait(timeout=PATIENCE)
        expected = {succeeded.id: "job.succeeded"}
        for ending, event in (
            ("cancel", "job.cancelled"),
            ("delete", "job.cancelled"),
            ("kill", "job.failed"),
        ):
            with hold(small, webhook_url=server.url) as (job, child):
                child.kill() if ending == "kill" else getattr(job, ending)()
                eventually(lambda: is_gone(child))
            expected[job.id] = event
        eventually(lambda: len(server.received) == 4 and job.refresh().webhook["status"] == "delivered")
    messages = [verifier.verify(got.body, got.headers) for got in server.received]
    assert {message["data"]["id"]: message["type"] for message in messages} == expected


@contextlib.contextmanager
def tiny_disk(folder):
    """Put a file system of 8 MB in the place of a folder."""
    folder.mkdir(exist_ok=True)
    mount = ["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", folder]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.mark.parametrize("folder", ["scratch", "objects/outputs"])
def test_a_full_disk_fails_only_what_does_not_fit(small, folder):
    eventually(lambda: not scratch_files(small))
    with tiny_disk(small.data_dir / folder):
        study = upload_study(small.client)
        before = stored_files(small, "outputs")
        with held_in_child(small, lambda: small.client.submit(study.spec())) as (bystander, _):
            assert error_of(upload(small, zeros(2000, 1000)))[0] == "disk_full"
            assert stored_files(small, "outputs") <= before
        assert bystander.wait(timeout=PATIENCE).attempts == 1
        eventually(lambda: not scratch_files(small))


def test_a_job_that_other_work_crowded_off_the_disk_is_tried_again(small):
    eventually(lambda: not scratch_files(small))
    scratch = small.data_dir / "scratch"
    with tiny_disk(scratch):
        study = upload_study(small.client)
        with held_in_child(small, lambda: small.client.submit(study.spec())) as (job, _):
            (folder,) = scratch.glob("task-*")
            with pytest.raises(OSError, match="No space"):
                (scratch / "other").write_bytes(bytes(9 * 2**20))
        eventually(lambda: not folder.exists())
        (scratch / "other").unlink()
        assert job.wait(timeout=PATIENCE).attempts == 2


@pytest.mark.parametrize("writer", [fork_server_of, worker_of])
def test_a_limit_on_file_size_is_a_full_disk_too(small, writer):
    """It needs no privilege. The children write to scratch, and the worker writes to the store."""
    process = writer(small)
    usual = process.rlimit(resource.RLIMIT_FSIZE)
    process.rlimit(resource.RLIMIT_FSIZE, (8_000_000, usual[1]))
    try:
        assert error_of(upload(small, zeros(2000, 1000)))[0] == "disk_full"
        assert small.client.submit(small.study.spec()).wait(timeout=PATIENCE).attempts == 1
    finally:
        process.rlimit(resource.RLIMIT_FSIZE, usual)
