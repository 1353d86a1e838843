"""A job's side of its shards, with the worker played by the test."""

import itertools
from types import SimpleNamespace

import pytest

from coweave_analysis.progress import Run
from coweave_analysis.shards import Batch, shardable
from coweave_worker import spreading
from coweave_worker.orders import SHARED, AnyTaker, Close, Offer, ShardOrder, ShardTurn

computed = []


@shardable
def scaled(shared, piece):
    computed.append(piece["number"])
    return {"value": shared["factor"] * piece["number"]}


class Worker:
    """At each turn, another worker takes the last shard. It loses the first one that it takes."""

    def __init__(self, idle=True):
        self.idle, self.heard, self.lent = idle, [], []

    def tell(self, request):
        self.heard.append(type(request))
        if isinstance(request, Offer):
            self.folder, self.waiting = request.folder, list(request.numbers)

    def ask(self, request):
        self.heard.append(type(request))
        if isinstance(request, AnyTaker):
            return self.idle
        self.lent.append(last := self.waiting.pop())
        if len(self.lent) == 1:
            return ShardTurn([], last)
        folder = self.folder / str(last)
        spreading.compute_shard(ShardOrder(self.folder / SHARED, folder, folder))
        return ShardTurn([last], self.waiting.pop(0) if len(self.waiting) % 2 else None)


@pytest.fixture
def spread(monkeypatch):
    def run(worker, folder, n_pieces, seconds_each):
        clock = SimpleNamespace(monotonic=lambda: len(computed) * seconds_each, sleep=lambda _: None)
        monkeypatch.setattr(spreading, "time", clock)
        computed.clear()
        batch, progress = Batch(scaled, {"factor": 3}, [{"number": n} for n in range(n_pieces)], 0), []
        results = Run(executor=spreading.Spreader(folder, worker)).spread(batch, progress.append)
        assert [result["value"] for result in results] == list(range(0, 3 * n_pieces, 3))
        assert sorted(computed) == list(range(n_pieces))
        assert all(a < b for a, b in itertools.pairwise(progress)) and progress[-1] == pytest.approx(1)

    return run


@pytest.mark.parametrize(("n_pieces", "seconds_each"), [(3, 10), (4, 10), (50, 0.1), (5000, 0.05)])
def test_every_piece_is_computed_exactly_once_although_a_shard_is_lost(
    spread, tmp_path, n_pieces, seconds_each
):
    spread(worker := Worker(), tmp_path, n_pieces, seconds_each)
    assert 0 < len(worker.lent) <= 64 and worker.heard[-1] is Close and not list(tmp_path.iterdir())


@pytest.mark.parametrize(("n_pieces", "seconds_each"), [(1, 100), (2, 100), (100, 0.01)])
def test_a_batch_that_is_not_worth_spreading_asks_nothing(spread, tmp_path, n_pieces, seconds_each):
    spread(worker := Worker(), tmp_path, n_pieces, seconds_each)
    assert worker.heard == []


def test_without_an_idle_worker_nothing_is_written(spread, tmp_path):
    spread(worker := Worker(idle=False), tmp_path / "shards", 20, 1)
    assert set(worker.heard) == {AnyTaker} and not (tmp_path / "shards").exists()


def test_a_job_that_cannot_write_its_shards_goes_on_alone(spread, tmp_path):
    (tmp_path / "file").touch()
    spread(worker := Worker(), tmp_path / "file", 20, 1)
    assert worker.heard == [AnyTaker]
