"""From columns of a sample table to the columns of a linear model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import BeforeValidator

from coweave_analysis.arrays import Bools, Floats
from coweave_analysis.datasets import SampleTable
from coweave_analysis.errors import InputError, listing, suggestion
from coweave_analysis.progress import Run
from coweave_analysis.specs import Name

#: A categorical phenotype or trait with more levels than this is taken for a list of names.
MAX_LEVELS = 12
_LARGEST = 1e25
_CONTROLS = (
    *("control", "controls", "ctrl", "ctl", "con", "normal", "healthy", "non-tumor", "non-tumour", "nc"),
    *("wt", "wild type", "wild-type", "wildtype", "untreated", "vehicle", "placebo", "mock", "sham"),
    *("baseline", "unaffected", "negative", "no", "false", "low"),
)


def _level_name(value: object) -> object:
    return f"{value:.15g}" if isinstance(value, int | float) and not isinstance(value, bool) else value


#: A level of a column. One that is a number may be given as a number.
Level = Annotated[Name, BeforeValidator(_level_name)]


def as_groups(values: pd.Series) -> pd.Series:
    """A column as an ordered set of named levels: numbers by size, text in sorted order."""
    groups = values.astype("category").cat.remove_unused_categories()
    return groups.cat.rename_categories(_level_name)


def default_reference(levels: Sequence[str]) -> str:
    """An evident control, else the first level."""
    folded = {level.casefold(): level for level in levels}
    return next((folded[word] for word in _CONTROLS if word in folded), levels[0])


def model_column(table: SampleTable, name: str, *, field: str) -> pd.Series:
    """A column that can enter a model: continuous, or as `as_groups` gives it."""
    values = table.column(name, field=field)
    kind = table.types[name]
    if kind not in ("continuous", "categorical"):
        raise InputError(
            f"{name!r} was read as a column of type {kind}, with {values.nunique()} different values such "
            f"as {listing(values.dropna().unique()[:3])}. Choose another column, or upload the table with "
            "column_types that declare it categorical or continuous.",
            code="unusable_column",
            field=field,
        )
    if kind == "categorical":
        return as_groups(values)
    require_ordinary_size(values.abs().max(), f"The column {name!r}", field=field)
    return values


def require_ordinary_size(largest: float, subject: str, *, field: str) -> None:
    """Refuse numbers so large, or all so small, that their squares or their float32 form are lost."""
    if largest > _LARGEST or 0 < largest < 1 / _LARGEST:
        raise InputError(
            f"{subject} has values of size up to {largest:.3g}, and the largest must lie between "
            f"{1 / _LARGEST:g} and {_LARGEST:g}. Remove any code for missing values, or change the unit.",
            code="extreme_values",
            field=field,
        )


def is_grouped(values: pd.Series) -> bool:
    return isinstance(values.dtype, pd.CategoricalDtype)


def covariate(table: SampleTable, name: str, *, field: str) -> pd.Series:
    """Like `model_column`, but a few small whole numbers (batch 1, 2, 3) are levels unless declared."""
    values = model_column(table, name, field=field)
    return as_groups(values) if _looks_coded(table, name) else values


def _looks_coded(table: SampleTable, name: str) -> bool:
    """Whether a column that was taken for continuous holds only a few small whole numbers."""
    if table.types[name] != "continuous" or name in table.declared:
        return False
    values = table.frame[name].dropna()
    few = values.nunique() <= min(MAX_LEVELS, len(values) / 2)
    return few and bool(values.isin(range(MAX_LEVELS + 1)).all())


def encode(values: pd.Series) -> Floats:
    """Samples by columns: the values themselves, or an indicator of each present level but the first."""
    if not is_grouped(values):
        return values.to_numpy(np.float64)[:, None]
    codes = values.cat.remove_unused_categories().cat.codes.to_numpy()
    return (codes[:, None] == np.arange(1, codes.max(initial=0) + 1)).astype(np.float64)


def rank(*blocks: Floats) -> int:
    """The rank of an intercept beside these columns, whatever their units."""
    columns = np.hstack(blocks)
    columns = columns[:, np.ptp(columns, axis=0) > 0]
    if not columns.size:
        return 1
    return 1 + int(np.linalg.matrix_rank((columns - columns.mean(axis=0)) / columns.std(axis=0), rtol=1e-7))


@dataclass(frozen=True, eq=False)
class Confounders:
    """Confounders as model columns, for the samples that have them all."""

    #: Over the rows of the sample table: which were kept.
    rows: Bools
    #: Kept samples by columns, of full rank beside an intercept, which is not among them.
    values: Floats
    #: Each confounder's own columns of `values`.
    terms: dict[str, Floats]
    #: How each confounder entered: "categorical" or "continuous".
    types: dict[str, str]


def encode_confounders(
    table: SampleTable, names: Sequence[str], rows: Bools | None = None, *, field: str = "confounders"
) -> Confounders:
    """Encode confounders on those of `rows` that have them all. Refuses constant or redundant ones."""
    columns = {name: covariate(table, name, field=field) for name in names}
    kept = np.ones(len(table.frame), bool) if rows is None else rows.copy()
    for name, values in columns.items():
        kept &= values.notna().to_numpy()
        if kept.sum() < 4:
            raise InputError(
                f"Only {kept.sum()} samples are left once {name!r} is required. Leave it out of {field}.",
                code="too_few_samples",
                field=field,
            )
    terms = {name: encode(values[kept]) for name, values in columns.items()}
    joined = np.empty((kept.sum(), 0))
    for position, (name, term) in enumerate(terms.items()):
        if rank(term) == 1:
            raise InputError(
                f"{name!r} has one value in all the samples analysed. Leave it out of {field}.",
                code="constant_column",
                field=field,
            )
        joined = np.hstack([joined, term])
        if rank(joined) <= joined.shape[1]:
            raise InputError(
                f"{name!r} is determined, wholly or for some of its levels, by "
                f"{listing(list(terms)[:position])}. Leave one of them out of {field}.",
                code="collinear_confounder",
                field=field,
            )
    types = {name: "categorical" if is_grouped(values) else "continuous" for name, values in columns.items()}
    return Confounders(kept, joined, terms, types)


@dataclass(frozen=True, eq=False)
class Design:
    """A phenotype and its confounders, for the samples that have them all (`confounders.rows`)."""

    #: Kept samples by columns: a continuous phenotype, or an indicator of each of `levels`.
    phenotype: Floats
    #: The baseline, and the levels compared with it. None and empty for a continuous phenotype.
    reference: str | None
    levels: list[str]
    confounders: Confounders

    @property
    def rows(self) -> Bools:
        return self.confounders.rows

    @property
    def matrix(self) -> Floats:
        """Intercept, phenotype, confounders."""
        return np.hstack([np.ones((len(self.phenotype), 1)), self.phenotype, self.confounders.values])


#: The `reference` that pools every level but the one named as `case`.
REST = "rest"


def build_design(
    table: SampleTable,
    phenotype: str,
    *,
    confounders: Sequence[str] = (),
    reference: str | None = None,
    case: str | None = None,
) -> Design:
    """The model of a phenotype given confounders, or an `InputError` that says why there is none.

    A numeric phenotype with two values is two groups. With `case`, that level alone is compared with
    `reference` and other samples are left out; or, with no reference or `REST`, with all others.
    """
    values = model_column(table, phenotype, field="phenotype")
    _require_variation(values, phenotype)
    if values.nunique() == 2 or reference is not None or case is not None or is_grouped(values):
        values = _compared_groups(as_groups(values), phenotype, reference, case)
    encoded = encode_confounders(table, confounders, values.notna().to_numpy())
    values = values[encoded.rows]
    _require_variation(values, phenotype)
    levels = list(values.cat.categories) if is_grouped(values) else []
    if levels and (sizes := values.value_counts()).min() < 2:
        raise InputError(
            f"{phenotype!r} is {sizes.idxmin()!r} in only {sizes.min()} of the samples that have every "
            "confounder. A group needs two or more: name the groups to compare in case and reference.",
            code="too_few_samples",
            field="phenotype",
        )
    design = Design(encode(values), levels[0] if levels else None, levels[1:], encoded)
    _require_estimable(design, phenotype)
    return design


def doubt_coded_phenotype(table: SampleTable, name: str, design: Design, run: Run) -> None:
    if not design.levels and _looks_coded(table, name):
        run.warn(
            "phenotype_taken_as_number",
            f"{name!r} holds only a few whole numbers, which were tested as a straight-line trend.",
            "Nothing, for a score or a dose. If they are codes for groups, name the baseline in "
            "reference, and the group to compare with it in case.",
        )


def _require_variation(values: pd.Series, name: str) -> None:
    if values.nunique() < 2:
        found = f"is {listing(values.dropna()[:1])} in all" if values.count() else "has no value in any"
        raise InputError(
            f"{name!r} {found} of the samples analysed. Choose a phenotype that varies.",
            code="constant_column",
            field="phenotype",
        )


def _compared_groups(groups: pd.Series, name: str, reference: str | None, case: str | None) -> pd.Series:
    """The groups to compare, with the baseline as first level and other samples missing."""
    levels = list(groups.cat.categories)
    if len(levels) > MAX_LEVELS and case is None:
        raise InputError(
            f"{name!r} has {len(levels)} levels ({listing(levels, 3)}), and at most {MAX_LEVELS} can be "
            "compared. Name the levels to compare in case and reference; for a continuous phenotype give "
            "neither, and upload the table with column_types that declare it continuous.",
            code="too_many_levels",
            field="phenotype",
        )
    pooled = case is not None and (reference is None or (reference == REST and REST not in levels))
    for field, level in (("case", case), ("reference", None if pooled else reference)):
        if level is not None and level not in levels:
            hint = suggestion(level, levels)
            raise InputError(f"{name!r} has no level {level!r}. {hint}", code="unknown_level", field=field)
    if case is None:
        reference = reference or default_reference(levels)
        return groups.cat.reorder_categories([reference, *(level for level in levels if level != reference)])
    others = [level for level in levels if level != case]
    if pooled and len(others) > 1:
        if REST in levels:
            raise InputError(
                f"{name!r} has a level called {REST!r}, so name the baseline in reference.", field="reference"
            )
        groups = groups.cat.add_categories(REST).mask(groups.isin(others), REST)
        return groups.cat.set_categories([REST, case])
    if case == reference:
        raise InputError(f"case and reference are both {case!r}. Name two levels.", field="case")
    return groups.cat.set_categories([others[0] if pooled else reference, case])


def _require_estimable(design: Design, name: str) -> None:
    n_samples, n_columns = design.matrix.shape
    if n_samples < n_columns + 2:
        raise InputError(
            f"{n_samples} samples are too few for a model of {n_columns} columns. Use fewer confounders.",
            code="too_few_samples",
            field="confounders" if design.confounders.terms else "samples",
        )
    if rank(design.matrix) < n_columns:
        width = design.phenotype.shape[1]
        terms = design.confounders.terms
        alone = [key for key, term in terms.items() if rank(design.phenotype, term) < rank(term) + width]
        raise InputError(
            f"The phenotype {name!r} is collinear with {listing(alone or terms)}, so their effects cannot "
            "be told apart. Leave that out of confounders.",
            code="collinear_confounder",
            field="confounders",
        )
