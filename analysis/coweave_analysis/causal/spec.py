"""The `causal_wgcna` job kind."""

from typing import Annotated, Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field

from coweave_analysis.causal.anchors import MAX_ANCHOR_COLUMNS, Anchors, encode_anchors
from coweave_analysis.causal.limits import bootstrap_bytes
from coweave_analysis.datasets import Annotation, MatrixOutline, SampleTable
from coweave_analysis.design import Design, Level, build_design
from coweave_analysis.errors import InputError, listing
from coweave_analysis.network.assignment import read_assignment
from coweave_analysis.network.spec import NetworkSpec
from coweave_analysis.progress import Run
from coweave_analysis.results import Result
from coweave_analysis.specs import Inputs, Name, Options, Refers, take

StudyDesign = Literal["phenotype_assigned", "phenotype_later"]
_LEAST_UNEXPLAINED = 1e-8


class AnchorOptions(Options):
    """Sample columns that enter the causal chain at a known place."""

    features: list[Name] = Field(default_factory=list, max_length=MAX_ANCHOR_COLUMNS)
    """Columns, such as genotypes, that reach the phenotype only through the measured features."""
    phenotype: list[Name] = Field(default_factory=list, max_length=MAX_ANCHOR_COLUMNS)
    """Columns, such as a randomised diet, that reach the features only through the phenotype."""


class CausalWgcnaSpec(NetworkSpec):
    """Find the modules that follow a phenotype, the features that carry the link, and its direction."""

    method_module = "coweave_analysis.causal.pipeline"

    kind: Literal["causal_wgcna"]
    samples: Annotated[Name, Refers("samples")]
    """The sample table. It is joined to the matrix by id."""
    phenotype: Name
    """The sample column to explain: continuous, or two groups."""
    reference: Level | None = None
    """The baseline group. By default an evident control, else the first level; with `case`, all others."""
    case: Level | None = None
    """The group to compare with `reference`. Needed when the phenotype has three or more."""
    modules: Annotated[Name | None, Refers("modules")] = None
    """An earlier job, or a table of features and their modules, to use in place of a new network."""
    anchors: AnchorOptions = AnchorOptions()
    design: StudyDesign | None = None
    """`phenotype_assigned` for a randomised treatment; `phenotype_later` if the phenotype arose after the
    samples were taken."""
    alpha: float = Field(0.05, gt=0, le=0.5)
    """The level of the tests of modules, features, direct links and anchors. Intervals are always 95%."""
    top_modules: int | None = Field(None, ge=1)
    """Run mediation in only this many of the most significant modules; null runs every differential one."""
    resamples: int = Field(1000, ge=20, le=20_000)
    """Bootstrap resamples for the intervals of the mediation effects."""
    interaction: bool = False
    """Let the source and the mediating feature interact in the outcome model."""
    weight_cap: float = Field(10, ge=1)
    """The largest inverse probability weight, as a multiple of the weight without confounding."""

    def resolve(self, inputs: Inputs) -> Self:
        joined = self.join(inputs)
        table = self.analysed_samples(joined)
        resolved = super().resolve(inputs)
        design = self.model(table)
        self.encoded_anchors(table, design)
        if self.modules is not None:
            self._check_modules(inputs)
        case = design.levels[0] if design.levels else None
        return resolved.model_copy(update={"reference": design.reference, "case": case})

    def check_models(self, table: SampleTable) -> None:
        self.encoded_anchors(table, self.model(table))

    def model(self, table: SampleTable) -> Design:
        """The phenotype as one column, and its confounders."""
        design = build_design(
            table, self.phenotype, confounders=self.confounders, reference=self.reference, case=self.case
        )
        if len(design.levels) > 1:
            raise InputError(
                f"{self.phenotype!r} has the groups {listing([design.reference, *design.levels], 12)}, and "
                "mediation compares two. Name one in case, and in reference another or 'rest'.",
                code="contrast_needed",
                field="case",
            )
        if _unexplained_share(design) < _LEAST_UNEXPLAINED:
            raise InputError(
                f"But for rounding, {listing(self.confounders)} determine the phenotype {self.phenotype!r}, "
                "so nothing is left to explain. Leave its copy or its parts out of confounders.",
                code="collinear_confounder",
                field="confounders",
            )
        return design

    def encoded_anchors(self, table: SampleTable, design: Design) -> tuple[Anchors | None, Anchors | None]:
        """The anchors of the features, and those of the phenotype."""
        if both := [name for name in self.anchors.features if name in self.anchors.phenotype]:
            raise InputError(
                f"{listing(both)} cannot anchor both the features and the phenotype. Keep it on the side "
                "that it acts on first.",
                code="collinear_anchor",
                field="anchors",
            )
        return (
            encode_anchors(table, self.anchors.features, design, field="anchors.features"),
            encode_anchors(table, self.anchors.phenotype, design, field="anchors.phenotype"),
        )

    def given_modules(self, inputs: Inputs) -> Annotation | None:
        return None if self.modules is None else take(inputs, self.modules, Annotation)

    def analysed_features(self, inputs: Inputs) -> int:
        if self.modules is None:
            return super().analysed_features(inputs)
        return int(self._features(inputs).isin(self._assignment(inputs).index).sum())

    def _assignment(self, inputs: Inputs) -> pd.Series:
        return read_assignment(take(inputs, str(self.modules), Annotation))[0]

    def _features(self, inputs: Inputs) -> pd.Index:
        outline = take(inputs, self.matrix, MatrixOutline)
        return outline.samples if self.join(inputs).turned else outline.features

    def _check_modules(self, inputs: Inputs) -> None:
        given, features = self._assignment(inputs).index, self._features(inputs)
        if (shared := features.isin(given).sum()) < 4:
            raise InputError(
                f"The modules and the matrix share {shared} features, and 4 are needed. The modules have "
                f"{listing(given, 3)}; the matrix has {listing(features, 3)}. Give both the same ids.",
                code="no_shared_features",
                field="modules",
            )

    def memory_bytes(self, inputs: Inputs) -> int:
        joined = self.join(inputs)
        n_samples, n_columns = self.model(self.analysed_samples(joined)).matrix.shape
        n_features = self.analysed_features(inputs)
        mediation = 4 * 8 * n_samples * n_features + bootstrap_bytes(self.resamples, n_samples, n_columns)
        if self.modules is not None:
            membership = 3 * 8 * n_features * self._assignment(inputs).nunique()
            return self.values_bytes(inputs) + membership + mediation
        # The network's array is freed before the bootstrap starts.
        return self.values_bytes(inputs) + max(mediation, self.network_bytes(inputs))

    def run(self, inputs: Inputs, run: Run) -> Result:
        from coweave_analysis.causal.pipeline import analyse_causes

        return analyse_causes(self, inputs, run)


def _unexplained_share(design: Design) -> float:
    """The share of the phenotype's variance that the confounders leave."""
    columns = np.hstack([design.confounders.values, design.phenotype])
    triangle = np.linalg.qr(columns - columns.mean(axis=0)).R
    return float(triangle[-1, -1] ** 2 / np.sum(triangle[:, -1] ** 2))
