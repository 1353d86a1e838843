"""What a running job tells its caller: stages, progress and warnings."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from coweave_analysis.results import Notice
from coweave_analysis.shards import Batch, Executor, Values, in_turn

#: Called with the share of one stage that is done, from 0 to 1.
Advance = Callable[[float], None]


class Run:
    """Collects a job's warnings and timings, and passes its stage and overall progress to `report`."""

    def __init__(
        self,
        report: Callable[[str, float], None] = lambda stage, fraction: None,
        executor: Executor = in_turn,
    ) -> None:
        self.warnings: list[Notice] = []
        self.timings: dict[str, float] = {}
        self._report = report
        self._executor = executor
        self._done = 0.0
        self._end = 1.0

    def warn(self, code: str, message: str, next_step: str) -> None:
        self.warnings.append(Notice(code, message, next_step))

    def spread(self, batch: Batch, advance: Advance = lambda done: None) -> list[Values]:
        """The result of each piece, in order. In a service, idle workers may compute some of them."""
        results, shares, done = {}, batch.shares, 0.0
        for number, result in self._executor(batch):
            results[number] = result
            done += shares[number]
            advance(min(done, 1.0))
        return [results[number] for number in range(len(shares))]

    @contextmanager
    def portion(self, share: float) -> Iterator[None]:
        """Fit the stages inside the block into `share` of the progress that is left."""
        outer = self._end
        self._end = self._done + share * (outer - self._done)
        yield
        self._done, self._end = self._end, outer

    @contextmanager
    def stage(self, name: str, share: float) -> Iterator[Advance]:
        """Time a stage that takes about `share` of the progress that is left."""
        started = time.perf_counter()
        with self.portion(share):
            start, span = self._done, self._end - self._done
            self._report(name, start)
            yield lambda fraction: self._report(name, start + fraction * span)
        self.timings[name] = self.timings.get(name, 0.0) + time.perf_counter() - started
