"""HTML, for reports and for notebooks. Every value is escaped, so a user's text stays text."""

from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from raytune_xgb.job.units import show_bytes, show_seconds, show_values


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "bytes": show_bytes,
        "counted": lambda count, noun: f"{count:,} {noun}{'s' * (count != 1)}",
        "number": show_number,
        "percent": "{:.1%}".format,
        "seconds": lambda seconds: f"{seconds:.1f} s" if seconds < 10 else show_seconds(seconds),
        "values": show_values,
    }
    return environment


def show_number(value: Any, digits: int = 5) -> str:
    if isinstance(value, float) and abs(value) < 10**digits:
        return f"{value:.{digits}g}"
    if isinstance(value, int | float):
        return f"{value:,.0f}"
    return "" if value is None else str(value)
