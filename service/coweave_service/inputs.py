"""The data sets and earlier jobs that a request names."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from fastapi import Request
from sqlalchemy.orm import Session

from coweave_analysis.errors import InputError
from coweave_analysis.specs import Reference
from coweave_analysis.validation import require_kind
from coweave_service.callers import Caller
from coweave_service.creating import Creation
from coweave_service.records import find, location_of, wait_for
from coweave_store import projects, quotas, tasks
from coweave_store.broker import WORK
from coweave_store.layout import MODULES
from coweave_store.models import Dataset, Job, Lane
from coweave_store.store import Store


@dataclass(frozen=True)
class Source:
    """Where the data set behind a reference is stored."""

    reference: Reference
    model: type[Dataset | Job]
    location: str
    sha256: str


async def locate(
    request: Request, caller: Caller, references: Iterable[Reference], wait: float
) -> list[Source]:
    """Find each input. A caller may name one that it has only just made, so unfinished ones get some time."""
    deadline = time.monotonic() + max(wait, request.app.state.store.settings.input_wait_seconds)
    sources = []
    for reference in references:
        target, field = reference.target, reference.field
        model = Job if target.startswith(f"{Job.id_prefix}_") else Dataset
        if model is Job and reference.kind != "modules":
            message = (
                f"{field} needs a data set, and {target!r} is a job. A job's summary names those it made."
            )
            raise InputError(message, code="wrong_kind", field=field)
        record: Dataset | Job = await wait_for(
            request, caller, model, target, deadline - time.monotonic(), field
        )
        location = location_of(record, field)
        if isinstance(record, Dataset):
            require_kind(reference, record.kind)
            sources.append(Source(reference, Dataset, location, record.sha256))
        elif record.modules_sha256:
            sources.append(Source(reference, Job, f"{location}/{MODULES}", record.modules_sha256))
        else:
            message = f"The {record.kind} job {target} made no modules. Give a job with a modules table."
            raise InputError(message, code="wrong_kind", field=field)
    return sources


def accept(
    store: Store,
    caller: Caller,
    creation: Creation,
    subject: Dataset | Job,
    lane: Lane,
    sources: Sequence[Source],
    memory_bytes: int = 0,
) -> None:
    """Record an upload or job with its task, and wake a worker."""

    def enqueue(session: Session) -> str:
        project = projects.find(session, caller.project_id, lock=True)
        details: dict[str, object] = {"kind": subject.kind}
        if isinstance(subject, Job):
            quotas.require_room(session, project)
        else:
            quotas.redeem(session, subject.id)
            details |= {"size_bytes": subject.size_bytes, "sha256": subject.sha256}
        for source in sources:  # it may have been deleted since it was located
            find(
                session,
                project.id,
                source.model,
                source.reference.target,
                source.reference.field,
                lock="keep",
            )
        inputs = {source.reference.target: source.location for source in sources}
        tasks.enqueue(session, subject, lane, inputs=inputs, memory_bytes=memory_bytes)
        action = f"{type(subject).__name__.lower()}.create"
        caller.audit(session, action, subject.id, inputs=list(inputs), **details)
        return subject.id

    creation.commit(enqueue)
    store.broker.publish(WORK, subject.id)
