"""What every worker does for the whole service: ending lapsed leases, and deleting what is due."""

import logging
import math
import time

from coweave_store import retention, scheduling, shards, tasks
from coweave_store.broker import WORK
from coweave_store.store import Store

#: How long a facility's job waits for a worker that is large enough, if none is known.
_OVERSIZED_SECONDS = 3600
_PRUNE_SECONDS = 3600

log = logging.getLogger(__name__)


class Sweeper:
    """After an outage every lease looks lapsed. So none is ended before its holder could renew it."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._connected_since = self._swept_at = -math.inf

    def sweep(self) -> None:
        settings, database = self._store.settings, self._store.database
        last, self._swept_at = self._swept_at, -math.inf
        with database.write() as session:
            scheduling.admit_oversized(session, _OVERSIZED_SECONDS if settings.is_facility else 0)
            lapsed = tasks.claims(session, expired_only=True)
        if time.monotonic() - last > settings.lease_seconds / 2:
            self._connected_since = time.monotonic()
        if time.monotonic() - self._connected_since >= settings.lease_seconds:
            self._expire(lapsed)
        self._swept_at = time.monotonic()

    def _expire(self, lapsed: list[tasks.Claim]) -> None:
        with self._store.database.write() as session:
            shards.expire(session)
        for claim in lapsed:
            with self._store.database.write() as session:
                if tasks.expire(session, claim, self._store.settings.max_attempts):
                    log.warning("%s: the lease ran out", claim.id)
            self._store.broker.publish(WORK)


class Housekeeper:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._pruned_at = self._expired_at = -math.inf

    def tidy(self) -> None:
        database, days = self._store.database, self._store.settings.retention_days
        if time.monotonic() - self._pruned_at > _PRUNE_SECONDS:
            self._pruned_at = time.monotonic()
            with database.write() as session:
                retention.prune(session)
        if days and time.monotonic() - self._expired_at > min(_PRUNE_SECONDS, days * retention.DAY / 10):
            with database.write() as session:
                if not retention.expire_records(session, days):  # else there may be more at the next call
                    self._expired_at = time.monotonic()
        self._store.collect_garbage()
