"""What data sets and jobs have in common: finding, waiting, listing and deleting."""

import asyncio
import re
import time
from collections.abc import AsyncIterator
from typing import Annotated, Generic, TypeVar

from fastapi import Query, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field
from sqlalchemy import select
from sqlalchemy.orm import Session

from coweave_analysis.errors import InputError, listing
from coweave_service.problems import Refusal
from coweave_store import tasks
from coweave_store.models import Dataset, Job
from coweave_store.store import Store

Record = TypeVar("Record", bound=Dataset | Job)
Item = TypeVar("Item")

ID_PATTERN = r"^[a-z]+_[0-9a-f]{24}$"
Seconds = Annotated[float, Field(ge=0, le=3600, allow_inf_nan=False)]
WAIT_HELP = "Hold the answer until the thing is finished, for at most this many seconds."
Wait = Annotated[Seconds, Query(description=WAIT_HELP)]
Limit = Annotated[int, Query(ge=1, le=500)]
After = Annotated[str | None, Query(pattern=ID_PATTERN, description="The `next` of the page before.")]


class Failure(BaseModel):
    """Why a data set or job failed."""

    code: str
    message: str
    field: str | None


class Page(BaseModel, Generic[Item]):
    """Part of a list, newest first."""

    items: list[Item]
    next: str | None = Field(description="Give this as `after` for the next page; null on the last.")


def noun(model: type) -> str:
    return "data set" if model is Dataset else "job"


def find(session: Session, model: type[Record], record_id: str, field: str | None = None) -> Record:
    record = session.get(model, record_id) if re.fullmatch(ID_PATTERN, record_id) else None
    if record is None:
        raise InputError(
            f"There is no {noun(model)} {listing([record_id])}. Check the id; it may have been deleted.",
            code="not_found",
            field=field,
        )
    return record


def load(store: Store, model: type[Record], record_id: str, field: str | None = None) -> Record:
    with store.database.read() as session:
        return find(session, model, record_id, field)


async def ticks(request: Request, seconds: float) -> AsyncIterator[None]:
    """Pace a poll: at once, then ever less often, until the time is up or the service or caller has gone."""
    started = time.monotonic()
    yield
    while (waited := time.monotonic() - started) < seconds:
        if request.app.state.closing or await request.is_disconnected():
            return
        await asyncio.sleep(min(max(0.015, waited / 30), 0.25, seconds - waited))
        yield


async def wait_for(
    request: Request, model: type[Record], record_id: str, seconds: float, field: str | None = None
) -> Record:
    """The record once it is finished, or as it is when the time is up. Waiting holds no thread."""
    store = request.app.state.store
    if seconds > 0 and re.fullmatch(ID_PATTERN, record_id):
        async for _ in ticks(request, seconds):
            if not await run_in_threadpool(tasks.is_unfinished, store.database, record_id):
                break
    return await run_in_threadpool(load, store, model, record_id, field)


def location_of(record: Dataset | Job, field: str | None = None) -> str:
    """Where a record's files are, or an error that says why it has none."""
    if record.location:
        return record.location
    name = f"The {noun(type(record))} {record.id}"
    if not record.finished:
        message = f"{name} is still {record.status}. Wait for it with ?wait=SECONDS, then try again."
        raise InputError(message, code="not_ready", field=field)
    message = f"{name} failed: {record.error['message']}" if record.error else f"{name} was cancelled."
    if field:
        raise InputError(message, code="unusable_input", field=field)
    raise Refusal(409, "no_result", message)


def page(
    store: Store, model: type[Record], after: str | None, limit: int, **filters: str | None
) -> tuple[list[Record], str | None]:
    """One page of records, and the cursor for the next."""
    query = select(model).filter_by(**{name: value for name, value in filters.items() if value is not None})
    if after:
        query = query.where(model.id < after)
    with store.database.read() as session:
        records = list(session.scalars(query.order_by(model.id.desc()).limit(limit + 1)))
    return records[:limit], records[limit - 1].id if len(records) > limit else None


def remove(store: Store, model: type[Record], record_id: str) -> None:
    """Delete a record and its files, and stop any work on it."""
    with store.database.write() as session:
        record = find(session, model, record_id)
        if readers := tasks.readers(session, record_id):
            raise Refusal(
                409,
                "in_use",
                f"The {noun(model)} is an input of {listing(readers)}. Let that finish, or cancel it.",
            )
        tasks.withdraw(session, record_id)
        if record.location:
            tasks.discard(session, record.location)
        session.delete(record)
    store.collect_garbage()
