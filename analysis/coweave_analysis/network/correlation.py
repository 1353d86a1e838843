"""Pearson, Spearman and biweight midcorrelation (Langfelder and Horvath 2012), on complete pairs."""

from dataclasses import dataclass, replace
from typing import Self, cast

import numpy as np
import pandas as pd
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
    measure: pairwise.Measure

    @classmethod
    def of(cls, values: Floats, options: NetworkOptions) -> Self:
        """From samples by features, with NaN for gaps."""
        method = {"pearson": pairwise.PEARSON, "spearman": pairwise.SPEARMAN}.get(options.correlation)
        if method is None:
            method = pairwise.STRICT_BICOR if options.zero_mad == "none" else pairwise.BICOR
            if options.zero_mad == "all" and not spread(values, "mad").all():
                method = pairwise.PEARSON
        measure = (method, float(options.max_outlier_share))
        return cls(_prepare(values, measure), measure)

    def alike(self, values: Floats) -> Self:
        """Other variables on the same samples, such as eigengenes, by the same measure."""
        return replace(self, arrays=_prepare(values, self.measure))

    def take(self, features: Ints) -> Self:
        return replace(self, arrays=_take(self.arrays, features))

    @property
    def n_samples(self) -> int:
        return self.arrays[0].shape[1]

    @property
    def has_gaps(self) -> bool:
        return not self.arrays[2].all()

    def in_precision(self, dtype: DTypeLike) -> pairwise.Features:
        values, scores, *others = self.arrays
        return cast(
            pairwise.Features, (values.astype(dtype, copy=False), scores.astype(dtype, copy=False), *others)
        )


def _take(arrays: pairwise.Features, rows: Ints | slice) -> pairwise.Features:
    return cast(pairwise.Features, tuple(array[rows] for array in arrays))


def _prepare(values: Floats, measure: pairwise.Measure) -> pairwise.Features:
    centred = np.array(values.T, np.float64, order="C")
    present = ~np.isnan(centred)
    scores, order, ascending = (np.empty(centred.shape, dtype) for dtype in ("f8", "u4", "f8"))
    arrays = (centred, scores, present.view(np.uint8), order, ascending, present.sum(axis=1, dtype=np.int64))

    def score(start: int, stop: int) -> None:
        band = centred, scores, present, order, ascending, counts = _take(arrays, slice(start, stop))
        if measure[0] == pairwise.SPEARMAN:
            centred[:] = pd.DataFrame(centred.T).rank().to_numpy().T - (counts[:, None] + 1) / 2
        order[:], ascending[:] = np.argsort(centred, axis=1), np.sort(centred, axis=1)
        if measure[0] != pairwise.SPEARMAN:
            # Around a middle value, even float32 keeps their differences.
            ascending -= (middle := np.take_along_axis(ascending, counts[:, None] // 2, axis=1))
            centred -= middle
        centred[present == 0] = 0
        pairwise.fill_scores(band, measure, np.empty(len(values)))
        scores *= present
        lengths = np.sqrt(np.einsum("ij,ij->i", scores, scores))
        scores /= np.where(lengths > 0, lengths, np.nan)[:, None]

    over_rows(score, len(centred))
    return arrays


def correlate(rows: Scored, columns: Scored | None = None, *, dtype: DTypeLike = np.float64) -> Floats:
    """The correlations of `rows` with `columns`, or with one another.

    A pair with no shared samples, or no spread on them, gives NaN.
    """
    symmetric = columns is None
    left = rows.in_precision(dtype)
    right = columns.in_precision(dtype) if columns else left
    has_gaps = rows.has_gaps or (columns or rows).has_gaps
    out = np.empty((len(left[1]), len(right[1])), dtype)

    def fill(start: int, stop: int) -> None:
        first = start if symmetric else 0
        panel = np.matmul(left[1][start:stop], right[1][first:].T, out=out[start:stop, first:])
        if has_gaps:
            scratch = np.empty(rows.n_samples), np.empty((2, rows.n_samples), dtype)
            pairwise.mend_pairs(out, left, right, start, stop, symmetric, rows.measure, *scratch)
        np.clip(panel, -1, 1, out=panel)
        if symmetric:
            mirror_rows(out, start, stop)

    over_rows(fill, len(out))
    return out
