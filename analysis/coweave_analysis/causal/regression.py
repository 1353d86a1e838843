"""Weighted least squares for a stack of resamples at once.

Samples run along the last axis here. Every product is taken per resample, so a resample's numbers do not
depend on which others share its stack.
"""

import numpy as np

from coweave_analysis.arrays import Floats

#: A standardised column with less variance left than this is determined by the columns before it.
ALIASED = 1e-10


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
    return rows @ features.T


def inner(first: Floats, second: Floats) -> Floats:
    """Resamples by features, from two arrays of resamples by columns by features."""
    return np.sum(first * second, axis=1)


def quotient(numerator: Floats, variance: Floats) -> Floats:
    """A coefficient, which is 0 for a column that adds nothing to those before it."""
    return np.where(variance > ALIASED, numerator, 0) / np.maximum(variance, ALIASED)
