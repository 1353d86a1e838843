"""Bringing a matrix onto a scale that correlations and linear models can use."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from coweave_analysis.arrays import Bools, Floats
from coweave_analysis.blocks import blocks
from coweave_analysis.counts import MIN_COUNT, MIN_SHARE, expressed, library_sizes, log_cpm, tmm_factors
from coweave_analysis.datasets import Matrix, MatrixOutline
from coweave_analysis.errors import InputError, listing
from coweave_analysis.progress import Run
from coweave_analysis.scales import (
    LOG_CEILING,
    LOGGED,
    UNLOGGED,
    NamedTransform,
    Scale,
    Transform,
    automatic_transform,
    infer_scale,
    varies_by_factors,
)

_SOURCES = {"declared": "as the data set records", "format": "from the format", "values": "from their look"}
#: Sample totals further apart than this factor show that the values were never normalised.
_UNEQUAL_TOTALS = 3


def current_scale(matrix: Matrix) -> Scale:
    """The recorded scale, or if that was only inferred, what the samples now in the matrix suggest."""
    return infer_scale(matrix.values) if matrix.scale_source == "values" else matrix.scale


def check_transform(matrix: MatrixOutline, transform: Transform) -> None:
    """Refuse to log what is on record as logged."""
    if transform not in ("auto", "none") and matrix.scale in LOGGED and matrix.scale_source != "values":
        raise InputError(
            f"The matrix is on a log scale already ({_SOURCES[matrix.scale_source]}), and {transform!r} "
            "would log it twice. Set transform to 'auto'.",
            code="already_logged",
            field="transform",
        )


def apply_transform(matrix: Matrix, transform: Transform, run: Run) -> tuple[Matrix, dict[str, Any]]:
    """The transformed matrix, and a summary: the scale found, the transform used, the features dropped."""
    check_transform(matrix, transform)
    scale = current_scale(matrix)
    name = automatic_transform(scale) if transform == "auto" else transform
    result = matrix = replace(matrix, scale=scale)
    if name == "none":
        _doubt_untransformed(matrix, run)
    else:
        action, function = _TRANSFORMS[name]
        result = replace(function(matrix), scale="log", scale_source="declared")
        if transform == "auto":
            run.warn(
                "transformed",
                f"The values were taken as {scale} ({_SOURCES[matrix.scale_source]}): {action}.",
                "If they were already on a log scale, set transform to 'none'.",
            )
        _doubt_transformed(matrix, name, run)
    dropped = len(matrix.features) - len(result.features)
    return result, {"scale": scale, "applied": name, "low_count_features": dropped}


def _doubt_untransformed(matrix: Matrix, run: Run) -> None:
    if matrix.scale in UNLOGGED:
        run.warn(
            "untransformed_values",
            f"The values look unlogged ({matrix.scale}), and transform is 'none'. Sequencing depth and a "
            "few large values will dominate the result.",
            "Set transform to 'auto'.",
        )
    elif matrix.scale == "proportions" and varies_by_factors(matrix.values):
        run.warn(
            "untransformed_values",
            "The values lie between 0 and 1 and were left as they are, but they vary by factors, as "
            "relative abundances do. A few large values will dominate the result.",
            "Set transform to 'log2', which treats 0 as missing, or upload the counts behind them.",
        )
    elif matrix.scale in LOGGED:
        highest, lowest = np.fmax.reduce(matrix.values, axis=0), np.fmin.reduce(matrix.values, axis=0)
        if (extreme := np.fmax(highest, -lowest) > LOG_CEILING).any():
            run.warn(
                "extreme_values",
                f"The values look like logs, ratios or z-scores, yet some exceed {LOG_CEILING} in size, in "
                f"{listing(matrix.features[extreme], 3)}. Single samples can decide those features' results.",
                "Look for a mistyped cell, a code for missing or a row that is no feature. Use log-scale "
                "values if you have them, or in a network the 'bicor' or 'spearman' correlation.",
            )


def _doubt_transformed(matrix: Matrix, name: NamedTransform, run: Run) -> None:
    if matrix.scale in LOGGED:
        run.warn(
            "logged_twice",
            f"The values look logged already, and transform {name!r} logged them again.",
            "Set transform to 'auto', unless you know that they were not logged.",
        )
    elif name in ("log2", "log2p1") and matrix.scale in UNLOGGED:
        totals = library_sizes(matrix.values)
        if totals.max() > _UNEQUAL_TOTALS * totals.min():
            run.warn(
                "unequal_totals",
                f"Sample totals run from {totals.min():.3g} in {matrix.samples[totals.argmin()]!r} to "
                f"{totals.max():.3g} in {matrix.samples[totals.argmax()]!r}, and a log does not even them "
                "out. If that is depth or loading, it makes all features correlate.",
                "For counts, even fractional ones, set transform to 'tmm_logcpm'. Otherwise normalise with "
                "a preprocess job.",
            )


def refuse_cells(matrix: Matrix, wrong: Bools, need: str) -> None:
    """An error that names the first of the `wrong` cells, if there is one."""
    if wrong.any():
        sample, feature = np.unravel_index(wrong.argmax(), wrong.shape)
        raise InputError(
            f"{need}, but feature {matrix.features[feature]!r} is {matrix.values[sample, feature]:g} in "
            f"sample {matrix.samples[sample]!r}. Correct the values, or choose a method that suits them.",
            code="wrong_transform",
            field="transform",
        )


def log2(matrix: Matrix, offset: float = 0) -> Matrix:
    """log2(x + offset), missing where that sum is 0 or less."""
    shifted = matrix.values + offset
    shifted[shifted <= 0] = np.nan
    return replace(matrix, values=np.log2(shifted, out=shifted))


def log2p1(matrix: Matrix) -> Matrix:
    refuse_cells(matrix, matrix.values < 0, "log2(x + 1) needs values of 0 or more")
    return log2(matrix, 1)


def require_counts(matrix: Matrix, where: str = "") -> None:
    refuse_cells(matrix, matrix.values < 0, "Counts cannot be negative")
    empty = ~(matrix.values > 0).any(axis=1)
    if empty.any():
        raise InputError(
            f"There are no reads{where} for {listing(matrix.samples[empty])}. Leave those samples out.",
            code="empty_sample",
            field="transform",
        )


def drop_low_counts(matrix: Matrix, min_count: float = MIN_COUNT, min_share: float = MIN_SHARE) -> Matrix:
    require_counts(matrix)
    kept = expressed(matrix.values, min_count=min_count, min_share=min_share)
    if not kept.any():
        raise InputError(
            f"The values were taken as counts, and no feature has {min_count:g} reads in {min_share:.0%} of "
            "the samples. Lower min_count in a preprocess job's filter step, or if they are not counts, set "
            "transform to 'none'.",
            code="too_few_features",
            field="transform",
        )
    return matrix.take_features(kept)


def tmm_logcpm(matrix: Matrix) -> tuple[Matrix, Floats]:
    """TMM log2-CPM of every feature, and the samples' normalisation factors."""
    require_counts(matrix, " in the features kept")
    factors = tmm_factors(matrix.values)
    return replace(matrix, values=log_cpm(matrix.values, factors)), factors


def require_betas(matrix: Matrix) -> None:
    refuse_cells(matrix, (matrix.values < 0) | (matrix.values > 1), "Beta values lie between 0 and 1")


def beta_to_m(matrix: Matrix) -> Matrix:
    require_betas(matrix)
    # A fixed clip, so that a sample's values do not depend on the other samples.
    odds = np.clip(matrix.values, 1e-6, 1 - 1e-6)
    for block in blocks(odds.shape[1], len(odds)):
        odds[:, block] /= 1 - odds[:, block]
    return replace(matrix, values=np.log2(odds, out=odds))


_TRANSFORMS: dict[NamedTransform, tuple[str, Callable[[Matrix], Matrix]]] = {
    "log2": ("they became log2(x), with 0 as missing", log2),
    "log2p1": ("they became log2(x + 1)", log2p1),
    "tmm_logcpm": (
        "low-count features were dropped and the rest became TMM log2-CPM",
        lambda matrix: tmm_logcpm(drop_low_counts(matrix))[0],
    ),
    "beta_to_m": ("they became M values", beta_to_m),
}
