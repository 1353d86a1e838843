"""API keys. Only their hashes are stored."""

import hashlib
import secrets

from sqlalchemy import select
from sqlalchemy.orm import Session

from coweave_store.models import ApiKey

_ADMIN = "admin"


def new_key() -> str:
    return f"cwk_{secrets.token_urlsafe(32)}"


def _digest(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()


def is_valid(session: Session, key: str) -> bool:
    return session.scalar(select(ApiKey.name).where(ApiKey.sha256 == _digest(key))) is not None


def has_admin_key(session: Session) -> bool:
    return session.get(ApiKey, _ADMIN) is not None


def set_admin_key(session: Session, key: str) -> None:
    session.merge(ApiKey(name=_ADMIN, sha256=_digest(key)))
