"""Projects and their members. Each change is audited."""

import re
from datetime import timedelta
from typing import get_args

from sqlalchemy import select
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from coweave_store import audit
from coweave_store.audit import Actor
from coweave_store.errors import Refused
from coweave_store.models import (
    DEFAULT_PROJECT,
    Dataset,
    Job,
    Member,
    Project,
    Role,
    Transfer,
    new_id,
    new_webhook_secret,
    now,
)

#: A name has no underscore, so it cannot be taken for an id.
NAME_PATTERN = r"^[a-z0-9][a-z0-9-]{0,62}$"
#: A new project's rate limit, unless it is given another.
CALLS_PER_MINUTE = 6000
RANK: dict[str, int] = {role: rank for rank, role in enumerate(get_args(Role))}


def find(session: Session, name_or_id: str, *, only: str | None = None, lock: bool = False) -> Project:
    """A project. With `only`, any but the one with that id is as good as absent.

    The lock puts a project's quota checks in line, and does not hold up rows that merely refer to it.
    """
    query = select(Project).where((Project.id if "_" in name_or_id else Project.name) == name_or_id)
    if only:
        query = query.where(Project.id == only)
    if lock:
        query = query.with_for_update(key_share=True)
    if re.fullmatch(r"[a-z0-9_-]+", name_or_id) and (project := session.scalar(query)):
        return project
    raise Refused("not_found", f"There is no project {name_or_id[:80]!r}. Check the name or id.")


def create(session: Session, actor: Actor, name: str, **quotas: int | None) -> Project:
    project = Project(id=new_id(Project.id_prefix), name=name, **quotas)
    session.add(project)
    _save(session, name)
    audit.record(session, actor, project.id, "project.create", project.id, name=name, **quotas)
    return project


def change(session: Session, actor: Actor, project: Project, **fields: object) -> None:
    for field, value in fields.items():
        setattr(project, field, value)
    _save(session, project.name)
    audit.record(session, actor, project.id, "project.change", project.id, **fields)


def _save(session: Session, name: str) -> None:
    try:
        session.flush()
    except IntegrityError:
        raise Refused("name_taken", f"There already is a project {name!r}. Choose another name.") from None


def remove(session: Session, actor: Actor, project: Project) -> None:
    """Delete a locked project that holds nothing, with its keys and members."""
    if project.id == DEFAULT_PROJECT:
        raise Refused("in_use", "The default project cannot be deleted.")
    for model in (Transfer, Job, Dataset):
        if session.scalar(select(model.id).where(model.project_id == project.id).limit(1)):
            raise Refused("in_use", "The project still has data sets or jobs. Delete those first.")
    session.delete(project)
    audit.record(session, actor, project.id, "project.delete", project.id, name=project.name)


def rotate_webhook_secret(session: Session, actor: Actor, project: Project, overlap_seconds: int) -> None:
    project.old_webhook_secret, project.webhook_secret = project.webhook_secret, new_webhook_secret()
    project.old_webhook_secret_until = now() + timedelta(seconds=overlap_seconds)
    audit.record(session, actor, project.id, "webhook_secret.rotate", project.id)


def memberships(session: Session, issuer: str, subject: str) -> dict[str, tuple[Member, Project]]:
    """By the id of the project."""
    query = select(Member, Project).join(Project).where(Member.issuer == issuer, Member.subject == subject)
    return {project.id: (member, project) for member, project in session.execute(query)}


def add_member(
    session: Session,
    actor: Actor,
    project: Project,
    issuer: str | None,
    *,
    subject: str,
    name: str,
    role: Role,
) -> Member:
    """The project must be locked."""
    if not issuer:
        message = (
            "This service takes no tokens. Make an API key, or ask the operator to set COWEAVE_OIDC_ISSUER."
        )
        raise Refused("no_issuer", message)
    if project.id in memberships(session, issuer, subject):
        message = "That subject already is a member. To change the role, remove the member first."
        raise Refused("name_taken", message)
    fields = {"issuer": issuer, "subject": subject, "name": name, "role": role}
    member = Member(id=new_id(Member.id_prefix), project_id=project.id, **fields)
    session.add(member)
    audit.record(session, actor, project.id, "member.create", member.id, **fields)
    return member


def remove_member(session: Session, actor: Actor, member: Member) -> None:
    session.delete(member)
    audit.record(session, actor, member.project_id, "member.delete", member.id, name=member.name)
