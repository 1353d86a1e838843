"""Choosing the soft power by the scale-free criterion (Zhang and Horvath 2005)."""

import bisect

import numpy as np
import pandas as pd

from coweave_analysis.arrays import Floats
from coweave_analysis.network.adjacency import connectivity_by_power
from coweave_analysis.network.options import NetworkOptions


def fit_powers(correlation: Floats, options: NetworkOptions) -> pd.DataFrame:
    """One row per candidate power, with the columns of R's `pickSoftThreshold`."""
    connectivity = connectivity_by_power(correlation, options.network_type, options.powers[-1])
    rows = []
    for power in options.powers:
        k = connectivity[:, power - 1]
        rows.append((power, *_scale_free_fit(k, options), k.mean(), np.median(k), k.max()))
    names = ["power", "r_squared", "slope", "truncated_r_squared", "mean_k", "median_k", "max_k"]
    return pd.DataFrame(rows, columns=names)


def _scale_free_fit(k: Floats, options: NetworkOptions) -> tuple[float, float, float]:
    if np.ptp(k) <= 1e-6 * k.max():
        return np.nan, np.nan, np.nan
    edges = np.linspace(k.min(), k.max(), options.fit_bins + 1)
    bins = np.searchsorted(edges[1:-1], k)
    counts, totals = np.bincount(bins), np.bincount(bins, k)
    centres = np.where(totals > 0, totals / np.maximum(counts, 1), (edges[:-1] + edges[1:]) / 2)
    # As in R, an empty bin stays in the fit, at a log frequency of -9.
    fitted = slice(int(options.drop_first_bin), None)
    centres, y = centres[fitted], np.log10(counts / len(k) + 1e-9)[fitted]
    if np.ptp(y) == 0:
        return np.nan, 0.0, np.nan
    r_squared, slope = _least_squares(y, np.log10(centres))
    truncated, _ = _least_squares(y, np.log10(centres), centres / centres.max())
    return r_squared, slope, 1 - (1 - truncated) * (len(y) - 1) / (len(y) - 3)


def _least_squares(y: Floats, *predictors: Floats) -> tuple[float, float]:
    """R² and the first predictor's slope."""
    design = np.column_stack([*predictors, np.ones(len(y))])
    coefficients = np.linalg.lstsq(design, y)[0]
    return 1 - np.var(y - design @ coefficients) / np.var(y), coefficients[0]


def scale_free_power(fits: pd.DataFrame, options: NetworkOptions) -> int | None:
    """The smallest power that fits, if there is one.

    Unlike in R, the slope must be negative and the power modest. A fit that comes only at a high power is
    a sign of one dominant driver or of preselected features, and leaves most features unassigned.
    """
    limit = 30 if options.network_type == "signed" else 15
    fitting = fits.power[(fits.r_squared > options.min_fit) & (fits.slope < 0) & (fits.power < limit)]
    return int(fitting.iloc[0]) if len(fitting) else None


def fallback_power(n_samples: int, options: NetworkOptions) -> int:
    """The power that the WGCNA FAQ advises for this many samples."""
    unsigned = 9 - bisect.bisect([20, 30, 41], n_samples)
    return 2 * unsigned if options.network_type == "signed" else unsigned
