"""Converting a column to the type that it had in training, or refusing it by name."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raytune_xgb.columns import text
from raytune_xgb.columns.arrays import decoded, is_text, numbers
from raytune_xgb.columns.date_text import infer_date_notation, infer_period_notation
from raytune_xgb.columns.notation import parse_column
from raytune_xgb.columns.number_text import choose_number_notation, list_number_notations
from raytune_xgb.errors import Error

# Types that differ only in width, unit or layout are one type here.
ColumnType = Literal[
    "null",
    "boolean",
    "integer",
    "float32",
    "float64",
    "date",
    "timestamp",
    "UTC timestamp",
    "zoned timestamp",
    "time",
    "duration",
    "text",
]
Parser = Callable[[pa.ChunkedArray], pa.ChunkedArray | None]

NUMERIC: tuple[ColumnType, ...] = ("boolean", "integer", "float32", "float64")
NAIVE: tuple[ColumnType, ...] = ("date", "timestamp")
ZONED: tuple[ColumnType, ...] = ("UTC timestamp", "zoned timestamp")
DATED = (*NAIVE, *ZONED)

# Types convert within a group. A timestamp in UTC is in two, since its clock time is its instant.
_GROUPS = (NUMERIC, (*NAIVE, "UTC timestamp"), ZONED, ("time",), ("duration",))
_SPELLINGS: dict[ColumnType, tuple[str, Parser]] = {
    **dict.fromkeys(NUMERIC, (text.NUMBER, text.parse_numbers)),
    **dict.fromkeys(NAIVE + ZONED, (text.ISO_DATE, text.parse_dates)),
    "time": (text.TIME, text.parse_times),
    "duration": (text.DURATION, text.parse_durations),
}
_UTC = ("UTC", "Etc/UTC", "GMT", "Etc/GMT", "Z", "+00:00", "-00:00", "+0000")
_TICKS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_DAY = 86_400


@cache
def type_of(kind: pa.DataType) -> ColumnType | None:
    """Return the column type of an Arrow type, or None for a nested or binary one."""
    if pa.types.is_dictionary(kind):
        return type_of(kind.value_type)
    if pa.types.is_timestamp(kind) and kind.tz:
        return "UTC timestamp" if kind.tz in _UTC else "zoned timestamp"
    tests: dict[ColumnType, bool] = {
        "null": pa.types.is_null(kind),
        "boolean": pa.types.is_boolean(kind),
        "integer": pa.types.is_integer(kind) or (pa.types.is_decimal(kind) and not kind.scale),
        "float32": kind in (pa.float16(), pa.float32()),
        "float64": pa.types.is_floating(kind) or pa.types.is_decimal(kind),
        "date": pa.types.is_date(kind),
        "timestamp": pa.types.is_timestamp(kind),
        "time": pa.types.is_time(kind),
        "duration": pa.types.is_duration(kind),
        "text": is_text(kind),
    }
    return next((name for name, holds in tests.items() if holds), None)


def convert(name: str, column: pa.ChunkedArray, expected: ColumnType) -> pa.ChunkedArray:
    """Return a column in the form that all columns of the type `expected` are given.

    That is text, booleans, integers or floats. Dates and times become seconds, since 1970 in UTC.
    Text is not made from other types: `Categories` matches those against the text that it knows.
    """
    if column.type == pa.float16():  # which few of Arrow's functions take
        column = column.cast(pa.float32())
    found = type_of(column.type)
    if found == expected and (
        pa.types.is_floating(column.type) or pa.types.is_integer(column.type)
    ):
        return column
    given, column = column.type, decoded(column)
    if found == "text" and expected in _SPELLINGS:
        column = text.trimmed(column)
    if expected == "null" or is_blank(column):
        return pa.chunked_array([pa.nulls(len(column), pa.float32())])
    if found == "text" and expected != "text":
        column = _parse(name, column, expected)
        found = type_of(column.type)
    if found != expected and not any(found in group and expected in group for group in _GROUPS):
        raise mismatch(name, given, expected, _remedy(found, expected))
    if pa.types.is_temporal(column.type):
        return _seconds(column, whole_days=expected == "date")
    if pa.types.is_decimal(column.type):
        column = _from_decimal(column)
    if expected == "boolean" and found != "boolean":
        values = numbers(column)
        if len(odd := values[(values != 0) & (values != 1) & ~np.isnan(values)]):
            raise mismatch(name, given, expected, f"It holds {odd[0]:g}; give only 0 and 1.")
        return pa.chunked_array([pa.array(values == 1, mask=np.isnan(values))])
    if expected == "float32":
        return column.cast(pa.float32(), safe=False)
    return column.cast(pa.int8()) if found == "boolean" != expected else column


def parse_written(
    name: str, column: pa.ChunkedArray, expected: ColumnType, notation: str | None
) -> pa.ChunkedArray:
    """Return a column that should be `expected` as numbers or dates, if it has a notation for them.

    `notation` is that of the training table. Without one, it is inferred and must be unambiguous.
    """
    found = type_of(column.type)
    if expected in DATED and notation and notation != "unambiguous":
        return parse_column(name, column, notation)
    if found != "text" or expected not in (*DATED, *NUMERIC):
        return column
    values = text.trimmed(column)
    if expected in DATED:
        if text.all_match(values, text.ISO_DATE):
            return column
        notation = infer_period_notation(name, values) or infer_date_notation(name, values)
    elif not notation and text.all_match(values, text.NUMBER):
        return column
    elif notation not in (fits := list_number_notations(values)):
        notation = choose_number_notation(name, values, fits, ()) if fits else None
    return parse_column(name, column, notation) if notation else column


def convert_each(values: pa.Array, expected: ColumnType) -> tuple[np.ndarray, pa.ChunkedArray]:
    """Return the positions of the texts that can be read as `expected`, and those converted."""
    column = text.trimmed(pa.chunked_array([values]))
    fits = pc.match_substring_regex(column, _SPELLINGS[expected][0]).fill_null(False)
    places = np.flatnonzero(fits.to_numpy())
    with suppress(Error):
        return places, convert("", column.take(places), expected)
    readable = {}
    for place in places:
        with suppress(Error):
            readable[place] = convert("", column[place : place + 1], expected)[0].as_py()
    return np.array(list(readable), int), pa.chunked_array([pa.array(list(readable.values()))])


def is_blank(column: pa.ChunkedArray) -> bool:
    """Whether a column has no value. pandas gives such a column a type that means nothing."""
    if not pa.types.is_floating(column.type):
        return column.null_count == len(column)
    parts = (column[:1], column)
    return all(pc.all(pc.is_null(part, nan_is_null=True), min_count=0).as_py() for part in parts)


def mismatch(name: str, given: pa.DataType, expected: ColumnType, remedy: str = "") -> Error:
    """Return the error for a column that cannot be converted."""
    return Error(
        f"Column {name!r} is {type_of(given) or given} here, but was {expected} in training. "
        f"{remedy or 'Cast it to that type.'}"
    )


def _remedy(found: ColumnType | None, expected: ColumnType) -> str:
    if found in NAIVE and expected in ZONED:
        return "Give it the time zone that it is in, as with `tz_localize`."
    if found in ZONED and expected in NAIVE:
        return "Convert it to the time zone of the training table, and remove the zone."
    if found in NUMERIC and expected not in NUMERIC:
        return "A number has no unit, so cast it to that type."
    return ""


def _parse(name: str, column: pa.ChunkedArray, expected: ColumnType) -> pa.ChunkedArray:
    parser = _SPELLINGS[expected][1]
    if (parsed := parser(column)) is not None:
        return parsed
    # Halving finds the first value that cannot be read together with those before it.
    column = column.drop_null()
    good, bad = 0, len(column)
    while bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (good, middle) if parser(column[:middle]) is None else (middle, bad)
    remedy = f"Its value {column[good].as_py()[:80]!r} cannot be read as that. Mend or cast it."
    raise mismatch(name, column.type, expected, remedy)


def _seconds(column: pa.ChunkedArray, whole_days: bool) -> pa.ChunkedArray:
    if pa.types.is_date(column.type):
        return pa.chunked_array([pa.array(numbers(column), from_pandas=True)])
    ticks = column.cast(pa.int32() if column.type.bit_width == 32 else pa.int64())
    per_second = _TICKS[column.type.unit]
    # Dividing only the remainder gives one float for one instant, whatever its unit.
    whole, rest = np.divmod(ticks.fill_null(0).to_numpy(), per_second)
    seconds = whole // _DAY * float(_DAY) if whole_days else whole + rest / per_second
    return pa.chunked_array([pa.array(seconds, mask=column.is_null().to_numpy())])


def _from_decimal(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return integers, or the nearest floats, which Arrow's own cast can miss."""
    scale = column.type.scale
    if not scale:
        with suppress(pa.ArrowInvalid):
            return column.cast(pa.int64())
    values = numbers(column)
    if 0 < scale <= 15 and not (np.abs(values) >= 10.0 ** (15 - scale)).any():
        return pa.chunked_array([pa.array(values.round(scale), from_pandas=True)])
    return column.cast(pa.string()).cast(pa.float64())
