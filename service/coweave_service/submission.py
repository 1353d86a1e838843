"""Checking a spec against its inputs, and queueing it as a job."""

from collections.abc import Sequence
from importlib.metadata import version

from coweave_analysis.dataset_files import load_outline
from coweave_analysis.datasets import Dataset, MatrixOutline
from coweave_analysis.errors import InputError
from coweave_analysis.kinds import check_job
from coweave_analysis.specs import Inputs, JobSpec
from coweave_service.callers import Caller
from coweave_service.creating import Creation
from coweave_service.inputs import Source, accept
from coweave_store import labels, scheduling
from coweave_store.destinations import ForbiddenDestination, check_url
from coweave_store.models import Job, Lane, new_id
from coweave_store.store import Store

#: A job within both bounds usually takes a second or so, and does not queue behind larger ones.
_SMALL_VALUES, _SMALL_BYTES = 250_000, 500e6
_VERSIONS = {"coweave": version("coweave")}


def require_allowed_webhook(store: Store, spec: JobSpec) -> None:
    try:
        if spec.webhook_url:
            check_url(spec.webhook_url, store.settings.webhook_hosts)
    except ForbiddenDestination as error:
        raise InputError(str(error), code="webhook_not_allowed", field="webhook_url") from None


def submit(store: Store, caller: Caller, creation: Creation, spec: JobSpec, sources: Sequence[Source]) -> Job:
    """Raises `InputError` for all that can be told without computing."""
    outlines = {source.reference.target: _outline(store, source) for source in sources}
    with store.database.read() as session:
        memory_limit = scheduling.job_memory_limit(session, store.settings)
    resolved = check_job(spec, outlines, memory_limit=memory_limit)
    inputs = {s.reference.field: {"id": s.reference.target, "sha256": s.sha256} for s in sources}
    job = Job(
        id=new_id(Job.id_prefix),
        project_id=caller.project_id,
        kind=resolved.kind,
        spec=resolved.model_dump(mode="json"),
        provenance={
            "inputs": inputs,
            "seed": resolved.seed,
            "versions": _VERSIONS,
            "submitted_by": caller.id,
        },
    )
    labels.index(job, resolved.labels)
    job.move("queued")
    memory = resolved.memory_bytes(outlines)
    accept(store, caller, creation, job, _lane(outlines, memory), sources, memory)
    return job


def _outline(store: Store, source: Source) -> Dataset:
    try:
        return load_outline(lambda name: store.objects.read(f"{source.location}/{name}"))
    except FileNotFoundError:
        message = f"The files of {source.reference.target} are gone; it may just have been deleted."
        raise InputError(message, code="not_found", field=source.reference.field) from None


def _lane(outlines: Inputs, memory: int) -> Lane:
    matrices = [outline for outline in outlines.values() if isinstance(outline, MatrixOutline)]
    values = sum(len(matrix.features) * len(matrix.samples) for matrix in matrices)
    return "small_jobs" if values <= _SMALL_VALUES and memory <= _SMALL_BYTES else "large_jobs"
