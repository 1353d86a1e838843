"""Partial correlation for complete data, samples by features."""

import numpy as np

from coweave_analysis.arrays import Bools, Floats
from coweave_analysis.stats.components import ALIASED, span


class Adjustment:
    """Takes an intercept and some columns, which may be collinear, out of other variables."""

    def __init__(self, *columns: Floats) -> None:
        #: Orthonormal columns that span them.
        self.basis = span(*columns)
        #: The degrees of freedom that are left.
        self.df: int = len(self.basis) - self.basis.shape[1]

    def residuals(self, values: Floats) -> Floats:
        """In the shape of `values`. A variable that the columns determine becomes exactly 0."""
        centred = values - values.mean(axis=0)
        left = centred - self.basis @ (self.basis.T @ centred)
        return left * (np.sum(left**2, axis=0) > ALIASED * np.sum(centred**2, axis=0))

    def refill(self, values: Floats, gaps: Bools) -> Floats:
        """`values` with each feature's `gaps` put on its fit to the other samples, to leave no residual."""
        filled = values.copy()
        for feature in np.flatnonzero(gaps.any(axis=0)):
            gap = gaps[:, feature]
            fit = np.linalg.lstsq(self.basis[~gap], values[~gap, feature], rcond=1e-7)[0]
            filled[gap, feature] = self.basis[gap] @ fit
        return filled


def correlations(residuals: Floats, other: Floats) -> Floats:
    """Of each column of `residuals` with the residual vector `other`; 0 where either has no variance."""
    lengths = np.sqrt(np.sum(residuals**2, axis=0) * (other @ other))
    return np.clip(other @ residuals / np.where(lengths > 0, lengths, 1), -1, 1)


def partial_correlations(values: Floats, other: Floats, *given: Floats) -> Floats:
    adjustment = Adjustment(*given)
    return correlations(adjustment.residuals(values), adjustment.residuals(other))
