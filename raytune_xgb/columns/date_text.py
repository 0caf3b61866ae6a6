"""Dates that are not ISO 8601: `31/01/2026`, `5 Jan 2026`, `2026-Q1`, 20260131 or Unix time.

All text here is the result of `text.trimmed`.
"""

import math
import re
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from raytune_xgb.columns.arrays import is_text
from raytune_xgb.columns.text import (
    all_match,
    cast_to_first,
    get_first_values,
    parse_dates,
    trimmed,
)
from raytune_xgb.columns.time_names import has_time_name, split_words
from raytune_xgb.errors import Error, listing

DateNotation = Literal[
    "unambiguous",  # the year is first, the month has a name, or dots follow the day and the month
    "dmy",  # also 31/01/2026 and 31/01/26
    "mdy",
    "ymd",  # also 26/01/31
    "day",  # 20260131
    "week",  # 2026-W05 or 202605, as its Monday
    "month",  # 2026-01, Jan 2026 or 202601, as its first day
    "quarter",  # 2026-Q1 or 20261, as its first day
    "compact_time",  # 20260131093000, with or without the seconds and the minutes
    "spreadsheet",  # days since 1899-12-30
    "unix_s",
    "unix_ms",
    "unix_us",
    "unix_ns",
]
PERIOD_NOTATIONS: tuple[DateNotation, ...] = ("day", "week", "month", "quarter")
ORDERS: tuple[DateNotation, ...] = ("dmy", "mdy", "ymd")
# For a number that counts from an epoch: the seconds in its unit, and its value at 1970-01-01.
EPOCH_NOTATIONS: dict[str, tuple[float, int]] = {
    "spreadsheet": (86_400, 25_569),
    "unix_s": (1, 0),
    "unix_ms": (1e-3, 0),
    "unix_us": (1e-6, 0),
    "unix_ns": (1e-9, 0),
}

# `strptime` formats, for the numbers and words of a date with one space between them.
_COMMON_FORMATS = (
    "%Y %m %d",
    "%d %b %y",
    "%d %b %Y",
    "%d %B %y",
    "%d %B %Y",
    "%b %d %Y",
    "%B %d %Y",
    "%Y %b %d",
)
_FORMATS = {
    "dmy": ("%d %m %y", "%d %m %Y"),
    "mdy": ("%m %d %y", "%m %d %Y"),
    "ymd": ("%y %m %d",),
    "week": ("%G W %V %u", "%G %V %u"),
    "month": ("%Y %m", "%Y M %m", "%m %Y", "%b %Y", "%B %Y", "%Y %b"),
    "quarter": ("%Y Q %m", "Q %m %Y", "%Y %m"),
}
_WEEKDAY = r"((mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_DATE_SHAPE = (
    rf"(?i)^{_WEEKDAY}(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/]\d\d?[-/]\d{{2,4}}"
    r"|\d\d?\.\d\d?\.\d{4}|\d\d?\.?[- /][a-z]{3,9}[.,]*[- /]\d{2,4}|[a-z]{3,9}\.? \d\d?,? \d{4})"
    r"(,?[ T]+\d\d?[:.]\d[\d:.,]*(\pZ?[AP]M)? ?((?-i:[A-Z]{1,5}))?([-+][\d:]+)?)?$"
)
# Versions and codes have these shapes too, so they are dates only if every value is one.
_WEAK_DATE_SHAPE = r"(?i)^(\d\d\.\d\d\.\d\d([ T]|$)|\d\d[a-z]{3}\d{4}$|\d{4}-[a-z]{3}-\d\d$)"
_YEAR = r"(19|2[01])\d\d"
_PERIOD_SHAPES: dict[DateNotation, str] = {
    "month": rf"(?i)^({_YEAR}[-/M](\d\d?|[a-z]{{3}})|(\d\d?[-/]|[a-z]{{3,9}}[- ]){_YEAR})$",
    "quarter": rf"(?i)^({_YEAR}[- ]?Q[1-4]|Q[1-4][-/ ]?{_YEAR})$",
    "week": rf"(?i)^{_YEAR}([- ]?W\d\d?|-\d\d-\d\d/[-\d]{{10}})$",
}
_DATE_AND_TIME = (
    rf"(?is)^{_WEEKDAY.replace('(', '(?:')}(?P<day>.*?)(?:,?[ T]+(?P<hour>[01]?\d|2[0-3])"
    r":(?P<minute>[0-5]?\d)(?::(?P<second>[0-5]?\d)(?P<fraction>\.\d{1,6})?\d{0,3})?"
    r"\pZ?(?P<meridiem>[AP]M)? ?(?:(?P<utc>Z|UTC|GMT)|(?P<offset>[-+]\d\d(?::?\d\d)?))?)?$"
)
_INTEGER_PLACEHOLDER = r"^(0+|-\d+|9{4,}|0*10101)$"
_MIN_UNNAMED_COUNT = 8
_MIN_VALID_FRACTION = 0.9  # of the distinct values
_INTEGER_YEAR = rf"^({_YEAR}|9999)"
_YEAR_10000 = 253_402_300_800
_UNIX_RANGE = (631_152_000, 4_102_444_800)  # 1990 to 2100
_LAST_UNAMBIGUOUS_SHORT_YEAR = "2039"  # %y reads 40 to 68 as this century, unlike a birth date


def infer_date_notation(
    name: str, text: pa.ChunkedArray, preferred: str | None = None, is_strict: bool = True
) -> DateNotation | None:
    """Return the notation of a column of dates that have a day, or None for other text.

    Args:
        name: The column's name, for errors.
        text: Its values.
        preferred: The order to use if the values fit several, such as that of the training table.
        is_strict: Whether it is an error too if most values only look like dates, as 20-45-77 does.

    Raises:
        Error: Most values look like dates, but no single notation is right for all.
    """
    first = get_first_values(text)
    is_certain = (pc.mean(pc.match_substring_regex(first, _DATE_SHAPE)).as_py() or 0) > 0.5
    if not (is_certain or (len(first) and all_match(first, _WEAK_DATE_SHAPE))):
        return None
    values = pa.chunked_array([pc.unique(text).drop_null()])
    has_order = pc.any(pc.match_substring_regex(values, r"^\D*\d\d?[-/]\d")).as_py()
    candidates: tuple[DateNotation, ...] = ORDERS if has_order else ("unambiguous",)
    readings = {notation: _format_as_iso(values, notation) for notation in candidates}
    best = min(
        candidates, key=lambda notation: (readings[notation].null_count, notation != preferred)
    )
    dates = readings[best]
    if dates.null_count and not (is_certain and (is_strict or 2 * dates.null_count < len(dates))):
        return None
    _check_all_read(name, values, dates)
    _check_dotted_order(name, values)
    for other in readings.values() if best != preferred else ():
        if not other.null_count and (i := pc.index(pc.equal(dates, other), False).as_py()) >= 0:
            raise _create_error(
                name,
                f"holds dates such as {values[i].as_py()!r}, which can be "
                f"{dates[i].as_py()[:10]} or {other[i].as_py()[:10]}, and none shows which",
            )
    has_short_year = pc.invert(pc.match_substring_regex(values, r"^[^:]*\d{4}"))
    is_late = pc.greater(pc.utf8_slice_codeunits(dates, 0, 4), _LAST_UNAMBIGUOUS_SHORT_YEAR)
    if len(unclear := values.filter(pc.and_(has_short_year, is_late))):
        problem = f"holds dates such as {unclear[0].as_py()!r}, whose century is ambiguous"
        raise _create_error(name, problem)
    return best


def infer_period_notation(
    name: str, column: pa.ChunkedArray, is_partial: bool = False
) -> DateNotation | None:
    """Return the notation of months, quarters, weeks or integer dates, if every value has it.

    Unless `name` suggests a time, integers must be many and reach into a second month or year,
    since consecutive codes can be dates by chance. That is not asked of a column that `is_partial`.
    """
    if not len(values := pa.chunked_array([pc.unique(_format_as_text(column)).drop_null()])):
        return None
    shapes = dict(_PERIOD_SHAPES)
    has_rollover = pc.count_distinct(pc.utf8_slice_codeunits(values, 0, -2)).as_py() > 1
    if is_partial or has_time_name(name) or (has_rollover and len(values) >= _MIN_UNNAMED_COUNT):
        is_weekly = re.search(r"(?i)week|wk|kw", name)
        integer_shapes: dict[DateNotation, str] = {
            "day": r"\d{4}$",
            "week" if is_weekly else "month": r"\d\d$",
            "compact_time": r"\d{4}T?(\d\d){1,3}$",
        }
        if re.search(r"(?i)quarter|qtr", name):
            integer_shapes["quarter"] = r"\d$"
        if all_match(values, r"^\d+(T\d+)?$"):
            shapes = {n: _INTEGER_YEAR + shape for n, shape in integer_shapes.items()}
    for notation, shape in shapes.items():
        if all_match(values, shape) and not _format_as_iso(values, notation).null_count:
            return notation
    return _infer_integer_time(name, values) if has_time_name(name) else None


def _infer_integer_time(name: str, values: pa.ChunkedArray) -> DateNotation | None:
    """Return one of `EPOCH_NOTATIONS`, or "day" for integer dates of which a few are invalid."""
    if (numbers := cast_to_first(values, pa.float64())) is None:
        return None
    low, high = pc.min_max(numbers).as_py().values()
    last_word = split_words(name)[-1]
    for notation, (unit, origin) in EPOCH_NOTATIONS.items():
        if notation == "spreadsheet":
            is_named = bool(re.search(r"(?i)date|datum|fecha", name))
        else:  # `response_time_ns` can lie in the range of `unix_s`
            is_named = last_word not in ("ms", "us", "ns") or notation.endswith(last_word)
        first, last = (low - origin) * unit, (high - origin) * unit
        if is_named and last_word != "id" and _UNIX_RANGE[0] <= first <= last < _UNIX_RANGE[1]:
            return notation  # type: ignore[return-value]
    dates = values.filter(pc.match_substring_regex(values, _INTEGER_YEAR + r"\d{4}$"))
    valid_count = len(dates) and len(_format_as_iso(dates, "day").drop_null())
    # Parsing then names the invalid ones, where treating all as numbers would hide the time.
    return "day" if valid_count > _MIN_VALID_FRACTION * len(values) else None


def parse_date_column(name: str, column: pa.ChunkedArray, notation: str) -> pa.ChunkedArray:
    """Return text or integers as dates or timestamps. ISO 8601 is valid under every `notation`.

    Raises:
        Error: A value does not have `notation`, or only some values have a time zone.
    """
    if notation in EPOCH_NOTATIONS and not is_text(column.type):
        return _parse_epoch_time(name, column, notation)
    text = _format_as_text(column)
    if notation in EPOCH_NOTATIONS and (counts := cast_to_first(text, pa.float64())) is not None:
        return _parse_epoch_time(name, counts, notation)
    values = pa.chunked_array([pc.unique(text).drop_null()])
    iso_text = _format_as_iso(values, notation)
    _check_all_read(name, values, iso_text)
    if (dates := parse_dates(iso_text)) is None:
        problem = f"holds times such as {values[0].as_py()!r}, of which only some have a time zone"
        raise _create_error(name, problem)
    return dates.take(pc.index_in(text, value_set=values))


def _format_as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return trimmed text, with nulls for the integers that stand for no date."""
    if pa.types.is_floating(column.type):  # as pandas holds integers beside nulls
        column = pc.if_else(pc.is_nan(column), None, column)
        with suppress(pa.ArrowInvalid):
            column = column.cast(pa.int64())
    text = trimmed(column if is_text(column.type) else column.cast(pa.large_string()))
    return pc.if_else(pc.match_substring_regex(text, _INTEGER_PLACEHOLDER), None, text)


def _parse_epoch_time(name: str, column: pa.ChunkedArray, notation: str) -> pa.ChunkedArray:
    unit, origin = EPOCH_NOTATIONS[notation]
    counts = column.cast(pa.float64(), safe=False)
    counts = pc.if_else(pc.greater(counts, 0), counts, None)  # 0, -1 and NaN stand for no time
    microseconds = pc.round(pc.multiply(pc.subtract(counts, origin), unit * 1e6))
    first = (
        -math.inf if notation == "spreadsheet" else 1e14
    )  # 1973, above any count in a larger unit
    is_outside = pc.or_(pc.less(microseconds, first), pc.greater(microseconds, _YEAR_10000 * 1e6))
    if len(outside := column.filter(is_outside)):
        raise _create_error(
            name, f"should hold times as {notation}, but holds {outside[0].as_py()}"
        )
    return microseconds.cast(pa.int64(), safe=False).cast(pa.timestamp("us"))


def _format_as_iso(values: pa.ChunkedArray, notation: str) -> pa.ChunkedArray:
    """Return each value as ISO 8601, or as null if it does not have `notation`."""
    if notation == "compact_time":
        digits = pc.utf8_rpad(pc.replace_substring(values, "T", ""), 14, "0")
        spaced = pc.replace_substring_regex(digits, r"^(\d{8})(..)(..)(..)$", r"\1 \2:\3:\4")
        values = pc.if_else(pc.match_substring_regex(values, r"^\d{8}T?\d+$"), spaced, values)
    groups = pc.extract_regex(values.cast(pa.string()), _DATE_AND_TIME)
    day, hour, minute, second, fraction, meridiem, utc, offset = groups.flatten()
    distinct_days = pc.unique(day)
    iso_days = pa.array([_parse_day(d, notation) for d in distinct_days.to_pylist()], pa.string())
    dates = iso_days.take(pc.index_in(day, value_set=distinct_days))
    hours = pc.utf8_lpad(hour, 1, "0").cast(pa.int8())
    is_twelve_hour = pc.and_(pc.not_equal(meridiem, ""), pc.less_equal(hours, 12))
    shift = pc.if_else(pc.equal(pc.utf8_upper(meridiem), "PM"), 12, 0)
    hours = pc.if_else(
        is_twelve_hour, pc.add(pc.if_else(pc.equal(hours, 12), 0, hours), shift), hours
    )
    clock = (pc.utf8_lpad(part, 2, "0") for part in (hours.cast(pa.string()), minute, second))
    zone = pc.if_else(pc.equal(utc, ""), offset, "Z")
    time = pc.binary_join_element_wise(*clock, ":")
    times = pc.binary_join_element_wise(dates, " ", time, fraction, zone, "")
    return pc.if_else(pc.equal(hour, ""), dates, times)


@lru_cache(maxsize=2**16)
def _parse_day(text: str, notation: str) -> str | None:
    """Return a date or a period's first day as ISO 8601, or None if it does not have `notation`."""
    if re.fullmatch(r"\d\d?\.\d\d?\.\d+", text):
        notation = "dmy"
    text = re.sub(r"^(\d{4})(\d\d?)(\d\d)?$", r"\1 \2 \3", text) if len(text) != 7 else text
    text = re.sub(r"(?<=-\d\d)/\d{4}-\d\d-\d\d$", "", text)  # the end of a weekly pandas period
    words = " ".join(re.findall(r"\d+|[^\d\-/.,\s]+", re.sub(r"(?i)\bsept\b", "Sep", text)))
    for date_format in (*_FORMATS.get(notation, ()), *_COMMON_FORMATS):
        with suppress(ValueError):
            day = datetime.strptime(words + " 1" * date_format.endswith("%u"), date_format).date()
            if notation == "quarter" and date_format in _FORMATS["quarter"]:
                day = day.replace(month=3 * day.month - 2)
            return day.isoformat()
    return None


def _check_dotted_order(name: str, values: pa.ChunkedArray) -> None:
    """Reject dates like 24.01.31 whose last number takes every day of a month, unlike the first."""
    parts = pc.extract_regex(values, r"^(?P<first>\d\d)\.\d\d\.(?P<last>\d\d)\b").drop_null()
    first_count, last_count = (pc.count_distinct(part).as_py() for part in parts.flatten())
    if first_count < 28 <= last_count:
        raise _create_error(
            name, f"holds dates such as {values[0].as_py()!r}, whose year may be first"
        )


def _check_all_read(name: str, values: pa.ChunkedArray, dates: pa.ChunkedArray) -> None:
    if dates.null_count:
        unread = listing(values.filter(dates.is_null())[:3].to_pylist())
        raise _create_error(name, f"should hold dates in one notation, but holds {unread}")


def _create_error(name: str, problem: str) -> Error:
    return Error(
        f"Column {name!r} {problem}. Write them like 2026-01-31, or list the column in "
        "`categorical` or `drop`."
    )
