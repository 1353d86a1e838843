"""Steps that change the scale of the values, or make samples comparable."""

from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import Field

from coweave_analysis import transforms
from coweave_analysis.counts import library_sizes, tpm
from coweave_analysis.datasets import Matrix
from coweave_analysis.errors import InputError, listing
from coweave_analysis.feature_annotation import as_numbers, require_column
from coweave_analysis.preprocess.feature_steps import Filter
from coweave_analysis.preprocess.quantiles import normalise_quantiles
from coweave_analysis.preprocess.step import AnnotatedStep, Plan, Step, Work, logged
from coweave_analysis.results import Table
from coweave_analysis.scales import LOGGED, UNLOGGED, automatic_transform
from coweave_analysis.specs import Name


class AutoTransform(Step):
    """Do what `transform: auto` does in other jobs: log what is not yet logged."""

    step: Literal["auto_transform"]
    copies = 2.3

    def check(self, plan: Plan) -> Plan:
        plan.refuse_scales(["unknown"], "Choosing a transform needs a known scale", "Use a log2 step")
        return logged(plan) if plan.scale in UNLOGGED else plan

    def apply(self, matrix: Matrix, work: Work) -> Matrix:
        name = work.chosen["transform"] = automatic_transform(matrix.scale)
        work.note = f"The values were taken as {matrix.scale}, and the transform was {name}."
        return transforms.apply_transform(matrix, name, work.run)[0]


class Log2(Step):
    """log2(x + offset). What is 0 or less after the offset becomes missing."""

    step: Literal["log2"]
    offset: float | None = Field(None, ge=0)
    """Null is 1 for counts and for linear values that include 0, else 0."""

    def check(self, plan: Plan) -> Plan:
        plan.refuse_scales(LOGGED, "log2 would log the values twice", "Leave the step out")
        return logged(plan)

    def apply(self, matrix: Matrix, work: Work) -> Matrix:
        offset = self.offset
        if offset is None:
            zeros = matrix.scale in ("linear", "codes") and (matrix.values == 0).any()
            offset = work.chosen["offset"] = float(matrix.scale == "counts" or zeros)
        if lost := np.count_nonzero(matrix.values <= -offset):
            work.run.warn(
                "values_made_missing",
                f"{lost:,} values of {0 - offset:g} or less have no logarithm and became missing.",
                "Raise the step's offset, or add an impute_values step.",
            )
        work.note = f"Values became log2(x + {offset:g})." if offset else "Values became log2(x)."
        return transforms.log2(matrix, offset)


class TmmLogCpm(Step):
    """TMM-normalised log2 counts per million, as edgeR's `calcNormFactors` and `cpm`."""

    step: Literal["tmm_logcpm"]
    drop_low_counts: bool | None = None
    """First drop features without 10 reads in a fifth of the samples. Null does so unless an earlier
    filter step set `min_count`."""
    copies = 2.3

    def check(self, plan: Plan) -> Plan:
        return _from_counts(plan, "TMM")

    def apply(self, matrix: Matrix, work: Work) -> Matrix:
        drop = self.drop_low_counts
        if drop is None:
            filtered = any(isinstance(step, Filter) and step.min_count is not None for step in work.earlier)
            drop = work.chosen["drop_low_counts"] = not filtered
        counts = transforms.drop_low_counts(matrix) if drop else matrix
        result, factors = transforms.tmm_logcpm(counts)
        work.tables["library_sizes"] = Table(
            pd.DataFrame(
                {"sample": counts.samples, "reads": library_sizes(counts.values), "factor": factors}
            ),
            "Each sample's depth and TMM factor",
            {
                "sample": "Sample id",
                "reads": "Reads in the features kept",
                "factor": "TMM normalisation factor",
            },
        )
        dropped = len(matrix.features) - len(counts.features)
        work.note = f"Counts became TMM log2-CPM, after {dropped:,} low-count features were dropped."
        return result


class Tpm(AnnotatedStep):
    """log2(TPM + 1) from counts and feature lengths. Features without a length are dropped."""

    step: Literal["tpm"]
    length_column: Name | None = None
    """The annotation's column of lengths. Null finds one named `Length` or the like."""
    log: bool = True
    """False leaves plain TPM."""
    copies = 2.2

    def check(self, plan: Plan) -> Plan:
        after = _from_counts(plan, "TPM")
        if (rows := self.known_rows(plan)) is not None:
            require_column(rows, "length", self.length_column, field="length_column")
        return after if self.log else replace(after, scale="linear")

    def apply(self, matrix: Matrix, work: Work) -> Matrix:
        rows = self.rows(work)
        column = require_column(rows, "length", self.length_column, field="length_column")
        lengths = as_numbers(rows[column]).groupby(level=0).mean().reindex(matrix.features).to_numpy()
        known = lengths > 0
        if not known.any():
            raise InputError(f"The column {column!r} holds no positive length.", field="length_column")
        if not known.all():
            work.run.warn(
                "features_without_length",
                f"{(~known).sum():,} features have no length and were dropped: "
                f"{listing(matrix.features[~known], 3)}.",
                "Use an annotation that covers them.",
            )
            matrix = matrix.take_features(known)
        transforms.require_counts(matrix)
        matrix = replace(matrix, values=tpm(matrix.values, lengths[known]))
        work.chosen["length_column"] = column
        work.note = f"Counts became {'log2(TPM + 1)' if self.log else 'TPM'}, with lengths from {column!r}."
        return transforms.log2p1(matrix) if self.log else matrix


def _from_counts(plan: Plan, method: str) -> Plan:
    wrong = [*LOGGED, "proportions", "intensities"]
    plan.refuse_scales(wrong, f"{method} needs counts", "Leave the step out")
    return logged(plan)


class BetaToM(Step):
    """M = log2(beta / (1 - beta)), with beta clipped to 1e-6 from 0 and 1."""

    step: Literal["beta_to_m"]

    def check(self, plan: Plan) -> Plan:
        plan.require_betas("beta_to_m")
        return logged(plan)

    def apply(self, matrix: Matrix, work: Work) -> Matrix:
        work.note = "Beta values became M values."
        return transforms.beta_to_m(matrix)


class QuantileNormalize(Step):
    """Give every sample the same distribution, as limma's `normalizeQuantiles`."""

    step: Literal["quantile_normalize"]

    def check(self, plan: Plan) -> Plan:
        plan.refuse_scales(["codes"], "Quantile normalisation needs measurements", "Leave the step out")
        return replace(plan, scale="linear") if plan.scale == "counts" else plan

    def apply(self, matrix: Matrix, work: Work) -> Matrix:
        work.note = f"Quantile-normalised across {len(matrix.samples):,} samples."
        return replace(matrix, values=normalise_quantiles(matrix.values))
