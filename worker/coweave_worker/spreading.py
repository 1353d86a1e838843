"""The child's side of spreading a job: it works through its pieces, and lets idle workers take some."""

import itertools
import shutil
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from coweave_analysis.shards import Batch, Values, compute_piece, in_turn, load_values, portable, save_values
from coweave_analysis.specs import INTERPRETER_BYTES
from coweave_worker.line import Line
from coweave_worker.orders import SHARED, AnyTaker, Close, NextShard, Offer, ShardOrder, Success

_PIECES, _RESULTS = "pieces.npz", "results.npz"
#: Sending a shard away and back costs a small part of this, and of the time that its bytes take at this rate.
_LEAST_SHARD_SECONDS, _BYTES_PER_SECOND = 0.5, 20e6
_MOST_SHARDS = 64
#: How often a long batch looks for an idle worker, and how often it looks for the last shards' results.
_ASK_SECONDS, _WAIT_SECONDS = 0.25, 0.05


class Spreader:
    """An executor. Nothing is written or sent until a batch has proved long and another worker is idle."""

    def __init__(self, folder: Path, line: Line) -> None:
        self._folders = (folder / str(number) for number in itertools.count())
        self._line = line

    def __call__(self, batch: Batch) -> Iterator[tuple[int, Values]]:
        shares, done, may_ask = batch.shares, 0.0, True
        started = asked = time.monotonic()
        for number, result in in_turn(batch):
            yield number, result
            done += shares[number]
            if not (may_ask and done and time.monotonic() - asked >= _ASK_SECONDS):
                continue
            groups = _group(batch, number + 1, seconds=(time.monotonic() - started) / done)
            if len(groups) > 1 and self._line.ask(AnyTaker(needed := _memory_bytes(batch, groups))):
                folder = next(self._folders)
                if _write(batch, groups, folder):
                    yield from self._share(batch, groups, Offer(folder, range(1, len(groups)), needed))
                    return
                may_ask = False
            asked = time.monotonic()

    def _share(self, batch: Batch, groups: Sequence[range], offer: Offer) -> Iterator[tuple[int, Values]]:
        self._line.tell(offer)
        shared, left = portable(batch.shared), len(groups)
        own: int | None = 0
        while True:
            if own is not None:
                for number in groups[own]:
                    yield number, compute_piece(batch.name, shared, batch.pieces[number])
                left -= 1
            if not left:
                break
            if own is None:
                time.sleep(_WAIT_SECONDS)
            turn = self._line.ask(NextShard())
            for shard in turn.done:
                yield from zip(groups[shard], load_values(offer.folder / str(shard) / _RESULTS), strict=True)
            own, left = turn.own, left - len(turn.done)
        self._line.tell(Close())
        shutil.rmtree(offer.folder)


def compute_shard(order: ShardOrder) -> Success:
    header, shared = load_values(order.shared / _PIECES)
    pieces = load_values(order.pieces / _PIECES)
    save_values([compute_piece(header["function"], shared, p) for p in pieces], order.results / _RESULTS)
    return Success(None, {})


def _group(batch: Batch, first: int, *, seconds: float) -> list[range]:
    """The pieces from `first` on, in runs that are each worth a journey. All of them take `seconds`."""
    shares = batch.shares
    least = _LEAST_SHARD_SECONDS + _array_bytes([batch.shared]) / _BYTES_PER_SECOND
    wanted = max(least / seconds, sum(shares[first:]) / _MOST_SHARDS)
    edges, share = [first], 0.0
    for number in range(first, len(shares)):
        share += shares[number]
        if share >= wanted + _array_bytes([batch.pieces[number]]) / _BYTES_PER_SECOND / seconds:
            edges.append(number + 1)
            share = 0.0
    return list(itertools.starmap(range, itertools.pairwise([*(edges[:-1] or edges), len(shares)])))


def _memory_bytes(batch: Batch, groups: Sequence[range]) -> int:
    largest = max(_array_bytes([batch.pieces[number] for number in group]) for group in groups)
    return INTERPRETER_BYTES + batch.working_bytes + _array_bytes([batch.shared]) + largest


def _array_bytes(items: Sequence[Values]) -> int:
    return sum(getattr(value, "nbytes", 0) for values in items for value in values.values())


def _write(batch: Batch, groups: Sequence[range], folder: Path) -> bool:
    """Save all shards but the first, which the job keeps. A disk with no room for them fails no job."""
    try:
        save_values([{"function": batch.name}, batch.shared], folder / SHARED / _PIECES)
        for shard, group in enumerate(groups[1:], 1):
            save_values([batch.pieces[number] for number in group], folder / str(shard) / _PIECES)
    except OSError:
        shutil.rmtree(folder, ignore_errors=True)
        return False
    return True
