"""Projects: their quotas, what they use, and the secret that signs their webhooks."""

from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Path, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from coweave_service import records
from coweave_service.access import Admin, AppStore, FacilityAdmin, Reader
from coweave_service.callers import Caller
from coweave_service.creating import RepeatKey, creating, read_fields, small_body, takes
from coweave_service.problems import Refusal
from coweave_service.records import After, Limit, Page
from coweave_store import audit, projects, quotas
from coweave_store.models import Job, Project, Role
from coweave_store.store import Store

router = APIRouter(prefix="/v1", tags=["projects"])

ProjectName = Annotated[str, Path(description="A project's name or id.")]
NO_STORE = {"Cache-Control": "no-store"}


class Quotas(BaseModel):
    """Null is no limit."""

    model_config = ConfigDict(extra="forbid", strict=True)

    max_storage_bytes: int | None = Field(None, ge=0, le=2**53, description="For data sets and results.")
    max_running_jobs: int | None = Field(None, ge=1, le=10**6, description="Further jobs wait their turn.")
    max_requests_per_minute: int | None = Field(projects.CALLS_PER_MINUTE, ge=1, le=10**9)


class ProjectCreate(Quotas):
    """A quota of null is no limit."""

    name: str = Field(pattern=projects.NAME_PATTERN, description="Lower-case letters, digits and hyphens.")


class ProjectChange(Quotas):
    """A field that is left out stays as it is. A quota of null is no limit."""

    name: str = Field(default_factory=str, pattern=projects.NAME_PATTERN)


class ProjectRead(BaseModel):
    id: str
    name: str
    created_at: datetime
    max_storage_bytes: int | None
    max_running_jobs: int | None
    max_requests_per_minute: int | None
    storage_bytes: int = Field(description="Data sets, results, and uploads that are arriving.")
    running_jobs: int

    @classmethod
    def of(cls, session: Session, project: Project) -> "ProjectRead":
        running = select(func.count()).where(Job.project_id == project.id, Job.status == "running")
        used = {
            "storage_bytes": quotas.stored_bytes(session, project.id),
            "running_jobs": session.scalar(running),
        }
        return cls.model_validate(vars(project) | used)


class CallerRead(BaseModel):
    id: str = Field(description="Of the key or the member.")
    name: str
    role: Role
    project: ProjectRead


class WebhookSecret(BaseModel):
    secret: str = Field(description="Verifies this project's webhooks, as Standard Webhooks describes.")


def find_project(session: Session, caller: Caller, project: str, *, lock: bool = False) -> Project:
    return projects.find(session, project, only=caller.manages, lock=lock)


@router.get("/me")
def get_caller(store: AppStore, caller: Reader) -> CallerRead:
    """Who you are, with your role, and your project's quotas and use."""
    project = get_project(store, caller, caller.project_id)
    return CallerRead(id=caller.id, name=caller.name, role=caller.role, project=project)


@router.post("/projects", status_code=201, openapi_extra=takes(ProjectCreate))
async def create_project(
    request: Request, response: Response, store: AppStore, caller: FacilityAdmin, key: RepeatKey = None
) -> ProjectRead:
    fields = await read_fields(body := small_body(request), ProjectCreate)
    async with creating(request, response, caller, key, body) as creation:
        made = await creation.once(lambda session: projects.create(session, caller, **dict(fields)).id)
    response.headers["Location"] = f"{request.url.path}/{made}"
    return await run_in_threadpool(get_project, store, caller, made)


@router.get("/projects")
def list_projects(
    store: AppStore, caller: Reader, after: After = None, limit: Limit = 50
) -> Page[ProjectRead]:
    """All projects for a facility admin; otherwise your own."""
    with store.database.read() as session:
        found, cursor = records.page(session, Project, after, limit, id=caller.manages)
        return Page(items=[ProjectRead.of(session, project) for project in found], next=cursor)


@router.get("/projects/{project}")
def get_project(store: AppStore, caller: Reader, project: ProjectName) -> ProjectRead:
    with store.database.read() as session:
        return ProjectRead.of(session, find_project(session, caller, project))


@router.patch("/projects/{project}", openapi_extra=takes(ProjectChange))
async def change_project(
    request: Request, store: AppStore, caller: FacilityAdmin, project: ProjectName
) -> ProjectRead:
    """Rename a project, or set its quotas. Lowering a quota deletes and stops nothing."""
    fields = (await read_fields(small_body(request), ProjectChange)).model_dump(exclude_unset=True)

    def change() -> ProjectRead:
        with store.database.write() as session:
            found = find_project(session, caller, project, lock=True)
            projects.change(session, caller, found, **fields)
            return ProjectRead.of(session, found)

    changed = await run_in_threadpool(change)
    request.app.state.callers.forget()
    return changed


@router.delete("/projects/{project}", status_code=204)
def delete_project(request: Request, store: AppStore, caller: FacilityAdmin, project: ProjectName) -> None:
    """Delete a project that has no data sets or jobs, with its keys and members. Its audit log stays."""
    with store.database.write() as session:
        found = find_project(session, caller, project, lock=True)
        if found.id == caller.project_id:
            raise Refusal(409, "in_use", "This is your own project. Delete it with a key of another.")
        projects.remove(session, caller, found)
    request.app.state.callers.forget()


@router.get("/projects/{project}/webhook-secret")
def get_webhook_secret(
    response: Response, store: AppStore, caller: Admin, project: ProjectName
) -> WebhookSecret:
    response.headers.update(NO_STORE)
    return _reveal(store, caller, project)


@router.post("/projects/{project}/webhook-secret/rotate")
async def rotate_webhook_secret(
    request: Request,
    response: Response,
    store: AppStore,
    caller: Admin,
    project: ProjectName,
    overlap: Annotated[
        int, Query(ge=0, le=30 * 86_400, description="For this many seconds the old secret signs too.")
    ] = 86_400,
    key: RepeatKey = None,
) -> WebhookSecret:
    def rotate(session: Session) -> str:
        found = find_project(session, caller, project, lock=True)
        projects.rotate_webhook_secret(session, caller, found, overlap)
        return found.id

    await (body := small_body(request)).read()
    async with creating(request, response, caller, key, body) as creation:
        project_id = await creation.once(rotate)
    response.headers.update(NO_STORE)
    return await run_in_threadpool(_reveal, store, caller, project_id)


def _reveal(store: Store, caller: Caller, project: str) -> WebhookSecret:
    with store.database.write() as session:
        found = find_project(session, caller, project)
        audit.record(session, caller, found.id, "webhook_secret.read", found.id)
    return WebhookSecret(secret=found.webhook_secret)
