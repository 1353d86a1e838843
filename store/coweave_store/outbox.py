"""Webhooks that are still owed. `Job.move` writes them; any worker delivers them, at least once."""

import random
from dataclasses import dataclass
from typing import Literal

from sqlalchemy import ColumnElement, func, or_, select, update
from sqlalchemy.orm import Session

from coweave_store.clock import database_time
from coweave_store.models import Job, Webhook

#: With the default first pause, the tries span about three days.
MAX_ATTEMPTS = 24
_LONGEST_PAUSE_SECONDS = 6 * 3600
#: How many of a project's due webhooks to one URL are looked at in one go.
_WINDOW = 8


@dataclass(frozen=True)
class Answer:
    """How one try went. `failed` is final; `pending` will be tried again."""

    status: Literal["delivered", "pending", "failed"]
    http_status: int | None = None
    error: str | None = None
    retry_after: float = 0


def due(session: Session) -> list[Webhook]:
    """The oldest due webhooks of each project and URL, so that one receiver's backlog hides no other's."""
    place = func.row_number().over(partition_by=(Webhook.project_id, Webhook.url), order_by=Webhook.id)
    ranked = select(Webhook.id, place.label("place")).where(_is_due(session)).subquery()
    first = select(ranked.c.id).where(ranked.c.place <= _WINDOW)
    return list(session.scalars(select(Webhook).where(Webhook.id.in_(first)).order_by(Webhook.id)))


def start(session: Session, webhook_id: str, lease_seconds: float) -> int | None:
    """The number of this try, unless another worker has it. It is due again if no answer is recorded."""
    own = update(Webhook).where(Webhook.id == webhook_id, _is_due(session))
    values = own.values(attempts=Webhook.attempts + 1, due_at=database_time(session, lease_seconds))
    return session.scalar(values.returning(Webhook.attempts))


def record(session: Session, webhook: Webhook, attempt: int, answer: Answer, first_pause: float) -> None:
    """Note a try on the job, and either plan the next or take the webhook out of the outbox."""
    job = session.get(Job, webhook.job_id, with_for_update=True)
    row = session.get(Webhook, webhook.id, with_for_update=True)
    if not row or (row.attempts != attempt and answer.status != "delivered"):
        return
    status = "failed" if answer.status == "pending" and attempt >= MAX_ATTEMPTS else answer.status
    next_at = None
    if status == "pending":
        row.due_at = next_at = database_time(session, pause_after(attempt, first_pause, answer.retry_after))
    else:
        session.delete(row)
    if job:
        job.webhook = {
            "id": row.id,
            "status": status,
            "attempts": row.attempts,
            "last_attempt_at": database_time(session).isoformat(),
            "next_attempt_at": next_at and next_at.isoformat(),
            "http_status": answer.http_status,
            "error": answer.error,
        }


def pause_after(attempt: int, first_pause: float, asked: float = 0) -> float:
    """Twice the pause before, or what the receiver asked for. Jitter spreads the tries after an outage."""
    return min(_LONGEST_PAUSE_SECONDS, max(asked, first_pause * 2 ** (attempt - 1) * random.uniform(1, 1.2)))


def _is_due(session: Session) -> ColumnElement[bool]:
    return or_(Webhook.due_at.is_(None), Webhook.due_at <= database_time(session))
