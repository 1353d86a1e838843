"""Which task a worker starts next.

Projects take turns in each lane, and each project's tasks go oldest first. Workers choose one at a time,
so that turns and quotas hold however many of them there are.
"""

import heapq
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

from sqlalchemy import ColumnElement, func, or_, select, update
from sqlalchemy.orm import Session

from coweave_store import tasks
from coweave_store.clock import database_time
from coweave_store.models import Capacity, Job, Lane, Project, Task, Turn
from coweave_store.settings import Settings

#: For each of uploads and small jobs.
QUICK_SLOTS = 2
#: Several large jobs together leave this much memory to quick work, or a quarter if that is less.
_QUICK_RESERVE_BYTES = 1_000_000_000
_CHOOSING_LOCK = 0x636F7765_61766501


@dataclass(frozen=True)
class Room:
    """A worker's size, and the lane and memory of all that it has under way."""

    memory_bytes: int
    job_slots: int
    running: Sequence[tuple[Lane, int]] = ()

    @property
    def free_bytes(self) -> int:
        return self.memory_bytes - sum(size for _, size in self.running)

    def count(self, lane: Lane) -> int:
        return sum(other == lane for other, _ in self.running)

    def has_slot(self, lane: Lane) -> bool:
        return self.count(lane) < (self.job_slots if lane == "large_jobs" else QUICK_SLOTS)

    def fits(self, lane: Lane, size: int) -> bool:
        return size <= self.free_bytes and not self.must_outwait_large_jobs(lane, size)

    def must_outwait_large_jobs(self, lane: Lane, size: int) -> bool:
        large = [taken for other, taken in self.running if other == "large_jobs"]
        reserve = min(_QUICK_RESERVE_BYTES, self.memory_bytes // 4) if lane == "large_jobs" else 0
        return bool(large) and sum(large) + size > self.memory_bytes - reserve


def choose(room: Room, line: Sequence[Task]) -> Task | None:
    """The first task of `line` that fits, unless it would delay an earlier one that waits for memory."""
    someone_waits = False
    for task in line:
        if task.lane == "large_jobs" and someone_waits:
            continue
        if room.fits(task.lane, task.memory_bytes):
            return task
        if not room.must_outwait_large_jobs(task.lane, task.memory_bytes):
            return None  # only quick work is in its way, and that is left to drain
        someone_waits = True
    return None


def waiting_line(session: Session, room: Room) -> list[Task]:
    """In a fair order, the next tasks that the worker has a slot for and is large enough for."""
    lanes = [lane for lane in get_args(Lane) if room.has_slot(lane)]

    def oldest_within(size: int) -> ColumnElement[bool]:
        waiting = select(func.min(Task.id)).where(Task.token.is_(None), Task.lane.in_(lanes))
        return Task.id.in_(waiting.where(Task.memory_bytes <= size).group_by(Task.project_id, Task.lane))

    heads = session.execute(
        select(Task, Project.max_running_jobs, func.coalesce(Turn.number, 0))
        .join(Project, Project.id == Task.project_id)
        .outerjoin(Turn, (Turn.project_id == Task.project_id) & (Turn.lane == Task.lane))
        .where(or_(oldest_within(room.memory_bytes), oldest_within(room.free_bytes)))
    ).all()
    if not heads:
        return []
    running = Counter(
        map(tuple, session.execute(select(Task.project_id, Task.lane).where(Task.token.is_not(None))))
    )
    by_lane: dict[Lane, list[Task]] = {lane: [] for lane in lanes}
    for task, quota, _ in sorted(heads, key=lambda h: (running[h[0].project_id, h[0].lane], h[2], h[0].id)):
        jobs = running[task.project_id, "small_jobs"] + running[task.project_id, "large_jobs"]
        if task.lane == "uploads" or quota is None or jobs < quota:
            by_lane[task.lane].append(task)
    # Between lanes the older goes first. After its prefix, an id sorts by time.
    return list(heapq.merge(*by_lane.values(), key=lambda task: task.id.partition("_")[2]))


def claim_next(
    session: Session, room: Room, worker: str, lease_seconds: float
) -> tuple[tasks.Claim, Task] | None:
    if session.get_bind().dialect.name == "postgresql":
        session.execute(select(func.pg_advisory_xact_lock(_CHOOSING_LOCK)))
    while task := choose(room, waiting_line(session, room)):
        if claim := tasks.claim(session, task.id, lease_seconds, worker):  # unless it was just cancelled
            latest = session.scalar(select(func.max(Turn.number))) or 0
            session.merge(Turn(project_id=task.project_id, lane=task.lane, number=latest + 1))
            return claim, task
    return None


def announce(session: Session, worker: str, room: Room, build: str) -> None:
    size = {"memory_bytes": room.memory_bytes, "job_slots": room.job_slots}
    session.merge(Capacity(worker=worker, build=build, seen_at=database_time(session), **size))


def other_workers(session: Session, worker: str, lease_seconds: float) -> list[Capacity]:
    """Those that are alive and take work."""
    alive = Capacity.seen_at > database_time(session, -lease_seconds)
    return list(
        session.scalars(select(Capacity).where(alive, Capacity.worker != worker, Capacity.job_slots > 0))
    )


def job_memory_limit(session: Session, settings: Settings) -> int:
    """The most that one job may need: the size of the largest known worker, or a larger one that is set."""
    largest = _largest_worker(session) if settings.is_facility else None
    if largest and "memory_limit_gb" not in settings.model_fields_set:
        return largest
    return max(largest or 0, settings.memory_limit)


def admit_oversized(session: Session, grace_seconds: float) -> None:
    """Give the largest worker what no worker is large enough for.

    An upload's estimate is only a guess. A job first waits for a larger worker, then fails with the reason.
    """
    if not (largest := _largest_worker(session)):
        return
    overdue = select(Job.id).where(
        Job.id == Task.id, Job.created_at <= database_time(session, -grace_seconds)
    )
    oversized = select(Task.id).where(
        Task.memory_bytes > largest, (Task.lane == "uploads") | overdue.exists()
    )
    chosen = Task.id.in_(oversized.with_for_update(skip_locked=True).correlate(None))
    session.execute(update(Task).where(chosen).values(memory_bytes=largest))


def _largest_worker(session: Session) -> int | None:
    return session.scalar(select(func.max(Capacity.memory_bytes)))
