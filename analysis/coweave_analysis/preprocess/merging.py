"""The step that joins several matrices into one."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Literal

import numpy as np
import pandas as pd

from coweave_analysis.datasets import ColumnType, Matrix, SampleTable
from coweave_analysis.design import as_groups
from coweave_analysis.errors import InputError, listing
from coweave_analysis.preprocess.sample_steps import with_column
from coweave_analysis.preprocess.step import Plan
from coweave_analysis.scales import LOGGED, Scale
from coweave_analysis.specs import Name, Options
from coweave_analysis.spellings import unify_spellings


class Merge(Options):
    """Put the matrices' samples together, on the features that all share.

    Steps before it run on each matrix alone. Without it, several matrices are merged before the first step.
    """

    step: Literal["merge"]
    column: Name = "source_matrix"
    """A new sample column that says which matrix each sample came from."""
    names: list[Name] | None = None
    """That column's label for each matrix. Null is `matrix_1`, `matrix_2` and so on."""

    def check(self, plans: Sequence[Plan]) -> Plan:
        if len(plans) < 2:
            raise InputError(
                "There is only one matrix at this step. List several in matrices, and merge once."
            )
        names = self.names or [f"matrix_{number + 1}" for number in range(len(plans))]
        if len(names) != len(plans):
            raise InputError(
                f"There are {len(names)} names for {len(plans)} matrices. Give one each.", field="names"
            )
        table = _stacked([plan.samples for plan in plans])
        labels = pd.Series(np.repeat(names, [len(plan.samples.frame) for plan in plans]), table.frame.index)
        known = [plan.features for plan in plans if plan.features is not None]
        shared = (
            reduce(lambda first, second: first.intersection(second, sort=False), known) if known else None
        )
        if shared is not None and shared.empty:
            examples = "; ".join(listing(features[:2]) for features in known)
            raise InputError(
                f"The matrices share no feature. They have {examples}. Bring them to one kind of id with a "
                "collapse_probes step before the merge step.",
                code="no_shared_features",
            )
        return replace(
            plans[0],
            samples=with_column(table, self.column, labels, field="column"),
            dropped_samples=pd.concat([plan.dropped_samples for plan in plans]),
            scale=_common_scale([plan.scale for plan in plans]),
            features=shared,
            annotation=None,
        )

    def apply(self, matrices: Sequence[Matrix], merged: Plan) -> Matrix:
        """The matrices as one, with the features and samples that `check` found."""
        features, samples = merged.features, merged.samples.frame.index
        assert features is not None, "a running job knows its features"
        values, start = np.empty((len(features), len(samples))).T, 0
        for matrix in matrices:
            values[start : start + len(matrix.samples)] = matrix.values[
                :, matrix.features.get_indexer(features)
            ]
            start += len(matrix.samples)
        annotation = pd.concat([matrix.annotation.reindex(features) for matrix in matrices], axis=1)
        annotation = annotation.loc[:, ~annotation.columns.duplicated()]
        return replace(matrices[0], values=values, features=features, samples=samples, annotation=annotation)


def _common_scale(scales: list[Scale | None]) -> Scale | None:
    if None in scales:
        return None
    if len(set(scales)) == 1:
        return scales[0]
    if set(scales) == set(LOGGED):
        return "log"
    raise InputError(
        f"The matrices are on different scales: {listing(scales, 12)}. Begin with the steps "
        "auto_transform and merge; or if they are on one scale, give it in the job's scale.",
        code="wrong_scale",
    )


def _stacked(tables: Sequence[SampleTable]) -> SampleTable:
    """The rows of all tables. A column on whose type they disagree becomes categorical.

    Its notes say which labels were respelled: Tumor in one study and tumor in another are one group.
    """
    ids = Counter(sample for table in tables for sample in table.frame.index)
    if repeated := [sample for sample, times in ids.items() if times > 1]:
        raise InputError(
            f"Several matrices have the samples {listing(repeated)}. A merge needs different samples in "
            "each, so rename or remove them.",
            code="duplicate_samples",
        )
    types: dict[str, ColumnType] = {}
    for table in tables:
        for name, kind in table.types.items():
            types[name] = kind if types.get(name, kind) == kind else "categorical"
    frames = [table.frame.copy() for table in tables]
    for frame, table in zip(frames, tables, strict=True):
        for name, kind in table.types.items():
            if kind == "continuous" and types[name] != kind:
                frame[name] = as_groups(frame[name]).astype("str")
    lineage = tuple(entry for table in tables for entry in table.lineage)
    declared = frozenset().union(*(table.declared for table in tables))
    stacked, notes = pd.concat(frames), []
    for name in (name for name, kind in types.items() if kind == "categorical"):
        stacked[name], changes = unify_spellings(stacked[name])
        notes += changes
    return SampleTable(frame=stacked, types=types, declared=declared, notes=tuple(notes), lineage=lineage)
