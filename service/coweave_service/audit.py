"""Reading the audit log."""

from datetime import datetime
from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from coweave_service import records
from coweave_service.access import Admin, AppStore
from coweave_service.projects import find_project
from coweave_service.records import After, Limit, Page
from coweave_store.models import AuditEntry

router = APIRouter(prefix="/v1/audit", tags=["access"])

_WORD = r"^[a-z0-9_.-]{1,80}$"
Word = Annotated[str | None, Query(pattern=_WORD)]


class AuditRead(BaseModel, from_attributes=True):
    id: str
    at: datetime
    project_id: str
    actor: str = Field(description="The id of a key or a member; or `cli`, or `retention`.")
    actor_name: str
    action: str = Field(description="Such as `dataset.create`, `job.download` or `key.revoke`.")
    target: str = Field(description="The id of what was acted on.")
    details: dict[str, Any]
    request_id: str | None


@router.get("")
def list_audit_entries(
    store: AppStore,
    caller: Admin,
    project: Annotated[str | None, Query(pattern=_WORD, description="A project's name or id.")] = None,
    actor: Word = None,
    action: Word = None,
    target: Word = None,
    after: After = None,
    limit: Limit = 50,
) -> Page[AuditRead]:
    """Every change and download in your project; for a facility admin, in all projects."""
    with store.database.read() as session:
        # A facility admin can also give the id of a project that has been deleted.
        if project and (caller.manages or "_" not in project):
            project = find_project(session, caller, project).id
        filters = {
            "project_id": project or caller.manages,
            "actor": actor,
            "action": action,
            "target": target,
        }
        found, cursor = records.page(session, AuditEntry, after, limit, **filters)
    return Page(items=[AuditRead.model_validate(entry) for entry in found], next=cursor)
