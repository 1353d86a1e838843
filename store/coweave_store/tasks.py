"""The life of a task: enqueue, claim, lease, and end exactly once.

Changes are made inside the caller's transaction. An attempt is named by a random token, and each
change that it makes is conditional on that token, so one that was cancelled or replaced changes nothing.
"""

import secrets
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import bindparam, delete, func, select, update
from sqlalchemy.orm import Session

from coweave_store.database import Database
from coweave_store.models import Dataset, Garbage, Job, Lane, Task, TaskInput, failure, now

_TASK = select(Task.id).where(Task.id == bindparam("id"))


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
    session.merge(Garbage(location=location))


def enqueue(
    session: Session, subject: Dataset | Job, lane: Lane, *, inputs: Mapping[str, str], memory_bytes: int = 0
) -> None:
    """Add an upload or job with its task. `inputs` gives the location of each id that it reads."""
    reads = [TaskInput(input_id=name, location=location) for name, location in inputs.items()]
    task = Task(
        id=subject.id, project_id=subject.project_id, lane=lane, memory_bytes=memory_bytes, inputs=reads
    )
    session.add_all([subject, task])


def first_in_line(session: Session) -> list[Task]:
    """The oldest waiting task of each lane."""
    oldest = select(func.min(Task.id)).where(Task.token.is_(None)).group_by(Task.lane)
    return list(session.scalars(select(Task).where(Task.id.in_(oldest)).order_by(Task.id)))


def claim(session: Session, task_id: str, lease_seconds: float) -> Claim | None:
    """Start an attempt, unless the task is taken or over."""
    token = secrets.token_hex(12)
    attempts = session.scalar(
        update(Task)
        .where(Task.id == task_id, Task.token.is_(None))
        .values(token=token, attempts=Task.attempts + 1, lease_until=now() + timedelta(seconds=lease_seconds))
        .returning(Task.attempts)
    )
    if attempts is None:
        return None
    if job := session.get(Job, task_id):
        job.attempts, job.started_at = attempts, now()
        job.move("running")
    return Claim(task_id, token)


def held(session: Session, claim: Claim) -> Task | None:
    """The task, locked, if this is still its current attempt."""
    return session.scalar(
        select(Task).where(Task.id == claim.id, Task.token == claim.token).with_for_update()
    )


def renew(session: Session, claims: Collection[Claim], lease_seconds: float) -> None:
    current = Task.token.in_([claim.token for claim in claims])
    session.execute(update(Task).where(current).values(lease_until=now() + timedelta(seconds=lease_seconds)))


def claims(session: Session, *, expired_only: bool) -> list[Claim]:
    query = select(Task.id, Task.token).where(Task.token.is_not(None))
    if expired_only:
        query = query.where(Task.lease_until < now())
    return [Claim(task_id, token) for task_id, token in session.execute(query) if token]


def subject_of(session: Session, task_id: str) -> Dataset | Job:
    return session.get(Dataset, task_id) or session.get_one(Job, task_id)


def finish(session: Session, claim: Claim) -> Dataset | Job | None:
    """End the task and return its subject for the caller to complete, or None if the attempt is stale."""
    if not held(session, claim):
        discard(session, claim.location)
        return None
    return _end(session, claim.id)


def withdraw(session: Session, task_id: str) -> None:
    """End a task from outside. A running attempt notices, and stops."""
    if task := session.get(Task, task_id, with_for_update=True):
        if task.token:
            discard(session, Claim(task_id, task.token).location)
        _end(session, task_id)


def put_back(session: Session, claim: Claim) -> None:
    """Let the task wait again, as if this attempt had not been made."""
    if task := _release(session, claim):
        task.attempts -= 1
        _wait_again(session, task)


def abandon(session: Session, claim: Claim, max_attempts: int) -> None:
    """Count the attempt as lost. The task waits again, or fails if it has had all its attempts."""
    if not (task := _release(session, claim)):
        return
    if task.attempts < max_attempts:
        _wait_again(session, task)
        return
    message = (
        f"The work was interrupted in each of its {task.attempts} attempts, by a crash or a fault in the "
        "service. Submit it again; if that fails too, ask the operator to look at the service's log."
    )
    _end(session, task.id).fail(failure("interrupted", message))


def is_unfinished(database: Database, task_id: str) -> bool:
    """A look that is cheap enough to poll with, since it needs no session."""
    with database.engine.connect() as connection:
        return connection.scalar(_TASK, {"id": task_id}) is not None


def readers(session: Session, input_id: str) -> list[str]:
    """The unfinished uploads and jobs that read a data set or job."""
    return list(session.scalars(select(TaskInput.task_id).where(TaskInput.input_id == input_id)))


def _release(session: Session, claim: Claim) -> Task | None:
    discard(session, claim.location)
    if task := held(session, claim):
        task.token = task.lease_until = None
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
