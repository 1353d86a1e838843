"""The `differential` job kind."""

from typing import Annotated, Literal, Self

import pandas as pd
from pydantic import Field

from coweave_analysis.datasets import Annotation, MatrixOutline, SampleTable
from coweave_analysis.design import Design, Level, build_design
from coweave_analysis.differential.pairing import paired_design
from coweave_analysis.feature_annotation import rows_about
from coweave_analysis.feature_models import FeatureModelSpec
from coweave_analysis.genome import Region, locate, read_regions
from coweave_analysis.progress import Run
from coweave_analysis.results import Result
from coweave_analysis.specs import Inputs, Name, Options, Refers, take


class RegionOptions(Options):
    """How differentially methylated regions are found."""

    max_gap: int = Field(300, ge=1, le=100_000)
    """Probes at most this many bases apart are in one cluster. bumphunter's `maxGap`."""
    min_probes: int = Field(3, ge=1)
    """The fewest probes in a region."""
    smoothing: int = Field(1000, ge=0, le=100_000)
    """The width in bases of the window that smooths effects along a cluster; 0 for none."""
    cutoff_quantile: float = Field(0.99, ge=0.9, lt=1)
    """A region's smoothed effects lie beyond this quantile of their absolute null values."""
    resamples: int = Field(499, ge=19, le=10_000)
    """Null draws behind the regions' p-values."""


class DifferentialSpec(FeatureModelSpec):
    """Test every feature against a phenotype, with variances moderated as in limma."""

    method_module = "coweave_analysis.differential.pipeline"

    kind: Literal["differential"]
    phenotype: Name
    """The sample column to test: two groups, several, or continuous."""
    reference: Level | None = None
    """The baseline level. Null is an evident control, else the first in sorted order."""
    case: Level | None = None
    """Compare this level alone with `reference`, or without one, with all other samples."""
    confounders: list[Name] = Field(default_factory=list)
    """Sample columns to adjust for."""
    subject: Name | None = None
    """The column that says whose each sample is. The phenotype is then compared within subjects, and
    those in whom it does not differ are left out."""
    trend: bool | None = None
    """Let the prior variance follow the feature's mean. Null does so for values that came from counts."""
    max_fdr: float = Field(0.05, gt=0, le=1)
    """A significant feature has a Benjamini-Hochberg p below this, and a region a family-wise p."""
    min_effect: float = Field(0, ge=0)
    """A significant feature's effect is also larger than this in size."""
    annotation: Annotated[Name | None, Refers("annotation")] = None
    """A table about the features, such as a methylation manifest. Probe positions give `regions`; gene
    regions or CpG-island relations give `region_distribution`."""
    exclude_regions: list[Region] = Field(default_factory=list, max_length=10_000)
    """Regions such as `chrX` or `chr6:28477797-33448354`. Their features are flagged, and take no part in
    the FDR or in regions."""
    exclude_region_table: Annotated[Name | None, Refers("annotation")] = None
    """More such regions, as a table with the columns `chrom`, `start` and `end`."""
    regions: RegionOptions | None = RegionOptions()
    """Null skips the search for regions."""

    def design(self, table: SampleTable) -> Design:
        levels = {"reference": self.reference, "case": self.case}
        if self.subject is None:
            return build_design(table, self.phenotype, confounders=self.confounders, **levels)
        return paired_design(table, self.phenotype, self.subject, self.confounders, **levels)

    def excluded_regions(self, inputs: Inputs) -> pd.DataFrame | None:
        if self.exclude_region_table is None:
            return (
                read_regions(self.exclude_regions, None, field="exclude_regions")
                if self.exclude_regions
                else None
            )
        table = take(inputs, self.exclude_region_table, Annotation).frame
        return read_regions(self.exclude_regions, table, field="exclude_region_table")

    def resolve(self, inputs: Inputs) -> Self:
        joined, outline = self.join(inputs), take(inputs, self.matrix, MatrixOutline)
        design = self.design(self.analysed_samples(joined))
        rows = outline.annotation
        if self.annotation is not None:
            frame = take(inputs, self.annotation, Annotation).frame
            rows = rows_about(frame, outline.samples if joined.turned else outline.features)
        if self.excluded_regions(inputs) is not None and rows is not None:
            locate(rows.iloc[:1])
        return self.model_copy(update={"reference": design.reference})

    def memory_bytes(self, inputs: Inputs) -> int:
        design = self.design(self.analysed_samples(self.join(inputs)))
        matrix, n_features = self.matrix_bytes(inputs, design.rows)
        width = design.phenotype.shape[1]
        needed = matrix + n_features * (250 + 24 * width * width + 60 * width)
        if self.annotation is not None:
            draws = self.regions.resamples if self.regions else 0
            frame = take(inputs, self.annotation, Annotation).frame
            needed += 60 * frame.size + n_features * (600 + draws // 8) + 32 * draws * len(design.rows)
        return needed

    def run(self, inputs: Inputs, run: Run) -> Result:
        from coweave_analysis.differential.pipeline import find_differences

        return find_differences(self, inputs, run)
