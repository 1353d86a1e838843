"""The options of network construction, and the recipes that give their defaults."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from coweave_analysis.specs import Options

Correlation = Literal["pearson", "bicor", "spearman"]
NetworkType = Literal["unsigned", "signed", "signed_hybrid"]
ZeroMad = Literal["individual", "all", "none"]

# How each recipe departs from the fields' defaults, which are the WGCNA tutorial's.
_RECIPES: dict[str, dict[str, Any]] = {
    "blockwise": {},
    "stepwise": {"cut_height": None},
}


class NetworkOptions(Options):
    """How the network is built and cut. The name of R's option follows each description."""

    recipe: Literal["blockwise", "stepwise"] = "blockwise"
    """`blockwise` follows blockwiseModules in one block. `stepwise` follows cutreeDynamic, then
    mergeCloseModules: an automatic cut height, no kME clean-up and no renumbering."""
    power: float | None = Field(None, ge=1, le=30)
    """The soft power; null chooses it by scale-free fit (power)."""
    powers: list[int] = Field([*range(1, 11), *range(12, 21, 2)], min_length=1, max_length=30)
    """The powers whose fit is reported and chosen from, each from 1 to 30 (powerVector)."""
    min_fit: float = Field(0.85, gt=0, lt=1)
    """The scale-free R² that a power must exceed (RsquaredCut)."""
    fit_bins: int = Field(10, ge=5, le=100)
    """Bins of connectivity in the scale-free fit (nBreaks)."""
    drop_first_bin: bool = False
    """Leave the lowest bin out of the fit (removeFirst)."""
    correlation: Correlation = "pearson"
    """Each pair of features uses the samples that both have (corType)."""
    max_outlier_share: float = Field(1, gt=0, le=1)
    """For bicor, the largest share of samples on either side that may get no weight (maxPOutliers)."""
    zero_mad: ZeroMad = "individual"
    """For bicor, what a feature with a MAD of 0 does: take Pearson's form itself, give it to all
    features, or have no correlation (pearsonFallback)."""
    network_type: NetworkType = "unsigned"
    """Whether negative correlation connects features (networkType)."""
    tom_type: Literal["unsigned", "signed"] = "unsigned"
    """With `signed`, paths of conflicting sign cancel. It matters only in an unsigned network (TOMType)."""
    tom_denominator: Literal["min", "mean"] = "min"
    """Which of two features' connectivities scales their overlap (TOMDenom)."""
    min_module_size: int = Field(30, ge=2, le=10**7)
    """The fewest features in a module (minModuleSize)."""
    deep_split: int = Field(2, ge=0, le=4)
    """Higher values give more and smaller modules (deepSplit)."""
    cut_height: float | None = Field(0.995, gt=0, le=1)
    """Joins above this height are ignored; null, the stepwise default, is automatic (detectCutHeight)."""
    pam_stage: bool = True
    """Give unassigned features to a module that is near enough (pamStage)."""
    pam_respects_dendrogram: bool = False
    """Offer a feature only to modules of the branch that it hangs on (pamRespectsDendro)."""
    respect_small_clusters: bool = True
    """Assign a tight branch that is too small for a module as a whole (respectSmallClusters)."""
    min_core_kme: float = Field(0.5, ge=0, le=1)
    """Blockwise: a module needs `min_core_size` features above this kME (minCoreKME)."""
    min_core_size: float | None = Field(None, ge=0)
    """Blockwise: null is a third of `min_module_size` (minCoreKMESize)."""
    min_kme: float = Field(0.3, ge=0, le=1)
    """Blockwise: a feature below this kME becomes unassigned (minKMEtoStay)."""
    reassign_threshold: float = Field(0, ge=0, le=1)
    """Blockwise: a feature moves when its kME elsewhere has a p-value below this multiple of its own
    (reassignThreshold)."""
    merge_height: float = Field(0.25, ge=0, le=1)
    """Modules merge when their eigengenes join at no more than this 1 - r (mergeCutHeight)."""
    precision: Literal["float32", "float64"] = "float32"
    """Of correlation and overlap. `float64` takes twice the time and memory."""

    @model_validator(mode="before")
    @classmethod
    def _recipe_defaults(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        return {**_RECIPES.get(str(fields.get("recipe")), {}), **fields}

    @model_validator(mode="after")
    def _powers_ascend(self) -> Self:
        if self.powers != sorted(set(self.powers)) or self.powers[0] < 1 or self.powers[-1] > 30:
            raise ValueError("powers must be whole numbers from 1 to 30, in ascending order")
        return self
