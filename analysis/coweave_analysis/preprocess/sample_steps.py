"""Steps that choose samples or change the sample table."""

from dataclasses import replace
from typing import Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from coweave_analysis.arrays import Bools
from coweave_analysis.datasets import Matrix, SampleTable
from coweave_analysis.design import Level, as_groups, is_grouped, model_column
from coweave_analysis.errors import InputError, listing, suggestion
from coweave_analysis.preprocess.chained import choose_donors, fill_at_random
from coweave_analysis.preprocess.step import Plan, Step, Work
from coweave_analysis.results import Table
from coweave_analysis.specs import Name, Options

_MAX_LEVELS = 50


def with_column(table: SampleTable, name: str, labels: pd.Series, *, field: str) -> SampleTable:
    """The table with a new categorical column."""
    if name in table.frame.columns:
        raise InputError(
            f"The sample table already has a column {name!r}. Give the new one another name in {field}.",
            code="duplicate_column",
            field=field,
        )
    frame = pd.concat([table.frame, labels.astype("str").rename(name)], axis=1)
    return replace(table, frame=frame, types={**table.types, name: "categorical"})


def _numbers(table: SampleTable, name: str, *, field: str) -> pd.Series:
    values = table.column(name, field=field)
    if table.types[name] != "continuous":
        raise InputError(
            f"{name!r} was read as {table.types[name]}, with values such as "
            f"{listing(values.dropna().unique()[:3])}. Choose a continuous column, or upload the table with "
            "column_types that declare it continuous.",
            code="unusable_column",
            field=field,
        )
    return values


class Bounds(Options):
    """A range, with its ends included."""

    min: float | None = None
    """The lowest value kept."""
    max: float | None = None
    """The highest value kept."""


class SubsetSamples(Step):
    """Keep the samples that meet every condition given."""

    step: Literal["subset_samples"]
    keep: list[Name] | None = None
    """Keep only these sample ids."""
    exclude: list[Name] = Field(default_factory=list)
    """Drop these sample ids."""
    where: dict[Name, list[Level]] = Field(default_factory=dict)
    """Keep samples with one of the listed levels in each column."""
    where_not: dict[Name, list[Level]] = Field(default_factory=dict)
    """Drop samples with one of the listed levels in any column."""
    between: dict[Name, Bounds] = Field(default_factory=dict)
    """Keep samples within the bounds in each continuous column."""
    require: list[Name] = Field(default_factory=list)
    """Drop samples with no value in one of these columns."""
    needs_all_samples = True

    @model_validator(mode="after")
    def _has_a_condition(self) -> Self:
        if self.keep is None and not self.exclude and not self.reads():
            raise ValueError("give at least one of keep, exclude, where, where_not, between and require")
        return self

    def reads(self) -> list[str]:
        return [*self.where, *self.where_not, *self.between, *self.require]

    def _kept(self, plan: Plan) -> Bools:
        # Naming a sample or a level that an earlier step dropped is no error.
        table, known = plan.samples, plan.dropped_samples
        ids = table.frame.index
        kept = np.ones(len(ids), bool)
        for field, names in (("keep", self.keep), ("exclude", self.exclude)):
            if names is not None:
                _require_known(
                    names, [*ids, *known.index], "The matrix has no sample", "unknown_sample", field
                )
                kept &= ids.isin(names) == (field == "keep")
        for field, conditions in (("where", self.where), ("where_not", self.where_not)):
            for name, levels in conditions.items():
                groups = as_groups(table.column(name, field=field))
                gone = as_groups(known[name]).cat.categories if name in known else []
                _require_known(
                    levels, [*groups.cat.categories, *gone], f"{name!r} has no level", "unknown_level", field
                )
                kept &= groups.isin(levels).to_numpy() == (field == "where")
        for name, bounds in self.between.items():
            low, high = (
                -np.inf if bounds.min is None else bounds.min,
                np.inf if bounds.max is None else bounds.max,
            )
            kept &= _numbers(table, name, field="between").between(low, high).to_numpy()
        for name in self.require:
            kept &= table.column(name, field="require").notna().to_numpy()
        if not kept.any():
            raise InputError("No sample meets every condition. Loosen them.", code="nothing_left")
        return kept

    def check(self, plan: Plan) -> Plan:
        return plan.with_samples(plan.samples.take_samples(self._kept(plan)))

    def apply(self, matrix: Matrix, work: Work) -> Matrix:
        kept = self._kept(work.plan)
        work.note = f"Kept {kept.sum():,} of {len(kept):,} samples."
        return matrix.take_samples(kept)


def _require_known(names: list[str], known: list[str], problem: str, code: str, field: str) -> None:
    if unknown := sorted(set(names) - set(known)):
        raise InputError(f"{problem} {unknown[0]!r}. {suggestion(unknown[0], known)}", code=code, field=field)


class SplitTrait(Step):
    """Add a column that splits a continuous trait in two. A missing value stays missing."""

    step: Literal["split_trait"]
    column: Name
    """The continuous column."""
    threshold: float | Literal["median"] = "median"
    """Where to split."""
    at_threshold: Literal["high", "low"] = "high"
    """The side of a value that equals the threshold."""
    name: Name | None = None
    """The new column. Null is the trait's name followed by `_group`."""
    low: Name = "low"
    """The label below the threshold."""
    high: Name = "high"
    """The label above it."""
    needs_all_samples = True
    copies = 0

    def reads(self) -> list[str]:
        return [self.column]

    def writes(self) -> list[str]:
        return [self.name or f"{self.column}_group"]

    def _split(self, table: SampleTable) -> tuple[SampleTable, float]:
        if self.low == self.high:
            raise InputError(f"low and high are both {self.low!r}. Give two labels.", field="high")
        values = _numbers(table, self.column, field="column").dropna()
        threshold = float(values.median() if self.threshold == "median" else self.threshold)
        above = values >= threshold if self.at_threshold == "high" else values > threshold
        if above.nunique() < 2:
            raise InputError(
                f"{self.column!r} runs from {values.min():g} to {values.max():g}, so a split at "
                f"{threshold:g} leaves one side empty. Change threshold or at_threshold.",
                code="constant_column",
                field="threshold",
            )
        labels = above.map({True: self.high, False: self.low}).reindex(table.frame.index)
        return with_column(table, self.writes()[0], labels, field="name"), threshold

    def check(self, plan: Plan) -> Plan:
        return replace(plan, samples=self._split(plan.samples)[0])

    def apply(self, matrix: Matrix, work: Work) -> Matrix:
        work.samples, threshold = self._split(work.samples)
        work.chosen.update(threshold=threshold, name=self.writes()[0])
        work.note = f"{self.writes()[0]!r} splits {self.column!r} at {threshold:g}."
        return matrix


class ImputeSamples(Step):
    """Fill gaps in sample variables by chained equations. Observed values never change."""

    step: Literal["impute_samples"]
    columns: list[Name] = Field(min_length=1, max_length=200)
    """The columns to fill. Each is predicted from the others. Never list the phenotype."""
    predictors: list[Name] = Field(default_factory=list, max_length=200)
    """Further columns to predict from. Their own gaps stay."""
    max_missing: float = Field(0.25, gt=0, lt=1)
    """A column missing in more than this share of the samples is neither filled nor used."""
    sweeps: int = Field(25, ge=1, le=200)
    """How often every gap is redrawn."""
    barred_to_phenotype = ("columns", "predictors")
    needs_all_samples = True
    copies = 0

    def reads(self) -> list[str]:
        return [*self.columns, *self.predictors]

    def writes(self) -> list[str]:
        return list(self.columns)

    def _usable(self, plan: Plan) -> dict[str, pd.Series]:
        usable = {}
        for field, names in (("columns", self.columns), ("predictors", self.predictors)):
            for name in names:
                values = model_column(plan.samples, name, field=field)
                if is_grouped(values) and values.nunique() > max(2, min(_MAX_LEVELS, values.count() / 2)):
                    raise InputError(
                        f"{name!r} has {values.nunique()} levels in {values.count()} samples, which is too "
                        f"many to model. Leave it out of {field}.",
                        code="too_many_levels",
                        field=field,
                    )
                if values.isna().mean() <= self.max_missing:
                    usable[name] = values
        return usable

    def check(self, plan: Plan) -> Plan:
        # Stand-ins let later steps be checked as if the gaps were filled.
        frame, rng = plan.samples.frame.copy(), np.random.default_rng(0)
        for name in self._usable(plan):
            if name in self.columns:
                frame[name] = fill_at_random(frame[name], rng)
        return replace(plan, samples=replace(plan.samples, frame=frame))

    def apply(self, matrix: Matrix, work: Work) -> Matrix:
        usable = self._usable(work.plan)
        if sparse := [name for name in self.reads() if name not in usable]:
            work.run.warn(
                "too_sparse_to_impute",
                f"Missing in over {self.max_missing:.0%} of the samples, and not imputed: {listing(sparse)}.",
                "Leave those columns out of later jobs, or raise max_missing.",
            )
        frame, cells = work.samples.frame.copy(), []
        for name, donors in choose_donors(usable, self.sweeps, work.rng).items():
            if name in self.columns:
                gaps = frame[name].isna()
                frame[name] = frame[name].iloc[donors].set_axis(frame.index)
                drawn = as_groups(frame[name])[gaps]
                cells += [(sample, name, value) for sample, value in drawn.items()]
        work.samples = replace(work.samples, frame=frame)
        work.tables["imputed_cells"] = Table(
            pd.DataFrame(cells, columns=["sample", "column", "value"], dtype="str"),
            "The cells of the sample table that were filled",
            {"sample": "Sample id", "column": "Sample column", "value": "The value drawn"},
        )
        work.note = f"Cells of the sample table imputed by chained equations: {len(cells):,}."
        return matrix


class RemoveOutliers(Step):
    """Drop samples that are far from the others."""

    step: Literal["remove_outliers"]
    min_z: float = Field(-2.5, lt=0)
    """Drop samples whose standardised connectivity, Z.k, is below this. Applied once."""
    tree_height: float | None = Field(None, gt=0)
    """Instead, cut the tree of samples at this height and keep the largest group."""

    def check(self, plan: Plan) -> Plan:
        plan.require_log("Measuring distances between samples")
        if len(plan.samples.frame) < 4:
            raise InputError(
                f"Outliers cannot be told among {len(plan.samples.frame)} samples. Leave the step out.",
                code="too_few_samples",
            )
        return plan

    def apply(self, matrix: Matrix, work: Work) -> Matrix:
        from coweave_analysis import outliers

        distances = outliers.sample_distances(matrix.values)
        z = outliers.standardised_connectivity(distances)
        if self.tree_height is None:
            kept, rule = z >= self.min_z, f"for a Z.k below {self.min_z:g}"
        else:
            tree = outliers.sample_tree(distances)
            kept, rule = outliers.main_branch(tree, self.tree_height), "as off the tree's main branch"
            if 2 * kept.sum() <= len(kept):
                raise InputError(
                    f"A cut at {self.tree_height:g} keeps only {kept.sum()} of {len(kept)} samples. The "
                    f"tree's joins lie from {tree[0, 2]:.4g} to {tree[-1, 2]:.4g}: cut higher.",
                    code="too_few_samples",
                    field="tree_height",
                )
        work.tables["outliers"] = Table(
            pd.DataFrame({"sample": matrix.samples, "z_k": z, "removed": ~kept}),
            "How near each sample was to the others",
            {"sample": "Sample id", "z_k": "Standardised connectivity", "removed": "Whether it was dropped"},
        )
        work.note = f"Samples dropped {rule}: {listing(matrix.samples[~kept]) or 'none'}."
        return matrix if kept.all() else matrix.take_samples(kept)
