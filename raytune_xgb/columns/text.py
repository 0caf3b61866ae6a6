"""Numbers, booleans and times that are written as text.

Each parser takes the result of `trimmed`, and returns None unless it can read every value.
"""

from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from raytune_xgb.columns.arrays import decoded, is_text

MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "NaN", "nan", "NaT", "<NA>", "\\N")
_ZERO_DATES = (
    "0000-00-00",
    "0000-00-00 00:00:00",
    "00/00/0000",
    "00.00.0000",
)  # as MySQL and SAP write

ISO_DATE = r"^\d{4}-\d\d-\d\d([T ]\d\d[\d:.]*(Z|[+-][\d:]+)?)?$"
NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf(inity)?)$|^(true|false|yes|no)$"
TIME = r"^\d\d:\d\d(:\d\d(\.\d+)?)?$"
DURATION = r"^-?\d+ days?\b|^-?\d+:\d\d:\d\d|^-?P[\dT]"

_FALSE_TRUE = ("false", "true", "no", "yes")


def trimmed(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return text without the spaces around it, and with nulls for `NA` and the like."""
    text = pc.utf8_trim_whitespace(decoded(column))
    return pc.if_else(pc.is_in(text, pa.array(MISSING + _ZERO_DATES, text.type)), None, text)


def iso_dates(column: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """Return a column of text as dates or timestamps, or None if it holds anything else."""
    if not is_text(getattr(column.type, "value_type", column.type)):
        return None
    # The first rows settle it for nearly all other text.
    return None if parse_dates(trimmed(column[:64])) is None else parse_dates(trimmed(column))


def parse_dates(text: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """Read ISO 8601. Timestamps with an offset get the zone UTC only if every offset is zero."""
    if not all_match(text, ISO_DATE):
        return None
    naive = cast_to_first(text, pa.date32(), pa.timestamp("us"), pa.timestamp("ns"))
    if naive is not None:
        return naive
    # Any other zone would do: it marks times whose clocks did not show UTC.
    zone = "UTC" if all_match(text, r"(Z|[+-]00(:?00)?)$") else "+01:00"
    return cast_to_first(text, pa.timestamp("us", zone), pa.timestamp("ns", zone))


def parse_numbers(text: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """Read integers exactly, other numbers as float64, and `true` and `false` as 1 and 0."""
    if not all_match(text, NUMBER):
        return None
    if (values := cast_to_first(text, pa.int64(), pa.uint64(), pa.float64())) is not None:
        return values
    words = pc.index_in(pc.utf8_lower(text), pa.array(_FALSE_TRUE, text.type))
    digits = pc.coalesce(pc.bit_wise_and(words, 1).cast(text.type), text)
    return cast_to_first(digits, pa.int64(), pa.float64())


def parse_times(text: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """Read times of day."""
    if not all_match(text, TIME):
        return None
    stamps = cast_to_first(pc.utf8_replace_slice(text, 0, 0, "1970-01-01T"), pa.timestamp("ns"))
    return None if stamps is None else stamps.cast(pa.time64("ns"))


def parse_durations(text: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """Read durations as pandas or ISO 8601 writes them. A bare number has no unit, so is none."""
    import pandas as pd

    if all_match(text, DURATION):
        with suppress(ValueError):
            return pa.chunked_array([pa.array(pd.to_timedelta(text.to_pandas()))])
    return None


def all_match(text: pa.ChunkedArray, pattern: str) -> bool:
    """Return whether every value that is not null matches. The first rows settle most columns."""
    parts = (text[:64], text) if len(text) > 64 else (text,)
    return all(pc.all(pc.match_substring_regex(p, pattern), min_count=0).as_py() for p in parts)


def get_first_values(column: pa.ChunkedArray, count: int = 1000) -> pa.ChunkedArray:
    """Return the first values that are not null, without copying the rest."""
    found: list[pa.Array] = []
    for chunk in column.chunks:
        if (remaining := count - sum(map(len, found))) == 0:
            break
        found.append(chunk.take(pc.indices_nonzero(chunk.is_valid())[:remaining]))
    return pa.chunked_array(found, column.type)


def cast_to_first(text: pa.ChunkedArray, *kinds: pa.DataType) -> pa.ChunkedArray | None:
    """Return `text` as the first of `kinds` that every value can be cast to, if there is one."""
    for kind in kinds:
        with suppress(pa.ArrowInvalid):
            text[:64].cast(kind)  # Arrow takes long over a column in which every value fails
            return text.cast(kind)
    return None
