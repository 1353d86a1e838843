"""Ids, column names and labels: tidying their text, and what their look says about them."""

import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import PurePosixPath

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from coweave_analysis.arrays import Bools
from coweave_analysis.errors import InputError, listing, suggestion
from coweave_analysis.matching import FILE_SUFFIXES
from coweave_analysis.readers.numbers import matches
from coweave_analysis.readers.source import Request

#: Patterns for `named`: column names in lower case, without spaces or punctuation.
_ID_WORD = "(ids?|identifier|names?|no|nr|number|code|barcode|accession)"
SAMPLE_NAME = f"samples?{_ID_WORD}?|geoaccession|gsm"
SUBJECT_NAME = f"(subject|patient|donor|individual|participant|animal|mouse|mice|rat|case){_ID_WORD}?"
FEATURE_NAME = (
    "(gene|feature|probe|probeset|transcript|protein|marker|metabolite|compound|mirna|otu|cpg|snp)s?"
    f"(symbol)?{_ID_WORD}?|(hugo|hgnc|mgi)?symbols?|entrez.*|ensembl(gene|transcript)?(id)?|idref|ilmnid"
    "|hybridizationref"
)
ROW_NAME = f"{SAMPLE_NAME}|{SUBJECT_NAME}|{FEATURE_NAME}|{_ID_WORD}|row(names?)?|index|x|v1|unnamed0|"
SUMMARY_NAME = "(grand|row|column)?(totals?(reads|counts)?|librarysize|sum|mean|average|avg|median)|sd|stdev"
#: Traits that sheets hold beside their measurements, and that no gene is called.
TRAIT_NAME = (
    "(sample)?(group|class|label|condition|treatment|phenotype|batch)|age(years?)?|sex|gender|bmi|diagnosis"
    "|genotype|tissue|timepoint|replicate|(injection|run)order"
)
#: Ids that only a feature, or only a sample, can have.
FEATURE_ID = r"^(ENS[A-Z]*[GTP]\d{11}|cg\d{8}|ILMN_\d+|.+_at$|[a-z]{3}[-.](mir|let)[-.]|MIMAT\d+|HMDB\d+)"
SAMPLE_ID = r"^(GSM\d+|[SED]R[RXS]\d{6}|TCGA[-.]\w\w[-.]\w{4}|GTEX[-.])"

_PUNCTUATION = r"[ -/:-@\[-`{-~]+"
_INVISIBLE = r"\x1b\[[0-9;]*m|[\x00-\x08\x0e-\x1f\x7f\x{200b}\x{feff}]"
#: What keeps a spreadsheet from converting a cell: ="007", or an apostrophe before a formula's first sign.
_SHIELDED = r"""^(?:="(.*)"|'([-+=@].*))$"""
_MONTH = "(jan|feb|mar|mrz|apr|sep|sept|oct|okt|nov|dec|dez)"
_DATE_GENE = (
    rf"^(\d\d?[-/. ]+{_MONTH}([-/. ]\d+)?|{_MONTH}[-/ ]\d\d|\d{{4}}-\d\d-\d\d( 00:00:00)?"
    r"|\d\d?[/.]\d\d?[/.](19|20)\d\d)$"
)


def tidy(text: pa.Array) -> pa.Array:
    """Text without stray spaces, invisible characters or spreadsheet shields, in one Unicode form."""
    shielded = pc.or_(pc.starts_with(text, "="), pc.starts_with(text, "'"))
    if pc.any(pc.or_(shielded, pc.invert(pc.ascii_is_printable(text)))).as_py():
        text = pc.utf8_normalize(pc.replace_substring_regex(text, _INVISIBLE, ""), "NFC")
        text = pc.replace_substring_regex(text, _SHIELDED, r"\1\2")
    return pc.utf8_trim_whitespace(text)


def as_arrow(text: Collection[str]) -> pa.Array:
    if isinstance(text, pd.Series | pd.Index) and text.dtype == "str":
        return text.array.__arrow_array__().combine_chunks().cast(pa.string())
    return pa.array(list(text), pa.string())


def as_series(text: pa.Array | pa.ChunkedArray) -> pd.Series:
    return pd.Series(text, dtype="str")


def named(names: Collection[str], pattern: str) -> Bools:
    """Which names fit a pattern, whatever their case, spaces and punctuation."""
    return matches(pc.replace_substring_regex(as_arrow(names), _PUNCTUATION, ""), f"^({pattern})$")


def is_named(name: str, pattern: str) -> bool:
    return bool(re.fullmatch(pattern, re.sub(_PUNCTUATION, "", name), re.IGNORECASE))


def shapes(names: Collection[str]) -> pd.Series:
    """Names with each run of digits made 0, so that S1 and S27 are alike; missing where there is none."""
    shaped = as_series(pc.replace_substring_regex(as_arrow(names), r"\d+", "0"))
    return shaped.where(shaped.str.contains("0", regex=False))


def find_columns(names: Sequence[str], wanted: Iterable[str], *, field: str) -> list[int]:
    """Where the columns that an option names stand. Letter case may differ."""
    wanted = list(wanted)
    if not wanted:
        return []
    backwards = list(enumerate(with_placeholders(names)))[::-1]
    places = {name.casefold(): at for at, name in backwards} | {name: at for at, name in backwards}
    found = [places.get(name, places.get(name.strip().casefold())) for name in wanted]
    if None in found:
        name = wanted[found.index(None)]
        hint = suggestion(name, with_placeholders(names[:5000]))
        raise InputError(f"The file has no column {name!r}. {hint}", code="unknown_column", field=field)
    return [place for place in found if place is not None]


def with_placeholders(names: Sequence[str]) -> list[str]:
    return [name or f"column {place}" for place, name in enumerate(names, 1)]


def made_unique(names: Iterable[str]) -> list[str]:
    """Names with _2, _3 added to repeats."""
    names = list(names)
    taken, counts, unique = set(names), dict.fromkeys(names, 0), []
    for name in names:
        counts[name] += 1
        while counts[name] > 1 and f"{name}_{counts[name]}" in taken:
            counts[name] += 1
        unique.append(name if counts[name] == 1 else f"{name}_{counts[name]}")
        taken.add(unique[-1])
    return unique


def is_row_numbers(name: str, cells: pd.Series) -> bool:
    """Whether a column is the row numbers that R and pandas write, with gaps if rows were taken out."""
    return is_named(name, "|x|v1|1|unnamed0|index|indexlevel0") and bool(
        cells.str.fullmatch(r"0|[1-9]\d{0,6}").all() and cells.is_unique
    )


def counts_up(cells: pd.Series) -> bool:
    """Whether row numbers run from 0 or 1 without a gap."""
    numbers = cells.astype(np.int64).to_numpy()
    return bool(numbers[0] <= 1 and (np.diff(numbers) == 1).all())


def sample_names(paths: Sequence[str]) -> list[str]:
    """Samples named after their files: the name without suffixes or, where those repeat, the folder."""
    parts = [PurePosixPath(path.replace("\\", "/")) for path in paths]
    stems = [re.sub(FILE_SUFFIXES, "", part.name) for part in parts]
    for names in (stems, [part.parent.name for part in parts]):
        if all(names) and len(set(names)) == len(names):
            return names
    return list(paths)


def report_date_genes(genes: pd.Series | pd.Index, request: Request) -> Bools:
    """Note the gene names that a spreadsheet turned into dates or day counts, and say which they are."""
    text = as_arrow(genes.fillna(""))
    dates = matches(text, _DATE_GENE)
    if matches(text, r"^\d+$").sum() < 0.2 * len(text):
        dates = dates | matches(text, r"^(3[6-9]|4\d)\d{3}$")
    if dates.all():
        return ~dates
    if dates.any():
        request.note(
            f"Gene names that a spreadsheet seems to have turned into dates: {listing(genes[dates], 30)}. "
            "They were kept as they are, because 1-Mar may have been MARCH1 or MARC1. Restore them from "
            "the original file."
        )
    return dates


def summary_rows(ids: pd.Series, bare: Bools) -> Bools:
    """The totals and footnotes around a table. `bare` says which of its last rows have only an id."""
    summary = np.zeros(len(ids), bool)
    ending = as_arrow(ids.iloc[-len(bare) :])
    last = named(ids.iloc[-len(bare) :], SUMMARY_NAME) | (bare & matches(ending, r" .* .* |: |^[*#]"))
    summary[len(ids) - len(last) :] = np.logical_and.accumulate(last[::-1])[::-1]
    summary[:1] |= named(ids.iloc[:1], SUMMARY_NAME)
    # Without a mean beside it, SD is someone's initials or a fly's gene.
    return summary & (summary.sum() > 1 or not named(ids[summary], "sd").any())
