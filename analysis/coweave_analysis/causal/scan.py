"""The mediator scan of genetical genomics (Chick, Munger et al. 2016)."""

import numpy as np
import pandas as pd

from coweave_analysis.arrays import Floats
from coweave_analysis.blocks import blocks
from coweave_analysis.causal.partial import Adjustment
from coweave_analysis.stats.components import standardise
from coweave_analysis.stats.moderated import fit_features
from coweave_analysis.threads import in_threads

#: A feature is scanned if its samples leave this many degrees of freedom to the largest model.
_MIN_DF = 3


def scan_anchors(values: Floats, phenotype: Floats, confounders: Floats, anchors: Floats) -> pd.DataFrame:
    """The anchors' LOD on the phenotype before and after adjusting for each feature, on its observed samples.

    `values` is samples by features. One row per feature, in order; NaN if it is observed too rarely.
    """
    null, full = Adjustment(confounders).basis, Adjustment(confounders, anchors).basis
    phenotype = standardise(phenotype[:, None])

    def scan(block: slice) -> Floats:
        features = values[:, block]
        n = np.sum(~np.isnan(features), axis=0)
        with np.errstate(divide="ignore", invalid="ignore"):
            lods = n / 2 * np.log10(_squares(features, phenotype, null) / _squares(features, phenotype, full))
        return np.vstack([np.where(np.isfinite(lods).all(axis=0), lods, np.nan), n])

    before, after, n = np.hstack([np.empty((3, 0)), *in_threads(scan, blocks(values.shape[1], len(values)))])
    return pd.DataFrame(
        {"lod_before": before, "lod_after": after, "lod_drop": before - after, "n": n.astype(np.int64)}
    )


def _squares(features: Floats, phenotype: Floats, basis: Floats) -> Floats:
    """The phenotype's residual sum of squares on `basis`, without each feature and with it."""
    without = fit_features(np.where(np.isnan(features), np.nan, phenotype), basis, [0]).rss
    # Partial correlation is symmetric, so the feature can be the response and all share one design.
    fits = fit_features(features, np.hstack([phenotype, basis]), [0])
    explained = fits.effects[:, 0] ** 2 / fits.covariance[:, 0, 0]
    unexplained_share = np.where(fits.rss > 0, fits.rss / (fits.rss + explained), 1)
    return np.where(fits.df >= _MIN_DF, [without, without * unexplained_share], np.nan)
