"""Which column of a plain matrix names the rows, and which columns hold the values."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from coweave_analysis.arrays import Bools, Floats, Ints
from coweave_analysis.errors import InputError, listing
from coweave_analysis.readers import labels
from coweave_analysis.readers.column_types import ID_SUFFIX
from coweave_analysis.readers.labels import as_arrow, is_named, named, shapes
from coweave_analysis.readers.numbers import matches
from coweave_analysis.readers.sheet import Grid, count_numbers
from coweave_analysis.readers.source import Request

_LOCATION = (
    "chr|chrom|chromosome(name)?|seqnames?|(gene|tx|transcript|chrom)?(start|end|stop)(position|pos|bp)?"
    "|pos|position|mapinfo|strand"
)
#: Columns that describe features even when they are numbers.
ANNOTATION_NAME = (
    f"{_LOCATION}|(gene|transcript|eff|effective|exon|sequence|protein)?(length|width)|entrez.*|locuslink.*"
    "|.*geneid|id|taxid|gccontent|cytogenetic.*|cytoband|description|(row)?mz|rt|(row)?retentiontime|mass|mw"
    "|molweight(kda)?|basemean|aveexpr|logcpm|lfcse|fdr|copies|n(proteotypic)?sequences"
    f"|{labels.FEATURE_NAME}"
)
_WORD = "(^|[^a-z])({})($|[^a-z])"
#: Results of an earlier analysis, whatever else their names say: "P.Value", "log2FC (KO/WT)".
_RESULT = _WORD.format("[pq].?(val(ue)?s?|adj)|log.?2?.?fc|(log.?2?.?)?fold.?change")
#: Beside such results, these are statistics too. Elsewhere they may be samples.
_STATISTIC = "(?-i:t|z|LR)|stat(istic)?|fc|ratio|score|cv"
_GROUP_SUMMARY = _WORD.format("mean|average|avg|median|stdev")


@dataclass(frozen=True, eq=False)
class Census:
    """For each column, how many cells of the rows in use are numbers, words or doubtful numbers."""

    numbers: Ints
    words: Ints
    doubtful: Ints
    #: How many different words.
    variety: Ints

    @classmethod
    def take(cls, grid: Grid, rows: Bools) -> "Census":
        width = grid.numbers.shape[1]
        numbers = grid.counts - count_numbers(grid.numbers, np.flatnonzero(~rows))
        columns, doubtful = grid.strays["column"].to_numpy(), grid.strays["doubtful"].to_numpy()
        used = rows[grid.strays["row"].to_numpy()]
        words, doubts = (np.bincount(columns[used & kind], minlength=width) for kind in (~doubtful, doubtful))
        return cls(numbers, words, doubts, np.minimum(words, grid.variety))

    @property
    def filled(self) -> Bools:
        return self.numbers + self.words + self.doubtful > 0

    @property
    def wordy(self) -> Bools:
        return self.words > self.numbers + self.doubtful


def find_id_column(names: list[str], grid: Grid, request: Request) -> int:
    """The first column, unless it numbers the rows, gives positions or holds measurements."""
    census = Census.take(grid, np.ones(len(grid.lines), bool))
    used = np.flatnonzero(census.filled)
    if len(used) < 2:
        raise InputError(
            f"The file has one column ({listing(names, 1)}), and a matrix needs ids and values. Separate "
            "its cells by commas, semicolons or tabs.",
            code="no_values",
        )
    first, wordy = int(used[0]), np.flatnonzero(census.wordy)
    cells, name = grid.text(first), names[first]
    # Of the columns of words, the first that names nearly every row differently.
    naming = wordy[census.variety[wordy] > 0.5 * len(cells)]
    other = next((int(at) for at in naming if at != first), None)
    if (
        labels.is_row_numbers(name, cells)
        and names[used[1]]
        and is_named(names[used[1]], labels.FEATURE_NAME)
    ):
        other = int(used[1])
    if labels.is_row_numbers(name, cells) and other is not None:
        # With gaps they may be Entrez ids, which beat symbols that are partly missing.
        return other if labels.counts_up(cells) or census.words[other] == len(cells) else first
    alike = shapes([name, names[used[1]]])
    # Numbers can be ids, unless they are headed like the samples, or look less like ids than another column.
    measured = (
        not census.words[first]
        and not is_named(name, labels.ROW_NAME)
        and not re.search(ID_SUFFIX, name, re.I)
        and (
            alike[0] == alike[1]
            or matches(as_arrow(cells), r"^-|^0$|[.,]").mean() > 0.1
            or (other is not None and (other == used[-1] or is_named(names[other], labels.ROW_NAME)))
        )
    )
    repetitive = (
        census.variety[first] if census.words[first] == len(cells) else cells.nunique()
    ) <= 0.5 * len(cells)
    if measured or (is_named(name, _LOCATION) and repetitive):
        if other is None:
            raise InputError(
                f"The first column, {name!r}, holds {listing(cells[:3])}, which are no ids, and no other "
                "column names the rows. Add the ids, or name their column in id_column.",
                code="no_id_column",
                field="id_column",
            )
        return other
    if repetitive and other is not None and census.variety[other] == len(cells):
        request.note(f"Column {name!r} has many repeats, so the next unique column names the rows.")
        return other
    return first


def value_columns(
    names: pd.Index, grid: Grid, census: Census, free: Bools, described: Bools, known: Bools
) -> Bools:
    """Which of the `free` columns hold values: as a rule, the numeric ones after the last column of text.

    `described` columns are annotation by their names, and `known` ones are samples by a sample table.
    A column with a few words among its numbers stays among the values, so that the words are reported.
    """
    mixed = (census.variety >= 5) & (census.words >= 0.1 * census.numbers)
    text = free & ~known & (census.wordy | mixed | (described & (census.words > 0)))
    numeric = free & census.filled & ~text & (known | ~described)
    if not numeric.any() or not text.any():
        return numeric
    runs = np.cumsum(text)
    sizes = np.bincount(runs[numeric])
    # Text may also follow the values, with a score or two after it.
    main = int(sizes.argmax()) if sizes.max() >= 3 * sizes[-1] else len(sizes) - 1
    values = numeric & ((runs == main) | known)
    looks = shapes(names)
    values |= free & census.filled & ~described & looks.isin(looks[values].dropna().unique()).to_numpy()
    left = numeric & ~values
    # One word all down a column, such as "failed", may be a sample that would hide the samples before it.
    enough = 1 if (census.variety[text & ~values] == 1).any() else 2
    if left.sum() >= max(10, values.sum() / 2) or (not known.any() and _alike(grid, left, values) >= enough):
        raise InputError(
            f"Text in {listing(names[text & ~values], 3)} divides the numeric columns: "
            f"{listing(names[left], 3)} stand apart from {listing(names[values], 3)}. Name the columns that "
            "hold no measurements in annotation_columns, or in trait_columns if the rows are samples.",
            code="ambiguous_columns",
        )
    return values


def _alike(grid: Grid, columns: Bools, values: Bools) -> int:
    """How many of the columns have the quartiles of the values."""

    def quartiles(chosen: Ints) -> Floats:
        sample = grid.numbers[:2000, chosen]
        sample = sample[np.isfinite(sample)]
        return np.quantile(sample / 4, [0.25, 0.75]) if len(sample) >= 20 else np.full(2, np.nan)

    if not columns.any():
        return 0
    usual = quartiles(np.flatnonzero(values)[:50])
    own = (quartiles(column) for column in np.flatnonzero(columns)[:50])
    return sum(bool((np.abs(found - usual) < (usual[1] - usual[0]) / 2).all()) for found in own)


def annotation_by_name(names: pd.Index) -> Bools:
    text = as_arrow(names)
    results, summaries = matches(text, _RESULT), matches(text, _GROUP_SUMMARY)
    usual = [ANNOTATION_NAME, labels.SUMMARY_NAME, *([_STATISTIC] if results.any() else [])]
    usual += ["b"] if "AveExpr" in names else []  # limma's log odds.
    described = results | named(names, "|".join(usual)) | matches(text, ID_SUFFIX)
    # Means are the values where there is little else.
    return (
        described | summaries
        if 2 * np.sum(summaries & ~described) <= np.sum(~described & ~summaries)
        else described
    )
