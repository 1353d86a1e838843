"""Weighted least squares for a stack of resamples at once.

Samples run along the last axis here. A resample's numbers do not depend on which others share its stack.
"""

import numpy as np

from coweave_analysis.arrays import Floats
from coweave_analysis.network.compiled import kernel
from coweave_analysis.stats.components import ALIASED


def whiten(confounders: Floats, shares: Floats) -> Floats:
    """An intercept and the confounders, made uncorrelated with mean 0 and variance 1 in each resample.

    `confounders` is columns by samples, and each row of `shares` sums to 1. Returns resamples by columns by
    samples. A direction that a resample lacks, such as a rare batch, becomes a column of zeros.
    """
    centred = confounders - confounders @ shares[:, :, None]
    variances, axes = np.linalg.eigh((centred * shares[:, None, :]) @ centred.mT)
    scales = (variances > ALIASED) / np.sqrt(np.maximum(variances, ALIASED))
    return np.concatenate(
        [np.ones_like(shares[:, None, :]), (axes * scales[:, None, :]).mT @ centred], axis=1
    )


def append_column(columns: Floats, column: Floats) -> Floats:
    """`columns` of each resample, followed by one that all resamples share."""
    return np.concatenate([columns, np.broadcast_to(column, (len(columns), 1, len(column)))], axis=1)


def residuals_of(values: Floats, whitened: Floats, shares: Floats) -> Floats:
    """Resamples by samples: one variable, less its fit on the columns that `whiten` gave."""
    return values - (((shares * values)[:, None, :] @ whitened.mT) @ whitened)[:, 0]


def weighted_variance(residuals: Floats, shares: Floats) -> Floats:
    return np.sum(shares * residuals**2, axis=1)


class Projection:
    """Regression on the columns of `base` (resamples by columns by samples), with weights that sum to 1."""

    def __init__(self, base: Floats, shares: Floats) -> None:
        self.shares = shares
        self.weighted = base * shares[:, None, :]
        gram = self.weighted @ base.mT
        diagonal = np.einsum("rjj->rj", gram)
        diagonal += diagonal == 0
        #: Takes a variable's moments, `weighted @ variable`, to its coefficients.
        self.inverse = np.linalg.inv(gram)


def moments(rows: Floats, features: Floats) -> Floats:
    """Resamples by rows by features: each row's sum of products with each feature (features by samples)."""
    flat = np.ascontiguousarray(rows).reshape(-1, rows.shape[2])
    sums = np.empty((len(flat), len(features)))
    _sum_products(flat, np.ascontiguousarray(features), sums)
    return sums.reshape(*rows.shape[:2], len(features))


@kernel("void(f8[:, ::1], f8[:, ::1], f8[:, ::1])")
def _sum_products(rows: Floats, features: Floats, sums: Floats) -> None:
    """`rows @ features.T`, in tiles of three by three that repeat the last row or feature at the edges.

    The BLAS is several times slower on one resample's few rows, and on many resamples at once it rounds a
    sum differently according to where it falls. Here every sum comes from the same loop.
    """
    last_row, last_feature = len(rows) - 1, len(features) - 1
    for a in range(0, len(rows), 3):
        b, c = min(a + 1, last_row), min(a + 2, last_row)
        for x in range(0, len(features), 3):
            y, z = min(x + 1, last_feature), min(x + 2, last_feature)
            ax = ay = az = bx = by = bz = cx = cy = cz = 0.0
            for i in range(rows.shape[1]):
                ra, rb, rc = rows[a, i], rows[b, i], rows[c, i]
                fx, fy, fz = features[x, i], features[y, i], features[z, i]
                ax, ay, az = ax + ra * fx, ay + ra * fy, az + ra * fz
                bx, by, bz = bx + rb * fx, by + rb * fy, bz + rb * fz
                cx, cy, cz = cx + rc * fx, cy + rc * fy, cz + rc * fz
            sums[a, x], sums[a, y], sums[a, z] = ax, ay, az
            sums[b, x], sums[b, y], sums[b, z] = bx, by, bz
            sums[c, x], sums[c, y], sums[c, z] = cx, cy, cz


def inner(first: Floats, second: Floats) -> Floats:
    """Resamples by features, from two arrays of resamples by columns by features."""
    return np.sum(first * second, axis=1)


def quotient(numerator: Floats, variance: Floats) -> Floats:
    """A coefficient, which is 0 for a column that adds nothing to those before it."""
    return np.where(variance > ALIASED, numerator, 0) / np.maximum(variance, ALIASED)
