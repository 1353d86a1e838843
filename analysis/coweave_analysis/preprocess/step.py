"""How a step is declared: its fields, a check that needs no values, and an action.

The gateway imports every step, so a step imports heavy numerical code only inside `apply`.
"""

from abc import abstractmethod
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, ClassVar

import numpy as np
import pandas as pd

from coweave_analysis.datasets import Annotation, Matrix, SampleTable
from coweave_analysis.errors import InputError
from coweave_analysis.feature_annotation import rows_about
from coweave_analysis.lineage import columns_behind
from coweave_analysis.progress import Run
from coweave_analysis.results import Table
from coweave_analysis.scales import LOGGED, UNLOGGED, Scale
from coweave_analysis.specs import Inputs, Name, Options, Refers, take


@dataclass(frozen=True, eq=False)
class Plan:
    """What is known of a matrix between two steps. At submission, None is what only computing can tell."""

    inputs: Inputs
    #: The job's phenotype, which steps take care of.
    phenotype: str | None
    #: One row per sample of the matrix, in its order.
    samples: SampleTable
    #: The rows that earlier steps dropped.
    dropped_samples: pd.DataFrame
    scale: Scale | None
    #: At submission, these may include features that a filter will drop.
    features: pd.Index | None
    annotation: pd.DataFrame | None

    def with_samples(self, samples: SampleTable) -> "Plan":
        gone = self.samples.frame.drop(index=samples.frame.index)
        return replace(self, samples=samples, dropped_samples=pd.concat([self.dropped_samples, gone]))

    def refuse_scales(self, scales: Collection[Scale], need: str, way_out: str) -> None:
        if self.scale in scales:
            raise InputError(
                f"{need}, and the matrix's scale at this step is {self.scale!r}. {way_out}; or if that is "
                "not its scale, give the right one in the job's scale.",
                code="wrong_scale",
            )

    def require_log(self, what: str) -> None:
        step = "tmm_logcpm" if self.scale == "counts" else "log2"
        self.refuse_scales(
            [*UNLOGGED, "unknown"], f"{what} needs logged values", f"Put a {step} step before it"
        )

    def require_betas(self, what: str) -> None:
        wrong = [*UNLOGGED, *LOGGED, "unknown"]
        self.refuse_scales(
            wrong,
            f"{what} needs beta values, the scale 'proportions'",
            "Put it before other changes of the values",
        )


@dataclass(eq=False)
class Work:
    """What a running step may use, and what it leaves besides its matrix."""

    #: The true state before the step.
    plan: Plan
    run: Run
    rng: np.random.Generator
    #: The sample table after the step. Rows of samples that the step drops are removed for it.
    samples: SampleTable
    #: The steps that this matrix has been through in this job.
    earlier: list["Step"]
    #: What was done, as a sentence for the data set's notes.
    note: str = ""
    #: Parameters that the step chose from the data.
    chosen: dict[str, Any] = field(default_factory=dict)
    tables: dict[str, Table] = field(default_factory=dict)


class Step(Options):
    """One step. Errors name a field of the step; the job adds the step's place in the list."""

    step: str
    #: The step compares or describes all the samples, so several matrices must have been merged.
    needs_all_samples: ClassVar[bool] = False
    #: The sample columns that it reads shape the matrix's values.
    adjusts_values: ClassVar[bool] = False
    #: The fields whose columns are imputed, predicted from or removed, which the phenotype must not be.
    barred_to_phenotype: ClassVar[tuple[str, ...]] = ()
    #: The features that come out are not those that went in.
    renames_features: ClassVar[bool] = False
    #: The step's peak memory beyond its input, in copies of the matrix.
    copies: ClassVar[float] = 1.2

    def reads(self) -> list[str]:
        """The sample columns that the step uses."""
        return []

    def writes(self) -> list[str]:
        """The sample columns that the step makes or fills."""
        return []

    def column_record(self, table: SampleTable) -> dict[str, Any]:
        """The part of the step's lineage entry that is known at submission."""
        columns = columns_behind(table, self.reads())
        return {"step": self.step, "sample_columns": columns, "writes": self.writes()}

    def spare(self, phenotype: str, table: SampleTable) -> None:
        """Refuse to use the phenotype, or a column split from or into it, where that is barred."""
        origins = set(columns_behind(table, [phenotype], "split_trait"))
        for place in self.barred_to_phenotype:
            for name in getattr(self, place):
                if origins.intersection(columns_behind(table, [name], "split_trait")):
                    relation = "is" if name == phenotype else "shares its values with"
                    raise InputError(
                        f"{name!r} {relation} the phenotype {phenotype!r}, so {self.step} would invent, "
                        f"leak or remove what later jobs study. Leave it out of {place}.",
                        code="uses_phenotype",
                        field=place,
                    )

    def check(self, plan: Plan) -> Plan:
        """Raise `InputError`, or say what the step leaves. Runs at submission and again before `apply`."""
        return plan

    @abstractmethod
    def apply(self, matrix: Matrix, work: Work) -> Matrix:
        """The matrix after the step, which gets the scale that `check` gave. The input is not changed."""


class AnnotatedStep(Step):
    """A step that needs to know something about each feature."""

    annotation: Annotated[Name | None, Refers("annotation")] = None
    """A table about the features, such as a platform's manifest. Null uses the matrix's own annotation."""

    def known_rows(self, plan: Plan) -> pd.DataFrame | None:
        """The annotation's rows for the features; no rows if only its columns are known; else None."""
        if self.annotation is None:
            return plan.annotation
        frame = take(plan.inputs, self.annotation, Annotation).frame
        return frame.iloc[:0] if plan.features is None else rows_about(frame, plan.features)

    def rows(self, work: Work) -> pd.DataFrame:
        rows = self.known_rows(work.plan)
        assert rows is not None, "a running job knows its matrix's annotation"
        return rows


def logged(plan: Plan) -> Plan:
    return replace(plan, scale="log")
