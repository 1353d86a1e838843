"""Where features lie on the genome, and which lie in given regions. Positions count from 1, ends included."""

import re
from collections.abc import Sequence
from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import AfterValidator

from coweave_analysis.arrays import Bools
from coweave_analysis.errors import InputError, listing
from coweave_analysis.feature_annotation import as_numbers, as_text, find_column, plain_name, require_column
from coweave_analysis.progress import Run
from coweave_analysis.specs import Name

#: A gene counts as inside a region when its transcription start is this near.
TSS_REACH = 1500
_REGION = re.compile(r"([\w.]+)(?::(\d[\d,]{0,14})-(\d[\d,]{0,14}))?")


def _parse(text: str) -> tuple[str, float, float]:
    if not (match := _REGION.fullmatch(text.strip())):
        raise ValueError(f"{text!r} is not a region; write chrX or chr6:28477797-33448354")
    if match[2] is None:
        return match[1], 0, np.inf
    start, end = (int(number.replace(",", "")) for number in match.groups()[1:])
    if start > end:
        raise ValueError(f"the region {text!r} ends before it starts")
    return match[1], start, end


def _checked(text: str) -> str:
    _parse(text)
    return text


#: A whole chromosome, or `chromosome:start-end`.
Region = Annotated[Name, AfterValidator(_checked)]


def chromosomes(names: pd.Series) -> pd.Series:
    """One spelling for `chr1` and `1`, and for `chrM` and `MT`. Of a list by exon, the first."""
    bare = as_text(names).str.replace(r"(?i)^chr|;.*", "", regex=True).str.upper()
    return "chr" + bare.replace({"MT": "M"})


def locate(rows: pd.DataFrame) -> pd.DataFrame:
    """`chrom`, `position` and `reach` of the annotation rows that have a place, under the rows' index.

    A probe's place is its position. A gene's is its transcription start, and reaches `TSS_REACH` either way.
    """
    chrom = chromosomes(rows[require_column(rows, "chrom", field="annotation")])
    if find_column(rows, "position") or not find_column(rows, "start"):
        position = as_numbers(rows[require_column(rows, "position", field="annotation")])
        reach = np.zeros(len(rows))
    else:
        start, end = (rows[require_column(rows, role, field="annotation")] for role in ("start", "end"))
        # featureCounts lists every exon.
        start = as_numbers(as_text(start).str.replace(r";.*", "", regex=True))
        end = as_numbers(as_text(end).str.replace(r".*;", "", regex=True))
        strand = find_column(rows, "strand")
        reverse = (
            as_text(rows[strand]).str.startswith("-").to_numpy() if strand else np.zeros(len(rows), bool)
        )
        position, reach = start.mask(reverse, end.to_numpy()), np.where(end - start > 2, TSS_REACH, 0.0)
    places = pd.DataFrame(
        {"chrom": chrom.array, "position": position.array, "reach": reach}, index=rows.index
    )
    return places.dropna()


def read_regions(named: Sequence[str], table: pd.DataFrame | None, *, field: str) -> pd.DataFrame:
    """`chrom`, `start` and `end` of regions written out and of those in a table, which `field` names."""
    regions = (
        [pd.DataFrame([_parse(text) for text in named], columns=["chrom", "start", "end"])] if named else []
    )
    if table is not None:
        # The first column of an uploaded table is its index, and here that is often the chromosome.
        table = table.reset_index(drop=find_column(table, "chrom") is not None, names="chrom")
        chrom, start, end = (require_column(table, role, field=field) for role in ("chrom", "start", "end"))
        first, last = as_numbers(table[start]), as_numbers(table[end])
        if (bad := ~(first <= last)).any():
            row = table[bad].iloc[0]
            raise InputError(
                f"Region {bad.argmax() + 1} runs from {row[start]} to {row[end]}. Give each region a start "
                "and an end that is not before it.",
                code="invalid_annotation",
                field=field,
            )
        # BED's own column name shows that starts count from 0.
        first += plain_name(start) == "chromstart"
        regions.append(pd.DataFrame({"chrom": as_text(table[chrom]), "start": first, "end": last}))
    joined = pd.concat(regions, ignore_index=True)
    return joined.assign(chrom=chromosomes(joined["chrom"]))


def features_inside(features: pd.Index, places: pd.DataFrame, regions: pd.DataFrame) -> Bools:
    """Which features have a place in one of the regions."""
    inside = np.zeros(len(places), bool)
    position, reach = places["position"].to_numpy(), places["reach"].to_numpy()
    on_chromosome = places.groupby("chrom").indices
    for chrom, own in regions.sort_values("start").groupby("chrom"):
        if (rows := on_chromosome.get(chrom)) is not None:
            begun = np.searchsorted(own["start"].to_numpy(np.float64), position[rows] + reach[rows], "right")
            furthest = np.concatenate([[-np.inf], np.maximum.accumulate(own["end"].to_numpy(np.float64))])
            inside[rows] = furthest[begun] >= position[rows] - reach[rows]
    return places.index[inside].unique().get_indexer(features) >= 0


def excluded_features(features: pd.Index, rows: pd.DataFrame, regions: pd.DataFrame, run: Run) -> Bools:
    """`features_inside` from annotation rows, with a warning for what could not be placed."""
    places = locate(rows)
    if (unplaced := places.index.unique().get_indexer(features) < 0).any():
        run.warn(
            "features_without_position",
            f"{unplaced.sum():,} features have no position, so no region excludes them: "
            f"{listing(features[unplaced], 3)}.",
            "Use an annotation that covers them.",
        )
    if not regions["chrom"].isin(places["chrom"].unique()).any():
        run.warn(
            "regions_without_features",
            f"The regions are on {listing(regions['chrom'].unique())}, where the annotation has no feature; "
            f"it has {listing(places['chrom'].unique())}.",
            "Spell the chromosomes as the annotation does.",
        )
    return features_inside(features, places, regions)
