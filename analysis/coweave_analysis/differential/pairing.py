"""Comparing a phenotype within subjects, each of which gets a level of its own in the model."""

from dataclasses import replace

import pandas as pd

from coweave_analysis.datasets import SampleTable
from coweave_analysis.design import Design, build_design
from coweave_analysis.errors import InputError, listing

_MIN_SUBJECTS = 2


def paired_design(
    table: SampleTable, phenotype: str, subject: str, confounders: list[str], **levels: str | None
) -> Design:
    """`build_design` on the subjects in whom the phenotype differs. `levels` are its `reference` and `case`.

    Confounders that are constant within subjects, such as sex, are covered by the subjects' own levels.
    """
    subjects = table.column(subject, field="subject")
    varying = [
        name for name in confounders if _differs(table.column(name, field="confounders"), subjects).any()
    ]
    unpaired = build_design(table, phenotype, confounders=varying, **levels)
    compared = pd.DataFrame(unpaired.phenotype, index=subjects.index[unpaired.rows])
    subjects = subjects.where(
        _differs(compared, subjects).any(axis=1).reindex(subjects.index, fill_value=False)
    )
    if subjects.nunique() < _MIN_SUBJECTS:
        raise InputError(
            f"{phenotype!r} differs within {subjects.nunique()} subjects of {subject!r}, and a paired test "
            f"needs {_MIN_SUBJECTS}. To compare different subjects, leave subject out and keep one sample "
            "of each, with exclude_samples: a subject's other samples are no independent evidence.",
            code="too_few_pairs",
            field="subject",
        )
    cells = pd.concat([subjects, table.frame[phenotype]], axis=1).dropna()
    if (repeats := cells.duplicated()).any():
        raise InputError(
            f"Some subjects of {subject!r} have several samples with the same {phenotype!r}, and counting "
            "each as evidence would make p-values too small. Average them, or name the repeats in "
            f"exclude_samples: {listing(cells.index[repeats], 20)}.",
            code="repeated_samples",
            field="subject",
        )
    lost = set(table.frame[phenotype][unpaired.rows]) - set(cells[phenotype])
    if len(unpaired.levels) > 1 and lost:
        raise InputError(
            f"No subject of {subject!r} has both {listing(sorted(lost))} and another level of "
            f"{phenotype!r}. Name two levels that are paired in case and reference.",
            code="too_few_pairs",
            field="subject",
        )
    # Subjects are names, even when they are numbered.
    table = replace(
        table, frame=table.frame.assign(**{subject: subjects}), types={**table.types, subject: "categorical"}
    )
    return build_design(table, phenotype, confounders=[subject, *varying], **levels)


def _differs(values: pd.Series | pd.DataFrame, subjects: pd.Series) -> pd.Series | pd.DataFrame:
    """For each sample, whether its subject has more than one of the values."""
    return values.groupby(subjects).transform("nunique") > 1
