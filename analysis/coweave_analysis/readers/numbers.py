"""What a cell's text means as a number: decimal marks, thousands separators and missing values."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from coweave_analysis.arrays import Bools, Floats, Ints
from coweave_analysis.readers.options import ReadOptions

#: Missing wherever they stand, in any letter case, except as ids.
MISSING = (
    *("", "na", "n/a", "n.a.", "n.a", "nan", "<na>", "null", "\\n", "nat", "#n/a", "#na", "#n/a n/a", "'--"),
    *("#value!", "#div/0!", "#num!", "#ref!", "#name?", "#null!", "#nv", "#zahl!", "#wert!", "missing"),
    *("[not available]", "[not applicable]", "[not evaluated]", "[unknown]", "?", "."),
    *("not available", "not applicable", "not reported", "not determined", "not measured", "n.d.", "n/d"),
)
#: Missing only among numbers: elsewhere "none" is a treatment, "ND" a diet and "-" a strand.
_MISSING_NUMBER = (
    *("none", "nd", "n.d", "-", "--", "---", "\u2013", "\u2014", "filtered", "unknown", "undetermined"),
)

#: What a cell is. A doubtful cell is meant as a number but cannot be taken as one: "<0.5", or "1,234".
NUMBER, ABSENT, WORD, DOUBTFUL = range(4)

#: Either a decimal or a multiple of a thousand, once the mark is filled in.
_EITHER = r"^[-+]?[1-9]\d{{0,2}}[{0}]\d{{3}}$"
_PLAIN = r"^[-+]?(\d+[{0}]?\d*|[{0}]\d+)(e[-+]?\d+)?$"
_GROUPED = r"^[-+]?[1-9]\d{{0,2}}([{1} '\x{{2019}}]\d{{3}})+([{0}]\d*)?$"
_OTHER_MARK = {".": ",", ",": "."}
#: With so many numbers and always three digits after the mark, chance is ruled out.
_MANY = 50


@dataclass(frozen=True)
class NumberStyle:
    """How a file writes numbers. `grouped` says that 1,234 is known to hold a thousands separator."""

    decimal: str = "."
    grouped: bool = False
    missing: Sequence[str] = ()

    def notes(self) -> list[str]:
        return [
            *(["Numbers were read with a decimal comma."] if self.decimal == "," else []),
            *(
                [f"Any {_OTHER_MARK[self.decimal]!r} in a number separates thousands."]
                if self.grouped
                else []
            ),
        ]

    def blank_missing(self, values: Floats) -> None:
        """Set the numbers that the user declared missing, such as -999 or -Inf, to NaN in place."""
        for spelling in self.missing:
            with suppress(ValueError):
                values[values == float(spelling.replace(",", "."))] = np.nan


def matches(text: pa.Array, pattern: str) -> Bools:
    return pc.match_substring_regex(text, pattern, ignore_case=True).to_numpy(zero_copy_only=False)


def is_missing(text: pa.Array, extra: Sequence[str] = ()) -> Bools:
    spellings = pa.array([*MISSING, *(spelling.lower() for spelling in extra)], text.type)
    return pc.is_in(pc.utf8_lower(text), spellings).to_numpy(zero_copy_only=False)


def number_style(text: pa.Array, columns: Ints, delimiter: str, options: ReadOptions) -> NumberStyle:
    """The style that these cells, each in its column, give evidence of."""
    if options.decimal:
        return NumberStyle(options.decimal, True, options.missing)
    either = {mark: matches(text, _EITHER.format(mark)) for mark in ".,"}
    sure, grouped = {}, {}
    for mark, other in _OTHER_MARK.items():
        marked = matches(text, f"[{mark}]") & ~either[mark]
        grouped[mark] = matches(text, _GROUPED.format(mark, other)) & matches(text, f"[{other}].*[.,]")
        spaced = matches(text, _GROUPED.format(mark, " "))
        sure[mark] = np.sum(grouped[mark] | (marked & (spaced | matches(text, _PLAIN.format(mark)))))
    usual = "," if delimiter == ";" else "."
    if sure["."] or sure[","]:
        # Where points are usual, a few lists such as "3,4" do not outvote values such as 7.572.
        votes = sure["."] + (either["."].sum() if usual == "." and not grouped[","].any() else 0)
        decimal = "," if sure[","] > votes else "."
        doubted = either[_OTHER_MARK[decimal]]
        fractions = np.isin(columns, columns[doubted]) & matches(text, f"^[-+]?\\d*[{decimal}]\\d+$")
        known = grouped[decimal].any() or (doubted.sum() >= _MANY and not fractions.any())
        return NumberStyle(decimal, bool(known), options.missing)
    mark = max(".,", key=lambda mark: either[mark].sum())
    count = either[mark].sum()
    # Decimals of a fixed length do not stand beside small whole numbers; thousands do.
    whole = np.sum(np.isin(columns, columns[either[mark]]) & matches(text, r"^[1-9]\d{0,2}$"))
    if not count:
        return NumberStyle(usual, False, options.missing)
    if mark == usual == ".":
        suspect = delimiter != "," and count >= 3 and whole >= count / 10
        return NumberStyle("," if suspect else ".", False, options.missing)
    many = count >= _MANY
    if not whole and (many or mark == usual):
        return NumberStyle(mark, False, options.missing)
    return NumberStyle(_OTHER_MARK[mark], bool(many), options.missing)


def parse_numbers(text: pa.Array, style: NumberStyle) -> tuple[Floats, Ints]:
    """Each cell's value, or NaN, and what it is: `NUMBER`, `ABSENT`, `WORD` or `DOUBTFUL`."""
    encoded = text.dictionary_encode()
    cells = pc.utf8_trim_whitespace(encoded.dictionary)
    if not pc.all(pc.string_is_ascii(cells), min_count=0).as_py():
        cells = pc.replace_substring(pc.utf8_normalize(cells, "NFKC"), "\u2212", "-")
    kinds = np.full(len(cells), WORD, np.int8)
    values = np.full(len(cells), np.nan)
    whole = pc.ascii_is_decimal(cells).to_numpy(zero_copy_only=False)
    values[whole], kinds[whole] = cells.filter(whole).cast(pa.float64()).to_numpy(), NUMBER
    rest = np.flatnonzero(~whole)
    likely = rest[matches(cells.take(rest), r"^([-+<>=~\x{2264}\x{2265} .,]*\d|[-+]?inf(inity)?$)")]
    if len(likely):
        values[likely], kinds[likely] = _convert(cells.take(likely), style)
    absent = is_missing(cells, (*_MISSING_NUMBER, *style.missing))
    values[absent] = np.nan
    style.blank_missing(values)
    kinds[absent | ((kinds == NUMBER) & np.isnan(values))] = ABSENT
    codes = encoded.indices.to_numpy()
    return values[codes], kinds[codes]


def _convert(cells: pa.Array, style: NumberStyle) -> tuple[Floats, Ints]:
    mark, other = style.decimal, _OTHER_MARK[style.decimal]
    grouped = matches(cells, _GROUPED.format(mark, other))
    if not style.grouped:
        grouped = grouped & ~matches(cells, _EITHER.format(other))
    valid = grouped | matches(cells, _PLAIN.format(mark) + "|^[-+]?inf(inity)?$")
    digits = cells.filter(valid)
    if grouped.any():
        digits = pc.replace_substring_regex(digits, f"[{other} '\u2019]", "")
    values = np.full(len(cells), np.nan)
    values[valid] = pc.replace_substring(digits, ",", ".").cast(pa.float64()).to_numpy()
    doubtful = matches(cells, r"^[<>=~\x{2264}\x{2265} ]*[-+]?(\d{1,3}([.,]\d{3})*|\d*)[.,]?\d+(e[-+]?\d+)?$")
    return values, np.where(valid, NUMBER, np.where(doubtful, DOUBTFUL, WORD))


def number_text(values: Floats) -> pa.Array:
    """Numbers as the shortest text that gives them back; NaN as nothing."""
    whole = (np.abs(values) < 2**53) & (values == np.rint(values))
    integers = pa.array(np.where(whole, values, 0).astype(np.int64)).cast(pa.string())
    return pc.if_else(whole, integers, pa.array(values, from_pandas=True).cast(pa.string())).fill_null("")
