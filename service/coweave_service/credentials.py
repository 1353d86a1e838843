"""A project's API keys and members. Nobody grants or takes away a role above their own."""

from datetime import datetime, timedelta
from typing import Annotated, TypeVar

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy.orm import Session

from coweave_service import records
from coweave_service.access import Admin, AppStore
from coweave_service.callers import Caller
from coweave_service.creating import RepeatKey, creating, read_fields, small_body, takes
from coweave_service.oidc import SUBJECT_PATTERN
from coweave_service.problems import Refusal
from coweave_service.projects import NO_STORE, ProjectName, find_project
from coweave_service.records import After, Limit, Page
from coweave_store import keys, projects
from coweave_store.models import ApiKey, Member, Role, now
from coweave_store.store import Store

router = APIRouter(prefix="/v1/projects/{project}", tags=["access"])

Holder = TypeVar("Holder", bound=ApiKey | Member)


class Grant(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    name: Annotated[str, Field(pattern=keys.NAME_PATTERN, description="Who has it, for the audit log.")]
    role: Role


class KeyCreate(Grant):
    expires_in_days: float | None = Field(None, gt=0, le=keys.MAX_DAYS, description="Null is never.")


class MemberCreate(Grant):
    subject: str = Field(pattern=SUBJECT_PATTERN, description="The `sub` claim of the person's tokens.")


class HolderRead(BaseModel, from_attributes=True):
    id: str
    project_id: str
    name: str
    role: Role
    created_at: datetime


class KeyRead(HolderRead):
    expires_at: datetime | None
    revoked_at: datetime | None


class NewKey(KeyRead):
    key: str | None = Field(None, description="The secret. It is not stored, so a replayed answer has null.")


class MemberRead(HolderRead):
    issuer: str
    subject: str


@router.post("/keys", status_code=201, openapi_extra=takes(KeyCreate))
async def create_key(
    request: Request,
    response: Response,
    store: AppStore,
    caller: Admin,
    project: ProjectName,
    key: RepeatKey = None,
) -> NewKey:
    """Make an API key. Its secret is in this answer only."""
    fields = await read_fields(body := small_body(request), KeyCreate)
    caller.require(fields.role)
    expires_at = now() + timedelta(days=fields.expires_in_days) if fields.expires_in_days else None
    secret = None

    def issue(session: Session) -> str:
        nonlocal secret
        project_id = find_project(session, caller, project, lock=True).id
        record, secret = keys.issue(session, caller, project_id, fields.name, fields.role, expires_at)
        return record.id

    async with creating(request, response, caller, key, body) as creation:
        made = await creation.once(issue)
    response.headers.update(NO_STORE)
    record = await run_in_threadpool(_load, store, caller, project, ApiKey, made)
    return NewKey.model_validate(vars(record) | {"key": secret})


@router.get("/keys")
def list_keys(
    store: AppStore, caller: Admin, project: ProjectName, after: After = None, limit: Limit = 50
) -> Page[KeyRead]:
    """With those that are revoked or expired, and without their secrets."""
    with store.database.read() as session:
        project_id = find_project(session, caller, project).id
        found, cursor = records.page(session, ApiKey, after, limit, project_id=project_id)
    return Page(items=[KeyRead.model_validate(record) for record in found], next=cursor)


@router.delete("/keys/{id}", status_code=204)
def revoke_key(request: Request, store: AppStore, caller: Admin, project: ProjectName, id: str) -> None:
    """The key changes nothing from now on, and within a second it reads nothing."""
    with store.database.write() as session:
        keys.revoke(session, caller, _removable(session, caller, project, ApiKey, id))
    request.app.state.callers.forget()


@router.post("/members", status_code=201, openapi_extra=takes(MemberCreate))
async def add_member(
    request: Request,
    response: Response,
    store: AppStore,
    caller: Admin,
    project: ProjectName,
    key: RepeatKey = None,
) -> MemberRead:
    """Give a role to someone who signs in at the service's OpenID Connect issuer."""
    fields = await read_fields(body := small_body(request), MemberCreate)
    caller.require(fields.role)

    def add(session: Session) -> str:
        found = find_project(session, caller, project, lock=True)
        return projects.add_member(session, caller, found, store.settings.oidc_issuer, **dict(fields)).id

    async with creating(request, response, caller, key, body) as creation:
        made = await creation.once(add)
    request.app.state.callers.forget()
    return MemberRead.model_validate(await run_in_threadpool(_load, store, caller, project, Member, made))


@router.get("/members")
def list_members(
    store: AppStore, caller: Admin, project: ProjectName, after: After = None, limit: Limit = 50
) -> Page[MemberRead]:
    with store.database.read() as session:
        project_id = find_project(session, caller, project).id
        found, cursor = records.page(session, Member, after, limit, project_id=project_id)
    return Page(items=[MemberRead.model_validate(member) for member in found], next=cursor)


@router.delete("/members/{id}", status_code=204)
def remove_member(request: Request, store: AppStore, caller: Admin, project: ProjectName, id: str) -> None:
    with store.database.write() as session:
        projects.remove_member(session, caller, _removable(session, caller, project, Member, id))
    request.app.state.callers.forget()


def _load(store: Store, caller: Caller, project: str, model: type[Holder], holder_id: str) -> Holder:
    with store.database.read() as session:
        return records.find(session, find_project(session, caller, project).id, model, holder_id)


def _removable(session: Session, caller: Caller, project: str, model: type[Holder], holder_id: str) -> Holder:
    holder = records.find(session, find_project(session, caller, project, lock=True).id, model, holder_id)
    caller.require(holder.role)
    if holder.id == caller.id:
        raise Refusal(409, "in_use", "That would lock you out. Make another key, and do this with that one.")
    return holder
