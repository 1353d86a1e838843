"""What passes between the worker and a child. Both sides import this, so it imports nothing heavy."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class ReadOrder:
    """Read an uploaded file. `samples` is the folder of a sample table that settles its orientation."""

    file: Path
    kind: Any
    filename: str | None
    options: dict[str, Any]
    samples: Path | None
    #: The folder for the data set. Any others go beside it.
    main: Path


@dataclass(frozen=True)
class JobOrder:
    """Run a spec. `inputs` gives the folder of each data set that it names."""

    spec: dict[str, Any]
    inputs: dict[str, Path]
    memory_limit: int
    #: The folder for the tables. New data sets go beside it.
    main: Path
    #: The folder for shards, where there may be other workers to take them.
    shards: Path | None = None


@dataclass(frozen=True)
class ShardOrder:
    """Compute pieces of another worker's job. Each of these is a folder."""

    shared: Path
    pieces: Path
    results: Path


Order = ReadOrder | JobOrder | ShardOrder
#: The folder, beside those of a batch's numbered shards, for what they have in common.
SHARED = "shared"


@dataclass(frozen=True)
class AnyTaker:
    """Could another worker start a shard of this size now? The reply is a truth value."""

    memory_bytes: int


@dataclass(frozen=True)
class Offer:
    """`folder` holds a folder for each of these shards."""

    folder: Path
    numbers: range
    memory_bytes: int


class NextShard:
    """The reply is a `ShardTurn`."""


@dataclass(frozen=True)
class ShardTurn:
    #: The shards whose results have arrived in their folders since the last turn.
    done: list[int]
    #: The shard for the job to compute, or None if all that are left are under way elsewhere.
    own: int | None


class Close:
    """The job has the results of all the shards that it offered."""


ShardRequest = AnyTaker | Offer | NextShard | Close


@dataclass(frozen=True)
class Progress:
    stage: str
    fraction: float


@dataclass(frozen=True)
class Saved:
    """A data set that a child wrote."""

    folder_name: str
    description: dict[str, Any]
    size_bytes: int
    sha256: str


@dataclass(frozen=True)
class Success:
    """`main` is the upload's data set, or the job's modules if it has any. `others` are new data sets."""

    main: Saved | None
    others: dict[str, Saved]
    result: dict[str, Any] = field(default_factory=dict)
    provenance: dict[str, Any] = field(default_factory=dict)
    #: The size of all files in the main folder.
    stored_bytes: int = 0


@dataclass(frozen=True)
class Failure:
    code: str
    message: str
    field: str | None = None


OUT_OF_MEMORY = Failure(
    "out_of_memory",
    "The computation was killed, probably because the machine ran out of memory. Use fewer features "
    "(top_features) or a smaller file, or ask the operator for more memory.",
)


DISK_FULL = Failure(
    "disk_full",
    "The service's disk or object store is full. Delete data sets or jobs, or tell the operator.",
)
STORE_UNAVAILABLE = Failure(
    "storage_unavailable",
    "The object store failed in every attempt; it may be down or full. Tell the operator, and try again.",
)


def outgrown(limit_bytes: int) -> Failure:
    return Failure(
        "out_of_memory",
        f"The computation was stopped because it needed more memory than a worker could give (at most "
        f"{limit_bytes / 1e9:,.1f} GB). Use fewer features (top_features) or a smaller file, or ask the "
        "operator for more memory.",
    )


def over_time(limit_seconds: float) -> Failure:
    return Failure(
        "time_limit",
        f"The computation was stopped at the time limit of {limit_seconds:,g} s. Use fewer features "
        "(top_features) or resamples, or ask the operator to raise COWEAVE_TIME_LIMIT_SECONDS.",
    )


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def internal_error(cause: str) -> Failure:
    return Failure(
        "internal_error",
        f"The computation failed unexpectedly ({cause}). This is a fault in Coweave, not in the input; "
        "the service's log has the details.",
    )
