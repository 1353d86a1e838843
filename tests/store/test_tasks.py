from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from coweave_store import tasks
from coweave_store.models import Garbage, Job, JobEvent, Task
from coweave_worker import upkeep
from tests.store.queueing import column, do, enqueue


def test_of_many_claims_at_once_exactly_one_wins(store):
    job = enqueue(store)
    with ThreadPoolExecutor(8) as pool:
        claims = list(pool.map(lambda _: do(store, tasks.claim, job, 30), range(16)))
    assert sum(claim is not None for claim in claims) == 1
    assert column(store, Job.attempts) == [1]


def test_only_the_current_attempt_finishes_and_only_once(store):
    job = enqueue(store)
    stale = do(store, tasks.claim, job, 30)
    do(store, tasks.abandon, stale, 3)
    current = do(store, tasks.claim, job, 30)

    do(store, tasks.put_back, stale)
    do(store, tasks.abandon, stale, 1)
    assert do(store, tasks.finish, stale) is None
    assert column(store, Job.status) == ["running"]
    assert set(column(store, Garbage.location)) == {stale.location}
    assert do(store, tasks.finish, current).id == job
    assert do(store, tasks.claim, job, 30) is None


def test_a_lease_expires_unless_it_is_renewed(store):
    kept, lapsed = (do(store, tasks.claim, enqueue(store), -1) for _ in range(2))
    do(store, tasks.renew, [kept], 30)
    assert do(store, tasks.claims, expired_only=True) == [lapsed]
    assert set(do(store, tasks.claims, expired_only=False)) == {kept, lapsed}


def test_lost_attempts_count_towards_the_limit_and_those_put_back_do_not(store):
    job = enqueue(store)
    for _ in range(3):
        do(store, tasks.put_back, do(store, tasks.claim, job, 30))
    do(store, tasks.abandon, do(store, tasks.claim, job, 30), 2)
    assert column(store, Job.status) == ["queued"]
    do(store, tasks.abandon, do(store, tasks.claim, job, 30), 2)
    assert column(store, Job.error)[0]["code"] == "interrupted"
    assert column(store, JobEvent.status) == ["queued", "running"] * 5 + ["failed"]
    assert column(store, Task.id) == []


def test_a_withdrawn_task_frees_its_inputs_and_cannot_finish(store):
    job = enqueue(store, inputs={"ds_1": "outputs/1/main"})
    claim = do(store, tasks.claim, job, 30)
    assert do(store, tasks.readers, "ds_1") == [job]
    do(store, tasks.withdraw, job)
    assert do(store, tasks.readers, "ds_1") == []
    assert do(store, tasks.finish, claim) is None


def test_a_lease_that_is_renewed_at_the_last_moment_is_not_ended(store):
    claim = do(store, tasks.claim, enqueue(store), -1)
    (lapsed,) = do(store, tasks.claims, expired_only=True)
    do(store, tasks.renew, [claim], 30)
    assert not do(store, tasks.expire, lapsed, 3)
    do(store, tasks.renew, [claim], -1)
    assert do(store, tasks.expire, lapsed, 3)
    assert column(store, Job.status) == ["queued"]


def test_discarded_objects_go_and_their_neighbours_stay(store, tmp_path):
    for name in ("main", "0"):
        (tmp_path / "out" / name).mkdir(parents=True)
        (tmp_path / "out" / name / "table").write_text(name)
    store.objects.upload(tmp_path / "out", "outputs/a")
    do(store, tasks.discard, "outputs/a/main")
    store.collect_garbage()
    assert list(store.objects.sizes("outputs/a")) == ["outputs/a/0/table"]
    assert store.objects.read("outputs/a/0/table") == b"0"


def test_no_lease_is_ended_just_after_a_start_or_an_outage(store, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: seconds)
    monkeypatch.setattr(upkeep, "time", clock)
    sweeper = upkeep.Sweeper(store)
    do(store, tasks.claim, enqueue(store), -1)
    for seconds in range(0, 55, 5):
        if seconds == 20:
            with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
                patch.setattr(store.database, "write", lambda: 1 / 0)
                sweeper.sweep()
        else:
            sweeper.sweep()
    assert column(store, Job.status) == ["running"]
    seconds = 55
    sweeper.sweep()
    assert column(store, Job.status) == ["queued"]
