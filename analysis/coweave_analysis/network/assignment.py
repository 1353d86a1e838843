"""Modules that the caller brings: an earlier job's, or a table from any other program."""

import re

import pandas as pd

from coweave_analysis.datasets import Annotation
from coweave_analysis.errors import InputError, listing
from coweave_analysis.network.colors import COLORS

_COLUMNS = ("module", "modules", "label", "color", "colour", "module_color", "modulecolor", "modulecolors")
#: As WGCNA, scikit-learn, CEMiTool and people write it.
_UNASSIGNED = ("", "grey", "gray", "-1", "not.correlated", "unassigned", "none", "na")
_NUMBERED = re.compile(r"(?:me?|module|cluster)?[ _.]?(\d{1,6})")


def read_assignment(modules: Annotation) -> tuple[pd.Series, dict[int, str]]:
    """Each feature's module number, and the table's own name for each module if those are not numbers.

    WGCNA's colours, and names such as M3 or MEblue, keep their numbers. Others are numbered by size.
    """
    named = _module_column(modules.frame).astype("str").fillna("").str.strip().str.removesuffix(".0")
    evident = {name: _evident_number(name) for name in named.value_counts().index}
    numbers = {name: number for name, number in evident.items() if number}
    # Two spellings of a name are one module; "M1" beside "turquoise" are two.
    spellings = {name.casefold() for name in numbers}
    if None in evident.values() or len(set(numbers.values())) < len(spellings):
        assigned = (name for name, number in evident.items() if number != 0)
        numbers = {name: number for number, name in enumerate(assigned, 1)}
    plain = all(name == str(number) for name, number in numbers.items())
    own_names = {} if plain else {number: name for name, number in numbers.items()}
    labels = named.map(numbers).fillna(0).astype("int64")
    by_feature = labels.groupby(level=0, sort=False)
    if (split := by_feature.nunique() > 1).any():
        raise InputError(
            f"The modules table puts {listing(split.index[split])} in more than one module. "
            "Give each feature one.",
            code="ambiguous_modules",
            field="modules",
        )
    return by_feature.first(), own_names


def _evident_number(name: str) -> int | None:
    folded = name.casefold()
    for word in (folded, folded.removeprefix("me") or folded):
        if word in _UNASSIGNED:
            return 0
        if word in COLORS:
            return 1 + COLORS.index(word)
    return int(found[1]) if (found := _NUMBERED.fullmatch(folded)) else None


def _module_column(frame: pd.DataFrame) -> pd.Series:
    folded = {name.casefold(): name for name in reversed(frame.columns)}
    found = [folded[name] for name in _COLUMNS if name in folded]
    if not found and len(frame.columns) != 1:
        raise InputError(
            f"The modules table has the columns {listing(frame.columns)}. Call the right one 'module'.",
            code="unknown_column",
            field="modules",
        )
    return frame[found[0] if found else frame.columns[0]]
