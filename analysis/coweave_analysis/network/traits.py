"""Which sample columns are tested against modules, and as which contrasts."""

from collections.abc import Iterator, Sequence

import numpy as np

from coweave_analysis.arrays import Floats
from coweave_analysis.datasets import SampleTable
from coweave_analysis.design import (
    MAX_LEVELS,
    Confounders,
    default_reference,
    is_grouped,
    model_column,
    rank,
)
from coweave_analysis.errors import InputError


def choose_traits(table: SampleTable, names: Sequence[str] | None, confounders: Confounders) -> list[str]:
    """The named traits, checked; or with None, every column that can be tested."""
    chosen = []
    for name in dict.fromkeys(table.frame.columns if names is None else names):
        try:
            _check(table, name, confounders)
        except InputError:
            if names is not None:
                raise
        else:
            chosen.append(name)
    return chosen


def _check(table: SampleTable, name: str, confounders: Confounders) -> None:
    values = model_column(table, name, field="traits")[confounders.rows]
    present = values.notna().to_numpy()
    adjusting = confounders.values[present]
    if values.nunique() < 2:
        problem, code = "does not vary in the samples analysed", "constant_column"
    elif not testable(values[present].to_numpy()):
        problem, code = "has the same value in all but one of the samples analysed", "constant_column"
    elif is_grouped(values) and values.nunique() > MAX_LEVELS:
        problem, code = f"has {values.nunique()} levels, and the limit is {MAX_LEVELS}", "too_many_levels"
    elif present.sum() < rank(adjusting) + 3:
        problem, code = f"is known for only {present.sum()} of the samples analysed", "too_few_samples"
    elif all(
        rank(adjusting, column[confounders.rows][present, None]) == rank(adjusting)
        for _, _, column in contrasts(table, name)
    ):
        problem, code = "is collinear with the confounders", "collinear_confounder"
    else:
        return
    raise InputError(f"The trait {name!r} {problem}. Leave it out of traits.", code=code, field="traits")


def testable(values: np.ndarray) -> bool:
    """Whether two or more samples differ from the rest. One alone would be a test of whether it is odd."""
    return len(values) - np.unique_counts(values).counts.max(initial=0) >= 2


def contrasts(table: SampleTable, name: str) -> Iterator[tuple[str | None, str | None, Floats]]:
    """A trait as (level, reference, values), NaN where it is unknown.

    A continuous trait is itself. Two levels are 0 and 1. More levels are each tested against the rest.
    """
    values = model_column(table, name, field="traits")
    if not is_grouped(values):
        yield None, None, values.to_numpy(np.float64)
        return
    levels = list(values.cat.categories)
    reference = default_reference(levels) if len(levels) == 2 else None
    for level in levels:
        if level != reference:
            yield level, reference or "rest", np.where(values.isna(), np.nan, values == level)
