"""Joining a matrix to a sample table by id."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from coweave_analysis.arrays import Ints
from coweave_analysis.datasets import Layout, Matrix, MatrixOutline, SampleTable
from coweave_analysis.errors import InputError, listing
from coweave_analysis.matching import duplicate_samples, match_sides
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
    #: Columns that were read as annotation and are values after all. They follow the other columns.
    restored: list[str] = field(default_factory=list)
    #: The matrix's name and the table's id, where they were matched in spite of a difference.
    renamed: dict[str, str] = field(default_factory=dict)
    #: The table's column that matched the matrix when its ids did not.
    id_column: str | None = None

    def apply(self, matrix: Matrix, run: Run) -> Matrix:
        """The matrix with the samples of `table` under its ids, and a warning for all that this changed."""
        self._report(run)
        if self.restored:
            extra = matrix.annotation[self.restored].to_numpy(np.float64, na_value=np.nan).T
            matrix = replace(
                matrix,
                values=np.vstack([matrix.values, extra]),
                samples=matrix.samples.append(pd.Index(self.restored)),
                annotation=matrix.annotation.drop(columns=self.restored),
            )
        if self.turned:
            matrix = replace(
                matrix,
                values=matrix.values.T,
                samples=matrix.features,
                features=matrix.samples,
                annotation=pd.DataFrame(index=matrix.samples),
            )
        if self.only_in_matrix:
            matrix = matrix.take_samples(self.positions)
        return replace(matrix, samples=self.table.frame.index.rename(None), layout=Layout(settled=True))

    def _report(self, run: Run) -> None:
        if self.id_column:
            run.warn(
                "other_id_column",
                f"The sample table's ids match nothing in the matrix, but its column {self.id_column!r} "
                "does, so that was used.",
                "Nothing, if that is right. To make it so from the start, upload the table with id_column.",
            )
        if self.turned:
            run.warn(
                "matrix_turned",
                "The matrix's rows match the sample table's ids, so its rows were taken as the samples.",
                "Nothing, if that is right.",
            )
        if self.restored:
            run.warn(
                "columns_restored",
                f"Read as annotation, but taken as {'features' if self.turned else 'samples'} in view of "
                f"the sample table: {listing(self.restored)}.",
                "Nothing, if that is right.",
            )
        if self.renamed:
            pairs = [f"{name} = {table_id}" for name, table_id in self.renamed.items()]
            run.warn(
                "ids_matched",
                f"{len(pairs):,} of the matrix's sample names match the table's ids but for letter case, "
                f"spaces, a file suffix or the changes that R makes to names: {listing(pairs)}.",
                "Nothing, if that is right. The results use the table's ids.",
            )
        if self.only_in_matrix:
            run.warn(
                "samples_not_in_table",
                f"Left out of the matrix, as the sample table lacks them: {listing(self.only_in_matrix)}.",
                "If they are samples, add them to the sample table.",
            )


def join_samples(matrix: MatrixOutline, table: SampleTable | None) -> Join:
    """Match samples by id, never by position. The sample table decides which way round the matrix is."""
    layout, n_read = matrix.layout, len(matrix.samples)
    if table is None:
        if layout.doubt:
            raise InputError(
                f"The matrix's rows may be samples, since {layout.doubt}. Give the job a sample table, or "
                "upload the matrix with orientation set to features_in_rows or samples_in_rows.",
                code="ambiguous_orientation",
                field="matrix",
            )
        table = SampleTable(frame=pd.DataFrame(index=matrix.samples), types={})
    columns = matrix.samples.append(pd.Index(layout.set_aside, dtype="str"))
    match = match_sides(columns, matrix.features, table, settled=layout.settled)
    if match.in_rows:
        if layout.repeated_rows:
            advice = "The sample table shows that the matrix's rows are samples."
            raise duplicate_samples(layout.repeated_rows, advice, field="matrix")
        restored = layout.features_if_turned
        samples, places, n_features = matrix.features, match.places, n_read + len(restored)
    else:
        used = (np.arange(len(columns)) < n_read) | (match.places >= 0)
        samples, places, n_features = columns[used], match.places[used], len(matrix.features)
        restored = list(samples[n_read:])
    shared = places >= 0
    ids = match.table.frame.index
    unused = np.ones(len(ids), bool)
    unused[places[shared]] = False
    pairs = zip(samples[shared].tolist(), ids[places[shared]].tolist(), strict=True)
    return Join(
        table=match.table.take_samples(places[shared]),
        n_features=n_features,
        turned=match.in_rows,
        positions=np.flatnonzero(shared),
        only_in_matrix=samples[~shared].tolist(),
        only_in_table=ids[unused].tolist(),
        restored=restored,
        renamed={name: table_id for name, table_id in pairs if name != table_id},
        id_column=match.other_column,
    )
