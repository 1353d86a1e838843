"""The life of a task: enqueue, claim, lease, and end exactly once.

Changes are made inside the caller's transaction. An attempt is named by a random token, and each
change that it makes is conditional on that token, so one that was cancelled or replaced changes nothing.
The job or data set is always locked before its task, so that no two transactions wait for each other.
"""

import secrets
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from sqlalchemy import bindparam, delete, select, update
from sqlalchemy.orm import Session

from coweave_store.clock import database_time
from coweave_store.database import Database
from coweave_store.models import Dataset, Document, Garbage, Job, Lane, Shard, Task, TaskInput, failure, now

_TASK = select(Task.id).where(Task.id == bindparam("id"))
#: A guess at the memory for reading a file: a process, and so much for each byte. Workers correct it.
_READER_BYTES, _PER_FILE_BYTE = 200_000_000, 4


@dataclass(frozen=True)
class Claim:
    """One attempt at a task."""

    id: str
    token: str

    @property
    def location(self) -> str:
        """The object folder for all that this attempt writes."""
        return f"outputs/{self.token}"


def discard(session: Session, location: str) -> None:
    """Give up an object folder. `Store.collect_garbage` deletes it once the transaction has committed."""
    session.add(Garbage(location=location))


def enqueue(
    session: Session, subject: Dataset | Job, lane: Lane, *, inputs: Mapping[str, str], memory_bytes: int = 0
) -> None:
    """Add an upload or job with its task. `inputs` gives the location of each id that it reads."""
    if isinstance(subject, Dataset):
        memory_bytes = _READER_BYTES + _PER_FILE_BYTE * subject.size_bytes
    reads = [TaskInput(input_id=name, location=location) for name, location in inputs.items()]
    task = Task(
        id=subject.id, project_id=subject.project_id, lane=lane, memory_bytes=memory_bytes, inputs=reads
    )
    session.add_all([subject, task])


def claim(session: Session, task_id: str, lease_seconds: float, worker: str | None = None) -> Claim | None:
    """Start an attempt, unless the task is taken or over."""
    subject, task = _lock(session, task_id)
    if not task or task.token:
        return None
    task.token, task.worker = secrets.token_hex(12), worker
    task.attempts, task.lease_until = task.attempts + 1, database_time(session, lease_seconds)
    if isinstance(subject, Job):
        subject.attempts, subject.started_at = task.attempts, now()
        subject.move("running")
    return Claim(task_id, task.token)


def held(session: Session, claim: Claim) -> Task | None:
    """The task, locked, if this is still its current attempt."""
    _, task = _lock(session, claim.id)
    return task if task and task.token == claim.token else None


def claims(session: Session, *, expired_only: bool = False, worker: str | None = None) -> list[Claim]:
    query = select(Task.id, Task.token).where(Task.token.is_not(None))
    if expired_only:
        query = query.where(Task.lease_until < database_time(session))
    if worker:
        query = query.where(Task.worker == worker)
    return [Claim(task_id, token) for task_id, token in session.execute(query.order_by(Task.id)) if token]


def renew(session: Session, claims: Collection[Claim], lease_seconds: float) -> None:
    if claims:
        current = Task.token.in_([claim.token for claim in claims])
        session.execute(update(Task).where(current).values(lease_until=database_time(session, lease_seconds)))


def subject_of(session: Session, task_id: str) -> Dataset | Job:
    return session.get(Dataset, task_id) or session.get_one(Job, task_id)


def finish(session: Session, claim: Claim) -> Dataset | Job | None:
    """End the task and return its subject for the caller to complete, or None if the attempt is stale."""
    if not held(session, claim):
        discard(session, claim.location)
        return None
    return _end(session, claim.id)


def withdraw(session: Session, task_id: str) -> None:
    """End a task from outside, and lock its subject. A running attempt and its shards notice, and stop."""
    _, task = _lock(session, task_id)
    if not task:
        return
    if task.token:
        discard(session, Claim(task_id, task.token).location)
    _end(session, task_id)


def put_back(session: Session, claim: Claim, memory_bytes: int = 0) -> None:
    """Let the task wait again, as if this attempt had not been made, with at least this memory estimate."""
    if task := _release(session, claim):
        task.attempts -= 1
        task.memory_bytes = max(task.memory_bytes, memory_bytes)
        _wait_again(session, task)


def abandon(session: Session, claim: Claim, max_attempts: int, error: Document | None = None) -> None:
    """Count the attempt as lost. The task waits again, or fails with `error` if it has had all attempts."""
    if not (task := _release(session, claim)):
        return
    if task.attempts < max_attempts:
        _wait_again(session, task)
        return
    message = (
        f"The work was interrupted in each of its {task.attempts} attempts, by a crash or a fault in the "
        "service. Submit it again; if that fails too, ask the operator to look at the service's log."
    )
    _end(session, task.id).fail(error or failure("interrupted", message))


def expire(session: Session, claim: Claim, max_attempts: int) -> bool:
    """Abandon an attempt, unless its lease was renewed at the last moment."""
    task = held(session, claim)
    if not (task and task.lease_until and task.lease_until < database_time(session)):
        return False
    abandon(session, claim, max_attempts)
    return True


def is_unfinished(database: Database, task_id: str) -> bool:
    """A look that is cheap enough to poll with, since it needs no session."""
    with database.engine.connect() as connection:
        return connection.scalar(_TASK, {"id": task_id}) is not None


def readers(session: Session, input_id: str) -> list[str]:
    """The unfinished uploads and jobs that read a data set or job."""
    return list(session.scalars(select(TaskInput.task_id).where(TaskInput.input_id == input_id)))


def _lock(session: Session, task_id: str) -> tuple[Dataset | Job | None, Task | None]:
    """Both rows as they are now, even if the session read them before."""
    model: Any = Job if task_id.startswith(f"{Job.id_prefix}_") else Dataset
    session.flush()
    subject = session.get(model, task_id, with_for_update=True, populate_existing=True)
    return subject, session.get(Task, task_id, with_for_update=True, populate_existing=True)


def _release(session: Session, claim: Claim) -> Task | None:
    discard(session, claim.location)
    if not (task := held(session, claim)):
        return None
    session.execute(delete(Shard).where(Shard.task_id == task.id))
    task.token = task.lease_until = task.worker = None
    return task


def _wait_again(session: Session, task: Task) -> None:
    if job := session.get(Job, task.id):
        job.attempts, job.started_at = task.attempts, None
        job.move("queued")


def _end(session: Session, task_id: str) -> Dataset | Job:
    session.execute(delete(Task).where(Task.id == task_id))
    subject = subject_of(session, task_id)
    if isinstance(subject, Dataset):
        discard(session, subject.upload_location)
    return subject
