"""Rows for tests of the store."""

from sqlalchemy import select

from coweave_store import tasks
from coweave_store.models import DEFAULT_PROJECT, Dataset, Job, Project, new_id

GB = 10**9


def do(store, function, *arguments, **options):
    with store.database.write() as session:
        return function(session, *arguments, **options)


def column(store, attribute):
    with store.database.read() as session:
        return list(session.scalars(select(attribute)))


def add_project(store, **quotas):
    project = Project(id=new_id("prj"), name=new_id("lab").replace("_", "-"), **quotas)
    do(store, lambda session: session.add(project))
    return project.id


def enqueue(store, lane="large_jobs", inputs=None, *, project=DEFAULT_PROJECT, gb=0, **spec):
    """A queued job, or for the lane of uploads a file of `gb`."""
    if lane == "uploads":
        file = {"size_bytes": int(gb * GB), "sha256": ""}
        subject = Dataset(id=new_id("ds"), project_id=project, status="processing", kind="matrix", **file)
    else:
        subject = Job(id=new_id("job"), project_id=project, kind="wgcna", spec=spec, provenance={})
        subject.move("queued")
    do(store, tasks.enqueue, subject, lane, inputs=inputs or {}, memory_bytes=int(gb * GB))
    return subject.id


def succeed(store, claim):
    do(store, lambda session: tasks.finish(session, claim).move("succeeded", progress=1))
