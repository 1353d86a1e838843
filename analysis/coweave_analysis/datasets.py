"""Data sets as they were understood: what readers return and jobs take."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd

from coweave_analysis.arrays import Bools, Floats, Ints
from coweave_analysis.errors import InputError, suggestion
from coweave_analysis.scales import Scale, infer_scale

DatasetKind = Literal["matrix", "samples", "gene_sets", "annotation"]
ColumnType = Literal["categorical", "continuous", "date", "id", "text"]


@dataclass(frozen=True, kw_only=True, eq=False)
class Dataset:
    """`notes` say how a data set was read; `lineage` lists the steps that made it from others."""

    kind: ClassVar[DatasetKind]
    notes: tuple[str, ...] = ()
    lineage: tuple[Mapping[str, Any], ...] = ()


@dataclass(frozen=True, kw_only=True)
class Layout:
    """What the reading of a matrix assumed, so that a sample table can overrule it later without loss."""

    #: The format, an option or a sample table gave the orientation.
    settled: bool = False
    #: Why the rows may be samples after all. Only a sample table can then settle it.
    doubt: str | None = None
    #: Row ids that were collapsed. If the rows are samples, these are duplicate samples.
    repeated_rows: list[str] = field(default_factory=list)
    #: Numeric columns that were taken as annotation, and are samples if a sample table names them.
    set_aside: list[str] = field(default_factory=list)
    #: Those of `set_aside` that are features if the rows are samples.
    features_if_turned: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True, eq=False)
class MatrixOutline(Dataset):
    """A matrix without its values: all that the checks at submission need."""

    kind: ClassVar[DatasetKind] = "matrix"
    features: pd.Index
    samples: pd.Index
    scale: Scale = "unknown"
    #: A scale that was only inferred from the values is inferred again once a job knows its samples.
    scale_source: Literal["declared", "format", "values"] = "values"
    layout: Layout = field(default_factory=Layout)
    #: Of an outline, the annotation's columns with no rows; None if they are not known.
    annotation: pd.DataFrame | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class Matrix(MatrixOutline):
    """Measurements. `values` is float64, samples by features, with NaN for missing."""

    values: Floats
    #: Feature annotation such as gene symbols, indexed by `features`; it may have no columns.
    annotation: pd.DataFrame = field()

    def take_samples(self, rows: Ints | Bools) -> Self:
        return replace(self, values=self.values[rows], samples=self.samples[rows])

    def take_features(self, columns: Ints | Bools) -> Self:
        return replace(
            self,
            values=self.values[:, columns],
            features=self.features[columns],
            annotation=self.annotation.iloc[columns],
        )

    @classmethod
    def from_frame(cls, frame: pd.DataFrame, *, scale: Scale | None = None) -> Self:
        """From a numeric frame with features in rows."""
        features, values = frame.index.astype(str), frame.to_numpy(np.float64).T
        return cls(
            values=values,
            features=features,
            samples=frame.columns.astype(str),
            annotation=pd.DataFrame(index=features),
            scale=scale or infer_scale(values),
            scale_source="declared" if scale else "values",
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class SampleTable(Dataset):
    """One row per sample, indexed by id. Continuous columns are float64, the others text."""

    kind: ClassVar[DatasetKind] = "samples"
    frame: pd.DataFrame
    types: Mapping[str, ColumnType]
    #: The columns whose type the user gave, which no later rule overrides.
    declared: frozenset[str] = field(default_factory=frozenset)

    def column(self, name: str, *, field: str) -> pd.Series:
        """The named column, or an error on the spec's `field` that suggests the nearest name."""
        if name not in self.frame.columns:
            hint = suggestion(name, list(self.frame.columns))
            raise InputError(
                f"The sample table has no column {name!r}. {hint}", code="unknown_column", field=field
            )
        return self.frame[name]

    def take_samples(self, rows: Ints | Bools) -> Self:
        return replace(self, frame=self.frame.iloc[rows])


@dataclass(frozen=True, kw_only=True, eq=False)
class Annotation(Dataset):
    """A table about features, such as their modules or genes, indexed by feature. Ids may repeat."""

    kind: ClassVar[DatasetKind] = "annotation"
    frame: pd.DataFrame


@dataclass(frozen=True, kw_only=True, eq=False)
class GeneSets(Dataset):
    """One row per member, with the columns `term`, `description` and `gene`."""

    kind: ClassVar[DatasetKind] = "gene_sets"
    frame: pd.DataFrame
