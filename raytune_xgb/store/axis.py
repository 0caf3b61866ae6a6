"""Each row's place in the order that validation cuts: its time, or its group's hash."""

import calendar
import hashlib
from collections.abc import Sequence
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa

from raytune_xgb.columns import kind_of, labelled, numbers
from raytune_xgb.columns.text import MISSING, iso_dates
from raytune_xgb.errors import Error
from raytune_xgb.store.roles import Roles
from raytune_xgb.store.selection import Reader

_MONTHS = {
    name.lower(): number
    for names in (calendar.month_name, calendar.month_abbr)
    for number, name in enumerate(names)
}
_PART_RANGES = ((1000, 9999), (1, 12), (1, 31))


def read_axis(reader: Reader, roles: Roles, seed: int) -> np.ndarray | None:
    if roles.time:
        return read_times(reader, roles.time)
    if roles.group is None:
        return None
    from pandas.util import hash_array

    # A seeded hash puts the groups in a random order.
    indices, text = labelled(reader.column(roles.group))
    key = hashlib.sha256(str(seed).encode()).hexdigest()[:16]
    groups = np.append(text.to_numpy(zero_copy_only=False), "\0missing")
    return (hash_array(groups, hash_key=key, categorize=False) / 2.0**64)[indices]


def read_times(reader: Reader, names: Sequence[str]) -> np.ndarray:
    """Return one column's times, or the dates that columns of year, month and day make up.

    Dates are seconds since 1970, and a row with no time is NaN.
    """
    columns = list(reader.columns(names))
    if len(names) > 1:
        return _dates_from_parts(names, columns)
    (name,), (column,) = names, columns
    if kind_of(getattr(column.type, "value_type", column.type)) == "number":
        return numbers(column)
    if (dates := iso_dates(column)) is not None:
        return numbers(dates)
    indices, text = labelled(column)
    times = (np.nan if value in MISSING else parse_time(name, value) for value in text.to_pylist())
    return np.array([*times, np.nan])[indices]


def parse_time(name: str, text: str) -> float:
    try:
        time = datetime.fromisoformat(f"{text}-01" if len(text) == len("2026-01") else text)
    except ValueError:
        raise Error(
            f"Cannot read {text!r} as a time of {name!r}. Write it like 2026-01-31, or make the "
            "column a date or a number."
        ) from None
    return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()


def _dates_from_parts(names: Sequence[str], columns: Sequence[pa.ChunkedArray]) -> np.ndarray:
    parts = [_part(*triple) for triple in zip(names, columns, _PART_RANGES, strict=False)]
    is_missing = np.isnan(np.stack(parts)).any(axis=0)
    year, month, day = np.nan_to_num([*parts, parts[0] * 0 + 1][:3], nan=1).astype(np.int64)
    days = ((year - 1970) * 12 + month - 1).astype("M8[M]").astype("M8[D]").astype(np.int64)
    return np.where(is_missing, np.nan, (days + day - 1) * 86_400.0)


def _part(name: str, column: pa.ChunkedArray, bounds: tuple[int, int]) -> np.ndarray:
    indices, text = labelled(column)
    values = []
    for value in text.to_pylist():
        values.append(int(value) if value.isdecimal() else _MONTHS.get(value.lower(), 0))
        if not bounds[0] <= values[-1] <= bounds[1]:
            raise Error(
                f"`validation.time` lists a year, a month and a day, so {name!r} must run from "
                f"{bounds[0]} to {bounds[1]}, but it holds {value!r}."
            )
    return np.array([*values, np.nan])[indices]
