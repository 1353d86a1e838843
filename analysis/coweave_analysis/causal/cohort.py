"""The samples, modules and features of a network that the causal tests use."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from coweave_analysis.arrays import Bools, Floats, Ints
from coweave_analysis.causal.anchors import Anchors
from coweave_analysis.causal.duplicates import DUPLICATE_R, duplicates_of
from coweave_analysis.causal.spec import CausalWgcnaSpec
from coweave_analysis.design import Design, doubt_coded_phenotype
from coweave_analysis.errors import listing
from coweave_analysis.filtering import spread
from coweave_analysis.lineage import doubt_adjusted_values
from coweave_analysis.network.eigengenes import eigengene
from coweave_analysis.network.imputation import impute_by_neighbours
from coweave_analysis.network.pipeline import NetworkAnalysis
from coweave_analysis.progress import Run


@dataclass(frozen=True, eq=False)
class Cohort:
    """A network without the samples that cannot be tested and the features that are the phenotype."""

    network: NetworkAnalysis
    design: Design
    feature_anchors: Anchors | None
    phenotype_anchors: Anchors | None
    #: Features that duplicate the phenotype, among all of the study's.
    duplicates: pd.Index
    #: Over the network's features: their modules, with -1 for a duplicate.
    labels: Ints
    #: By module, over the tested samples.
    eigengenes: dict[int, Floats]
    #: The network's samples that are not tested, by reason.
    left_out: dict[str, list[str]]

    @property
    def phenotype(self) -> Floats:
        return self.design.phenotype[:, 0]

    @property
    def confounders(self) -> Floats:
        return self.design.confounders.values

    def values(self, features: Bools) -> Floats:
        """The tested samples by these of the network's features, with their gaps."""
        return self.network.matrix.values[np.ix_(self.design.rows, features)]


def fill_gaps(values: Floats) -> Floats:
    """A module's features in SDs from their means, with gaps filled from the nearest.

    WGCNA fills unscaled values, so a filled one is off by the difference between the features' means. Where
    one group has more gaps, that alone separates the groups.
    """
    spreads = spread(values)
    return impute_by_neighbours((values - np.nanmean(values, axis=0)) / np.where(spreads > 0, spreads, 1))


def assemble_cohort(spec: CausalWgcnaSpec, network: NetworkAnalysis, run: Run) -> Cohort:
    design = spec.model(network.samples)
    doubt_adjusted_values(network.study, spec.phenotype, run)
    doubt_coded_phenotype(network.samples, spec.phenotype, design, run)
    everything = network.study.matrix
    tested = everything.values if design.rows.all() else everything.values[design.rows]
    duplicates = everything.features[duplicates_of(design.phenotype[:, 0], tested)]
    labels = np.where(network.matrix.features.isin(duplicates), -1, network.labels)
    eigengenes = dict(network.eigengenes)
    changed = (labels < 0) | np.isnan(network.matrix.values).any(axis=0)
    for module in eigengenes.keys() & set(network.labels[changed].tolist()):
        if (members := labels == module).any():
            eigengenes[module] = eigengene(fill_gaps(network.matrix.values[:, members])).values
        else:
            del eigengenes[module]
    if len(duplicates):
        run.warn(
            "feature_is_phenotype",
            f"These features are the phenotype over again (|r| above {DUPLICATE_R}, or in the very same "
            f"order): {listing(duplicates)}. The causal tests and the eigengenes in them leave these out.",
            "Nothing, if the phenotype was taken from the matrix. Otherwise check these rows.",
        )
    left_out = _untested_samples(spec, network, design)
    if lacking := left_out["phenotype_missing"]:
        run.warn(
            "phenotype_missing",
            f"In the network, but in no causal test for want of {spec.phenotype!r}: {listing(lacking)}.",
            "Nothing, unless the sample table should have it.",
        )
    vectors = {module: vector[design.rows] for module, vector in eigengenes.items()}
    anchors = spec.encoded_anchors(network.samples, design)
    for side, encoded in zip(("features", "phenotype"), anchors, strict=True):
        if encoded and not encoded.rows.all():
            left_out[f"{side}_anchor_missing"] = list(everything.samples[design.rows][~encoded.rows])
    return Cohort(network, design, *anchors, duplicates, labels, vectors, left_out)


def _untested_samples(
    spec: CausalWgcnaSpec, network: NetworkAnalysis, design: Design
) -> dict[str, list[str]]:
    frame = network.samples.frame
    no_phenotype = frame[spec.phenotype].isna().to_numpy()
    no_confounder = frame[spec.confounders].isna().any(axis=1).to_numpy() & ~no_phenotype
    return {
        "phenotype_missing": list(frame.index[no_phenotype]),
        "confounder_missing": list(frame.index[no_confounder]),
        "outside_contrast": list(frame.index[~(design.rows | no_phenotype | no_confounder)]),
    }
