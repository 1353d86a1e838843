"""Shards: pieces of a running job, on offer to idle workers.

The job's own process takes its shards back from the first on, and other workers take them from the last. One
that is lost or fails elsewhere loses its row, and so falls to the job, which therefore never depends on a
free slot anywhere.
"""

from collections.abc import Collection, Sequence

from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from coweave_store import scheduling, tasks
from coweave_store.clock import database_time
from coweave_store.models import Shard, Task
from coweave_store.scheduling import Room

_UNDER_WAY = Shard.worker.is_not(None) & ~Shard.done


def shared_location(location: str) -> str:
    """The object folder for what a shard has in common with the others of its batch."""
    return f"{location.rpartition('/')[0]}/shared"


def result_location(location: str) -> str:
    return f"{location}-result"


def has_taker(session: Session, worker: str, build: str, memory_bytes: int, lease_seconds: float) -> bool:
    """Whether another worker could start a shard of this size now."""
    others = [o for o in scheduling.other_workers(session, worker, lease_seconds) if o.build == build]
    if not others:
        return False
    busy = session.execute(
        select(Task.worker, Task.lane, Task.memory_bytes).where(Task.token.is_not(None))
    ).all()
    rooms = (
        Room(
            other.memory_bytes,
            other.job_slots,
            [(lane, size) for by, lane, size in busy if by == other.worker],
        )
        for other in others
    )
    return any(room.has_slot("large_jobs") and room.fits("large_jobs", memory_bytes) for room in rooms)


def offer(
    session: Session, claim: tasks.Claim, locations: Sequence[str], build: str, memory_bytes: int
) -> None:
    if tasks.held(session, claim):
        session.add_all(
            Shard(location=location, task_id=claim.id, build=build, memory_bytes=memory_bytes)
            for location in locations
        )


def take(session: Session, room: Room, worker: str, build: str, lease_seconds: float) -> Shard | None:
    """Start a shard of another worker's job."""
    for shard in offered_to(session, room, worker, build):
        untaken = update(Shard).where(Shard.location == shard.location, Shard.worker.is_(None))
        lease = untaken.values(worker=worker, lease_until=database_time(session, lease_seconds))
        if session.scalar(lease.returning(Shard.location)):
            return shard
    return None


def offered_to(session: Session, room: Room, worker: str, build: str) -> list[Shard]:
    """The shards that fit, those of the oldest job first. A job's own worker has its cores in use already."""
    if not room.has_slot("large_jobs"):
        return []
    waiting = (
        select(Shard).join(Task).where(Shard.worker.is_(None), Shard.build == build, Task.worker != worker)
    )
    found = session.scalars(waiting.order_by(Shard.task_id, Shard.location.desc()))
    return [shard for shard in found if room.fits("large_jobs", shard.memory_bytes)]


def take_back(session: Session, task_id: str, outstanding: Sequence[str]) -> tuple[list[str], str | None]:
    """Of a job's outstanding shards, those that others have done, and the next for the job itself."""
    rows = {row.location: row for row in session.scalars(select(Shard).where(Shard.task_id == task_id))}
    done = [location for location in outstanding if location in rows and rows[location].done]
    for location in outstanding:
        if location not in rows:
            return done, location
        untaken = delete(Shard).where(Shard.location == location, Shard.worker.is_(None))
        if rows[location].worker is None and session.scalar(untaken.returning(Shard.location)):
            return done, location
    return done, None


def complete(session: Session, location: str, worker: str) -> None:
    own = update(Shard).where(Shard.location == location, Shard.worker == worker)
    if not session.scalar(own.values(done=True).returning(Shard.location)):
        tasks.discard(session, result_location(location))


def give_up(session: Session, location: str) -> None:
    session.execute(delete(Shard).where(Shard.location == location))
    tasks.discard(session, result_location(location))


def close(session: Session, task_id: str, location: str) -> None:
    """Forget the shards in an object folder, and their files."""
    session.execute(delete(Shard).where(Shard.task_id == task_id, Shard.location.like(f"{location}/%")))
    tasks.discard(session, location)


def under_way(session: Session, worker: str) -> list[str]:
    return list(session.scalars(select(Shard.location).where(_UNDER_WAY, Shard.worker == worker)))


def renew(session: Session, locations: Collection[str], lease_seconds: float) -> None:
    if locations:
        own = update(Shard).where(Shard.location.in_(locations))
        session.execute(own.values(lease_until=database_time(session, lease_seconds)))


def expire(session: Session) -> None:
    session.execute(delete(Shard).where(_UNDER_WAY, Shard.lease_until < database_time(session)))
