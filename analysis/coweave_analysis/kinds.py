"""The job kinds, and the one way to check and run a spec of any of them."""

from importlib import import_module
from typing import Annotated, get_args

from pydantic import Field, TypeAdapter

from coweave_analysis.causal.spec import CausalWgcnaSpec
from coweave_analysis.confounders.spec import ConfoundersSpec
from coweave_analysis.differential.spec import DifferentialSpec
from coweave_analysis.errors import InputError
from coweave_analysis.network.spec import WgcnaSpec
from coweave_analysis.preprocess.spec import PreprocessSpec
from coweave_analysis.progress import Run
from coweave_analysis.results import Result
from coweave_analysis.specs import Inputs, JobSpec

AnySpec = Annotated[
    WgcnaSpec | CausalWgcnaSpec | PreprocessSpec | ConfoundersSpec | DifferentialSpec,
    Field(discriminator="kind"),
]
_SPECS: TypeAdapter[JobSpec] = TypeAdapter(AnySpec)


def load_methods() -> None:
    """Import every kind's numerical code, compiling it if need be, so that no job waits for that."""
    for spec in get_args(get_args(AnySpec)[0]):
        import_module(spec.method_module)


def parse_spec(fields: object) -> JobSpec:
    """A spec of the right kind from its JSON form. Raises pydantic's `ValidationError`."""
    return _SPECS.validate_python(fields)


def check_job(spec: JobSpec, inputs: Inputs, *, memory_limit: int) -> JobSpec:
    """All checks that need no computing. Returns the spec with its defaults resolved."""
    resolved = spec.resolve(inputs)
    needed = resolved.memory_bytes(inputs)
    if needed > memory_limit:
        # Given modules decide the features themselves.
        lever = (
            "top_features" if hasattr(spec, "top_features") and not getattr(spec, "modules", None) else None
        )
        way_out = "Lower top_features" if lever else "Use a smaller matrix"
        raise InputError(
            f"This job needs about {needed / 1e9:,.1f} GB of memory, and {memory_limit / 1e9:,.1f} GB "
            f"is allowed. {way_out}, or run it on a larger machine.",
            code="too_large",
            field=lever,
        )
    return resolved


def run_job(spec: JobSpec, inputs: Inputs, run: Run | None = None) -> Result:
    """Compute a spec's result, with its warnings and the seconds that each stage took."""
    run = run or Run()
    result = spec.resolve(inputs).run(inputs, run)
    result.warnings, result.timings = run.warnings, run.timings
    return result
