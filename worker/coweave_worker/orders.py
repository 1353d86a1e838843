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


Order = ReadOrder | JobOrder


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


def internal_error(cause: str) -> Failure:
    return Failure(
        "internal_error",
        f"The computation failed unexpectedly ({cause}). This is a fault in Coweave, not in the input; "
        "the service's log has the details.",
    )
