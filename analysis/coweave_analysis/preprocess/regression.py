"""Subtracting the fitted effects of covariates, as limma's `removeBatchEffect`."""

import numpy as np

from coweave_analysis.arrays import Floats
from coweave_analysis.blocks import blocks
from coweave_analysis.preprocess.combat import Adjusted
from coweave_analysis.stats.moderated import fit_features
from coweave_analysis.threads import in_threads


def regress_out(values: Floats, removed: Floats, kept: Floats) -> Adjusted:
    """`values` without the effects of the `removed` columns, fitted together with the `kept` ones.

    All are samples by columns, with no intercept. Centre `removed`, or each feature's level moves.
    A feature is `unchanged` if its gaps leave none of the removed effects estimable.
    """
    design = np.hstack([removed, kept, np.ones((len(values), 1))])
    adjusted = np.empty(values.shape[::-1])
    unchanged = np.empty(values.shape[1], bool)

    def adjust(block: slice) -> None:
        rows = values[:, block].T
        effects = fit_features(rows.T, design, list(range(removed.shape[1]))).effects
        # A feature that lacks a whole level still has a shift between the levels that it has.
        for row in np.flatnonzero(np.isnan(effects).any(axis=1)):
            effects[row] = _partial_effects(rows[row], removed, design[:, removed.shape[1] :])
        unchanged[block] = np.isnan(effects).any(axis=1)
        np.subtract(rows, np.nan_to_num(effects) @ removed.T, out=adjusted[block])

    in_threads(adjust, blocks(values.shape[1], len(values)))
    return Adjusted(adjusted.T, unchanged)


def _partial_effects(feature: Floats, removed: Floats, kept: Floats) -> Floats:
    """The least effects that fit one feature, once the kept columns have explained all that they can."""
    seen = ~np.isnan(feature)
    sizes = np.linalg.norm(removed, axis=0)
    columns = np.column_stack([removed[seen] / sizes, feature[seen]])
    columns -= kept[seen] @ np.linalg.lstsq(kept[seen], columns)[0]
    left, singular, right = np.linalg.svd(columns[:, :-1], full_matrices=False)
    if not (real := singular > 1e-8).any():
        return np.full(len(sizes), np.nan)
    return (columns[:, -1] @ left[:, real] / singular[real]) @ right[real] / sizes
