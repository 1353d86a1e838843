"""Clearing up after a worker that is known to be gone."""

import shutil

from sqlalchemy import delete

from coweave_store import tasks
from coweave_store.models import Capacity, Heartbeat
from coweave_store.store import Store


def recover(store: Store) -> None:
    """Give up every attempt at once, without waiting for its lease. Only for a store with no live worker."""
    with store.database.write() as session:
        session.execute(delete(Heartbeat))
        session.execute(delete(Capacity))
        for claim in tasks.claims(session, expired_only=False):
            tasks.abandon(session, claim, store.settings.max_attempts)
    store.broker.purge()
    for folder in store.scratch_dir.glob("task-*"):
        shutil.rmtree(folder, ignore_errors=True)
