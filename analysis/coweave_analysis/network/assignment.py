"""Modules that the caller brings: an earlier job's, or a table from any other program."""

import pandas as pd

from coweave_analysis.datasets import Annotation
from coweave_analysis.errors import InputError, listing
from coweave_analysis.network.colors import COLORS

_COLUMNS = ("module", "modules", "label", "color", "colour", "module_color", "modulecolor", "modulecolors")
_UNASSIGNED = ("grey", "gray", "0", "")


def read_assignment(modules: Annotation) -> tuple[pd.Series, dict[int, str]]:
    """Each feature's module number, and the table's own name for each module if those are not numbers.

    WGCNA's colours keep their numbers. Other names are numbered by decreasing size.
    """
    named = _module_column(modules.frame).astype("str").fillna("").str.strip().str.removesuffix(".0")
    named = named.mask(named.str.casefold().isin(_UNASSIGNED), "0")
    names = [name for name in named.value_counts().index if name != "0"]
    if all(name.isdecimal() and len(name) < 7 for name in names):
        numbers, own_names = {name: int(name) for name in names}, {}
    else:
        colors = all(name.casefold() in COLORS for name in names)
        numbers = {name: 1 + (COLORS.index(name.casefold()) if colors else i) for i, name in enumerate(names)}
        own_names = {number: name for name, number in numbers.items()}
    labels = named.map({"0": 0, **numbers}).astype("int64")
    by_feature = labels.groupby(level=0, sort=False)
    if (split := by_feature.nunique() > 1).any():
        raise InputError(
            f"The modules table puts {listing(split.index[split])} in more than one module. "
            "Give each feature one.",
            code="ambiguous_modules",
            field="modules",
        )
    return by_feature.first(), own_names


def _module_column(frame: pd.DataFrame) -> pd.Series:
    folded = {name.casefold(): name for name in frame.columns}
    found = [folded[name] for name in _COLUMNS if name in folded]
    if not found and len(frame.columns) != 1:
        raise InputError(
            f"The modules table has the columns {listing(frame.columns)}. Call the right one 'module'.",
            code="unknown_column",
            field="modules",
        )
    return frame[found[0] if found else frame.columns[0]]
