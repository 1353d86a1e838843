"""Anchors: sample columns, such as genotypes, that enter a causal chain at a known place."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from coweave_analysis.arrays import Bools, Floats
from coweave_analysis.datasets import SampleTable
from coweave_analysis.design import Design, encode, model_column, rank
from coweave_analysis.errors import InputError, listing

#: Model columns, over all anchors of one side. The anchor scan's time grows with its cube.
MAX_ANCHOR_COLUMNS = 50


@dataclass(frozen=True, eq=False)
class Anchors:
    """Anchors as model columns, for those of a design's samples that have them all."""

    #: Over the design's samples: which were kept.
    rows: Bools
    #: Each anchor's own columns. They may be collinear with each other, as neighbouring markers are.
    terms: dict[str, Floats]

    @property
    def values(self) -> Floats:
        return np.hstack(list(self.terms.values()))


def encode_anchors(table: SampleTable, names: Sequence[str], design: Design, *, field: str) -> Anchors | None:
    """The named anchors, or an `InputError` that says why they cannot anchor this design.

    Unlike a confounder, a column of 0, 1 and 2 is a dosage, with one degree of freedom.
    """
    if not names:
        return None
    columns = {name: model_column(table, name, field=field)[design.rows] for name in names}
    rows = np.all([values.notna() for values in columns.values()], axis=0)
    anchors = Anchors(rows, {name: encode(values[rows]) for name, values in columns.items()})
    width = anchors.values.shape[1]
    if width > MAX_ANCHOR_COLUMNS:
        raise InputError(
            f"The anchors need {width} model columns, and the limit is {MAX_ANCHOR_COLUMNS}. Name fewer, "
            "or combine them into a score.",
            code="too_many_anchors",
            field=field,
        )
    if rows.sum() < design.matrix.shape[1] + width + 3:
        raise InputError(
            f"{rows.sum()} samples have {listing(names)}, the phenotype and the confounders, which is too "
            f"few to test them. Leave anchors with many gaps or levels out of {field}.",
            code="too_few_samples",
            field=field,
        )
    confounders, phenotype = design.confounders.values[rows], design.phenotype[rows]
    for name, term in anchors.terms.items():
        if rank(term) == 1:
            raise InputError(
                f"{name!r} has one value in all the samples analysed. Leave it out of {field}.",
                code="constant_column",
                field=field,
            )
        if rank(confounders, term) == rank(confounders):
            raise InputError(
                f"The anchor {name!r} is determined by the confounders {listing(design.confounders.terms)}, "
                f"and is tested given them. Leave it out of {field}, or that confounder out of confounders.",
                code="collinear_anchor",
                field=field,
            )
    if rank(confounders, anchors.values, phenotype) == rank(confounders, anchors.values):
        raise InputError(
            f"Among the samples that have {listing(names)}, the phenotype is determined by them, so they "
            f"add no outside evidence. Leave them out of {field}; if the phenotype is a randomised "
            "treatment, set design to 'phenotype_assigned'.",
            code="collinear_anchor",
            field=field,
        )
    return anchors
