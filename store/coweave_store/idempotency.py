"""Idempotency keys. A request holds its key while it runs, and settles it with what it created.

Settling is conditional on still holding the key, so the lease decides only how soon a retry may take over
from a request that died, never whether something is created twice.
"""

import secrets
from dataclasses import dataclass, field
from datetime import timedelta

from sqlalchemy import ColumnElement, and_, delete, update
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from coweave_store.errors import Refused
from coweave_store.models import IdempotencyKey, now

KEPT_HOURS = 24
_LEASE_SECONDS = 15


@dataclass(frozen=True)
class Hold:
    caller: str
    key: str
    token: str = field(default_factory=lambda: secrets.token_hex(12))

    def is_current(self) -> ColumnElement[bool]:
        row = IdempotencyKey
        return and_(row.caller == self.caller, row.key == self.key, row.token == self.token)


def take(session: Session, hold: Hold) -> IdempotencyKey | None:
    """Take the key, or return its record if an earlier request has settled it."""
    record = session.get(IdempotencyKey, (hold.caller, hold.key), with_for_update=True)
    if record and record.expires_at > now():
        if not record.created_id:
            raise _in_flight()
        return record
    record = record or IdempotencyKey(caller=hold.caller, key=hold.key)
    record.token, record.created_id, record.request_sha256 = hold.token, None, None
    record.expires_at = now() + timedelta(seconds=_LEASE_SECONDS)
    session.add(record)
    try:
        session.flush()
    except IntegrityError:
        raise _in_flight() from None
    return None


def settle(session: Session, hold: Hold, request_sha256: str, created_id: str) -> None:
    """Call this in the transaction that creates."""
    until = now() + timedelta(hours=KEPT_HOURS)
    settled = update(IdempotencyKey).values(
        request_sha256=request_sha256, created_id=created_id, expires_at=until
    )
    if not session.scalar(settled.where(hold.is_current()).returning(IdempotencyKey.key)):
        raise _in_flight()


def give_up(session: Session, hold: Hold) -> None:
    """Free the key of a request that created nothing."""
    session.execute(delete(IdempotencyKey).where(hold.is_current(), IdempotencyKey.created_id.is_(None)))


def forget_expired(session: Session) -> None:
    # A request may run for long after its lease has ended.
    long_ago = now() - timedelta(hours=KEPT_HOURS)
    session.execute(delete(IdempotencyKey).where(IdempotencyKey.expires_at < long_ago))


def _in_flight() -> Refused:
    return Refused("in_flight", "Another request with this Idempotency-Key is still running. Try again.")
