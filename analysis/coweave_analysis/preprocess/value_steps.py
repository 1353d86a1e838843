"""Steps that adjust values for batches and covariates, or fill gaps in them."""

from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import Field

from coweave_analysis.arrays import Bools, Floats
from coweave_analysis.datasets import Matrix, SampleTable
from coweave_analysis.design import Confounders, Level, as_groups, encode, encode_confounders, rank
from coweave_analysis.errors import InputError, listing, suggestion
from coweave_analysis.preprocess.step import Plan, Step, Work, logged
from coweave_analysis.results import Table
from coweave_analysis.specs import Name


def _require_complete(table: SampleTable, names: list[str], field: str) -> None:
    for name in names:
        if (gaps := table.column(name, field=field).isna()).any():
            raise InputError(
                f"{name!r} has no value for {listing(table.frame.index[gaps])}. Before this step, drop "
                "those samples with subset_samples or fill the gaps with impute_samples.",
                code="missing_values",
                field=field,
            )


def _encoded(table: SampleTable, names: list[str], field: str) -> Confounders:
    _require_complete(table, names, field)
    return encode_confounders(table, names, field=field)


def _require_phenotype_left(plan: Plan, removed: Floats, what: str, field: str) -> None:
    if plan.phenotype not in plan.samples.types:
        return
    values = plan.samples.frame[plan.phenotype]
    known = values.notna().to_numpy()
    if values.nunique() < 2:
        return
    phenotype = encode(values[known] if values.dtype.kind == "f" else as_groups(values[known]))
    if rank(removed[known], phenotype) == rank(removed[known]):
        raise InputError(
            f"The phenotype {plan.phenotype!r} is determined by {what}, so this step would remove its whole "
            "effect. No method can tell the two apart: do not adjust for it.",
            code="uses_phenotype",
            field=field,
        )


class _Adjustment(Step):
    needs_all_samples = True
    adjusts_values = True

    def _require_separable(self, removed: Floats, what: str, kept: Confounders, field: str) -> None:
        width = 1 + removed.shape[1] + kept.values.shape[1]
        if len(removed) <= width:
            raise InputError(
                f"{len(removed)} samples are too few for a model of {width} columns. Use fewer batches or "
                "covariates.",
                code="too_few_samples",
            )
        if rank(removed, kept.values) < width:
            alone = [
                name
                for name, term in kept.terms.items()
                if rank(removed, term) < rank(removed) + term.shape[1]
            ]
            raise InputError(
                f"{listing(alone or kept.terms)} cannot be told apart from {what}, so one cannot be kept "
                f"while the other is removed. Leave it out of {field}, or do not adjust.",
                code="collinear_confounder",
                field=field,
            )

    def _checked_scale(self, plan: Plan) -> Plan:
        plan.require_log(self.step)
        return logged(plan) if plan.scale in ("proportions", "codes") else plan

    def _finish(self, matrix: Matrix, values: Floats, unchanged: Bools, reason: str, work: Work) -> Matrix:
        if unchanged.any():
            work.run.warn(
                "features_not_adjusted",
                f"{self.step} left {unchanged.sum():,} features as they were, because they {reason}: "
                f"{listing(matrix.features[unchanged], 3)}.",
                "Filter them out first, or read their results with the batches in mind.",
            )
        if matrix.scale == "proportions":
            work.run.warn(
                "adjusted_proportions",
                f"{self.step} ran on values between 0 and 1, and its results can leave that range.",
                "For methylation, put a beta_to_m step before it.",
            )
        return replace(matrix, values=values)


class Combat(_Adjustment):
    """Remove batch effects by parametric empirical Bayes, as sva's `ComBat`."""

    step: Literal["combat"]
    batch: Name
    """The sample column of batches. After a merge, `source_matrix` tells the matrices apart."""
    covariates: list[Name] = Field(default_factory=list)
    """Sample columns whose effects are kept."""
    reference: Level | None = None
    """A batch to leave as it is and to move the others to."""
    mean_only: bool = False
    """Adjust means but not variances. A batch of one sample forces this."""

    def reads(self) -> list[str]:
        return [self.batch, *self.covariates]

    def _model(self, table: SampleTable) -> tuple[pd.Series, Confounders]:
        _require_complete(table, [self.batch], "batch")
        batches = as_groups(table.frame[self.batch])
        levels = list(batches.cat.categories)
        if not 1 < len(levels) < len(batches):
            raise InputError(
                f"{self.batch!r} has {len(levels)} different values in {len(batches)} samples. Choose a "
                "column of two or more batches.",
                code="unusable_column",
                field="batch",
            )
        if self.reference is not None and (size := (batches == self.reference).sum()) < 2:
            hint = "Choose a larger batch." if size else suggestion(self.reference, levels)
            raise InputError(
                f"{self.batch!r} is {self.reference!r} in {size} samples, and a reference needs two. {hint}",
                code="too_few_samples" if size else "unknown_level",
                field="reference",
            )
        covariates = _encoded(table, self.covariates, "covariates")
        self._require_separable(encode(batches), f"the batches of {self.batch!r}", covariates, "covariates")
        return batches, covariates

    def check(self, plan: Plan) -> Plan:
        plan.refuse_scales(["codes"], "ComBat needs measurements", "Leave the step out")
        batches, _ = self._model(plan.samples)
        _require_phenotype_left(plan, encode(batches), repr(self.batch), "batch")
        return self._checked_scale(plan)

    def apply(self, matrix: Matrix, work: Work) -> Matrix:
        from coweave_analysis.preprocess.combat import combat

        batches, covariates = self._model(work.samples)
        sizes = batches.value_counts(sort=False)
        mean_only = work.chosen["mean_only"] = self.mean_only or bool(sizes.min() == 1)
        if mean_only and not self.mean_only:
            work.run.warn(
                "batch_of_one",
                f"Batches of one sample allow only means to be adjusted: {listing(sizes.index[sizes == 1])}.",
                "To adjust variances too, drop those samples first.",
            )
        self._doubt_classes(batches, work)
        reference = None if self.reference is None else list(sizes.index).index(self.reference)
        codes = batches.cat.codes.to_numpy()
        adjusted = combat(matrix.values, codes, covariates.values, reference=reference, mean_only=mean_only)
        work.tables["batches"] = Table(
            pd.DataFrame({"batch": sizes.index.astype("str"), "n_samples": sizes.to_numpy()}),
            "The batches that ComBat adjusted",
            {"batch": "Level of the batch column", "n_samples": "Samples in it"},
        )
        kept = f", keeping the effects of {listing(self.covariates)}" if self.covariates else ""
        work.note = f"ComBat adjusted for {len(sizes)} batches of {self.batch!r}{kept}."
        reason = "are constant within a batch or have too few values"
        return self._finish(matrix, adjusted.values, adjusted.unchanged, reason, work)

    def _doubt_classes(self, batches: pd.Series, work: Work) -> None:
        phenotype, table = work.plan.phenotype, work.samples
        if phenotype in self.covariates:
            work.run.warn(
                "phenotype_in_values",
                f"ComBat was given the phenotype {phenotype!r}, which writes it into the values. Tests and "
                "classifiers on the result look better than they are.",
                "For tests, give the batch as a confounder of the unadjusted matrix. For prediction, adjust "
                "without the phenotype.",
            )
        for name in dict.fromkeys(
            [*self.covariates, *([phenotype] if phenotype and phenotype in table.types else [])]
        ):
            if table.types[name] != "categorical" and table.frame[name].nunique() != 2:
                continue
            classes = table.frame[name].groupby(batches, observed=True).nunique()
            if (classes == 1).any():
                effect = "rests on the other batches" if name in self.covariates else "is partly removed"
                work.run.warn(
                    "batch_with_one_class",
                    f"Some batches hold only one class of {name!r}, so its effect {effect}: "
                    f"{listing(classes.index[classes == 1])}.",
                    "Check that the findings hold without those batches.",
                )


class RegressOut(_Adjustment):
    """Subtract the fitted effects of covariates, as limma's `removeBatchEffect`."""

    step: Literal["regress_out"]
    covariates: list[Name] = Field(min_length=1)
    """The sample columns whose effects are removed."""
    keep: list[Name] = Field(default_factory=list)
    """Sample columns that are fitted too, so that their effects stay."""
    barred_to_phenotype = ("covariates",)

    def reads(self) -> list[str]:
        return [*self.covariates, *self.keep]

    def _model(self, plan: Plan) -> tuple[Floats, Floats]:
        removed, kept = (
            _encoded(plan.samples, self.covariates, "covariates"),
            _encoded(plan.samples, self.keep, "keep"),
        )
        self._require_separable(removed.values, listing(self.covariates), kept, "keep")
        _require_phenotype_left(plan, removed.values, listing(self.covariates), "covariates")
        # As in limma, a feature is left at the unweighted mean of the levels.
        centred = [
            term - (1 / (term.shape[1] + 1) if removed.types[name] == "categorical" else term.mean())
            for name, term in removed.terms.items()
        ]
        return np.hstack(centred), kept.values

    def check(self, plan: Plan) -> Plan:
        self._model(plan)
        return self._checked_scale(plan)

    def apply(self, matrix: Matrix, work: Work) -> Matrix:
        from coweave_analysis.preprocess.regression import regress_out

        adjusted = regress_out(matrix.values, *self._model(work.plan))
        kept = f", keeping those of {listing(self.keep)}" if self.keep else ""
        work.note = f"The effects of {listing(self.covariates)} were regressed out{kept}."
        return self._finish(matrix, adjusted.values, adjusted.unchanged, "have too few values", work)


class ImputeValues(Step):
    """Fill gaps in the matrix."""

    step: Literal["impute_values"]
    method: Literal["neighbours", "median", "low_abundance"] = "neighbours"
    """The mean of the nearest features; the feature's median; or, where a gap means too little to detect,
    a draw from below the sample's values."""
    max_missing: float = Field(0.5, ge=0, lt=1)
    """Features missing in more than this share of the samples are dropped instead."""
    neighbours: int = Field(10, ge=1, le=100)
    """How many features `neighbours` averages."""
    shift: float = Field(1.8, ge=0, le=10)
    """For `low_abundance`: how many of the sample's SDs below its mean the draws are centred."""
    width: float = Field(0.3, ge=0, le=10)
    """For `low_abundance`: the SD of the draws, as a share of the sample's."""
    copies = 2.3

    def check(self, plan: Plan) -> Plan:
        if self.method != "median":
            plan.require_log(f"Imputing by {self.method}")
            plan.refuse_scales(["codes"], f"Imputing by {self.method} needs measurements", "Use the median")
        if self.method == "low_abundance":
            plan.refuse_scales(["proportions"], "low_abundance needs logged intensities", "Use neighbours")
        return plan

    def apply(self, matrix: Matrix, work: Work) -> Matrix:
        from coweave_analysis.preprocess import filling

        kept = np.isnan(matrix.values).mean(axis=0) <= self.max_missing
        if not kept.any():
            raise InputError(
                f"Every feature is missing in over {self.max_missing:.0%} of the samples. Raise max_missing.",
                code="nothing_left",
                field="max_missing",
            )
        matrix = matrix if kept.all() else matrix.take_features(kept)
        gaps = np.isnan(matrix.values).sum(axis=1)
        if (empty := gaps == len(matrix.features)).any():
            raise InputError(
                f"There is no value to impute from in {listing(matrix.samples[empty])}. Drop those samples "
                "first, with a filter step's max_sample_missing.",
                code="empty_sample",
            )
        if self.method == "neighbours":
            values = filling.by_neighbours(matrix.values, self.neighbours)
        elif self.method == "median":
            values = filling.by_median(matrix.values)
        else:
            values = filling.by_low_draws(matrix.values, self.shift, self.width, work.rng)
        work.note = (
            f"{gaps.sum():,} values were imputed by {self.method}, after {(~kept).sum():,} features with "
            "too many gaps were dropped."
        )
        return replace(matrix, values=values)
