"""The tables. A change here needs a revision in `coweave_migrations`."""

import base64
import secrets
import time
from datetime import UTC, datetime
from typing import Any, ClassVar, Literal

from sqlalchemy import (
    JSON,
    BigInteger,
    DateTime,
    Dialect,
    ForeignKey,
    MetaData,
    Text,
    TypeDecorator,
    UniqueConstraint,
)
from sqlalchemy.orm import (
    DeclarativeBase,
    Mapped,
    WriteOnlyMapped,
    mapped_column,
    object_session,
    relationship,
)

from coweave_store.layout import UPLOADS

Document = dict[str, Any]
DatasetStatus = Literal["processing", "ready", "failed"]
JobStatus = Literal["queued", "running", "succeeded", "failed", "cancelled"]
#: Each lane has its own slots on a worker, so that quick work does not wait behind slow work.
Lane = Literal["uploads", "small_jobs", "large_jobs"]
#: From the least to the most. Each may do all that the ones before it may.
Role = Literal["read", "write", "admin", "facility_admin"]
ID_PATTERN = r"^[a-z]+_[0-9a-f]{24}$"
#: The project that every database starts with.
DEFAULT_PROJECT = f"prj_{0:024x}"


def now() -> datetime:
    return datetime.now(UTC)


def new_id(prefix: str) -> str:
    """An id that sorts by the time it was made."""
    return f"{prefix}_{time.time_ns() // 1000:014x}{secrets.token_hex(5)}"


def made_at(record_id: str) -> datetime:
    return datetime.fromtimestamp(int(record_id.partition("_")[2][:14], 16) / 1e6, UTC)


def new_webhook_secret() -> str:
    return f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}"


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
        Role: Text,
        datetime: Moment,
        Document: JSON(none_as_null=True),
    }


class Project(Base):
    """A lab or a study, which owns data sets and jobs. A quota of null is no limit."""

    __tablename__ = "projects"
    id_prefix = "prj"

    id: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(unique=True)
    created_at: Mapped[datetime] = mapped_column(default=now)
    max_storage_bytes: Mapped[int | None] = mapped_column(BigInteger)
    max_running_jobs: Mapped[int | None]
    max_requests_per_minute: Mapped[int | None]
    webhook_secret: Mapped[str] = mapped_column(default=new_webhook_secret)
    old_webhook_secret: Mapped[str | None]
    old_webhook_secret_until: Mapped[datetime | None]

    @property
    def webhook_secrets(self) -> list[str]:
        """What a webhook is signed with: the secret and, for a while after a rotation, the one before."""
        old, until = self.old_webhook_secret, self.old_webhook_secret_until
        return [self.webhook_secret, *([old] if old and until and until > now() else [])]


class ApiKey(Base):
    __tablename__ = "api_keys"
    id_prefix = "key"

    id: Mapped[str] = mapped_column(primary_key=True)
    project_id: Mapped[str] = mapped_column(ForeignKey("projects.id", ondelete="CASCADE"), index=True)
    name: Mapped[str]
    role: Mapped[Role]
    sha256: Mapped[str] = mapped_column(unique=True)
    created_at: Mapped[datetime] = mapped_column(default=now)
    expires_at: Mapped[datetime | None]
    revoked_at: Mapped[datetime | None]


class Member(Base):
    """The role in one project of someone who signs in with OpenID Connect."""

    __tablename__ = "members"
    __table_args__ = (UniqueConstraint("subject", "issuer", "project_id"),)
    id_prefix = "mem"

    id: Mapped[str] = mapped_column(primary_key=True)
    project_id: Mapped[str] = mapped_column(ForeignKey("projects.id", ondelete="CASCADE"), index=True)
    name: Mapped[str]
    role: Mapped[Role]
    issuer: Mapped[str]
    subject: Mapped[str]
    created_at: Mapped[datetime] = mapped_column(default=now)


class AuditEntry(Base):
    """Who did what. It outlives all that it names, so it has no foreign keys."""

    __tablename__ = "audit_entries"
    id_prefix = "aud"

    id: Mapped[str] = mapped_column(primary_key=True)
    project_id: Mapped[str] = mapped_column(index=True)
    at: Mapped[datetime] = mapped_column(default=now)
    actor: Mapped[str]
    actor_name: Mapped[str]
    action: Mapped[str]
    target: Mapped[str] = mapped_column(index=True)
    details: Mapped[Document]
    request_id: Mapped[str | None]


class IdempotencyKey(Base):
    """A creating call that may be repeated: in flight, or done if it has `created_id`."""

    __tablename__ = "idempotency_keys"

    caller: Mapped[str] = mapped_column(primary_key=True)
    key: Mapped[str] = mapped_column(primary_key=True)
    #: The request that holds the key.
    token: Mapped[str]
    request_sha256: Mapped[str | None]
    created_id: Mapped[str | None]
    expires_at: Mapped[datetime] = mapped_column(index=True)


class Transfer(Base):
    """An upload that is still arriving, with the storage that is set aside for it."""

    __tablename__ = "transfers"

    #: The id that its data set will have.
    id: Mapped[str] = mapped_column(primary_key=True)
    project_id: Mapped[str]
    stored_bytes: Mapped[int] = mapped_column(BigInteger)
    expires_at: Mapped[datetime]


class RequestBudget(Base):
    """A project's rate limit, which all gateways draw on."""

    __tablename__ = "request_budgets"

    project_id: Mapped[str] = mapped_column(ForeignKey("projects.id", ondelete="CASCADE"), primary_key=True)
    left: Mapped[float]
    counted_at: Mapped[datetime]


class Label(Base):
    """The index of one label of a data set or job. It holds a hash, since a label can be long."""

    __tablename__ = "labels"

    id: Mapped[int] = mapped_column(primary_key=True)
    dataset_id: Mapped[str | None] = mapped_column(ForeignKey("datasets.id", ondelete="CASCADE"), index=True)
    job_id: Mapped[str | None] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), index=True)
    sha256: Mapped[str] = mapped_column(index=True)


class Dataset(Base):
    """An uploaded file, or a data set that came out of another upload or a job."""

    __tablename__ = "datasets"
    id_prefix = "ds"

    id: Mapped[str] = mapped_column(primary_key=True)
    project_id: Mapped[str] = mapped_column(ForeignKey("projects.id"), index=True)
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
    #: What counts against the project's quota: the raw file until it is read, then the files in `location`.
    stored_bytes: Mapped[int] = mapped_column(BigInteger, default=0)
    #: Whether every project may use it.
    shared: Mapped[bool] = mapped_column(default=False, index=True)
    labels: Mapped[Document] = mapped_column(default=dict)
    label_index: WriteOnlyMapped[Label] = relationship(passive_deletes=True)
    error: Mapped[Document | None]

    @property
    def finished(self) -> bool:
        return self.status != "processing"

    @property
    def upload_location(self) -> str:
        """The object folder that holds the raw file until it has been read."""
        return f"{UPLOADS}/{self.id}"

    def fail(self, error: Document) -> None:
        self.status, self.error, self.stored_bytes = "failed", error, 0


class Job(Base):
    __tablename__ = "jobs"
    id_prefix = "job"

    id: Mapped[str] = mapped_column(primary_key=True)
    project_id: Mapped[str] = mapped_column(ForeignKey("projects.id"), index=True)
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
    #: The size of the files in `location`, which counts against the project's quota.
    stored_bytes: Mapped[int] = mapped_column(BigInteger, default=0)
    label_index: WriteOnlyMapped[Label] = relationship(passive_deletes=True)
    error: Mapped[Document | None]
    #: How the delivery of its webhook stands, once a job with a `webhook_url` has ended.
    webhook: Mapped[Document | None]
    events: WriteOnlyMapped["JobEvent"] = relationship(passive_deletes=True)

    @property
    def finished(self) -> bool:
        return self.status not in ("queued", "running")

    def move(self, status: JobStatus, stage: str | None = None, progress: float = 0.0) -> None:
        """Change the job's state, and record that as an event. An ending also goes into the outbox."""
        self.status, self.stage, self.progress = status, stage, progress
        self.events.add(JobEvent(status=status, stage=stage, progress=progress))
        if self.finished:
            self.finished_at = now()
            if self.spec.get("webhook_url") and (session := object_session(self)):
                session.add(webhook := Webhook.announcing(self))
                self.webhook = {"id": webhook.id, "status": "pending", "attempts": 0}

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
    project_id: Mapped[str]
    lane: Mapped[Lane]
    memory_bytes: Mapped[int] = mapped_column(BigInteger)
    attempts: Mapped[int] = mapped_column(default=0)
    #: Names the current attempt; null while the task waits.
    token: Mapped[str | None]
    lease_until: Mapped[datetime | None]
    #: The worker of the current attempt.
    worker: Mapped[str | None]
    inputs: Mapped[list["TaskInput"]] = relationship(passive_deletes=True)


class TaskInput(Base):
    """A data set or job that a task reads, and that cannot be deleted meanwhile."""

    __tablename__ = "task_inputs"

    task_id: Mapped[str] = mapped_column(ForeignKey("tasks.id", ondelete="CASCADE"), primary_key=True)
    input_id: Mapped[str] = mapped_column(primary_key=True, index=True)
    location: Mapped[str]


class Shard(Base):
    """Pieces of a running job that an idle worker may compute. Without a row, they fall to the job itself."""

    __tablename__ = "shards"

    #: The object folder that holds the pieces.
    location: Mapped[str] = mapped_column(primary_key=True)
    task_id: Mapped[str] = mapped_column(ForeignKey("tasks.id", ondelete="CASCADE"), index=True)
    #: Only a worker of the same build gives the same numbers.
    build: Mapped[str]
    memory_bytes: Mapped[int] = mapped_column(BigInteger)
    #: The worker that took it; null while it waits.
    worker: Mapped[str | None]
    lease_until: Mapped[datetime | None]
    done: Mapped[bool] = mapped_column(default=False)


class Turn(Base):
    """Of two projects, the one that was last served longer ago in a lane has the lower number."""

    __tablename__ = "turns"

    project_id: Mapped[str] = mapped_column(primary_key=True)
    lane: Mapped[Lane] = mapped_column(primary_key=True)
    number: Mapped[int] = mapped_column(BigInteger)


class Capacity(Base):
    """What a worker can take. The row outlives the worker, so that large jobs wait for it to return."""

    __tablename__ = "capacities"

    worker: Mapped[str] = mapped_column(primary_key=True)
    memory_bytes: Mapped[int] = mapped_column(BigInteger)
    #: For large jobs and shards; 0 once it has stopped.
    job_slots: Mapped[int]
    build: Mapped[str]
    seen_at: Mapped[datetime]


class Webhook(Base):
    """The outbox: a message that is still owed, even if its job is deleted. The row goes when it is not."""

    __tablename__ = "outbox"

    id: Mapped[str] = mapped_column(primary_key=True)
    project_id: Mapped[str]
    job_id: Mapped[str]
    url: Mapped[str]
    payload: Mapped[Document]
    attempts: Mapped[int] = mapped_column(default=0)
    #: When to try next; null for at once.
    due_at: Mapped[datetime | None]

    @classmethod
    def announcing(cls, job: Job) -> "Webhook":
        data = {name: getattr(job, name) for name in ("id", "project_id", "kind", "status", "error")}
        data |= {"name": job.spec.get("name"), "labels": job.spec.get("labels", {})}
        payload = {"type": f"job.{job.status}", "timestamp": now().isoformat(), "data": data}
        url = job.spec["webhook_url"]
        return cls(id=new_id("msg"), project_id=job.project_id, job_id=job.id, url=url, payload=payload)


class Heartbeat(Base):
    """When a message last reached a worker through the broker."""

    __tablename__ = "heartbeats"

    worker: Mapped[str] = mapped_column(primary_key=True)
    seen_at: Mapped[datetime]


class Garbage(Base):
    """An object folder to delete. It is noted in the transaction that orphans it, so no crash forgets it."""

    __tablename__ = "garbage"
    __table_args__: Any = {"sqlite_autoincrement": True}  # noqa: RUF012

    #: A location may be noted twice, so that transactions never contend for a row.
    id: Mapped[int] = mapped_column(primary_key=True)
    location: Mapped[str]
    #: Null until it has been deleted once.
    again_at: Mapped[datetime | None] = mapped_column(index=True)
