"""Counts, sizes and durations as people write them."""

import re
from collections.abc import Mapping
from typing import Any

_COUNTS = {"": 1, "k": 1e3, "m": 1e6, "b": 1e9}
SECONDS: dict[str, float] = {
    "": 1,
    "s": 1,
    "m": 60,
    "min": 60,
    "h": 3600,
    "d": 86_400,
    "w": 604_800,
}


def parse_quantity(value: str, units: Mapping[str, float], example: str) -> float:
    """Return the sum of the terms in `value`, each a number and one of `units`."""
    term = r"(\d+\.?\d*(?:e[-+]?\d+)?|\.\d+)([a-z]*)"
    text = re.sub(r"[ _]|,(?=\d{3})", "", value.lower())
    terms = re.findall(term, text)
    if not re.fullmatch(f"(?:{term})++", text) or any(unit not in units for _, unit in terms):
        raise ValueError(f"write it like {example}")
    return sum(float(number) * units[unit] for number, unit in terms)


def count(value: object) -> object:
    is_text = isinstance(value, str)
    return parse_quantity(str(value), _COUNTS, "250000, 538M or 1.2B") if is_text else value


def seconds(value: object) -> object:
    if hasattr(value, "total_seconds"):
        return value.total_seconds()
    is_text = isinstance(value, str)
    return parse_quantity(str(value), SECONDS, "90s, 45m, 2h or 28d") if is_text else value


def show_bytes(size: float) -> str:
    if size < 1e6:
        return f"{size / 1e3:.0f} kB"
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.0f} MB"


def show_seconds(duration: float) -> str:
    if duration < 100:
        return f"{duration:.0f} s"
    return f"{duration / 60:.0f} min" if duration < 6000 else f"{duration / 3600:.1f} h"


def show_values(values: Mapping[str, Any], digits: int = 6) -> str:
    return ", ".join(
        f"{name} {value:.{digits}g}" if isinstance(value, float) else f"{name} {value}"
        for name, value in values.items()
    )
