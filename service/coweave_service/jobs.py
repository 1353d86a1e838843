"""Jobs: submit, follow, cancel, delete."""

import time
from datetime import datetime
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field

from coweave_analysis.errors import InputError
from coweave_analysis.results import Notice
from coweave_analysis.validation import read_json, read_spec
from coweave_service import inputs, records, submission
from coweave_service.access import AppStore, Reader, Writer
from coweave_service.creating import Body, RepeatKey, creating
from coweave_service.problems import Refusal
from coweave_service.records import After, Failure, Labels, Limit, Page, Wait
from coweave_store.models import Job, JobStatus

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])

_MAX_SPEC_BYTES = 4 * 2**20


class TableRead(BaseModel):
    description: str
    n_rows: int
    columns: dict[str, str] = Field(description="What each column means, in the table's order.")


class InputRead(BaseModel):
    id: str
    sha256: str


class Provenance(BaseModel):
    """What a result came from. With the job's `spec`, it is enough to compute the result again."""

    inputs: dict[str, InputRead] = Field(description="By the spec's field.")
    seed: int
    versions: dict[str, str] = Field(description="Coweave's; once the job has succeeded, all the worker's.")
    threads: int | None = None
    submitted_by: str | None = Field(None, description="The id of the key or member.")


class WebhookRead(BaseModel, extra="allow"):
    """How the delivery of the job's webhook stands."""

    id: str = Field(description="Its `webhook-id` header.")
    status: str
    attempts: int


class JobRead(BaseModel):
    """A job. Summary, warnings, tables and timings are empty until it has succeeded, then never change."""

    id: str
    project_id: str
    status: JobStatus
    kind: str
    progress: float = Field(description="From 0 to 1.")
    stage: str | None
    attempts: int
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    spec: dict[str, Any] = Field(description="With every default resolved. It can be submitted again.")
    summary: dict[str, Any] = {}
    warnings: list[Notice] = []
    tables: dict[str, TableRead] = {}
    timings: dict[str, float] = Field({}, description="Seconds per stage.")
    provenance: Provenance
    stored_bytes: int = Field(description="What its result counts against the storage quota.")
    webhook: WebhookRead | None = Field(None, description="Once a job with a `webhook_url` has ended.")
    error: Failure | None

    @classmethod
    def of(cls, job: Job) -> "JobRead":
        return cls.model_validate(job.result | vars(job))


@router.post("", status_code=202)
async def submit_job(
    request: Request,
    response: Response,
    store: AppStore,
    caller: Writer,
    wait: Wait = 0,
    key: RepeatKey = None,
) -> JobRead:
    """Check a spec against its data sets, and queue it."""
    deadline = time.monotonic() + wait
    body = Body(request, _MAX_SPEC_BYTES, "Upload data as data sets, and name them by id.")
    content = await body.read()
    try:
        async with creating(request, response, caller, key, body) as creation:
            if not (job_id := await creation.replay()):
                spec = await run_in_threadpool(lambda: read_spec(read_json(content)))
                submission.require_allowed_webhook(store, spec)
                sources = await inputs.locate(request, caller, spec.references(), wait)
                job_id = (
                    await run_in_threadpool(submission.submit, store, caller, creation, spec, sources)
                ).id
    except InputError as error:
        raise Refusal.of(error, in_body=True) from None
    response.headers["Location"] = f"{request.url.path}/{job_id}"
    return JobRead.of(await records.wait_for(request, caller, Job, job_id, deadline - time.monotonic()))


@router.get("")
def list_jobs(
    store: AppStore,
    caller: Reader,
    kind: Annotated[str | None, Query(pattern=r"^\w+$")] = None,
    status: JobStatus | None = None,
    label: Labels = None,
    after: After = None,
    limit: Limit = 50,
) -> Page[JobRead]:
    conditions = records.visible(caller, Job, label)
    with store.database.read() as session:
        found, cursor = records.page(session, Job, after, limit, *conditions, kind=kind, status=status)
    return Page(items=[JobRead.of(job) for job in found], next=cursor)


@router.get("/{id}")
async def get_job(request: Request, caller: Reader, id: str, wait: Wait = 0) -> JobRead:
    return JobRead.of(await records.wait_for(request, caller, Job, id, wait))


@router.post("/{id}/cancel")
def cancel_job(store: AppStore, caller: Writer, id: str) -> JobRead:
    """Stop a queued or running job. Cancelling twice is harmless; a job that ended otherwise gives 409."""
    with store.database.write() as session:
        job = records.take_over(session, caller, Job, id)
        if not job.finished:
            job.move("cancelled", job.stage, job.progress)
            caller.audit(session, "job.cancel", id)
    if job.status != "cancelled":
        raise Refusal(409, "already_finished", f"The job has already {job.status}. To remove it, delete it.")
    return JobRead.of(job)


@router.delete("/{id}", status_code=204)
def delete_job(store: AppStore, caller: Writer, id: str) -> None:
    """Delete a job and its tables, stopping it if need be. Data sets that it made stay."""
    records.remove(store, caller, Job, id)
