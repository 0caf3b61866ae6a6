"""Telling the user of rows whose categories the model does not know."""

import inspect
import warnings
from collections.abc import Mapping, Sequence

from raytune_xgb.columns import Feature


class UnknownCategoryWarning(UserWarning):
    """Some rows hold a category that the model does not know."""


def warn_of_unknown(counts: Mapping[str, int], rows: int, features: Sequence[Feature]) -> None:
    """Say how many of the `rows` had an unknown category in each column, if any had."""
    parts = [
        f"{counts[f.name]:,} in {f.name!r} ({'pooled as rare' if f.pooled else 'taken as missing'})"
        for f in features
        if counts.get(f.name)
    ]
    if parts:
        message = f"Of {rows:,} rows, some have an unknown category: {', '.join(parts)}."
        warnings.warn(message, UnknownCategoryWarning, stacklevel=_callers_level())


def _callers_level() -> int:
    """Return the `stacklevel` of the nearest code outside this package."""
    level, frame = 0, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith("raytune_xgb."):
        level, frame = level + 1, frame.f_back
    return level
