"""Steps that drop features, or combine them into genes."""

from dataclasses import replace
from typing import Annotated, Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from coweave_analysis import transforms
from coweave_analysis.arrays import Bools
from coweave_analysis.counts import MIN_SHARE, expressed
from coweave_analysis.datasets import Annotation, Matrix
from coweave_analysis.errors import InputError, listing
from coweave_analysis.feature_annotation import as_numbers, find_column, gene_links, require_column
from coweave_analysis.filtering import spread
from coweave_analysis.genome import Region, excluded_features, locate, read_regions
from coweave_analysis.preprocess.collapsing import collapse
from coweave_analysis.preprocess.step import AnnotatedStep, Plan, Step, Work
from coweave_analysis.results import Table
from coweave_analysis.scales import LOGGED, UNLOGGED
from coweave_analysis.specs import Name, Refers, take

Share = Annotated[float, Field(ge=0, le=1)]
#: On the 27K array, a promoter probe is less than this far from the transcription start.
_PROMOTER_DISTANCE = 200


class Filter(Step):
    """Drop features by the rules that are set, in the order of these fields."""

    step: Literal["filter"]
    max_missing: Share | None = None
    """Drop features missing in more than this share of the samples."""
    max_sample_missing: Share | None = None
    """Drop samples missing in more than this share of the features left."""
    min_count: float | None = Field(None, gt=0)
    """Keep features with this many reads, at the median library size, in `min_share` of the samples."""
    min_share: Share = MIN_SHARE
    """The share of samples for `min_count`. Two samples are always needed."""
    min_variance: float | None = Field(None, ge=0)
    """Keep features whose variance is above this; 0 drops constant ones."""
    min_cv: float | None = Field(None, ge=0)
    """Keep features whose coefficient of variation, SD over mean, is above this."""
    top_features: int | None = Field(None, ge=1)
    """Keep this many of the most variable features."""
    rank_features_by: Literal["sd", "mad"] = "sd"
    """How variability is measured for `top_features`."""

    @model_validator(mode="after")
    def _has_a_rule(self) -> Self:
        rules = ("max_missing", "max_sample_missing", "min_count", "min_variance", "min_cv", "top_features")
        if all(getattr(self, rule) is None for rule in rules):
            raise ValueError(f"a filter needs at least one of {', '.join(rules)}")
        return self

    def check(self, plan: Plan) -> Plan:
        if self.min_count is not None:
            plan.refuse_scales([*LOGGED, "proportions"], "min_count needs counts", "Filter before the log")
        if self.min_cv is not None:
            plan.refuse_scales(["ratios"], "min_cv needs positive means", "Use min_variance")
        return plan

    def apply(self, matrix: Matrix, work: Work) -> Matrix:
        if matrix.scale in UNLOGGED and (self.min_variance or self.top_features):
            work.run.warn(
                "variance_of_unlogged_values",
                "Features were chosen by the spread of unlogged values, which picks the most abundant.",
                "Put the filter after the log, or use min_cv.",
            )
        values, dropped = matrix.values, {}
        features, samples = np.ones(values.shape[1], bool), np.ones(len(values), bool)

        def keep(rule: str, passing: Bools, chosen: Bools = features) -> None:
            dropped[rule] = np.count_nonzero(chosen & ~passing)
            chosen &= passing
            if not chosen.any():
                raise InputError(
                    f"Nothing passes {rule} = {getattr(self, rule):g}. Loosen it.",
                    code="nothing_left",
                    field=rule,
                )

        if self.max_missing is not None:
            keep("max_missing", np.isnan(values).mean(axis=0) <= self.max_missing)
        if self.max_sample_missing is not None:
            keep(
                "max_sample_missing",
                np.isnan(values).mean(axis=1, where=features) <= self.max_sample_missing,
                samples,
            )
            matrix = matrix if samples.all() else matrix.take_samples(samples)
            values = matrix.values
        if self.min_count is not None:
            transforms.require_counts(matrix)
            keep("min_count", expressed(values, min_count=self.min_count, min_share=self.min_share))
        if self.min_variance is not None or self.min_cv is not None:
            # A constant's computed SD can be rounding error rather than 0.
            sd = spread(values) * (np.fmax.reduce(values) > np.fmin.reduce(values))
            if self.min_variance is not None:
                keep("min_variance", sd**2 > self.min_variance)
            if self.min_cv is not None:
                present = ~np.isnan(values)
                keep(
                    "min_cv",
                    sd * present.sum(axis=0) > self.min_cv * np.abs(values.sum(axis=0, where=present)),
                )
        if self.top_features is not None:
            ranked = np.argsort(
                np.where(features, -spread(values, self.rank_features_by), np.inf), kind="stable"
            )
            keep("top_features", np.isin(np.arange(len(features)), ranked[: self.top_features]))
        work.note = f"Filters dropped {', '.join(f'{count:,} by {rule}' for rule, count in dropped.items())}."
        return matrix if features.all() else matrix.take_features(features)


class ExcludeRegions(AnnotatedStep):
    """Drop probes inside the regions, and genes whose transcription start is within 1,500 bp of one."""

    step: Literal["exclude_regions"]
    regions: list[Region] = Field(default_factory=list, max_length=10_000)
    """Regions written out, such as `chrX` or `chr6:28477797-33448354`."""
    region_table: Annotated[Name | None, Refers("annotation")] = None
    """A table of regions, with the columns `chrom`, `start` and `end`."""

    @model_validator(mode="after")
    def _has_regions(self) -> Self:
        if not self.regions and self.region_table is None:
            raise ValueError("give regions or region_table")
        return self

    def _regions(self, plan: Plan) -> pd.DataFrame:
        table = None if self.region_table is None else take(plan.inputs, self.region_table, Annotation).frame
        return read_regions(self.regions, table, field="region_table")

    def check(self, plan: Plan) -> Plan:
        self._regions(plan)
        if (rows := self.known_rows(plan)) is not None:
            locate(rows.iloc[:1])
        return plan

    def apply(self, matrix: Matrix, work: Work) -> Matrix:
        regions = self._regions(work.plan)
        inside = excluded_features(matrix.features, self.rows(work), regions, work.run)
        if inside.all():
            raise InputError("The regions hold every feature. Exclude fewer.", code="nothing_left")
        work.note = f"{inside.sum():,} features in {len(regions):,} excluded regions were dropped."
        return matrix.take_features(~inside)


class _ToGenes(AnnotatedStep):
    gene_column: Name | None = None
    """The annotation's column of genes. Null finds `gene_symbol`, `UCSC_RefGene_Name` or the like."""
    renames_features = True

    def _gene_column(self, rows: pd.DataFrame) -> str:
        return require_column(rows, "gene", self.gene_column, field="gene_column")

    def check(self, plan: Plan) -> Plan:
        if (rows := self.known_rows(plan)) is not None:
            self._gene_column(rows)
        return replace(plan, features=None, annotation=None)

    def _collapse(
        self, matrix: Matrix, links: pd.DataFrame, shared: str, how: Literal["median", "mean"], work: Work
    ) -> Matrix:
        links = links[["feature", "gene"]].drop_duplicates()
        if shared == "drop":
            links = links[~links["feature"].duplicated(keep=False)]
        if links.empty:
            raise InputError(
                "No feature of the matrix is left with a gene. Check the annotation's columns, or set "
                "shared_probes to 'each'.",
                code="nothing_left",
                field="annotation",
            )
        work.tables["probe_genes"] = Table(
            links.reset_index(drop=True),
            "The probes behind each gene",
            {"feature": "Probe", "gene": "The gene that it counts for"},
        )
        genes = collapse(matrix, links, how)
        used = links["feature"].nunique()
        work.note = (
            f"{used:,} probes became {len(genes.features):,} genes by their {how}; the other "
            f"{len(matrix.features) - used:,} were dropped."
        )
        return genes


class CollapseProbes(_ToGenes):
    """One row per gene: the median of its probes in each sample. Probes without a gene are dropped."""

    step: Literal["collapse_probes"]
    shared_probes: Literal["keep", "drop", "each"] = "keep"
    """A probe of several genes (`A /// B`): keep it under that name, drop it, or count it for each."""

    def check(self, plan: Plan) -> Plan:
        plan.require_log("Collapsing probes by their median")
        return super().check(plan)

    def apply(self, matrix: Matrix, work: Work) -> Matrix:
        rows = self.rows(work)
        column = work.chosen["gene_column"] = self._gene_column(rows)
        links = gene_links(rows, column, split=self.shared_probes != "keep")
        return self._collapse(matrix, links, self.shared_probes, "median", work)


class ProbesToGenes(_ToGenes):
    """One row per gene: the mean beta value of its observed promoter probes."""

    step: Literal["probes_to_genes"]
    region_column: Name | None = None
    """The column of gene regions. Null finds `UCSC_RefGene_Group` or the like; failing that, probes with a
    `Distance_to_TSS` from 0 to under 200 are used, as on the 27K array."""
    gene_regions: list[Name] = Field(["TSS200", "TSS1500", "1stExon"], min_length=1)
    """The gene regions whose probes count."""
    shared_probes: Literal["drop", "each"] = "drop"
    """A probe in those regions of several genes: drop it, or count it for each."""

    def _region_column(self, rows: pd.DataFrame) -> str | None:
        if (
            self.region_column is None
            and not find_column(rows, "region")
            and find_column(rows, "tss_distance")
        ):
            return None
        return require_column(rows, "region", self.region_column, field="region_column")

    def check(self, plan: Plan) -> Plan:
        plan.require_betas("probes_to_genes")
        if (rows := self.known_rows(plan)) is not None:
            self._region_column(rows)
        return super().check(plan)

    def apply(self, matrix: Matrix, work: Work) -> Matrix:
        transforms.require_betas(matrix)
        rows = self.rows(work)
        genes, regions = self._gene_column(rows), self._region_column(rows)
        work.chosen.update(gene_column=genes, region_column=regions)
        if regions is None:
            distance = as_numbers(rows[require_column(rows, "tss_distance", field="annotation")])
            links = gene_links(
                rows[distance.between(0, _PROMOTER_DISTANCE, inclusive="left").to_numpy()], genes
            )
        else:
            links = gene_links(rows, genes, regions)
            # The second EPIC array's name for the first exon.
            names = links["region"].str.lower().replace({"exon_1": "1stexon"})
            wanted = names.isin([name.lower().replace("exon_1", "1stexon") for name in self.gene_regions])
            if not wanted.any():
                raise InputError(
                    f"No probe is in {listing(self.gene_regions)}. The annotation has "
                    f"{listing(links['region'].unique(), 12)}.",
                    code="nothing_left",
                    field="gene_regions",
                )
            links = links[wanted]
        return self._collapse(matrix, links, self.shared_probes, "mean", work)
