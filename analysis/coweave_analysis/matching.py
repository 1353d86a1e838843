"""Matching a matrix's names to a sample table's ids, and telling from them which way round the matrix is."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from coweave_analysis.arrays import Ints
from coweave_analysis.datasets import SampleTable
from coweave_analysis.errors import InputError, listing

#: What aligners and counters put after a sample's name in the name of its file.
FILE_SUFFIXES = (
    r"(?i)([._-]?(ReadsPerGene|Aligned|sortedByCoord)|[._](htseq|star|featurecounts|counts?|quant|genes"
    r"|isoforms|results|abundance|rna_seq|augmented|gene)|\.(sorted|out|tab|txt|tsv|csv|sf|bam|sam|cram"
    r"|cel|gz|bz2|xz|xlsx))+$"
)

Key = Callable[[pd.Index], pd.Index]


def _same(names: pd.Index) -> pd.Index:
    return names


def _folded(names: pd.Index) -> pd.Index:
    return names.str.replace(" ", "", regex=False).str.replace("\xa0", "", regex=False).str.lower()


def _as_r_writes(names: pd.Index) -> pd.Index:
    """R's rule for column names: an X before what cannot start a name, and a dot for other signs."""
    prefixed = names.where(names.str.match(r"[A-Za-z]|\.\D|[^ -~]"), "X" + names)
    return prefixed.str.replace(r"[ -\-/:-@\[-^`{-~]", ".", regex=True).str.lower()


def _lower(names: pd.Index) -> pd.Index:
    return names.str.lower()


def _file_stem(names: pd.Index) -> pd.Index:
    return _folded(names.str.replace(r".*[/\\]", "", regex=True).str.replace(FILE_SUFFIXES, "", regex=True))


#: Keys for the names and for the ids, in the order tried. Each changes only one side where changing both
#: would make CD4+ the same as CD4-.
_KEYS: list[tuple[Key, Key]] = [
    (_same, _same),
    (_folded, _folded),
    (_lower, _as_r_writes),
    (_as_r_writes, _lower),
    (_folded, _file_stem),
    (_file_stem, _folded),
]


def match_ids(names: pd.Index, ids: pd.Index) -> Ints:
    """Each name's place among the ids, or -1. An inexact match counts only if it is the only one."""
    places = np.full(len(names), -1)
    free = np.ones(len(ids), bool)
    for name_key, id_key in _KEYS:
        open_names, open_ids = np.flatnonzero(places < 0), np.flatnonzero(free)
        if not len(open_names) or not len(open_ids):
            break
        left, right = name_key(names[open_names]), id_key(ids[open_ids])
        single = ~right.duplicated(keep=False)
        hits = np.flatnonzero(left.isin(right[single]))
        hits = hits[~left[hits].duplicated(keep=False)]
        found = open_ids[single][right[single].get_indexer(left[hits])]
        places[open_names[hits]], free[found] = found, False
    return places


@dataclass(frozen=True, eq=False)
class Match:
    """The side of a matrix that holds the samples, and the table under the ids that matched it."""

    in_rows: bool
    #: For each name on that side: its row in `table`, or -1.
    places: Ints
    table: SampleTable
    #: The column that was used because the table's own ids match nothing.
    other_column: str | None


def match_sides(columns: pd.Index, rows: pd.Index, table: SampleTable, *, settled: bool) -> Match:
    """Find the table's samples among a matrix's distinct column or row names, or raise `InputError`.

    `settled` says that the columns are already believed to be the samples.
    """
    doubt, by_numbers = None, None
    for other_column, candidate in _id_choices(table):
        ids = candidate.frame.index
        across = match_ids(columns, ids)
        share = np.mean(across >= 0)
        # Another column must match well: Number 1, 2, 3 would match something in many a matrix.
        enough = 1 if other_column is None else min(len(columns), len(ids)) / 2
        found = np.sum(across >= 0) >= enough
        # The first test spares matching the rows of a tall matrix. A table without columns was made from it.
        same = share == 1 and len(ids) == len(columns) and (len(rows) != len(ids) or table.frame.empty)
        if by_numbers and columns.str.isdecimal().all():
            break
        if found and (share >= 2 * len(ids) / len(rows) or same):
            return Match(False, across, candidate, other_column)
        down = match_ids(rows, ids)
        row_share = np.mean(down >= 0)
        if found and (share >= 2 * row_share or settled):
            return Match(False, across, candidate, other_column)
        if row_share >= 2 * share and _convincing(rows, down, ids, settled):
            turned = Match(True, down, candidate, other_column)
            if not rows.str.isdecimal().all():
                return turned
            # Names that match in another column are better evidence than numbers.
            by_numbers = by_numbers or turned
        if row_share and other_column is None and not settled:
            doubt = _undecided(columns[across >= 0], rows[down >= 0], len(columns), len(rows))
        if found:
            break
    if by_numbers:
        return by_numbers
    sideways = columns.isin(table.frame.columns).mean() > 0.5 and len(table.frame) < len(rows)
    way_out = (
        "If the table has a column for each sample, upload it with orientation set to features_in_rows"
        if sideways
        else "Correct the ids, or upload the table with id_column"
    )
    raise doubt or InputError(
        f"The matrix and the sample table share no sample id. The matrix has {listing(columns, 3)}; the "
        f"table has {listing(table.frame.index, 3)}. {way_out}.",
        code="no_shared_samples",
        field="samples",
    )


def _convincing(rows: pd.Index, places: Ints, ids: pd.Index, settled: bool) -> bool:
    """Row numbers and Entrez ids match samples 1, 2, 3 by chance, and the genes C3 and F2 match wells."""
    matched = rows[places >= 0]
    if matched.str.isdecimal().all():
        return not settled and len(matched) >= 0.9 * len(rows)
    return len(matched) >= 0.5 * len(rows) or len(matched) >= 0.9 * len(ids)


def _undecided(columns: pd.Index, rows: pd.Index, n_columns: int, n_rows: int) -> InputError:
    return InputError(
        f"The sample table's ids match {len(columns):,} of the matrix's {n_columns:,} column names and "
        f"{len(rows):,} of its {n_rows:,} row names ({listing(rows, 3)}), which does not tell which way "
        "round the matrix is. Upload it with orientation set to features_in_rows or samples_in_rows, or "
        "give the samples ids that no feature has.",
        code="ambiguous_orientation",
        field="samples",
    )


def _id_choices(table: SampleTable) -> Iterator[tuple[str | None, SampleTable]]:
    """The table as it is, then under each other column that could name its samples."""
    yield None, table
    frame = table.frame
    former = frame.index.name or "sample"
    for name, kind in table.types.items():
        if kind in ("continuous", "date") or (kind == "categorical" and name in table.declared):
            continue
        known = frame[frame[name].notna()]
        if len(known) > len(frame) / 2 and known[name].is_unique:
            kept = known.assign(**{former: known.index}).set_axis(pd.Index(known[name], dtype="str"))
            types = {**table.types, former: "id"}
            del types[name]
            yield name, replace(table, frame=kept.drop(columns=name), types=types)


def duplicate_samples(names: list[str], advice: str, *, field: str | None = None) -> InputError:
    return InputError(
        f"Sample ids must be unique, but these occur more than once: {listing(names, 10)}. Rename or remove "
        f"the repeats. {advice}".strip(),
        code="duplicate_samples",
        field=field,
    )
