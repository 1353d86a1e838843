"""Finding the phenotype among the features, where it would explain itself."""

import numpy as np

from coweave_analysis.arrays import Bools, Floats
from coweave_analysis.blocks import blocks
from coweave_analysis.network.associations import correlation_test

DUPLICATE_R = 0.999
#: On fewer samples than these, chance alone gives such a correlation, or such an order.
_MIN_OBSERVED, _MIN_DISTINCT = 6, 15


def duplicates_of(phenotype: Floats, values: Floats) -> Bools:
    """Which features (samples by features) are the phenotype: rescaled, or transformed as by a log."""
    test = correlation_test(values, phenotype, np.empty((len(phenotype), 0)))
    found = (np.abs(test["r"]) > DUPLICATE_R) & (test["n"] >= min(_MIN_OBSERVED, len(phenotype)))
    order, signs = np.argsort(phenotype), np.sign(test["r"])
    if len(np.unique(phenotype)) >= _MIN_DISTINCT:
        for block in blocks(len(found), len(phenotype)):
            rising = values[order, block] * signs[block]
            in_order = ~(rising < np.fmax.accumulate(rising)).any(axis=0)
            found[block] |= in_order & (np.sum(np.diff(rising, axis=0) > 0, axis=0) + 1 >= _MIN_DISTINCT)
    return found
