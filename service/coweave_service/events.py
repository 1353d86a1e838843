"""A job's progress as server-sent events."""

import math
from collections.abc import AsyncIterable
from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Depends, Header, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.sse import EventSourceResponse, ServerSentEvent
from pydantic import BaseModel
from sqlalchemy import select

from coweave_service import records
from coweave_service.access import AppStore, Reader
from coweave_store.models import Job, JobEvent, JobStatus
from coweave_store.store import Store

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])


class EventRead(BaseModel, from_attributes=True):
    at: datetime
    status: JobStatus
    stage: str | None
    progress: float


def _require_job(store: AppStore, caller: Reader, id: str) -> None:
    """A dependency, because an error inside the stream would come after its 200."""
    records.load(store, caller, Job, id)


@router.get("/{id}/events", response_class=EventSourceResponse, dependencies=[Depends(_require_job)])
async def follow_job(
    request: Request, store: AppStore, id: str, last_event_id: Annotated[int, Header(ge=0, lt=2**63)] = 0
) -> AsyncIterable[ServerSentEvent]:
    """The events after `Last-Event-ID`, until the job ends: `at`, `status`, `stage` and `progress`."""
    async for _ in records.ticks(request, math.inf):
        events, over = await run_in_threadpool(_events_after, store, id, last_event_id)
        for event in events:
            last_event_id = event.id
            yield ServerSentEvent(id=str(event.id), data=EventRead.model_validate(event))
        if over:
            return


def _events_after(store: Store, job_id: str, last: int) -> tuple[list[JobEvent], bool]:
    with store.database.read() as session:
        # The job is read first: if it has ended, its last event is among those read next.
        job = session.get(Job, job_id)
        later = select(JobEvent).where(JobEvent.job_id == job_id, JobEvent.id > last).order_by(JobEvent.id)
        return list(session.scalars(later)), job is None or job.finished
