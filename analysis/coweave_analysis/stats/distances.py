"""Distances between vectors that have gaps."""

import numpy as np

from coweave_analysis.arrays import Floats


class MeanSquaredDifferences:
    """Between rows of `vectors`: the mean squared difference over the columns that both have, else NaN."""

    def __init__(self, vectors: Floats) -> None:
        present = ~np.isnan(vectors)
        # Centring each column changes no difference, and keeps the expanded square from cancelling.
        filled = np.where(present, vectors, 0.0)
        filled -= filled.sum(axis=0) / np.maximum(present.sum(axis=0), 1)
        filled *= present
        self._filled = filled
        self._present = None if present.all() else present.astype(np.float64)
        self._squares = np.einsum("ij,ij->i", filled, filled) if self._present is None else filled**2

    def __getitem__(self, rows: slice | np.ndarray) -> Floats:
        """From these rows to all rows."""
        total = self._filled[rows] @ self._filled.T
        total *= -2
        if self._present is None:
            total += self._squares[rows, None] + self._squares
            total /= self._filled.shape[1]
        else:
            total += self._squares[rows] @ self._present.T
            total += self._present[rows] @ self._squares.T
            shared = self._present[rows] @ self._present.T
            total /= np.where(shared > 0, shared, np.nan)
        return np.maximum(total, 0, out=total)
