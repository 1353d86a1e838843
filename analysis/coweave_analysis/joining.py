"""Joining a matrix to a sample table by id."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from coweave_analysis.arrays import Ints
from coweave_analysis.datasets import Matrix, MatrixOutline, SampleTable
from coweave_analysis.errors import InputError, listing
from coweave_analysis.progress import Run


@dataclass(frozen=True, eq=False)
class Join:
    """Which samples a matrix and a table share. `table` holds their rows, in the matrix's order."""

    table: SampleTable
    n_features: int
    #: The matrix was read with its samples as features.
    turned: bool
    #: Where the shared samples stand in the matrix, once it is the right way round.
    positions: Ints
    only_in_matrix: list[str]
    only_in_table: list[str]

    def apply(self, matrix: Matrix, run: Run) -> Matrix:
        """The matrix with the samples of `table`, and a warning for all that this changed."""
        if self.turned:
            matrix = replace(
                matrix,
                values=matrix.values.T,
                samples=matrix.features,
                features=matrix.samples,
                annotation=pd.DataFrame(index=matrix.samples),
            )
            run.warn(
                "matrix_turned",
                "The matrix's rows match the sample table's ids, so its rows were taken as the samples.",
                "Nothing, if that is right.",
            )
        if not self.only_in_matrix:
            return matrix
        run.warn(
            "samples_not_in_table",
            f"Left out of the matrix because the sample table lacks them: {listing(self.only_in_matrix)}.",
            "If they are samples, add them to the sample table.",
        )
        return matrix.take_samples(self.positions)


def join_samples(matrix: MatrixOutline, table: SampleTable) -> Join:
    """Match samples by id, never by position. The sample table decides which way round the matrix is."""
    ids = table.frame.index
    turned = ids.isin(matrix.features).sum() > ids.isin(matrix.samples).sum()
    samples, features = (matrix.features, matrix.samples) if turned else (matrix.samples, matrix.features)
    rows = ids.get_indexer(samples)
    shared = rows >= 0
    if not shared.any():
        raise InputError(
            f"The matrix and the sample table share no sample id. The matrix has {listing(samples, 3)}; "
            f"the table has {listing(ids, 3)}. Correct the ids, or upload the table with id_column.",
            code="no_shared_samples",
            field="samples",
        )
    return Join(
        table=table.take_samples(rows[shared]),
        n_features=len(features),
        turned=bool(turned),
        positions=np.flatnonzero(shared),
        only_in_matrix=list(samples[~shared]),
        only_in_table=list(ids[~ids.isin(samples)]),
    )
