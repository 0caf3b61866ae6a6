"""The one exception that users see."""

from collections.abc import Iterable
from difflib import get_close_matches


class Error(Exception):
    """Something the user can put right. The message names the value and a remedy."""


def unknown(kind: str, name: str, known: Iterable[str]) -> Error:
    """Return the error for a name that is not among `known`, with the nearest one that is."""
    by_case = {option.casefold(): option for option in known}
    if nearest := get_close_matches(name.casefold(), by_case, n=1):
        return Error(f"Unknown {kind} {name!r}. Did you mean {by_case[nearest[0]]!r}?")
    return Error(f"Unknown {kind} {name!r}. Choose from {listing(by_case.values(), most=30)}.")


def listing(values: Iterable[object], most: int = 8) -> str:
    """Quote the first few values, and count the rest."""
    quoted = [repr(value) for value in values]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest
