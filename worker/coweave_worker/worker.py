"""The Celery worker: it admits tasks that fit, keeps their leases, and sweeps up after lost attempts."""

import logging
import os
import socket
import threading

from sqlalchemy import delete
from sqlalchemy.orm import Session

from coweave_store import tasks
from coweave_store.broker import HEARTBEAT, WORK
from coweave_store.models import Heartbeat, Lane, Task, now
from coweave_store.store import HEARTBEAT_SECONDS, Store
from coweave_worker.attempts import Attempt

_QUICK_SLOTS = 2

log = logging.getLogger(__name__)


class Worker:
    """Messages only wake the worker. What it has no room for stays in the database and is offered again."""

    def __init__(self, store: Store, stopping: threading.Event) -> None:
        self._store = store
        self._settings = store.settings
        self._stopping = stopping
        self._name = f"{socket.gethostname()}:{os.getpid()}"
        self._slots: dict[Lane, int] = {
            "uploads": _QUICK_SLOTS,
            "small_jobs": _QUICK_SLOTS,
            "large_jobs": self._settings.job_slots,
        }
        self._running: dict[tasks.Claim, Task] = {}
        self._changed = threading.Condition()

    def run(self) -> None:
        """Work until `stopping` is set, then put back what is running."""
        consumer = threading.Thread(target=self._consume, name="celery", daemon=True)
        consumer.start()
        interval = min(HEARTBEAT_SECONDS, self._settings.lease_seconds / 4)
        while not self._stopping.is_set():
            if not consumer.is_alive():
                self._stopping.set()
                raise RuntimeError("Celery's consumer has stopped")
            try:
                self.sweep()
            except Exception:
                log.exception("The sweep failed, and will be tried again")
            self._stopping.wait(interval)
        with self._changed:
            self._changed.wait_for(lambda: not self._running)
        with self._store.database.write() as session:
            session.execute(delete(Heartbeat).where(Heartbeat.worker == self._name))

    def sweep(self) -> None:
        # Renewing comes first, so that a machine that slept does not give up its own attempts.
        with self._store.database.write() as session:
            tasks.renew(session, list(self._running), self._settings.lease_seconds)
            for claim in tasks.claims(session, expired_only=True):
                log.warning("%s: the lease ran out", claim.id)
                tasks.abandon(session, claim, self._settings.max_attempts)
        self._store.broker.publish(HEARTBEAT)
        self._offer()
        self._store.collect_garbage()

    def work(self, task_id: str) -> None:
        with self._changed:
            if not (claim := self._admit(task_id)):
                return
        try:
            self._offer()
            Attempt(self._store, claim, self._stopping).run(
                background=self._running[claim].lane == "large_jobs"
            )
        finally:
            with self._changed:
                del self._running[claim]
                self._changed.notify_all()
        self._offer()

    def _admit(self, task_id: str) -> tasks.Claim | None:
        with self._store.database.write() as session:
            task = next((task for task in self._startable(session) if task.id == task_id), None)
            claim = tasks.claim(session, task_id, self._settings.lease_seconds) if task else None
        if task and claim:
            self._running[claim] = task
        return claim

    def _startable(self, session: Session) -> list[Task]:
        """The tasks that are first in their lane, and for which this worker has a slot and the memory."""
        running = list(self._running.values())
        taken = sum(task.memory_bytes for task in running)

        def fits(task: Task) -> bool:
            has_slot = sum(other.lane == task.lane for other in running) < self._slots[task.lane]
            # A job above the whole limit is let in alone, to fail with the reason and unblock its lane.
            return has_slot and (
                not taken or task.memory_bytes <= max(0, self._settings.memory_limit - taken)
            )

        return [] if self._stopping.is_set() else list(filter(fits, tasks.first_in_line(session)))

    def _offer(self) -> None:
        with self._store.database.read() as session:
            startable = self._startable(session)
        for task in startable:
            self._store.broker.publish(WORK, task.id)

    def _beat(self) -> None:
        with self._store.database.write() as session:
            if not self._stopping.is_set():
                session.merge(Heartbeat(worker=self._name, seen_at=now()))

    def _consume(self) -> None:
        celery = self._store.broker.celery
        celery.set_default()  # the pool's threads look tasks up in the default app

        @celery.task(name=WORK, shared=False)
        def work(task_id: str) -> None:
            self.work(task_id)

        @celery.task(name=HEARTBEAT, shared=False)
        def heartbeat() -> None:
            self._beat()

        celery.WorkController(
            pool="threads",
            # Spare threads answer heartbeats and turn messages down while every slot is taken.
            concurrency=sum(self._slots.values()) + 2,
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
        ).start()
