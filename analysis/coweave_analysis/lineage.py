"""What a data set's lineage says about its values.

An entry has `step`, `parameters`, `sources` (data set ids), `scale_before`, `sample_columns` (the columns
that the step read, and those they were made from), `writes` (the sample columns it made or filled) and
`adjusts_values` (whether `sample_columns` shaped the matrix's values, not only the table or its rows).
"""

from collections.abc import Iterable

from coweave_analysis.datasets import Dataset, SampleTable
from coweave_analysis.errors import listing
from coweave_analysis.progress import Run
from coweave_analysis.study import Study


def columns_behind(table: SampleTable, names: Iterable[str], step: str | None = None) -> list[str]:
    """The named sample columns, and all from which they were made: by any step, or by this `step`."""
    found = dict.fromkeys(names)
    for entry in reversed(table.lineage):
        if found.keys() & set(entry.get("writes", ())) and step in (None, entry["step"]):
            found.update(dict.fromkeys(entry["sample_columns"]))
    return list(found)


def steps_that_used(matrix: Dataset, table: SampleTable, column: str) -> list[str]:
    """The steps that wrote a sample column, or one that it was made from, into a matrix's values."""
    columns = set(columns_behind(table, [column]))
    return [
        entry["step"]
        for entry in matrix.lineage
        if entry.get("adjusts_values") and columns & set(entry["sample_columns"])
    ]


def doubt_adjusted_values(study: Study, phenotype: str, run: Run) -> None:
    """Warn if the phenotype that a job tests was written into its matrix."""
    if used := steps_that_used(study.matrix, study.samples, phenotype):
        run.warn(
            "phenotype_in_values",
            f"The matrix was adjusted by {listing(used)} with {phenotype!r} in the model, so these "
            "p-values can be too small.",
            "Test the unadjusted matrix, with the batch among the confounders.",
        )


def made_from_counts(study: Study) -> bool:
    """In this job or an earlier one. Estimated counts look linear, so a step for counts is evidence too."""
    transform = study.summary["transform"]
    history = [(entry.get("scale_before"), entry.get("step")) for entry in study.matrix.lineage]
    return any(
        scale == "counts" or step in ("tmm_logcpm", "tpm")
        for scale, step in [*history, (transform["scale"], transform["applied"])]
    )
