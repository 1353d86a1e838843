"""What resources have in common: finding, waiting, listing and deleting, all within a project."""

import asyncio
import re
import time
from collections.abc import AsyncIterator
from functools import partial
from typing import Annotated, Generic, Literal, TypeVar

from anyio import to_thread
from fastapi import Query, Request
from pydantic import BaseModel, Field, StringConstraints
from sqlalchemy import ColumnElement, or_, select
from sqlalchemy.orm import Session

from coweave_analysis.errors import InputError, listing
from coweave_service.callers import Caller
from coweave_service.problems import Refusal, tolerating_outages
from coweave_store import labels, tasks
from coweave_store.models import ID_PATTERN, ApiKey, AuditEntry, Dataset, Job, Member, Project, Task
from coweave_store.store import Store

Record = TypeVar("Record", bound=Dataset | Job)
Owned = TypeVar("Owned", bound=Dataset | Job | ApiKey | Member)
Listed = TypeVar("Listed", bound=Dataset | Job | ApiKey | Member | Project | AuditEntry)
Item = TypeVar("Item")

_NOUNS = {Dataset: "data set", Job: "job", ApiKey: "key", Member: "member"}
Seconds = Annotated[float, Field(ge=0, le=3600, allow_inf_nan=False)]
WAIT_HELP = "Hold the answer until the thing is finished, for at most this many seconds."
Wait = Annotated[Seconds, Query(description=WAIT_HELP)]
Limit = Annotated[int, Query(ge=1, le=500)]
After = Annotated[str | None, Query(pattern=ID_PATTERN, description="The `next` of the page before.")]
Labels = Annotated[
    list[Annotated[str, StringConstraints(pattern=r"^[^:]*:")]] | None,
    Query(max_length=50, description="A label as `name:value`. With several, all must be there."),
]


class Failure(BaseModel):
    """Why a data set or job failed."""

    code: str
    message: str
    field: str | None


class Page(BaseModel, Generic[Item]):
    """Part of a list, newest first."""

    items: list[Item]
    next: str | None = Field(description="Give this as `after` for the next page; null on the last.")


def find(
    session: Session,
    project_id: str,
    model: type[Owned],
    record_id: str,
    field: str | None = None,
    *,
    lock: Literal["keep", "change"] | None = None,
) -> Owned:
    """A record that the project may see. Another project's gives the very error that an unknown id does.

    `keep` stops others from changing or deleting it until the transaction ends; `change` is for doing so.
    """
    record = None
    if re.fullmatch(ID_PATTERN, record_id):
        locking = {"read": lock == "keep"} if lock else None
        record = session.get(model, record_id, with_for_update=locking, populate_existing=bool(lock))
    if record is None or not (record.project_id == project_id or getattr(record, "shared", False)):
        raise InputError(
            f"There is no {_NOUNS[model]} {listing([record_id])}. Check the id; it may have been deleted.",
            code="not_found",
            field=field,
        )
    return record


def take_over(session: Session, caller: Caller, model: type[Record], record_id: str) -> Record:
    """End any work on one of the caller's own records, and lock it."""
    require_own(caller, find(session, caller.project_id, model, record_id))
    tasks.withdraw(session, record_id)
    return find(session, caller.project_id, model, record_id, lock="change")


def require_own(caller: Caller, record: Dataset | Job) -> None:
    if record.project_id != caller.project_id:
        raise Refusal(403, "forbidden", "Another project shares this with you, and only it can change it.")


def load(
    store: Store, caller: Caller, model: type[Record], record_id: str, field: str | None = None
) -> Record:
    with store.database.read() as session:
        return find(session, caller.project_id, model, record_id, field)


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
    request: Request,
    caller: Caller,
    model: type[Record],
    record_id: str,
    seconds: float,
    field: str | None = None,
) -> Record:
    """The record once it is finished, or as it is when the time is up. Waiting holds no thread."""
    store = request.app.state.store
    look = partial(to_thread.run_sync, limiter=request.app.state.status_turns)
    record = await look(load, store, caller, model, record_id, field)
    if record.finished or seconds <= 0:
        return record
    async for _ in ticks(request, seconds):
        if not await look(tasks.is_unfinished, store.database, record_id):
            break
    return await look(load, store, caller, model, record_id, field)


def location_of(record: Dataset | Job, field: str | None = None) -> str:
    """Where a record's files are, or an error that says why it has none."""
    if record.location:
        return record.location
    name = f"The {_NOUNS[type(record)]} {record.id}"
    if not record.finished:
        message = f"{name} is still {record.status}. Wait for it with ?wait=SECONDS, then try again."
        raise InputError(message, code="not_ready", field=field)
    message = f"{name} failed: {record.error['message']}" if record.error else f"{name} was cancelled."
    if field:
        raise InputError(message, code="unusable_input", field=field)
    raise Refusal(409, "no_result", message)


def page(
    session: Session,
    model: type[Listed],
    after: str | None,
    limit: int,
    *conditions: ColumnElement[bool],
    **filters: object,
) -> tuple[list[Listed], str | None]:
    """One page of records, and the cursor for the next. A filter of None is no filter."""
    given = {name: value for name, value in filters.items() if value is not None}
    query = select(model).where(*conditions).filter_by(**given)
    if after:
        query = query.where(model.id < after)
    records = list(session.scalars(query.order_by(model.id.desc()).limit(limit + 1)))
    return records[:limit], records[limit - 1].id if len(records) > limit else None


def visible(
    caller: Caller, model: type[Dataset | Job], having: list[str] | None
) -> list[ColumnElement[bool]]:
    """The conditions for a list of data sets or jobs with these labels."""
    own = model.project_id == caller.project_id
    seen = or_(own, Dataset.shared) if model is Dataset else own
    return [seen, *(labels.has_label(model, label) for label in having or [])]


def remove(store: Store, caller: Caller, model: type[Record], record_id: str) -> None:
    """Delete a record and its files, and stop any work on it."""
    with store.database.write() as session:
        # The lock waits for any submission that names the record, so its task is among the readers.
        record = take_over(session, caller, model, record_id)
        if isinstance(record, Dataset) and record.shared:
            detail = "The data set is shared with all projects. A facility admin must stop that first."
            raise Refusal(409, "in_use", detail)
        if readers := tasks.readers(session, record_id):
            own = session.scalars(
                select(Task.id).where(Task.id.in_(readers[:500]), Task.project_id == caller.project_id)
            ).all()
            users = listing(own) if own else "another project's job"
            detail = f"The {_NOUNS[model]} is an input of {users}. Let that finish, or cancel it."
            raise Refusal(409, "in_use", detail)
        if isinstance(record, Job) and not record.finished:
            record.move("cancelled")  # for its webhook
            session.flush()
        if record.location:
            tasks.discard(session, record.location)
        session.delete(record)
        caller.audit(session, f"{model.__name__.lower()}.delete", record_id)
    # In an outage the files stay on record as garbage, which a worker collects.
    with tolerating_outages():
        store.collect_garbage()
