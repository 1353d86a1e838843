"""Something that a worker has under way: an attempt at a task, or a shard of another worker's job."""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

from sqlalchemy.orm import Session

from coweave_store.models import Lane
from coweave_store.outages import patiently
from coweave_store.store import Store
from coweave_worker.children import Child
from coweave_worker.orders import Failure, Order

T = TypeVar("T")


@dataclass(frozen=True)
class Host:
    """The worker, as its work sees it."""

    store: Store
    name: str
    #: Equal on two workers if they compute the same numbers.
    build: str
    stopping: threading.Event


@dataclass(frozen=True)
class Dropped:
    """The work is no longer wanted here: it was cancelled or replaced, or the worker is stopping."""


@dataclass(frozen=True)
class Outgrown:
    """The work took more memory than its estimate, and than the worker could spare."""

    used_bytes: int


Verdict = Dropped | Outgrown | Failure


class Work(ABC):
    """One thread runs it. Others measure it and halt it, and never wait for it."""

    def __init__(self, host: Host, lane: Lane, estimate: int) -> None:
        self.lane, self.estimate = lane, estimate
        self.verdict: Verdict | None = None
        self.child: Child | None = None
        self.peak_bytes = 0
        self._host, self._store = host, host.store
        self._halted = threading.Event()
        self._computing_since = 0.0

    @abstractmethod
    def run(self) -> None: ...

    @property
    def reserved_bytes(self) -> int:
        return max(self.estimate, self.peak_bytes)

    @property
    def computing_seconds(self) -> float:
        return time.monotonic() - self._computing_since if self.child else 0.0

    def halt(self, verdict: Verdict) -> None:
        """Kill its process. The first verdict stands."""
        self.verdict = self.verdict or verdict
        self._halted.set()
        if child := self.child:
            child.kill()

    @contextmanager
    def _computing(self, order: Order) -> Iterator[Child]:
        with Child(order, background=self.lane == "large_jobs") as child:
            self._computing_since, self.child = time.monotonic(), child
            try:
                if self.verdict:
                    child.kill()
                yield child
            finally:
                self.child = None

    def _transfer(self, step: Callable[[], T]) -> T:
        """A step that waits out an outage, unless the work is halted."""
        return patiently(step, self._store.settings.outage_seconds, self._halted)

    def _commit(self, change: Callable[[Session], T]) -> T:
        """A transaction that waits out an outage, unless the worker stops."""

        def step() -> T:
            with self._store.database.write() as session:
                return change(session)

        return patiently(step, self._store.settings.outage_seconds, self._host.stopping)
