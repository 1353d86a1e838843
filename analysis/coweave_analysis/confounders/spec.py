"""The `confounders` job kind."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field

from coweave_analysis.arrays import Bools, Floats
from coweave_analysis.datasets import SampleTable
from coweave_analysis.design import covariate, encode, is_grouped, rank
from coweave_analysis.errors import InputError
from coweave_analysis.feature_models import FeatureModelSpec
from coweave_analysis.progress import Run
from coweave_analysis.results import Result
from coweave_analysis.specs import Inputs, Name

#: Columns that nobody named may together cost this share of the samples.
_MAX_LOST = 0.25
_MAX_COLUMNS = 300


@dataclass(frozen=True, eq=False)
class Model:
    """The variables of one additive model, for the samples that have them all."""

    rows: Bools
    columns: dict[str, pd.Series]

    @property
    def terms(self) -> dict[str, Floats]:
        return {name: encode(values[self.rows]) for name, values in self.columns.items()}

    def adding(self, table: SampleTable, name: str, field: str) -> "Model":
        values = covariate(table, name, field=field)
        model = Model(self.rows & values.notna().to_numpy(), {**self.columns, name: values})
        size = model.rows.sum()
        levels = {key: column[model.rows].nunique() for key, column in model.columns.items()}
        width = sum(count - 1 if is_grouped(model.columns[key]) else 1 for key, count in levels.items())
        if size < 4:
            problem, code = f"leaves only {size} samples with every variable", "too_few_samples"
        elif levels[name] < 2:
            problem, code = "does not vary in the samples analysed", "constant_column"
        elif min(levels.values()) < 2:
            problem, code = (
                f"is known only where {min(levels, key=lambda key: levels[key])!r} is constant",
                "constant_column",
            )
        elif width > _MAX_COLUMNS:
            problem, code = f"takes the model past {_MAX_COLUMNS} columns", "too_many_levels"
        elif width + 3 > size and rank(*model.terms.values()) + 2 > size:
            problem, code = f"makes the model too large for {size} samples", "too_few_samples"
        else:
            return model
        raise InputError(f"{name!r} {problem}. Leave it out of {field}.", code=code, field=field)


class ConfoundersSpec(FeatureModelSpec):
    """Find which sample variables move the features, each given all the others."""

    method_module = "coweave_analysis.confounders.pipeline"

    kind: Literal["confounders"]
    traits: list[Name] | None = Field(None, min_length=1, max_length=_MAX_COLUMNS)
    """The sample columns to screen. Null is every column but ids, dates, constants, free text, and those
    whose gaps would cost over a quarter of the samples or whose levels are too many for them."""
    phenotype: Name | None = None
    """The column that later jobs will study. It joins the model, and each variable is compared with it."""
    top_features: int | None = Field(10_000, ge=1)
    """Use this many of the most variable features; null keeps all."""
    permutations: int = Field(999, ge=19, le=10_000)
    """Random sign flips behind each variable's `permutation_p`."""

    def model(self, table: SampleTable) -> Model:
        model = Model(np.ones(len(table.frame), bool), {})
        if self.phenotype is not None:
            model = model.adding(table, self.phenotype, "phenotype")
        if self.traits is not None:
            for name in self.traits:
                model = model.adding(table, name, "traits")
            return model
        # The cheapest first, so that a column of subjects does not crowd out all the others.
        least = (1 - _MAX_LOST) * model.rows.sum()
        for name in sorted(table.frame.columns, key=lambda name: _cost(table, name)):
            with suppress(InputError):
                if (larger := model.adding(table, name, "traits")).rows.sum() >= least:
                    model = larger
        if not model.columns:
            raise InputError(
                "The sample table has no categorical or continuous column that varies and is known for most "
                "samples. Name the columns in traits, or upload the table with column_types.",
                code="unusable_column",
                field="traits",
            )
        return model

    def resolve(self, inputs: Inputs) -> Self:
        table = self.analysed_samples(self.join(inputs))
        chosen = self.model(table).columns
        return self.model_copy(
            update={"traits": self.traits or [name for name in table.frame if name in chosen]}
        )

    def memory_bytes(self, inputs: Inputs) -> int:
        model = self.model(self.analysed_samples(self.join(inputs)))
        matrix, n_features = self.matrix_bytes(inputs, model.rows)
        size = int(model.rows.sum())
        pairs = 8 * size * (10 * size + 3 * self.permutations)
        return matrix + pairs + 200 * n_features * len(model.columns)

    def run(self, inputs: Inputs, run: Run) -> Result:
        from coweave_analysis.confounders.pipeline import screen_confounders

        return screen_confounders(self, inputs, run)


def _cost(table: SampleTable, name: str) -> tuple[int, int]:
    values = table.frame[name]
    return values.isna().sum(), values.nunique() if table.types[name] == "categorical" else 2
