"""Adjustment for many tests."""

import numpy as np
from statsmodels.stats.multitest import fdrcorrection

from coweave_analysis.arrays import Floats


def benjamini_hochberg(p: Floats) -> Floats:
    """Adjusted p-values in the shape of `p`. Missing ones stay missing and do not count as tests."""
    adjusted = np.full(p.shape, np.nan)
    tested = ~np.isnan(p)
    if tested.any():
        adjusted[tested] = fdrcorrection(p[tested])[1]
    return adjusted
