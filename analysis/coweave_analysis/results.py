"""What a job returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from coweave_analysis.datasets import Dataset


@dataclass(frozen=True)
class Notice:
    """A doubt about the data or the result. `code` is stable, for programs."""

    code: str
    message: str
    next_step: str


@dataclass(frozen=True, eq=False)
class Table:
    """A result table with a plain row index. `columns` describes every column of `frame`."""

    frame: pd.DataFrame
    description: str
    columns: Mapping[str, str]

    def annotated(self, annotation: pd.DataFrame) -> "Table":
        """This table with a matrix's feature annotation joined onto its `feature` column.

        A name that the table has already, in any letter case, gets the suffix `_annotation`.
        """
        if "feature" not in self.frame.columns or annotation.columns.empty:
            return self
        extra = annotation.reindex(self.frame["feature"]).set_axis(self.frame.index)
        own = {name.casefold() for name in self.frame.columns}
        names: list[str] = []
        for name in annotation.columns:
            if name.casefold() in own:
                while name.casefold() in own or name in annotation.columns or name in names:
                    name += "_annotation"
            names.append(name)
        extra.columns = pd.Index(names)
        described = dict.fromkeys(extra.columns, "Feature annotation from the matrix")
        return Table(pd.concat([self.frame, extra], axis=1), self.description, {**self.columns, **described})


@dataclass(eq=False)
class Result:
    """`summary` is plain JSON. `datasets` are new data sets, each under its key in the summary."""

    summary: dict[str, Any]
    tables: dict[str, Table]
    datasets: dict[str, Dataset] = field(default_factory=dict)
    warnings: list[Notice] = field(default_factory=list)
    timings: dict[str, float] = field(default_factory=dict)
