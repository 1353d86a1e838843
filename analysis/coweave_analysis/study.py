"""The start of every job on one matrix: join it to its samples, and transform it."""

from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from coweave_analysis.datasets import Matrix, MatrixOutline, SampleTable
from coweave_analysis.design import require_ordinary_size
from coweave_analysis.errors import InputError, suggestion
from coweave_analysis.filtering import largest_size
from coweave_analysis.joining import Join, join_samples
from coweave_analysis.progress import Run
from coweave_analysis.scales import Transform, automatic_transform
from coweave_analysis.specs import Inputs, JobSpec, Name, Refers, take
from coweave_analysis.transforms import apply_transform, check_transform


@dataclass(frozen=True, eq=False)
class Study:
    """A transformed matrix and its sample table, row for row. Without a table, `samples` has no columns."""

    matrix: Matrix
    samples: SampleTable
    #: For the job's summary: `transform`, and `samples_left_out` by reason.
    summary: dict[str, Any]


class MatrixSpec(JobSpec):
    """The fields of a job on one matrix."""

    matrix: Annotated[Name, Refers("matrix")]
    """The matrix data set."""
    samples: Annotated[Name | None, Refers("samples")] = None
    """The sample table. It is joined to the matrix by id."""
    transform: Transform = "auto"
    """`auto` chooses from the matrix's scale; the summary names what was done."""
    exclude_samples: list[Name] = Field(default_factory=list)
    """Samples to leave out, such as flagged outliers."""

    def join(self, inputs: Inputs) -> Join:
        """Match the matrix's samples to the table's. A matrix may be only an outline here."""
        outline = take(inputs, self.matrix, MatrixOutline)
        table = None if self.samples is None else take(inputs, self.samples, SampleTable)
        joined = join_samples(outline, table)
        check_transform(outline, self.transform)
        # Columns that are left out may be what hid the scale, so then only the job can tell.
        if self.transform == "auto" and not (joined.turned or joined.only_in_matrix or self.exclude_samples):
            automatic_transform(outline.scale)
        return joined

    def analysed_samples(self, joined: Join) -> SampleTable:
        """The joined sample table without `exclude_samples`."""
        ids = joined.table.frame.index
        known = {*ids, *joined.only_in_matrix}
        if (unknown := next((name for name in self.exclude_samples if name not in known), None)) is not None:
            raise InputError(
                f"The matrix has no sample {unknown!r}. {suggestion(unknown, list(ids))}",
                code="unknown_sample",
                field="exclude_samples",
            )
        return joined.table.take_samples(~ids.isin(self.exclude_samples))

    def study(self, inputs: Inputs, run: Run) -> Study:
        joined = self.join(inputs)
        matrix = joined.apply(take(inputs, self.matrix, Matrix), run)
        if self.exclude_samples:
            matrix = matrix.take_samples(~matrix.samples.isin(self.exclude_samples))
        matrix, transform = apply_transform(matrix, self.transform, run)
        require_ordinary_size(largest_size(matrix.values), "The matrix", field="matrix")
        left_out = {
            "not_in_sample_table": joined.only_in_matrix,
            "not_in_matrix": joined.only_in_table,
            "excluded": self.exclude_samples,
        }
        summary = {"transform": transform, "samples_left_out": left_out}
        return Study(matrix, self.analysed_samples(joined), summary)
