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
from coweave_service.access import AppStore, body_chunks
from coweave_service.problems import Refusal
from coweave_service.records import After, Failure, Limit, Page, Wait
from coweave_store import tasks
from coweave_store.models import Job, JobStatus

router = APIRouter(prefix="/jobs", tags=["jobs"])

_MAX_SPEC_BYTES = 4 * 2**20


class TableRead(BaseModel):
    description: str
    n_rows: int
    columns: dict[str, str] = Field(description="What each column means, in the table's order.")


class InputRead(BaseModel):
    id: str
    sha256: str


class Provenance(BaseModel):
    """What a result came from. `versions` and `threads` are the worker's, once the job has succeeded."""

    inputs: dict[str, InputRead] = Field(description="By the spec's field.")
    seed: int
    versions: dict[str, str] = {}
    threads: int | None = None


class JobRead(BaseModel):
    """A job. Summary, warnings, tables and timings are empty until it has succeeded, then never change."""

    id: str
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
    error: Failure | None

    @classmethod
    def of(cls, job: Job) -> "JobRead":
        return cls.model_validate(job.result | vars(job))


@router.post("", status_code=202)
async def submit_job(request: Request, response: Response, store: AppStore, wait: Wait = 0) -> JobRead:
    """Check a spec against its data sets, and queue it."""
    deadline = time.monotonic() + wait
    chunks = body_chunks(request, _MAX_SPEC_BYTES, "Upload data as data sets, and name them by id.")
    body = b"".join([chunk async for chunk in chunks])
    try:
        spec = await run_in_threadpool(lambda: read_spec(read_json(body)))
        sources = await inputs.locate(request, spec.references(), wait)
        job = await run_in_threadpool(submission.submit, store, spec, sources)
    except InputError as error:
        raise Refusal.of(error, in_body=True) from None
    response.headers["Location"] = f"{request.url.path}/{job.id}"
    return JobRead.of(await records.wait_for(request, Job, job.id, deadline - time.monotonic()))


@router.get("")
def list_jobs(
    store: AppStore,
    kind: Annotated[str | None, Query(pattern=r"^\w+$")] = None,
    status: JobStatus | None = None,
    after: After = None,
    limit: Limit = 50,
) -> Page[JobRead]:
    found, cursor = records.page(store, Job, after, limit, kind=kind, status=status)
    return Page(items=[JobRead.of(job) for job in found], next=cursor)


@router.get("/{id}")
async def get_job(request: Request, id: str, wait: Wait = 0) -> JobRead:
    return JobRead.of(await records.wait_for(request, Job, id, wait))


@router.post("/{id}/cancel")
def cancel_job(store: AppStore, id: str) -> JobRead:
    """Stop a queued or running job. Cancelling twice is harmless; a job that ended otherwise gives 409."""
    with store.database.write() as session:
        job = records.find(session, Job, id)
        if not job.finished:
            tasks.withdraw(session, id)
            job.move("cancelled", job.stage, job.progress)
    if job.status != "cancelled":
        raise Refusal(409, "already_finished", f"The job has already {job.status}. To remove it, delete it.")
    return JobRead.of(job)


@router.delete("/{id}", status_code=204)
def delete_job(store: AppStore, id: str) -> None:
    """Delete a job and its tables, stopping it if need be. Data sets that it made stay."""
    records.remove(store, Job, id)
