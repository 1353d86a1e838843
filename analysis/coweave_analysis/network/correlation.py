"""Pearson, Spearman and biweight midcorrelation (Langfelder and Horvath 2012), on complete pairs."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from coweave_analysis.arrays import Floats, Ints
from coweave_analysis.filtering import spread
from coweave_analysis.network import pairwise
from coweave_analysis.network.options import NetworkOptions
from coweave_analysis.network.symmetric import mirror_rows, over_rows


@dataclass(frozen=True, eq=False)
class Scored:
    """Features made ready to correlate by one measure."""

    arrays: pairwise.Features
    method: int
    outlier_share: float

    @classmethod
    def of(cls, values: Floats, options: NetworkOptions) -> Self:
        """From samples by features, with NaN for gaps."""
        method = {"pearson": pairwise.PEARSON, "spearman": pairwise.SPEARMAN}.get(options.correlation)
        if method is None:
            method = pairwise.STRICT_BICOR if options.zero_mad == "none" else pairwise.BICOR
            if options.zero_mad == "all" and not spread(values, "mad").all():
                method = pairwise.PEARSON
        return cls(_prepare(values, method, options.max_outlier_share), method, options.max_outlier_share)

    def alike(self, values: Floats) -> Self:
        """Other variables on the same samples, such as eigengenes, by the same measure."""
        return replace(self, arrays=_prepare(values, self.method, self.outlier_share))

    def take(self, features: Ints) -> Self:
        return replace(self, arrays=tuple(array[features] for array in self.arrays))  # type: ignore[arg-type]

    @property
    def scores(self) -> Floats:
        return self.arrays[5]

    @property
    def has_gaps(self) -> bool:
        return bool((self.arrays[4] < self.scores.shape[1]).any())


def _prepare(values: Floats, method: int, outlier_share: float) -> pairwise.Features:
    filled = np.array(values.T, np.float64, order="C")
    gaps = np.isnan(filled)
    order, ascending, scores = np.empty(filled.shape, np.uint32), np.empty_like(filled), np.zeros_like(filled)
    arrays = (filled, gaps.view(np.uint8), order, ascending, (~gaps).sum(axis=1, dtype=np.int64), scores)

    def score(start: int, stop: int) -> None:
        rows = slice(start, stop)
        order[rows] = np.argsort(filled[rows], axis=1)
        ascending[rows] = np.sort(filled[rows], axis=1)
        filled[rows][gaps[rows]] = 0
        pairwise.fill_scores(tuple(array[rows] for array in arrays), method, outlier_share)  # type: ignore[arg-type]

    over_rows(score, len(filled))
    return arrays


def correlate(rows: Scored, columns: Scored | None = None, *, dtype: DTypeLike = np.float64) -> Floats:
    """The correlations of `rows` with `columns`, or with one another.

    A pair with no shared samples, or no spread on them, gives NaN.
    """
    symmetric = columns is None
    other = columns or rows
    left = rows.scores.astype(dtype, copy=False)
    right = left if symmetric else other.scores.astype(dtype, copy=False)
    has_gaps = rows.has_gaps or other.has_gaps
    out = np.empty((len(left), len(right)), dtype)

    def fill(start: int, stop: int) -> None:
        first = start if symmetric else 0
        panel = np.matmul(left[start:stop], right[first:].T, out=out[start:stop, first:])
        if has_gaps:
            pairwise.mend_pairs(
                out, rows.arrays, other.arrays, start, stop, symmetric, rows.method, rows.outlier_share
            )
        np.clip(panel, -1, 1, out=panel)
        if symmetric:
            mirror_rows(out, start, stop)

    over_rows(fill, len(left))
    return out
