"""Bringing a matrix onto a scale that correlations and linear models can use."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from coweave_analysis.arrays import Bools
from coweave_analysis.counts import expressed, log_cpm, tmm_factors
from coweave_analysis.datasets import Matrix
from coweave_analysis.errors import InputError, listing
from coweave_analysis.progress import Run
from coweave_analysis.scales import NamedTransform, Transform, automatic_transform, infer_scale

_EXTREME_Z = 50


def apply_transform(matrix: Matrix, transform: Transform, run: Run) -> tuple[Matrix, dict[str, Any]]:
    """The transformed matrix, and a summary: the scale found, the transform used, the features dropped."""
    scale = infer_scale(matrix.values) if matrix.scale_source == "values" else matrix.scale
    needs_log = scale in ("counts", "linear", "intensities")
    name = automatic_transform(scale) if transform == "auto" else transform
    result = replace(matrix, scale=scale)
    if name != "none":
        action, function = _TRANSFORMS[name]
        result = replace(function(matrix), scale="log", scale_source="declared")
        if transform == "auto":
            run.warn(
                "transformed",
                f"The values were taken as {scale} (from the {matrix.scale_source}): {action}.",
                "If they were already on a log scale, set transform to 'none'.",
            )
    elif needs_log:
        run.warn(
            "untransformed_values",
            f"The values look like {scale} that were never logged, and transform is 'none'. Sequencing "
            "depth and a few large values will dominate the result.",
            "Set transform to 'auto'.",
        )
    elif scale == "ratios":
        _warn_of_extremes(matrix, run)
    dropped = len(matrix.features) - len(result.features)
    return result, {"scale": scale, "applied": name, "low_count_features": dropped}


def _warn_of_extremes(matrix: Matrix, run: Run) -> None:
    extreme = (np.abs(matrix.values) > _EXTREME_Z).any(axis=0)
    if extreme.any():
        run.warn(
            "extreme_values",
            f"The values look like ratios or z-scores, yet some exceed {_EXTREME_Z} in size, in "
            f"{listing(matrix.features[extreme], 3)}. Single samples can decide those features' results.",
            "Use log-scale values if you have them, or the 'bicor' or 'spearman' correlation.",
        )


def _refuse(matrix: Matrix, wrong: Bools, need: str) -> None:
    if wrong.any():
        sample, feature = np.unravel_index(wrong.argmax(), wrong.shape)
        raise InputError(
            f"{need}, but feature {matrix.features[feature]!r} is {matrix.values[sample, feature]:g} in "
            f"sample {matrix.samples[sample]!r}. Choose another transform.",
            code="wrong_transform",
            field="transform",
        )


def _log2(matrix: Matrix) -> Matrix:
    positive = np.where(matrix.values > 0, matrix.values, np.nan)
    return replace(matrix, values=np.log2(positive, out=positive))


def _log2p1(matrix: Matrix) -> Matrix:
    _refuse(matrix, matrix.values < 0, "log2(x + 1) needs values of 0 or more")
    shifted = matrix.values + 1
    return replace(matrix, values=np.log2(shifted, out=shifted))


def _tmm_logcpm(matrix: Matrix) -> Matrix:
    _refuse(matrix, matrix.values < 0, "Counts cannot be negative")
    _require_reads(matrix, "")
    matrix = matrix.take_features(expressed(matrix.values))
    _require_reads(matrix, " in the features that pass the low-count filter")
    return replace(matrix, values=log_cpm(matrix.values, tmm_factors(matrix.values)))


def _require_reads(matrix: Matrix, where: str) -> None:
    empty = ~(matrix.values > 0).any(axis=1)
    if empty.any():
        raise InputError(
            f"There are no reads{where} for {listing(matrix.samples[empty])}. Leave those samples out, "
            "or choose another transform.",
            code="empty_sample",
            field="transform",
        )


def _beta_to_m(matrix: Matrix) -> Matrix:
    _refuse(matrix, (matrix.values < 0) | (matrix.values > 1), "Beta values lie between 0 and 1")
    # A fixed clip, so that a sample's values do not depend on the other samples.
    beta = np.clip(matrix.values, 1e-6, 1 - 1e-6)
    beta /= 1 - beta
    return replace(matrix, values=np.log2(beta, out=beta))


_TRANSFORMS: dict[NamedTransform, tuple[str, Callable[[Matrix], Matrix]]] = {
    "log2": ("they became log2(x), with 0 as missing", _log2),
    "log2p1": ("they became log2(x + 1)", _log2p1),
    "tmm_logcpm": ("low-count features were dropped and the rest became TMM log2-CPM", _tmm_logcpm),
    "beta_to_m": ("they became M values", _beta_to_m),
}
