"""How text, or an integer, becomes a number or a date: for every source and for prediction.

A column's notation is inferred once from its values. It is then kept in the metadata of the
column's field, and in the model's feature.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import get_args

import pyarrow as pa
import pyarrow.compute as pc

from raytune_xgb.columns import date_text, number_text
from raytune_xgb.columns.arrays import decoded, is_text
from raytune_xgb.columns.number_text import NumberNotation
from raytune_xgb.columns.text import (
    ISO_DATE,
    cast_to_first,
    get_first_values,
    parse_dates,
    trimmed,
)
from raytune_xgb.columns.time_names import has_time_name
from raytune_xgb.errors import Error

NUMBER_NOTATIONS = get_args(NumberNotation)
NOTATION_EXAMPLES = {
    "decimal_point": "numbers like 1,234.5",
    "decimal_comma": "numbers like 1.234,5",
    "unambiguous": "dates like 31 Jan 2026 or 31.01.2026",
    "dmy": "dates like 31/01/2026",
    "mdy": "dates like 01/31/2026",
    "ymd": "dates like 26/01/31",
    "day": "dates like 20260131",
    "week": "ISO weeks",
    "month": "months",
    "quarter": "quarters",
    "compact_time": "times like 20260131093000",
    "spreadsheet": "a spreadsheet's serial dates",
} | {f"unix_{unit}": f"Unix time in {unit}" for unit in ("s", "ms", "us", "ns")}

_METADATA_KEY = b"raytune_xgb.notation"
_STORED_TYPE_KEY = b"raytune_xgb.stored_type"
_MIN_NUMERIC_DATE = 19_001  # the first quarter of 1900
_MAX_CODE_COUNT = 10  # distinct decimals as text, such as versions, that remain categories


@dataclass(frozen=True)
class ParsedColumn:
    values: pa.ChunkedArray
    notation: str | None = None  # None for plain numbers, booleans, ISO 8601 and text
    error: str | None = None  # why the column, which then remains text, cannot be used


def get_notation(field: pa.Field) -> str | None:
    return (field.metadata or {}).get(_METADATA_KEY, b"").decode() or None


def set_notation(field: pa.Field, notation: str | None) -> pa.Field:
    return field.with_metadata({_METADATA_KEY: notation}) if notation else field


def convert_field(field: pa.Field, kind: pa.DataType, notation: str) -> pa.Field:
    """Return the field of a column that is stored as `field`, and read as `kind` by `notation`."""
    stored_type = str(getattr(field.type, "value_type", field.type))
    return pa.field(
        field.name, kind, metadata={_METADATA_KEY: notation, _STORED_TYPE_KEY: stored_type}
    )


def is_converted(field: pa.Field) -> bool:
    return _STORED_TYPE_KEY in (field.metadata or {})


def get_stored_field(field: pa.Field) -> pa.Field:
    """Undo `convert_field`, but for the notation."""
    if not is_converted(field):
        return field
    kind = pa.type_for_alias(field.metadata[_STORED_TYPE_KEY].decode())
    return set_notation(pa.field(field.name, kind), get_notation(field))


def parse_column(name: str, column: pa.ChunkedArray, notation: str) -> pa.ChunkedArray:
    """Return a column that is written in `notation` as numbers, dates or timestamps.

    A column that already has such a type is returned as it is.

    Raises:
        Error: A value does not have `notation`.
    """
    column = decoded(column)
    if notation not in NUMBER_NOTATIONS:
        is_number = pa.types.is_integer(column.type) or column.type == pa.float64()
        is_written = is_text(column.type) or is_number
        return date_text.parse_date_column(name, column, notation) if is_written else column
    if not is_text(column.type):
        return column
    return number_text.parse_number_column(name, trimmed(column), notation)


def parse_untyped_columns(
    columns: Mapping[str, pa.ChunkedArray],
    preferred: Mapping[str, str],
    may_have_decimal_commas: bool,
) -> Iterator[tuple[str, ParsedColumn]]:
    """Yield each column of a format that has no types, such as CSV, with the type of its values.

    Args:
        columns: Trimmed text.
        preferred: By column, the notation to use if the values fit several.
        may_have_decimal_commas: Whether the format suggests them, which makes 1.234 ambiguous.
    """
    candidates = {
        name: number_text.list_number_notations(text)
        for name, text in columns.items()
        if cast_to_first(text[:64], pa.float64()) is None
        or pc.any(pc.match_substring(text, ",")).as_py()
    }
    table_notations = {fits[0] for fits in candidates.values() if len(fits) == 1}
    may_have_decimal_commas |= "decimal_comma" in table_notations
    for name in [name for name in columns if name not in candidates]:
        values = number_text.parse_plain_numbers(text := columns[name])
        is_float = values is not None and pa.types.is_floating(values.type)
        may_be_grouped = may_have_decimal_commas or preferred.get(name) == "decimal_comma"
        if values is None or (is_float and may_be_grouped and number_text.fits_decimal_comma(text)):
            candidates[name] = number_text.list_number_notations(text)
        else:
            table_notations |= {"decimal_point"} if is_float else set()
            yield name, ParsedColumn(values)
    for name, fits in candidates.items():
        try:
            yield name, _parse_text(name, columns[name], fits, table_notations, preferred.get(name))
        except Error as error:
            yield name, ParsedColumn(columns[name], error=str(error))


def may_have_notation(name: str, column: pa.ChunkedArray) -> bool:
    """Return whether part of a typed table's column could be dates or numbers in a notation."""
    column = decoded(column)
    first, is_named = get_first_values(column, 64), has_time_name(name)
    if is_text(first.type):
        has_digit = pc.match_substring_regex(trimmed(first), r"\d").fill_null(True)
        return is_named or (pc.mean(has_digit).as_py() or 0) > 0.5
    if is_named:
        highest = pc.max(column).as_py()
        return not highest or not 0 < highest < _MIN_NUMERIC_DATE
    is_large = (pc.max(first).as_py() or 0) >= _MIN_NUMERIC_DATE
    return is_large and date_text.infer_period_notation(name, first, is_partial=True) is not None


def infer_notations(columns: Mapping[str, pa.ChunkedArray]) -> dict[str, str]:
    """Return the notation of each text or integer column of a typed table that has one.

    `columns` need only their distinct values. ISO 8601 needs no notation, and so is left out.

    Raises:
        Error: A column looks like dates, but no single notation is right for all of them.
    """
    texts = {n: trimmed(values) for n, values in columns.items() if is_text(values.type)}
    texts = {name: text for name, text in texts.items() if text.null_count < len(text)}
    candidates = {name: number_text.list_number_notations(text) for name, text in texts.items()}
    table_notations = {fits[0] for fits in candidates.values() if len(fits) == 1}
    notations: dict[str, str | None] = {}
    for name, values in columns.items():
        notations[name] = date_text.infer_period_notation(name, values)
        if notations[name] or name not in texts:
            continue
        if not candidates[name]:
            if pc.mean(pc.match_substring_regex(texts[name], ISO_DATE)).as_py() <= 0.5:
                notations[name] = date_text.infer_date_notation(name, texts[name], is_strict=False)
        elif not _may_be_codes(values):
            with suppress(Error):  # the profile rejects it, unless its few values are categories
                notations[name] = number_text.choose_number_notation(
                    name, texts[name], candidates[name], table_notations
                )
    return {name: notation for name, notation in notations.items() if notation}


def merges_values(text: pa.ChunkedArray, values: pa.ChunkedArray) -> bool:
    """Return whether `values` are decimals that merge different `text`, like 1.1 and 1.10."""
    if not pa.types.is_floating(values.type) or values.equals(pc.floor(values)):
        return False
    return pc.count_distinct(values).as_py() < pc.count_distinct(text).as_py()


def _parse_text(
    name: str,
    text: pa.ChunkedArray,
    fits: list[NumberNotation],
    table_notations: Collection[NumberNotation],
    preferred: str | None,
) -> ParsedColumn:
    notation: str | None
    if fits:
        notation = preferred if preferred in fits else None
        notation = notation or number_text.choose_number_notation(name, text, fits, table_notations)
        return ParsedColumn(parse_column(name, text, notation), notation)
    if (values := cast_to_first(text, pa.bool_())) is not None:
        return ParsedColumn(values)
    notation, values = None, parse_dates(text)
    if values is None and (notation := date_text.infer_date_notation(name, text, preferred)):
        values = parse_column(name, text, notation)
    if values is None:
        number_text.check_not_numbers(name, text)
        return ParsedColumn(text)
    has_zone = pa.types.is_timestamp(values.type) and values.type.tz
    return ParsedColumn(
        values.cast(pa.timestamp(values.type.unit, "UTC")) if has_zone else values, notation
    )


def _may_be_codes(values: pa.ChunkedArray) -> bool:
    """Return whether numbers that a typed table holds as text may be meant as categories.

    They are not if a separator, or a marker such as `NA`, explains why a reader left them as text.
    """
    text = trimmed(values).drop_null()
    if (numbers := cast_to_first(text, pa.int64(), pa.float64())) is None:
        return False
    if merges_values(text, numbers):
        return True
    has_marker = len(text) < pc.sum(pc.not_equal(pc.utf8_trim_whitespace(values), "")).as_py()
    return not has_marker and (pa.types.is_integer(numbers.type) or len(text) <= _MAX_CODE_COUNT)
