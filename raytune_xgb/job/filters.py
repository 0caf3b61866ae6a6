"""Row filters in PyArrow's form."""

from typing import Any, NamedTuple

from raytune_xgb.errors import Error, unknown

OPERATORS = ("=", "==", "!=", "<", "<=", ">", ">=", "in", "not in")


class Term(NamedTuple):
    column: str
    operator: str
    value: Any


Where = tuple[tuple[Term, ...], ...]  # a row passes when every term of some group holds


def parse_where(given: Any) -> Where:
    """Read one term, a list of terms that must all hold, or a list of such lists."""
    if not given:
        return ()
    match given:
        case [str(), *_]:
            given = [[given]]
        case [[str(), *_], *_]:
            given = [given]
        case [[_, *_], *_]:
            pass
        case _:
            given = [[given]]
    return tuple(tuple(_term(term) for term in group) for group in given)


def _term(given: Any) -> Term:
    match given:
        case [str(column), str(operator), value]:
            if operator not in OPERATORS:
                raise unknown("operator in `where`", operator, OPERATORS)
            if operator.endswith("in") != isinstance(value, list | tuple | set):
                raise Error(
                    f"In `where`, {given!r}: `in` and `not in` take a list, others a value."
                )
            if isinstance(value, set):
                value = sorted(value)
            return Term(column, operator, value)
    raise Error(f'`where` cannot hold {given!r}. Write it like [["day", ">=", "2026-01-01"]].')
