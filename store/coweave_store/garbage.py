"""Deleting stored objects. Any process may do it at any time, and none has to.

Only what a committed transaction gave up is deleted, never what merely looks unused. So a database that
is empty, old or the wrong one cannot make a bucket lose its contents.
"""

import time
from collections.abc import Collection
from datetime import timedelta

from sqlalchemy import delete, func, or_, select, update
from sqlalchemy.orm import Session

from coweave_store.database import Database
from coweave_store.models import Dataset, Garbage, Job, now
from coweave_store.objects import Objects

#: A backup holds this lock, and nothing is deleted meanwhile.
LOCK = "objects"
#: A process that has not yet learnt that its work was given up can go on writing, and then be killed. So
#: each location is deleted a second time, this much later.
_SECOND_PASS = timedelta(hours=24)
_BATCH, _BATCH_SECONDS = 500, 3


def collect(database: Database, objects: Objects) -> None:
    """Delete for a few seconds at most, the newly given up first."""
    due = select(Garbage).where(or_(Garbage.again_at.is_(None), Garbage.again_at < now()))
    with database.read() as session:
        entries = session.scalars(
            due.order_by(Garbage.again_at.nulls_first(), Garbage.id).limit(_BATCH)
        ).all()
        if not entries:
            return
        kept = _holding_results(session, {entry.location for entry in entries})
    deadline, done = time.monotonic() + _BATCH_SECONDS, []
    with database.lock(LOCK, shared=True) as free:
        for entry in entries:
            if not free or time.monotonic() > deadline:
                break
            if entry.location not in kept:
                objects.delete(entry.location)
            done.append(entry)
    over = [entry.id for entry in done if entry.again_at or entry.location in kept]
    with database.write() as session:
        # Rows that another collector holds are left to it, so that the two cannot deadlock.
        ours = select(Garbage.id).where(Garbage.id.in_([entry.id for entry in done]))
        ids = set(session.scalars(ours.with_for_update(skip_locked=True)))
        session.execute(delete(Garbage).where(Garbage.id.in_(ids & set(over))))
        session.execute(update(Garbage).where(Garbage.id.in_(ids)).values(again_at=now() + _SECOND_PASS))


def _holding_results(session: Session, locations: Collection[str]) -> set[str]:
    """An attempt whose commit succeeded unheard takes itself for stale, and gives up its folder."""
    found: set[str] = set()
    folders = [f"{name}/" for name in locations if name.startswith("outputs/") and name.count("/") == 1]
    for length in set(map(len, folders)):
        for model in (Dataset, Job):
            start = func.substr(model.location, 1, length)
            found.update(name[:-1] for name in session.scalars(select(start).where(start.in_(folders))))
    return found


def locations_in_use(session: Session) -> dict[str, int]:
    """All that rows name, with their bytes: data sets, results, and uploads that wait to be read."""
    waiting = session.scalars(select(Dataset).filter_by(status="processing"))
    sizes = {dataset.upload_location: dataset.size_bytes for dataset in waiting}
    for model in (Dataset, Job):
        rows = session.execute(select(model.location, model.stored_bytes))
        sizes |= {location: size for location, size in rows if location}
    return dict(sorted(sizes.items()))
