"""The worker: it starts what is next and fits, keeps its leases, and stops what is no longer wanted."""

import logging
import os
import secrets
import shutil
import socket
import threading
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from sqlalchemy import delete
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

from coweave_store import scheduling, shards, tasks
from coweave_store.broker import HEARTBEAT, HEARTBEAT_SECONDS, WORK
from coweave_store.clock import database_time
from coweave_store.models import Heartbeat
from coweave_store.scheduling import Room
from coweave_store.store import Store
from coweave_worker.attempts import LEAST_DISK_BYTES, Attempt
from coweave_worker.chores import Chore
from coweave_worker.courier import Courier
from coweave_worker.guard import GUARD_SECONDS, enforce_limits
from coweave_worker.helping import Help
from coweave_worker.upkeep import Housekeeper, Sweeper
from coweave_worker.work import Dropped, Host, Work

W = TypeVar("W", bound=Work)

_CANCEL_SECONDS = 0.25
_OUTBOX_SECONDS = 1
#: For each large job that it runs, a worker holds back this long, so that an idler one takes the next.
_DEFERENCE_SECONDS = 0.05

log = logging.getLogger(__name__)


class Worker:
    """Messages only wake it. What it starts, it chooses from the database."""

    def __init__(self, store: Store, stopping: threading.Event, build: str) -> None:
        self._store, self._settings, self._stopping = store, store.settings, stopping
        # In a container, a restarted worker has the same host name and process id.
        self._name = f"{socket.gethostname()}:{os.getpid()}:{secrets.token_hex(3)}"
        self._host = Host(store, self._name, build, stopping)
        self._works: tuple[Work, ...] = ()
        self._changed = threading.Condition()
        self._claim_in_doubt = False
        self._interval = min(HEARTBEAT_SECONDS, self._settings.lease_seconds / 4)
        self._dispatcher = Chore(self._dispatch, self._interval)
        self._courier = Chore(Courier(store, lambda: self._courier.wake()).start_due, _OUTBOX_SECONDS)

    def run(self) -> None:
        """Work until `stopping` is set, then put back what is running."""
        consumer = threading.Thread(target=self._consume, name="celery", daemon=True)
        chores = [
            self._dispatcher,
            self._courier,
            Chore(self._renew, self._interval),
            Chore(self._guard, GUARD_SECONDS),
            Chore(self._drop_unwanted, _CANCEL_SECONDS),
            Chore(Sweeper(self._store).sweep, self._interval),
            Chore(Housekeeper(self._store).tidy, self._interval),
        ]
        for thread in (consumer, *chores):
            thread.start()
        pause = 0.05  # short at first, because a broadcast reaches only those who listen already
        while consumer.is_alive() and not self._stopping.is_set():
            self._store.broker.publish(HEARTBEAT, self._name)
            self._stopping.wait(pause := min(1.5 * pause, self._interval))
        failed = not self._stopping.is_set()
        self._stop(chores)
        if failed:
            raise RuntimeError("Celery's consumer has stopped")

    def _stop(self, chores: list[Chore]) -> None:
        self._stopping.set()
        for work in self._works:
            work.halt(Dropped())
        self._dispatcher.end()
        self._dispatcher.join()
        with self._changed:
            self._changed.wait_for(lambda: not self._works)
        for chore in chores:
            chore.end()
        try:
            with self._store.database.write() as session:
                session.execute(delete(Heartbeat).where(Heartbeat.worker == self._name))
                self._announce(session)
        except Exception:
            log.exception("The worker could not sign off")

    def _room(self) -> Room:
        running = [(work.lane, work.reserved_bytes) for work in self._works]
        return Room(self._settings.memory_limit, self._settings.job_slots, running)

    def _running(self, kind: type[W]) -> list[W]:
        return [work for work in self._works if isinstance(work, kind)]

    def _dispatch(self) -> None:
        if self._claim_in_doubt:
            self._return_unknown_claims()
        while not self._stopping.is_set() and (work := self._take_next()):
            with self._changed:
                self._works += (work,)
            if self._stopping.is_set():
                work.halt(Dropped())
            threading.Thread(target=self._run, args=(work,), daemon=True).start()

    def _take_next(self) -> Work | None:
        room, build, lease = self._room(), self._host.build, self._settings.lease_seconds
        with self._store.database.read() as session:
            if self._disk_is_full() and scheduling.other_workers(session, self._name, lease):
                return None
            line = scheduling.waiting_line(session, room)
            task = scheduling.choose(room, line)
            # Shards get only the room that no waiting task wants.
            helps = not line and bool(shards.offered_to(session, room, self._name, build))
        if helps:
            with self._store.database.write() as session:
                shard = shards.take(session, room, self._name, build, lease)
            return Help(self._host, shard) if shard else None
        if not task:
            return None
        if task.lane == "large_jobs" and self._settings.is_facility:
            self._stopping.wait(_DEFERENCE_SECONDS * min(room.count("large_jobs"), 4))
        self._claim_in_doubt = True
        with self._store.database.write() as session:
            claimed = scheduling.claim_next(session, self._room(), self._name, lease)
        self._claim_in_doubt = False
        return Attempt(self._host, *claimed) if claimed else None

    def _return_unknown_claims(self) -> None:
        """A claim may have been committed although the database never said so."""
        known = {attempt.claim for attempt in self._running(Attempt)}
        with self._store.database.write() as session:
            for claim in tasks.claims(session, worker=self._name):
                if claim not in known:
                    tasks.put_back(session, claim)
        self._claim_in_doubt = False

    def _disk_is_full(self) -> bool:
        return shutil.disk_usage(self._store.scratch_dir).free < LEAST_DISK_BYTES

    def _run(self, work: Work) -> None:
        try:
            work.run()
        except Exception:
            log.exception("An outcome could not be recorded, and is left to its lease")
        finally:
            with self._changed:
                self._works = tuple(other for other in self._works if other is not work)
                self._changed.notify_all()
        self._dispatcher.wake()
        if isinstance(work, Attempt):
            self._courier.wake()
            if self._settings.is_facility:
                self._store.broker.publish(WORK)  # it may have been put back, or have freed a quota

    def _guard(self) -> None:
        enforce_limits(self._works, self._settings)

    def _drop_unwanted(self) -> None:
        attempts, helps = self._running(Attempt), self._running(Help)
        if not (attempts or helps):
            return
        with self._store.database.read() as session:
            claims = tasks.claims(session, worker=self._name) if attempts else []
            locations = shards.under_way(session, self._name) if helps else []
        stale = [attempt for attempt in attempts if attempt.claim not in claims]
        for work in (*stale, *(shard for shard in helps if shard.location not in locations)):
            work.halt(Dropped())

    def _renew(self) -> None:
        lease = self._settings.lease_seconds
        with self._store.database.write() as session:
            tasks.renew(session, [attempt.claim for attempt in self._running(Attempt)], lease)
            shards.renew(session, [shard.location for shard in self._running(Help)], lease)
            self._announce(session)

    def _announce(self, session: Session) -> None:
        room = self._room()
        if self._stopping.is_set() or self._disk_is_full():
            room = replace(room, job_slots=0)
        scheduling.announce(session, self._name, room, self._host.build)

    def _beat(self) -> None:
        # The chores report a database that does not answer.
        with suppress(SQLAlchemyError), self._store.database.write() as session:
            if not self._stopping.is_set():
                session.merge(Heartbeat(worker=self._name, seen_at=database_time(session)))

    def _consume(self) -> None:
        celery = self._store.broker.celery
        celery.set_default()  # the pool's threads look tasks up in the default app

        @celery.task(name=WORK, shared=False)
        def work(*_: str) -> None:
            self._dispatcher.wake()

        @celery.task(name=HEARTBEAT, shared=False)
        def heartbeat(sender: str) -> None:
            if sender == self._name:
                self._beat()

        self._store.broker.consume(threads=2)
