"""What scale a matrix's values are on, and which transform that calls for."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from coweave_analysis.arrays import Floats
from coweave_analysis.errors import InputError

Scale = Literal["counts", "intensities", "codes", "ratios", "log", "linear", "unknown"]
NamedTransform = Literal["none", "log2", "log2p1", "tmm_logcpm", "beta_to_m"]
Transform = Literal["auto"] | NamedTransform

_AUTOMATIC: dict[Scale, NamedTransform] = {
    "counts": "tmm_logcpm",
    "intensities": "log2",
    "linear": "log2p1",
    "codes": "none",
    "ratios": "none",
    "log": "none",
}
_MAX_CODES = 10
_LOG_CEILING = 50


def automatic_transform(scale: Scale) -> NamedTransform:
    if scale not in _AUTOMATIC:
        raise InputError(
            "The matrix has both negative and large values, so its scale cannot be told. Set transform to "
            "'none' if it is ready for analysis, or to 'log2' to log it and treat values of 0 or less as "
            "missing; or upload it with its scale declared.",
            code="unknown_scale",
            field="transform",
        )
    return _AUTOMATIC[scale]


def infer_scale(values: Floats) -> Scale:
    """The scale that a samples by features array appears to be on."""
    distinct: Floats = np.empty(0)
    observed = large = centred = features = 0
    negative, whole = False, True
    for block in _feature_blocks(values):
        present = ~np.isnan(block)
        filled = np.where(present, block, 0.0)
        if len(distinct) <= _MAX_CODES:
            distinct = np.union1d(distinct, block[present])
        counts = present.sum(axis=0)
        observed += int(counts.sum())
        large += np.count_nonzero(np.abs(filled) >= _LOG_CEILING)
        negative = negative or bool((filled < 0).any())
        whole = whole and bool((filled == np.rint(filled)).all())
        # A mean within half an SD of 0, allowing for its own standard error.
        totals, squares = filled.sum(axis=0), np.einsum("ij,ij->j", filled, filled)
        centred += np.count_nonzero(totals**2 < (0.2 * counts + 1) * squares)
        features += np.count_nonzero(squares)
    if len(distinct) <= _MAX_CODES:
        return "codes"
    if negative and centred > 0.6 * features:
        return "ratios"
    # Before the rule for small values: a shallow library's counts are small too, and no log is whole.
    if whole and not negative:
        return "counts"
    if large < 0.01 * observed:
        return "log"
    return "unknown" if negative else "linear"


def _feature_blocks(values: Floats) -> Iterator[Floats]:
    """Blocks small enough to stay in cache, so that a large matrix is never copied."""
    step = max(1, 2**16 // max(1, len(values)))
    return (values[:, start : start + step] for start in range(0, values.shape[1], step))
