"""The lengths of time in `validation`: `horizon`, `gap` and `train_window`."""

import math
import re
from dataclasses import dataclass
from typing import Any

from raytune_xgb.job import units

_SECONDS = units.SECONDS | {"hour": 3600, "day": 86_400, "week": 604_800}
_MONTHS = {"mo": 1, "month": 1, "q": 3, "quarter": 3, "y": 12, "year": 12}
_EXAMPLE = "90m, 2h, 28d, 4w, 3M for calendar months, or 1y"


@dataclass(frozen=True)
class Duration:
    """A span that was given with a unit: calendar months, or else seconds."""

    months: int = 0
    seconds: float = 0.0

    def __bool__(self) -> bool:
        return bool(self.months or self.seconds)

    def __str__(self) -> str:
        return f"{self.months}M" if self.months else f"{self.seconds:.15g}s"


Span = Duration | float  # a bare number is in the time column's own unit


def parse_span(value: Any) -> Span:
    """Return a number, a `timedelta` or text as a span. `M` is months, and `m` is minutes."""
    span: Span
    if isinstance(value, Duration):
        span = value
    elif hasattr(value, "total_seconds"):
        span = Duration(seconds=value.total_seconds())
    elif isinstance(value, str) and re.search(r"(?i)[a-df-z]", value):
        span = _parse_duration(value)
    else:
        try:
            span = float(value)
        except (TypeError, ValueError):
            raise ValueError(f"write it like {_EXAMPLE}") from None
    if not 0 <= (span.seconds if isinstance(span, Duration) else span) < math.inf:
        raise ValueError("give a finite length of 0 or more")
    return span


def format_span(span: Span) -> str | float:
    """Return what `parse_span` reads as `span`, in a type that JSON holds."""
    return str(span) if isinstance(span, Duration) else span


def _parse_duration(text: str) -> Duration:
    text = re.sub(r"(?i)(hour|day|week|month|quarter|year)s", r"\1", text)
    if not re.search(r"(?i)h|s$", re.sub(r"(?i)month", "", text)):  # 1H30M has minutes
        text = re.sub(r"M(?![a-zA-Z])", "mo", text)
    if not re.search(r"(?i)mo|q|(?<!a)y", text):
        return Duration(seconds=units.parse_quantity(text, _SECONDS, _EXAMPLE))
    months = units.parse_quantity(text, _MONTHS, _EXAMPLE)
    if months != int(months):
        raise ValueError("give a whole number of months")
    return Duration(months=int(months))
