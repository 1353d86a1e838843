"""The `preprocess` job kind."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Annotated, Literal, Self

import pandas as pd
from pydantic import Field

from coweave_analysis.datasets import Annotation, MatrixOutline, SampleTable
from coweave_analysis.errors import InputError
from coweave_analysis.joining import Join, join_samples
from coweave_analysis.preprocess.feature_steps import CollapseProbes, ExcludeRegions, Filter, ProbesToGenes
from coweave_analysis.preprocess.merging import Merge
from coweave_analysis.preprocess.sample_steps import ImputeSamples, RemoveOutliers, SplitTrait, SubsetSamples
from coweave_analysis.preprocess.scale_steps import (
    AutoTransform,
    BetaToM,
    Log2,
    QuantileNormalize,
    TmmLogCpm,
    Tpm,
)
from coweave_analysis.preprocess.step import Plan, Step
from coweave_analysis.preprocess.value_steps import Combat, ImputeValues, RegressOut
from coweave_analysis.progress import Run
from coweave_analysis.results import Result
from coweave_analysis.scales import Scale
from coweave_analysis.specs import INTERPRETER_BYTES, Inputs, JobSpec, Name, Refers, take

AnyStep = Annotated[
    Merge
    | SubsetSamples
    | SplitTrait
    | Filter
    | AutoTransform
    | Log2
    | TmmLogCpm
    | Tpm
    | QuantileNormalize
    | BetaToM
    | CollapseProbes
    | ProbesToGenes
    | ExcludeRegions
    | Combat
    | RegressOut
    | ImputeValues
    | ImputeSamples
    | RemoveOutliers,
    Field(discriminator="step"),
]


class PreprocessSpec(JobSpec):
    """Make a new matrix and sample table by a list of steps, with quality control before and after."""

    method_module = "coweave_analysis.preprocess.pipeline"

    kind: Literal["preprocess"]
    matrix: Annotated[Name | None, Refers("matrix")] = None
    """The matrix data set."""
    matrices: Annotated[list[Name] | None, Refers("matrix")] = Field(None, min_length=1, max_length=100)
    """Instead of `matrix`: several, with different samples, to merge."""
    samples: Annotated[Name | list[Name] | None, Refers("samples")] = None
    """The sample table, or one for each of `matrices`."""
    phenotype: Name | None = None
    """The sample column that later jobs will study. It is never imputed or regressed out, and batches are
    checked against it."""
    scale: Scale | None = None
    """The scale of the input, in place of the one that its data set records."""
    steps: list[AnyStep] = Field(default_factory=list, max_length=50)
    """Run in order. With none, the job gives quality control alone."""

    def sources(self) -> list[tuple[str, str | None]]:
        """Each matrix's id, with its sample table's."""
        if (self.matrix is None) == (self.matrices is None):
            raise InputError("Give either matrix or matrices.", field="matrix")
        matrices = self.matrices or [str(self.matrix)]
        tables = list(self.samples) if isinstance(self.samples, list) else [self.samples] * len(matrices)
        if len(tables) != len(matrices):
            raise InputError(
                f"There are {len(tables)} sample tables for {len(matrices)} matrices. Give one for all, or "
                "one each.",
                field="samples",
            )
        return list(zip(matrices, tables, strict=True))

    def join(self, inputs: Inputs, matrix: str, samples: str | None) -> Join:
        table = None if samples is None else take(inputs, samples, SampleTable)
        return join_samples(take(inputs, matrix, MatrixOutline), table)

    def numbered_steps(self) -> list[tuple[str, Step | Merge]]:
        """Each step with its field path, beginning with the merge that several matrices imply."""
        steps: list[tuple[str, Step | Merge]] = [(f"steps.{n}", step) for n, step in enumerate(self.steps)]
        if len(self.sources()) > 1 and not any(isinstance(step, Merge) for step in self.steps):
            return [("matrices", Merge(step="merge")), *steps]
        return steps

    def resolve(self, inputs: Inputs) -> Self:
        plans = [self._first_plan(inputs, *source) for source in self.sources()]
        for path, step in self.numbered_steps():
            with blamed_on(path, step):
                if isinstance(step, Merge):
                    plans = [step.check(plans)]
                elif step.needs_all_samples and len(plans) > 1:
                    raise InputError(
                        f"{step.step} works on all samples together. Put it after the merge step."
                    )
                elif step.reads() and plans[0].samples.frame.columns.empty:
                    raise InputError(
                        f"{step.step} names sample columns, so the job needs samples.", code="unknown_column"
                    )
                else:
                    plans = [_planned(step, plan) for plan in plans]
        if self.phenotype is not None:
            plans[0].samples.column(self.phenotype, field="phenotype")
            # Only now is it known what a later step splits the phenotype from.
            for path, step in self.numbered_steps():
                if isinstance(step, Step):
                    with blamed_on(path, step):
                        step.spare(self.phenotype, plans[0].samples)
        return self

    def _first_plan(self, inputs: Inputs, matrix: str, samples: str | None) -> Plan:
        outline, joined = take(inputs, matrix, MatrixOutline), self.join(inputs, matrix, samples)
        # Turning the matrix, or leaving out columns that are no sample, can change what its values suggest.
        certain = outline.scale_source != "values" or not (joined.turned or joined.only_in_matrix)
        return Plan(
            inputs=inputs,
            phenotype=self.phenotype,
            samples=joined.table,
            dropped_samples=joined.table.frame.iloc[:0],
            scale=self.scale or (outline.scale if certain else None),
            features=None if joined.turned else outline.features,
            annotation=pd.DataFrame() if joined.turned else outline.annotation,
        )

    def memory_bytes(self, inputs: Inputs) -> int:
        joins = [self.join(inputs, *source) for source in self.sources()]
        n_samples = sum(len(joined.positions) + len(joined.only_in_matrix) for joined in joins)
        cells = sum(
            (len(joined.positions) + len(joined.only_in_matrix)) * joined.n_features for joined in joins
        )
        # The inputs stay in memory, and so does each step's own input once that is a copy.
        held = 1 + any(joined.only_in_matrix for joined in joins)
        copies = float(held)
        for _, step in self.numbered_steps():
            needed = 1.5 if isinstance(step, Merge) else step.copies
            copies, held = max(copies, held + needed), 2 if needed else held
        annotation_cells = sum(data.frame.size for data in inputs.values() if isinstance(data, Annotation))
        per_feature = 400 * max(joined.n_features for joined in joins)
        quality = 8 * n_samples * (4 * min(5000, max(joined.n_features for joined in joins)) + 4 * n_samples)
        return int(INTERPRETER_BYTES + 8 * cells * copies + 80 * annotation_cells + per_feature + quality)

    def run(self, inputs: Inputs, run: Run) -> Result:
        from coweave_analysis.preprocess.pipeline import preprocess

        return preprocess(self, inputs, run)


def _planned(step: Step, plan: Plan) -> Plan:
    after = step.check(plan)
    table = after.samples
    return replace(after, samples=replace(table, lineage=(*table.lineage, step.column_record(plan.samples))))


@contextmanager
def blamed_on(path: str, step: Step | Merge) -> Iterator[None]:
    """Give an error the path of the step, and of the step's field if it names one."""
    try:
        yield
    except InputError as error:
        own = path != "matrices" and error.field in type(step).model_fields
        raise InputError(
            error.message, code=error.code, field=f"{path}.{error.field}" if own else path
        ) from None
