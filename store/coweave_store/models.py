"""The tables. A change here needs a revision in `coweave_migrations`."""

import secrets
import time
from datetime import UTC, datetime
from typing import Any, ClassVar, Literal

from sqlalchemy import JSON, BigInteger, DateTime, Dialect, ForeignKey, MetaData, Text, TypeDecorator
from sqlalchemy.orm import DeclarativeBase, Mapped, WriteOnlyMapped, mapped_column, relationship

from coweave_store.layout import UPLOADS

Document = dict[str, Any]
DatasetStatus = Literal["processing", "ready", "failed"]
JobStatus = Literal["queued", "running", "succeeded", "failed", "cancelled"]
#: Each lane has its own slots on a worker, so that quick work does not wait behind slow work.
Lane = Literal["uploads", "small_jobs", "large_jobs"]


def now() -> datetime:
    return datetime.now(UTC)


def new_id(prefix: str) -> str:
    """An id that sorts by the time it was made."""
    return f"{prefix}_{time.time_ns() // 1000:014x}{secrets.token_hex(5)}"


def failure(code: str, message: str, field: str | None = None) -> Document:
    """The `error` of a data set or job."""
    return {"code": code, "message": message, "field": field}


class Moment(TypeDecorator[datetime]):
    """A time in UTC. SQLite forgets the zone."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and (value if value.tzinfo else value.replace(tzinfo=UTC))


class Base(DeclarativeBase):
    # Batch migrations on SQLite can alter only constraints that have names.
    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "ix": "ix_%(table_name)s_%(column_0_name)s",
            "uq": "uq_%(table_name)s_%(column_0_name)s",
        }
    )
    type_annotation_map: ClassVar = {
        str: Text,
        DatasetStatus: Text,
        JobStatus: Text,
        Lane: Text,
        datetime: Moment,
        Document: JSON(none_as_null=True),
    }


class ApiKey(Base):
    __tablename__ = "api_keys"

    name: Mapped[str] = mapped_column(primary_key=True)
    sha256: Mapped[str] = mapped_column(unique=True)


class Dataset(Base):
    """An uploaded file, or a data set that came out of another upload or a job."""

    __tablename__ = "datasets"
    id_prefix = "ds"

    id: Mapped[str] = mapped_column(primary_key=True)
    status: Mapped[DatasetStatus]
    kind: Mapped[str]
    created_at: Mapped[datetime] = mapped_column(default=now)
    filename: Mapped[str | None]
    size_bytes: Mapped[int] = mapped_column(BigInteger)
    sha256: Mapped[str]
    #: The reading options that were given.
    options: Mapped[Document] = mapped_column(default=dict)
    #: The job or upload that this came out of. It may have been deleted since.
    source: Mapped[str | None]
    #: Sizes, notes and the like, once the data set is ready.
    description: Mapped[Document] = mapped_column(default=dict)
    #: The object folder of a ready data set.
    location: Mapped[str | None]
    error: Mapped[Document | None]

    @property
    def finished(self) -> bool:
        return self.status != "processing"

    @property
    def upload_location(self) -> str:
        """The object folder that holds the raw file until it has been read."""
        return f"{UPLOADS}/{self.id}"

    def fail(self, error: Document) -> None:
        self.status, self.error = "failed", error


class Job(Base):
    __tablename__ = "jobs"
    id_prefix = "job"

    id: Mapped[str] = mapped_column(primary_key=True)
    status: Mapped[JobStatus] = mapped_column(index=True)
    kind: Mapped[str]
    created_at: Mapped[datetime] = mapped_column(default=now)
    started_at: Mapped[datetime | None]
    finished_at: Mapped[datetime | None]
    attempts: Mapped[int] = mapped_column(default=0)
    stage: Mapped[str | None]
    progress: Mapped[float]
    spec: Mapped[Document]
    provenance: Mapped[Document]
    #: Summary, warnings, table descriptions and timings, once the job has succeeded.
    result: Mapped[Document] = mapped_column(default=dict)
    #: The object folder of a succeeded job.
    location: Mapped[str | None]
    #: Set if the job made modules, which are then also stored as a data set for later jobs to start from.
    modules_sha256: Mapped[str | None]
    error: Mapped[Document | None]
    events: WriteOnlyMapped["JobEvent"] = relationship(passive_deletes=True)

    @property
    def finished(self) -> bool:
        return self.status not in ("queued", "running")

    def move(self, status: JobStatus, stage: str | None = None, progress: float = 0.0) -> None:
        """Change the job's state, and record that as an event."""
        self.status, self.stage, self.progress = status, stage, progress
        if self.finished:
            self.finished_at = now()
        self.events.add(JobEvent(status=status, stage=stage, progress=progress))

    def fail(self, error: Document) -> None:
        self.error = error
        self.move("failed", self.stage, self.progress)


class JobEvent(Base):
    __tablename__ = "job_events"

    id: Mapped[int] = mapped_column(primary_key=True)
    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), index=True)
    at: Mapped[datetime] = mapped_column(default=now)
    status: Mapped[JobStatus]
    stage: Mapped[str | None]
    progress: Mapped[float]


class Task(Base):
    """The work still owed to the data set or job with the same id. The row goes when that work ends."""

    __tablename__ = "tasks"

    id: Mapped[str] = mapped_column(primary_key=True)
    lane: Mapped[Lane]
    memory_bytes: Mapped[int] = mapped_column(BigInteger)
    attempts: Mapped[int] = mapped_column(default=0)
    #: Names the current attempt; null while the task waits.
    token: Mapped[str | None]
    lease_until: Mapped[datetime | None]
    inputs: Mapped[list["TaskInput"]] = relationship(passive_deletes=True)


class TaskInput(Base):
    """A data set or job that a task reads, and that cannot be deleted meanwhile."""

    __tablename__ = "task_inputs"

    task_id: Mapped[str] = mapped_column(ForeignKey("tasks.id", ondelete="CASCADE"), primary_key=True)
    input_id: Mapped[str] = mapped_column(primary_key=True, index=True)
    location: Mapped[str]


class Heartbeat(Base):
    """When a message last reached a worker through the broker."""

    __tablename__ = "heartbeats"

    worker: Mapped[str] = mapped_column(primary_key=True)
    seen_at: Mapped[datetime]


class Garbage(Base):
    """An object folder to delete. It is noted in the transaction that orphans it, so no crash forgets it."""

    __tablename__ = "garbage"

    location: Mapped[str] = mapped_column(primary_key=True)
