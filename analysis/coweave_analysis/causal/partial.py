"""Partial correlation for complete data, samples by features."""

import numpy as np
from scipy.linalg import orth

from coweave_analysis.arrays import Floats
from coweave_analysis.causal.regression import ALIASED
from coweave_analysis.stats.components import standardise


class Adjustment:
    """Takes an intercept and some columns, which may be collinear, out of other variables."""

    def __init__(self, *columns: Floats) -> None:
        given = standardise(np.column_stack(columns))
        #: Orthonormal columns that span them.
        self.basis = orth(np.column_stack([np.ones(len(given)), given]), 1e-7)
        #: The degrees of freedom that are left.
        self.df: int = len(given) - self.basis.shape[1]

    def residuals(self, values: Floats) -> Floats:
        """In the shape of `values`. A variable that the columns determine becomes exactly 0."""
        centred = values - values.mean(axis=0)
        left = centred - self.basis @ (self.basis.T @ centred)
        return left * (np.sum(left**2, axis=0) > ALIASED * np.sum(centred**2, axis=0))


def correlations(residuals: Floats, other: Floats) -> Floats:
    """Of each column of `residuals` with the residual vector `other`; 0 where either has no variance."""
    lengths = np.sqrt(np.sum(residuals**2, axis=0) * (other @ other))
    return np.clip(other @ residuals / np.where(lengths > 0, lengths, 1), -1, 1)


def partial_correlations(values: Floats, other: Floats, *given: Floats) -> Floats:
    adjustment = Adjustment(*given)
    return correlations(adjustment.residuals(values), adjustment.residuals(other))
