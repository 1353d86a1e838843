"""API keys. Only their hashes are stored."""

import hashlib
import secrets
from datetime import datetime

from sqlalchemy import Select, or_, select
from sqlalchemy.orm import Session

from coweave_store import audit
from coweave_store.audit import Actor
from coweave_store.models import DEFAULT_PROJECT, ApiKey, Member, Project, Role, new_id, now

NAME_PATTERN = r"^[^\x00-\x1f\x7f]{1,200}$"
MAX_DAYS = 36_500
#: The key that the embedded service makes for its operator, or takes from the environment.
_FIRST_KEY = f"{ApiKey.id_prefix}_{0:024x}"
_SET_UP = Actor("setup", "setup")


def new_key() -> str:
    return f"cwk_{secrets.token_urlsafe(32)}"


def digest(key: str) -> str:
    # A key has 256 random bits, so a slow hash would add nothing.
    return hashlib.sha256(key.encode()).hexdigest()


def issue(
    session: Session, actor: Actor, project_id: str, name: str, role: Role, expires_at: datetime | None = None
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
    audit.record(session, actor, project_id, "key.create", record.id, name=name, role=role)
    return record, key


def revoke(session: Session, actor: Actor, record: ApiKey) -> None:
    if not record.revoked_at:
        record.revoked_at = now()
        audit.record(session, actor, record.project_id, "key.revoke", record.id, name=record.name)


def usable() -> Select[ApiKey, Project]:
    unexpired = or_(ApiKey.expires_at.is_(None), ApiKey.expires_at > now())
    return select(ApiKey, Project).join(Project).where(ApiKey.revoked_at.is_(None), unexpired)


def find(session: Session, key: str) -> tuple[ApiKey, Project] | None:
    """A key's record and project, unless it is unknown, revoked or expired."""
    found = session.execute(usable().where(ApiKey.sha256 == digest(key))).first()
    return (found[0], found[1]) if found else None


def is_valid(session: Session, key: str) -> bool:
    return find(session, key) is not None


def has_access(session: Session, holder_id: str) -> bool:
    """Whether the key or member with this id may still call."""
    return bool(session.scalar(usable().where(ApiKey.id == holder_id)) or session.get(Member, holder_id))


def has_admin_key(session: Session) -> bool:
    return session.scalar(usable().where(ApiKey.role == "facility_admin").limit(1)) is not None


def set_admin_key(session: Session, key: str) -> None:
    """Set the first key, which is a facility admin's in the default project. A revoked key stays revoked."""
    if session.scalar(select(ApiKey.id).where(ApiKey.sha256 == digest(key))):
        return
    if earlier := session.get(ApiKey, _FIRST_KEY):
        if earlier.revoked_at:
            earlier.id = new_id(ApiKey.id_prefix)  # its record stays, so that it cannot be set again
        else:
            session.delete(earlier)
        session.flush()
    name, role = "first key", "facility_admin"
    session.add(ApiKey(id=_FIRST_KEY, project_id=DEFAULT_PROJECT, name=name, role=role, sha256=digest(key)))
    audit.record(session, _SET_UP, DEFAULT_PROJECT, "key.create", _FIRST_KEY, name=name, role=role)
