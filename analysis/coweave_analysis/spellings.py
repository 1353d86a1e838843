"""Labels that people spelled in several ways."""

import re
import unicodedata

import pandas as pd


def unify_spellings(labels: pd.Series) -> tuple[pd.Series, list[str]]:
    """Labels that differ only in case, spaces or a final full stop, in their commonest spelling.

    Also returns a note on the changes, if there are any.
    """
    chosen: dict[str, str] = {}
    spelling = {label: chosen.setdefault(_key(label), label) for label in labels.value_counts().index}
    changed = [f"{old!r} as {new!r}" for old, new in spelling.items() if old != new]
    if not changed:
        return labels, []
    return labels.map(spelling).astype("str"), [f"In column {labels.name!r}, read {', '.join(changed[:10])}."]


def _key(label: str) -> str:
    key = " ".join(unicodedata.normalize("NFKC", label).casefold().split()).removesuffix(".")
    # Genotypes such as AA, Aa and aa differ by case alone.
    return label if re.fullmatch(r"(?:([a-z])[/|]?\1)+", key) else key
