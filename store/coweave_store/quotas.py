"""A project's storage, and its rate of calls. Workers hold it to its number of running jobs."""

from datetime import timedelta

from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session

from coweave_store import projects, tasks
from coweave_store.errors import Refused
from coweave_store.layout import UPLOADS
from coweave_store.models import Dataset, Job, Project, RequestBudget, Transfer, now

#: How long a reservation lasts unless it is renewed. It is long beside any difference between clocks.
RESERVATION_SECONDS = 300


def stored_bytes(session: Session, project_id: str) -> int:
    """Data sets, results, and what is set aside for uploads that are arriving."""
    # One statement, so that an upload that becomes a data set meanwhile is counted exactly once.
    sums = (
        select(func.coalesce(func.sum(model.stored_bytes), 0))
        .where(model.project_id == project_id)
        .scalar_subquery()
        for model in (Dataset, Job, Transfer)
    )
    return int(sum(session.execute(select(*sums)).one()))


def require_room(session: Session, project: Project, needed: int = 1) -> int | None:
    """The bytes that a project has left, or None if it has no limit."""
    if project.max_storage_bytes is None:
        return None
    used = stored_bytes(session, project.id)
    if used + needed > project.max_storage_bytes:
        raise Refused(
            "quota_exceeded",
            f"The project uses {used:,} of its {project.max_storage_bytes:,} bytes of storage, which leaves "
            "too little for this. Delete data sets or jobs, or ask the facility for a larger quota.",
        )
    return project.max_storage_bytes - used


def reserve(
    session: Session, project_id: str, upload_id: str, needed: int, wanted: int, *, renewing: bool = False
) -> int:
    """Set aside `needed` bytes in all for an upload, and up to `wanted`. Returns what it now has."""
    project = projects.find(session, project_id, lock=True)
    if renewing:
        redeem(session, upload_id)
    room = require_room(session, project, needed)
    granted = wanted if room is None else min(wanted, room)
    until = now() + timedelta(seconds=RESERVATION_SECONDS)
    session.add(Transfer(id=upload_id, project_id=project_id, stored_bytes=granted, expires_at=until))
    return granted


def redeem(session: Session, upload_id: str) -> None:
    """End an upload's reservation. Without one, what had arrived of it may already have been deleted."""
    if not release(session, upload_id):
        raise Refused("incomplete_body", "The upload stood still for too long. Send it again.")


def release(session: Session, upload_id: str) -> bool:
    """End a reservation, and tell whether there was one."""
    return bool(session.scalar(delete(Transfer).where(Transfer.id == upload_id).returning(Transfer.id)))


def drop_upload(session: Session, upload_id: str) -> None:
    """Give up what has arrived of an upload, unless it has become a data set."""
    # This waits for a transaction that is making the data set, should there be one.
    release(session, upload_id)
    if not session.get(Dataset, upload_id):
        tasks.discard(session, f"{UPLOADS}/{upload_id}")


def drop_abandoned_uploads(session: Session) -> None:
    """Those of a gateway that was killed, or that lost the database."""
    expired = select(Transfer.id).where(Transfer.expires_at < now()).with_for_update(skip_locked=True)
    for upload_id in session.scalars(expired).all():
        drop_upload(session, upload_id)


def take_calls(session: Session, project_id: str, per_minute: int, wanted: int) -> tuple[int, float]:
    """Draw on a project's token bucket, which holds a minute's calls.

    Returns the calls granted, and the seconds until there will be another.
    """
    if not (budget := session.get(RequestBudget, project_id, with_for_update=True)):
        projects.find(session, project_id, lock=True)
        fresh = RequestBudget(project_id=project_id, left=per_minute, counted_at=now())
        budget = session.get(RequestBudget, project_id, with_for_update=True) or fresh
        session.add(budget)
    # Time never runs backwards here, so gateways whose clocks differ cannot earn a second twice.
    moment = max(now(), budget.counted_at)
    left = min(per_minute, budget.left + (moment - budget.counted_at).total_seconds() * per_minute / 60)
    granted = min(wanted, int(left))
    budget.left, budget.counted_at = left - granted, moment
    return granted, max(0.0, 1 - budget.left) * 60 / per_minute
