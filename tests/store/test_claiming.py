"""A worker's choosing, without its threads or children."""

import threading

import pytest

from coweave_store import scheduling
from coweave_store.models import Job
from coweave_store.scheduling import Room
from coweave_worker.recovery import recover
from coweave_worker.worker import Worker
from tests.store.queueing import GB, column, do, enqueue


def test_a_claim_whose_commit_went_unheard_is_given_back_at_no_cost(store, monkeypatch):
    worker, job = Worker(store, threading.Event(), "build"), enqueue(store)
    claim_next = scheduling.claim_next

    def unheard(session, *arguments):
        claim_next(session, *arguments)
        session.commit()
        raise ConnectionError

    with monkeypatch.context() as patch, pytest.raises(ConnectionError):
        patch.setattr(scheduling, "claim_next", unheard)
        worker._dispatch()
    assert column(store, Job.status) == ["running"]
    started = []
    monkeypatch.setattr(worker, "_run", started.append)
    worker._dispatch()
    assert [attempt.claim.id for attempt in worker._works] == [job] and column(store, Job.attempts) == [1]


def test_a_worker_with_a_full_disk_leaves_the_work_to_another_if_there_is_one(store, monkeypatch):
    worker = Worker(store, threading.Event(), "build")
    monkeypatch.setattr(worker, "_disk_is_full", lambda: True)
    enqueue(store)
    do(store, scheduling.announce, "other", Room(GB, 2), "build")
    assert worker._take_next() is None
    do(store, scheduling.announce, "other", Room(GB, 0), "build")
    assert worker._take_next()


def test_a_restart_forgets_the_size_that_the_worker_had_before(store):
    job = enqueue(store, gb=50)
    do(store, scheduling.announce, "before", Room(64 * GB, 2), "build")
    recover(store)
    do(store, scheduling.announce, "after", Room(GB, 2), "build")
    do(store, scheduling.admit_oversized, -5)
    assert do(store, scheduling.claim_next, Room(GB, 2), "after", 30)[0].id == job
