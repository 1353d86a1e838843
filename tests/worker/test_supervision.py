"""What one worker does with its children, on the shared service."""

import signal

import pytest
from sqlalchemy import update

from coweave_client import Failed
from coweave_store import tasks
from coweave_store.broker import WORK
from coweave_store.models import Task
from tests.serving import (
    PATIENCE,
    eventually,
    fork_server_of,
    held_in_child,
    is_gone,
    scratch_files,
    worker_paused,
)


@pytest.fixture
def store(service):
    return service.store


@pytest.fixture
def hold(service, slow_study):
    """Starts a large job and freezes its child."""
    return lambda: held_in_child(service, lambda: service.client.submit(slow_study.spec()))


@pytest.mark.parametrize("ending", ["cancel", "delete"])
def test_ending_a_job_kills_its_child(service, hold, ending):
    with hold() as (job, child):
        getattr(job, ending)()
        eventually(lambda: is_gone(child))
    eventually(lambda: not scratch_files(service))


@pytest.mark.parametrize(
    ("number", "code"), [(signal.SIGKILL, "out_of_memory"), (signal.SIGUSR1, "internal_error")]
)
def test_a_killed_child_fails_its_job_at_once_with_the_likely_cause(hold, number, code):
    with hold() as (job, child):
        child.send_signal(number)
    with pytest.raises(Failed) as failed:
        job.wait(timeout=PATIENCE)
    assert (failed.value.code, job.attempts) == (code, 1)


def test_uploads_and_small_jobs_pass_large_ones(client, hold, small_study, slow_study):
    with hold() as (first, _), hold() as (second, _):
        third, fourth = client.submit(slow_study.spec()), client.submit(slow_study.spec())
        matrix = client.upload(small_study.frame, "matrix")
        client.submit(small_study.spec(matrix=matrix)).wait(timeout=PATIENCE)
        assert [job.refresh().status for job in (first, second, third)] == ["running", "running", "queued"]
        third.cancel()
        first.cancel()
        fourth.wait(timeout=PATIENCE)
        second.cancel()
    assert (third.refresh().status, third.attempts) == ("cancelled", 0)


def test_jobs_that_do_not_fit_together_take_turns(service, client, store, slow_study, small_study):
    def submit_as(gigabytes, spec):
        with worker_paused(service):
            job = client.submit(spec)
            with store.database.write() as session:
                session.execute(update(Task).where(Task.id == job.id).values(memory_bytes=gigabytes * 1e9))
        return job

    with held_in_child(service, lambda: submit_as(1.2, slow_study.spec())) as (first, _):
        second = submit_as(1.2, slow_study.spec())
        client.submit(small_study.spec()).wait(timeout=PATIENCE)
        assert second.refresh().status == "queued"
    assert second.wait(timeout=PATIENCE).started_at >= first.wait(timeout=PATIENCE).finished_at


def test_a_lease_is_kept_for_as_long_as_the_job_runs(store, hold):
    def lease():
        with store.database.read() as session:
            return session.get(Task, job.id).lease_until

    with hold() as (job, _):
        first = lease()
        eventually(lambda: (lease() - first).total_seconds() > 2)
    assert job.wait(timeout=PATIENCE).attempts == 1


def test_the_sweeper_finds_lost_messages_and_lapsed_leases(service, client, store, small_study):
    with worker_paused(service):
        lost, lapsed, exhausted = (client.submit(small_study.spec()) for _ in range(3))
        store.broker.purge()
        with store.database.write() as session:
            stale = tasks.claim(session, lapsed.id, -1)
            tasks.abandon(session, tasks.claim(session, exhausted.id, -1), 2)
            tasks.claim(session, exhausted.id, -1)
    assert lost.wait(timeout=PATIENCE).attempts == 1
    assert lapsed.wait(timeout=PATIENCE).attempts == 2
    assert exhausted.refresh(wait=PATIENCE).error["code"] == "interrupted"
    with store.database.write() as session:
        assert tasks.finish(session, stale) is None


def test_a_repeated_message_starts_no_second_attempt(store, hold):
    with hold() as (job, _):
        for _ in range(5):
            store.broker.publish(WORK, job.id)
        eventually(lambda: not list(store.settings.data_dir.glob("broker/*")))
    assert job.wait(timeout=PATIENCE).attempts == 1


def test_a_job_survives_the_loss_of_the_fork_server(service, hold):
    with hold() as (job, child):
        fork_server_of(service).kill()
        child.kill()
    assert job.wait(timeout=PATIENCE).attempts == 2
