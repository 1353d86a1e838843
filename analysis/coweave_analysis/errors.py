"""The one error that is the caller's to fix."""

import difflib
from collections.abc import Iterable, Sequence


class InputError(ValueError):
    """A file or spec that cannot be used. The message names the value found and the way out.

    `code` is stable, for programs. `field` is the dotted path of the spec field or the name of the
    reading option at fault, if there is one.
    """

    def __init__(self, message: str, *, code: str = "invalid_input", field: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.code = code
        self.field = field


def listing(names: Iterable[object], limit: int = 5) -> str:
    """The first few names, quoted, for a message."""
    names = list(names)
    shown = ", ".join(repr(str(name)[:80]) for name in names[:limit])
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit:,} more"


def suggestion(name: str, known: Sequence[str]) -> str:
    """A sentence that offers the known name nearest to a mistyped one, or else lists them."""
    folded = {candidate.casefold(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.casefold()[:200], folded, n=1)
    return f"Did you mean {folded[nearest[0]]!r}?" if nearest else f"Choose from {listing(known, 12)}."
