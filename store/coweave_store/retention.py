"""Deleting what has grown old. Any number of workers may do this at once."""

from typing import Any

from sqlalchemy import ColumnElement, delete, select
from sqlalchemy.orm import Session

from coweave_store import audit, tasks
from coweave_store.clock import database_time
from coweave_store.models import Capacity, Dataset, Heartbeat, Job, JobEvent, Project, TaskInput, Turn

DAY = 86_400
_BATCH = 200
_RETENTION = audit.Actor("retention", "retention")


def expire_records(session: Session, days: float) -> int:
    """Delete some of the jobs that ended, and data sets that were made, over `days` ago. Returns how many.

    Shared data sets stay, and so does whatever an unfinished job or upload reads.
    """
    cutoff = database_time(session, -days * DAY)
    old_datasets = (Dataset.created_at < cutoff) & (Dataset.status != "processing") & ~Dataset.shared
    return _expire(session, Job, Job.finished_at < cutoff) + _expire(session, Dataset, old_datasets)


def _expire(session: Session, model: type[Dataset | Job], is_old: ColumnElement[bool]) -> int:
    unread = ~select(TaskInput.task_id).where(TaskInput.input_id == model.id).exists()
    query: Any = select(model).where(is_old, unread).limit(_BATCH).with_for_update(skip_locked=True)
    # A job that names one may have been accepted before the lock was ours, so this looks again.
    records = [record for record in session.scalars(query).all() if not tasks.readers(session, record.id)]
    for record in records:
        if record.location:
            tasks.discard(session, record.location)
        session.delete(record)
        action = "job.delete" if model is Job else "dataset.delete"
        audit.record(session, _RETENTION, record.project_id, action, record.id)
    return len(records)


def prune(session: Session) -> None:
    """Forget workers after a day, and after a week all of a finished job's events but the last."""
    for model in (Heartbeat, Capacity):
        session.execute(delete(model).where(model.seen_at < database_time(session, -DAY)))
    ended = select(Job.id).where(Job.finished_at < database_time(session, -7 * DAY))
    session.execute(
        delete(JobEvent).where(JobEvent.status.in_(("queued", "running")), JobEvent.job_id.in_(ended))
    )
    session.execute(delete(Turn).where(Turn.project_id.not_in(select(Project.id))))
