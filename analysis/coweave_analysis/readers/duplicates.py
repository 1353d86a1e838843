"""Collapsing the rows of a feature that occurs more than once."""

import numpy as np
import pandas as pd

from coweave_analysis.arrays import Bools, Floats, Ints
from coweave_analysis.errors import InputError, listing
from coweave_analysis.readers.options import DuplicateRule
from coweave_analysis.readers.source import Request
from coweave_analysis.scales import Scale

_WORDING = {
    "sum": "summed",
    "mean": "averaged",
    "highest_mean": "reduced to the row with the highest mean",
    "first": "reduced to the first row",
}


def collapse(rows: Floats, ids: pd.Index, scale: Scale, request: Request) -> Bools:
    """Write each repeated feature's values into one of its `rows`, in place. Returns the rows to keep."""
    repeated = np.flatnonzero(ids.duplicated(keep=False))
    codes, names = ids[repeated].factorize()
    rule: DuplicateRule = request.options.duplicates
    if rule == "refuse":
        raise InputError(
            f"These features occur more than once: {listing(names, 10)}. Rename them, or choose a rule in "
            "the option duplicates.",
            code="duplicate_features",
            field="duplicates",
        )
    if rule == "auto":
        rule = "sum" if scale == "counts" else "first" if scale == "codes" else "mean"
    keep = np.ones(len(ids), bool)
    keep[repeated] = False
    members = repeated[np.argsort(codes, kind="stable")]
    for group in np.split(members, np.cumsum(np.bincount(codes))[:-1]):
        keep[_collapse_group(rows, group, rule)] = True
    request.note(
        f"{len(names):,} features occur more than once, and each was {_WORDING[rule]}: {listing(names)}. "
        "The option duplicates chooses the rule."
    )
    return keep


def _collapse_group(rows: Floats, group: Ints, rule: DuplicateRule) -> int:
    if rule == "first":
        return group[0]
    block = rows[group]
    present = ~np.isnan(block)
    block[~present] = 0
    with np.errstate(invalid="ignore", over="ignore"):
        if rule == "highest_mean":
            return group[np.nan_to_num(block.sum(axis=1) / present.sum(axis=1), nan=-np.inf).argmax()]
        counts = present.sum(axis=0)
        rows[group[0]] = block.sum(axis=0) / (counts if rule == "mean" else counts > 0)
    return group[0]
