"""Two workers of different sizes, each with one slot for large jobs."""

import contextlib
import time

import psutil
import pytest
from pandas.testing import assert_frame_equal
from sqlalchemy import select, update

from coweave_analysis.kinds import parse_spec, run_job
from coweave_analysis.local import read_inputs
from coweave_store import scheduling
from coweave_store.models import Heartbeat, JobEvent, Shard, Task, now
from tests.deployments import Node, run_service
from tests.serving import PATIENCE, Uploaded, eventually, is_gone, paused, simulate, stored_files
from tests.store.queueing import column, do
from tests.worker.test_limits import upload, zeros

SETTINGS = {"COWEAVE_JOB_SLOTS": "1", "OPENBLAS_NUM_THREADS": "1"}


@pytest.fixture(scope="module")
def pair(servers, tmp_path_factory):
    folder, variables = tmp_path_factory.mktemp("pair"), servers.new_settings() | SETTINGS
    with run_service(folder, variables | {"COWEAVE_MEMORY_LIMIT_GB": "0.5"}) as service:
        large = Node("worker", folder / "large", variables | {"COWEAVE_MEMORY_LIMIT_GB": "4"}, service.log)
        try:
            service.workers += (large,)
            frame, traits = simulate(n_features=1500, n_samples=200)
            # Tied to all three modules, so that each has its mediation.
            traits["sick"] = (frame.mean() > frame.mean().median()).map({True: "yes", False: "no"}).to_numpy()
            ids = service.client.upload(frame, "matrix").id, service.client.upload(traits, "samples").id
            service.study = Uploaded(frame, traits, *ids)
            eventually(lambda: len(column(service.store, Heartbeat.worker)) == 2)
            yield service
        finally:
            large.stop()


def submit(pair, resamples=1000):
    return pair.client.submit(pair.study.spec("causal_wgcna", phenotype="sick", resamples=resamples))


def children_of(worker_name):
    """The processes that compute for a worker: the children of its fork server."""
    worker = psutil.Process(int(worker_name.split(":")[1]))
    return [child for server in worker.children() for child in server.children() if not is_gone(child)]


def shard_under_way(pair):
    """The shard that the idle worker has taken, and its process."""

    def look():
        taken = [shard for shard in column(pair.store, Shard) if shard.worker and not shard.done]
        return taken and (children := children_of(taken[0].worker)) and (taken[0], children[0])

    return eventually(look)


def lent(pair, job):
    """How many of a job's shards the other worker computed."""
    line = f"{job.id}: other workers computed "
    return int(pair.log.read_text().split(line)[1].split()[0]) if line in pair.log.read_text() else 0


@pytest.fixture(scope="module")
def expected(pair, tmp_path_factory):
    """The mediation table from the library."""
    folder = tmp_path_factory.mktemp("library")
    pair.study.frame.to_csv(folder / "matrix.csv")
    pair.study.traits.to_csv(folder / "samples.csv")
    spec = parse_spec(
        pair.study.spec("causal_wgcna", phenotype="sick", matrix="matrix.csv", samples="samples.csv")
    )
    return run_job(spec, read_inputs(spec, folder, {}).inputs).tables["mediation"].frame


def assert_same(job, expected):
    numbers = expected.filter(regex="_(nie|nde)|penalised_share").reset_index(drop=True)
    assert numbers.shape == (1500, 13)
    assert_frame_equal(job.table("mediation")[numbers.columns], numbers, check_exact=True)


def test_a_spread_job_gives_the_librarys_numbers_and_leaves_nothing_behind(pair, expected):
    job = submit(pair).wait(timeout=PATIENCE)
    assert lent(pair, job) > 0
    assert_same(job, expected)
    with pair.store.database.read() as session:
        progress = session.scalars(
            select(JobEvent.progress).filter_by(job_id=job.id).order_by(JobEvent.id)
        ).all()
    assert progress == sorted(progress) and progress[-1] == 1
    eventually(lambda: not any("shards" in key for key in stored_files(pair)))


def test_a_killed_shard_is_computed_again_and_the_job_goes_on(pair, expected):
    job = submit(pair)
    _, child = shard_under_way(pair)
    child.kill()
    assert job.wait(timeout=PATIENCE).attempts == 1
    assert_same(job, expected)


def test_cancel_stops_the_job_and_its_shards_within_two_seconds(pair):
    job = submit(pair, 5000)
    _, helping = shard_under_way(pair)
    (own,) = children_of(column(pair.store, Task.worker)[0])
    with paused(helping), paused(own):
        job.cancel()
        cancelled = time.monotonic()
        eventually(lambda: is_gone(helping) and is_gone(own))
        assert time.monotonic() - cancelled < 2
    eventually(lambda: not any("shards" in key for key in stored_files(pair)))


def test_jobs_that_fill_every_slot_finish_by_themselves(pair, expected):
    jobs = [submit(pair), submit(pair)]
    eventually(lambda: len(set(column(pair.store, Task.worker)) - {None}) == 2)
    for job in jobs:
        assert_same(job.wait(timeout=PATIENCE), expected)


def test_a_small_job_is_not_spread(pair):
    job = submit(pair, 20).wait(timeout=PATIENCE)
    assert f"{job.id}: other workers" not in pair.log.read_text()


def test_what_outgrows_the_small_worker_moves_to_the_large_one(pair):
    large = psutil.Process(pair.workers[1].process.pid)
    content = zeros(12_000, 4_000)
    with contextlib.ExitStack() as stack:
        # While the choosing is locked, the large worker cannot be frozen in the midst of it.
        with pair.store.database.write() as session:
            scheduling.claim_next(session, scheduling.Room(0, 0), "test", 1)
            stack.enter_context(paused(large))
        matrix = upload(pair, content)
        eventually(lambda: f"{matrix.id}: outgrew" in pair.log.read_text())
    assert matrix.wait(timeout=PATIENCE).n_features == 12_000
    matrix.delete()


def test_a_job_outlives_the_worker_that_helps_it(pair, expected):
    """The last test here, since it leaves one worker."""
    job = submit(pair)
    shard, _ = shard_under_way(pair)
    next(node for node in pair.workers if f":{node.process.pid}:" in shard.worker).kill()
    # As if the lease had run out already.
    do(pair.store, lambda session: session.execute(update(Shard).values(lease_until=now())))
    assert job.wait(timeout=PATIENCE).attempts == 1
    assert_same(job, expected)
