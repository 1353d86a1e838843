"""The audit log. An entry is written in the transaction of the change that it records."""

from dataclasses import dataclass

from sqlalchemy.orm import Session

from coweave_store import logs
from coweave_store.models import AuditEntry, new_id


@dataclass(frozen=True)
class Actor:
    """A key, a member, or a part of the service."""

    id: str
    name: str


def record(
    session: Session, actor: Actor, project_id: str, action: str, target: str, /, **details: object
) -> None:
    """`details` must hold no secret and no data, since the entry outlives its target."""
    entry = AuditEntry(
        id=new_id(AuditEntry.id_prefix),
        project_id=project_id,
        actor=actor.id,
        actor_name=actor.name,
        action=action,
        target=target,
        details=details,
        request_id=logs.request_id.get(),
    )
    session.add(entry)
