from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from coweave_store import scheduling, shards, tasks
from coweave_store.models import Job, Shard, Task
from coweave_store.scheduling import Room
from tests.store.queueing import GB, add_project, column, do, enqueue, succeed

IDLE = Room(10 * GB, 2)


def start(store, room=IDLE, worker="one"):
    claimed = do(store, scheduling.claim_next, room, worker, 30)
    return claimed and claimed[0]


def run_one(store, room=IDLE):
    succeed(store, claim := start(store, room))
    return claim.id


@pytest.mark.parametrize(
    ("running", "line", "chosen"),
    [
        pytest.param([], [("large_jobs", 10)], 0, id="a lone job may take all"),
        pytest.param([("large_jobs", 5)], [("large_jobs", 4)], 0, id="two share"),
        pytest.param([("large_jobs", 5)], [("large_jobs", 4.5)], None, id="but leave room for quick work"),
        pytest.param([("uploads", 4)], [("large_jobs", 7)], None, id="uploads count"),
        pytest.param([("large_jobs", 5)], [("large_jobs", 8), ("large_jobs", 1)], None, id="no overtaking"),
        pytest.param(
            [("large_jobs", 5)], [("large_jobs", 8), ("small_jobs", 0.5)], 1, id="quick work passes"
        ),
        pytest.param([("large_jobs", 5)], [("uploads", 8), ("uploads", 0.3)], 1, id="a small upload passes"),
        pytest.param([("small_jobs", 0.5)], [("large_jobs", 9.8), ("small_jobs", 0.3)], None, id="drains"),
    ],
)
def test_what_a_worker_of_10_gb_chooses(running, line, chosen):
    room = Room(10 * GB, 2, [(lane, int(gb * GB)) for lane, gb in running])
    waiting = [Task(lane=lane, memory_bytes=int(gb * GB)) for lane, gb in line]
    assert scheduling.choose(room, waiting) is (None if chosen is None else waiting[chosen])


def test_projects_take_turns_and_each_is_served_in_order(store):
    busy, quiet = add_project(store), add_project(store)
    backlog = [enqueue(store, project=busy) for _ in range(4)]
    assert run_one(store) == backlog[0]
    late = [enqueue(store, project=quiet) for _ in range(2)]
    assert [run_one(store) for _ in range(5)] == [late[0], backlog[1], late[1], *backlog[2:]]
    assert start(store) is None


def test_a_project_with_long_jobs_running_yields_to_one_with_short_ones(store):
    slow, quick = add_project(store), add_project(store)
    for project in (slow, slow, quick, quick):
        last = enqueue(store, project=project)
    start(store)
    run_one(store)
    assert run_one(store) == last


def test_quick_work_starts_while_every_large_slot_is_taken(store):
    _, small, upload = (enqueue(store, lane) for lane in ("large_jobs", "small_jobs", "uploads"))
    full = Room(10 * GB, 2, [("large_jobs", GB)] * 2)
    assert [start(store, full).id, start(store, full).id, start(store, full)] == [small, upload, None]


def test_quotas_hold_when_many_workers_claim_at_once(store):
    quotas = {add_project(store, max_running_jobs=quota): quota for quota in (1, 3)}
    for project in quotas:
        for lane in ("large_jobs", "small_jobs") * 3:
            enqueue(store, lane, project=project)
    upload = enqueue(store, "uploads", project=min(quotas))
    with ThreadPoolExecutor(8) as pool:
        claims = list(filter(None, pool.map(lambda number: start(store, worker=str(number)), range(24))))
    with store.database.read() as session:
        assert Counter(job.project_id for job in session.query(Job).filter_by(status="running")) == quotas
    assert upload in {claim.id for claim in claims} and len(claims) == 5
    succeed(store, next(claim for claim in claims if claim.id != upload))
    assert start(store) and not start(store)


def test_a_job_too_large_for_this_worker_is_left_for_a_larger_one_and_blocks_nothing(store):
    huge, usual, file = enqueue(store, gb=50), enqueue(store, gb=1), enqueue(store, "uploads", gb=5)
    assert [start(store).id, start(store)] == [usual, None]
    assert [start(store, Room(64 * GB, 2)).id for _ in range(2)] == [huge, file]


def test_a_stream_of_small_jobs_does_not_starve_a_large_one(store):
    large, other = enqueue(store, gb=9.8), add_project(store)
    enqueue(store, "small_jobs", gb=0.3, project=other)
    assert start(store, Room(10 * GB, 2, [("small_jobs", GB // 2)])) is None
    assert start(store).id == large


def test_what_no_known_worker_can_hold_goes_to_the_largest_in_the_end(store):
    job, file = enqueue(store, gb=50), enqueue(store, "uploads", gb=5)
    do(store, scheduling.admit_oversized, 0)
    assert start(store) is None
    do(store, scheduling.announce, "one", IDLE, "build")
    do(store, scheduling.admit_oversized, 3600)
    assert [start(store).id, start(store)] == [file, None]
    do(store, scheduling.admit_oversized, -5)
    assert start(store).id == job


def test_a_facility_accepts_jobs_up_to_the_size_of_its_largest_worker(store):
    assert do(store, scheduling.job_memory_limit, store.settings) == store.settings.memory_limit
    for name, gb in (("small", 1), ("large", 5000)):
        do(store, scheduling.announce, name, Room(gb * GB, 2), "build")
    expected = 5000 * GB if store.settings.is_facility else store.settings.memory_limit
    assert do(store, scheduling.job_memory_limit, store.settings) == expected


@pytest.fixture
def offered(store):
    """A job that runs on worker "one", and the locations of the four shards that it offers."""
    enqueue(store)
    claim = start(store)
    locations = [f"{claim.location}/shards-0/{number}" for number in range(4)]
    do(store, shards.offer, claim, locations, "build", GB)
    return claim, locations


def take(store, worker="two", room=IDLE, build="build", lease=30):
    shard = do(store, shards.take, room, worker, build, lease)
    return shard and shard.location


def test_a_job_and_its_helpers_work_from_opposite_ends(store, offered):
    claim, (first, second, third, fourth) = offered
    assert [take(store), take(store)] == [fourth, third]
    do(store, shards.complete, fourth, "two")
    assert do(store, shards.take_back, claim.id, [first, second, third, fourth]) == ([fourth], first)
    assert do(store, shards.take_back, claim.id, [second, third]) == ([], second)
    assert do(store, shards.take_back, claim.id, [third]) == ([], None)
    assert take(store) is None


def test_each_shard_is_taken_once(store, offered):
    claim, locations = offered
    with ThreadPoolExecutor(8) as pool:
        helped = [pool.submit(take, store, f"helper {number}") for number in range(7)]
        _, own = do(store, shards.take_back, claim.id, locations)
    assert sorted(filter(None, [own, *(future.result() for future in helped)])) == locations


def test_only_a_lost_shard_falls_back_to_the_job(store, offered):
    claim, _ = offered
    lost, done, alive = take(store, lease=-1), take(store, lease=-1), take(store)
    do(store, shards.complete, done, "two")
    do(store, shards.expire)
    do(store, shards.complete, lost, "two")
    assert do(store, shards.take_back, claim.id, [alive, done, lost]) == ([done], lost)
    assert do(store, shards.under_way, "two") == [alive]


def test_shards_go_only_to_another_worker_of_the_same_build_with_room(store, offered):
    def has_taker():
        return do(store, shards.has_taker, "one", "build", GB, 30)

    busy = Room(10 * GB, 1, [("large_jobs", GB)])
    assert not any([take(store, "one"), take(store, build="newer"), take(store, room=busy)])
    assert not take(store, room=Room(GB // 2, 2))
    do(store, scheduling.announce, "one", IDLE, "build")
    do(store, scheduling.announce, "newer", IDLE, "newer")
    assert not has_taker()
    do(store, scheduling.announce, "two", Room(10 * GB, 1), "build")
    assert has_taker()
    enqueue(store)
    start(store, worker="two")
    assert not has_taker()


@pytest.mark.parametrize("end", [lambda session, claim: tasks.withdraw(session, claim.id), tasks.put_back])
def test_shards_end_with_the_attempt_that_offered_them(store, offered, end):
    claim, locations = offered
    take(store)
    do(store, end, claim)
    do(store, shards.offer, claim, locations, "build", GB)
    assert column(store, Shard.location) == []
