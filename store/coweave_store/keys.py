"""API keys. Only their hashes are stored."""

import hashlib
import secrets
from datetime import datetime

from sqlalchemy import or_, select
from sqlalchemy.orm import Session

from coweave_store.models import DEFAULT_PROJECT, ApiKey, Role, new_id, now

#: The key that the embedded service makes for its operator, or takes from the environment.
_FIRST_KEY = f"{ApiKey.id_prefix}_{0:024x}"


def new_key() -> str:
    return f"cwk_{secrets.token_urlsafe(32)}"


def digest(key: str) -> str:
    # A key has 256 random bits, so a slow hash would add nothing.
    return hashlib.sha256(key.encode()).hexdigest()


def issue(
    session: Session, project_id: str, name: str, role: Role, expires_at: datetime | None = None
) -> tuple[ApiKey, str]:
    """A new key's record and its secret, which cannot be had again."""
    key = new_key()
    record = ApiKey(
        id=new_id(ApiKey.id_prefix),
        project_id=project_id,
        name=name,
        role=role,
        sha256=digest(key),
        expires_at=expires_at,
    )
    session.add(record)
    return record, key


_USABLE = select(ApiKey).where(ApiKey.revoked_at.is_(None))


def find(session: Session, key: str) -> ApiKey | None:
    """A key's record, unless it is unknown, revoked or expired."""
    unexpired = or_(ApiKey.expires_at.is_(None), ApiKey.expires_at > now())
    return session.scalar(_USABLE.where(ApiKey.sha256 == digest(key), unexpired))


def is_valid(session: Session, key: str) -> bool:
    return find(session, key) is not None


def has_admin_key(session: Session) -> bool:
    return session.scalar(_USABLE.where(ApiKey.role == "facility_admin").limit(1)) is not None


def set_admin_key(session: Session, key: str) -> None:
    """Set the first key, which is a facility admin's in the default project. A revoked key stays revoked."""
    if session.scalar(select(ApiKey.id).where(ApiKey.sha256 == digest(key))):
        return
    first = ApiKey(id=_FIRST_KEY, project_id=DEFAULT_PROJECT, name="first key", role="facility_admin")
    first.sha256, first.created_at, first.revoked_at = digest(key), now(), None
    session.merge(first)
