"""What a data set's lineage says about its values.

An entry has `step`, `parameters`, `sources` (data set ids), `scale_before`, `sample_columns` (the columns
that the step read, and those they were made from), `writes` (the sample columns it made or filled) and
`adjusts_values` (whether `sample_columns` shaped the matrix's values, not only the table or its rows).
"""

from collections.abc import Iterable

from coweave_analysis.datasets import Dataset, SampleTable


def columns_behind(table: SampleTable, names: Iterable[str]) -> list[str]:
    """The named sample columns, and all from which they were split or imputed."""
    found = dict.fromkeys(names)
    for entry in reversed(table.lineage):
        if found.keys() & set(entry.get("writes", ())):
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


def made_from_counts(matrix: Dataset) -> bool:
    """Estimated counts look linear, so a step that is meant for counts is evidence too."""
    return any(
        entry.get("scale_before") == "counts" or entry.get("step") in ("tmm_logcpm", "tpm")
        for entry in matrix.lineage
    )
