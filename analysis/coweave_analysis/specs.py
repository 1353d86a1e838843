"""How a job kind is declared: one subclass of `JobSpec`, listed in `kinds`.

The gateway imports every spec, so a spec's module imports its numerical code only inside `run`.
"""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, GetJsonSchemaHandler, StringConstraints

from coweave_analysis.datasets import Dataset, DatasetKind
from coweave_analysis.progress import Run
from coweave_analysis.results import Result

#: A spec's data sets, each under the id or path that the spec gives for it.
Inputs = Mapping[str, Dataset]
D = TypeVar("D", bound=Dataset)
#: The memory of a job's process before it loads any data.
INTERPRETER_BYTES = 300_000_000


@dataclass(frozen=True)
class Refers:
    """Marks a field that names data sets: one, a list or a mapping of them.

    A field that refers to `modules` takes an earlier job or an annotation data set. Either way its
    input is an `Annotation`: for a job, that job's `modules` table.
    """

    kind: DatasetKind | Literal["modules"]

    def __get_pydantic_json_schema__(self, schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        return {**handler(schema), "x-refers-to": self.kind}


@dataclass(frozen=True)
class Reference:
    """One data set that a spec needs. `field` is a dotted path; `target` is an id or a file path."""

    field: str
    target: str
    kind: DatasetKind | Literal["modules"]


Name = Annotated[str, StringConstraints(min_length=1, max_length=1024, pattern=r"^[^\x00]*$")]


class Options(BaseModel):
    """A group of fields in a spec. Unknown fields are refused."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    def references(self, prefix: str = "") -> Iterator[Reference]:
        """Every data set named here or in a nested group."""
        for name, info in type(self).model_fields.items():
            refers = next((mark for mark in info.metadata if isinstance(mark, Refers)), None)
            for path, value in _members(prefix + name, getattr(self, name)):
                if isinstance(value, Options):
                    yield from value.references(f"{path}.")
                elif refers and isinstance(value, str):
                    yield Reference(path, value, refers.kind)


def _members(path: str, value: object) -> list[tuple[str, object]]:
    if isinstance(value, list):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        return [(f"{path}.{key}", member) for key, member in value.items()]
    return [(path, value)]


class JobSpec(Options):
    """The fields and the three duties of every job kind."""

    #: The module that `run` imports, which a worker loads ahead of time.
    method_module: ClassVar[str]

    kind: str
    seed: int = Field(0, ge=0, lt=2**63)
    """Seeds all resampling: the same inputs, spec and seed give the same result."""
    name: Name | None = None
    """A title for people."""
    labels: dict[Name, Name] = Field(default_factory=dict, max_length=50)
    """The caller's own ids."""
    webhook_url: Name | None = None
    """The service posts a signed message here when the job ends. The operator must allow the host."""

    @abstractmethod
    def resolve(self, inputs: Inputs) -> Self:
        """Check the spec against its inputs, and fill in the defaults that depend on them.

        Raises `InputError`. A matrix may be only a `MatrixOutline` here. A resolved spec resolves to itself.
        """

    @abstractmethod
    def memory_bytes(self, inputs: Inputs) -> int:
        """The peak memory that the resolved spec is expected to need, from the same inputs as `resolve`."""

    @abstractmethod
    def run(self, inputs: Inputs, run: Run) -> Result:
        """Compute the result of the resolved spec."""


def take(inputs: Inputs, target: str, expected: type[D]) -> D:
    """One of a spec's inputs, as its type."""
    dataset = inputs[target]
    if not isinstance(dataset, expected):
        raise TypeError(f"{target!r} must be a {expected.__name__}, not a {type(dataset).__name__}")
    return dataset
