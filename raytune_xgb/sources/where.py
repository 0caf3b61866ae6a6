"""Applying `where` to rows and to partitions.

`pyarrow.parquet.filters_to_expression` would keep nulls under `not in`, miss 0.1 in a float32
column, and refuse a date as text or a time with no zone.
"""

from contextlib import suppress
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raytune_xgb.columns import is_text
from raytune_xgb.columns.date_text import PERIOD_NOTATIONS
from raytune_xgb.columns.notation import (
    NOTATION_EXAMPLES,
    get_notation,
    infer_notations,
    parse_column,
    set_notation,
)
from raytune_xgb.errors import Error, listing
from raytune_xgb.job.filters import Term, Where

_COMPARISONS = {
    "=": "equal",
    "==": "equal",
    "!=": "not_equal",
    "<": "less",
    "<=": "less_equal",
    ">": "greater",
    ">=": "greater_equal",
}


def where_columns(where: Where) -> list[str]:
    return [term.column for group in where for term in group]


def matches(table: pa.Table, where: Where) -> np.ndarray:
    """Return which rows pass. Terms on absent columns hold, so partitions can be pruned too."""
    everything = np.ones(table.num_rows, bool)
    names = set(table.column_names)
    groups = [
        reduce(np.logical_and, (_holds(table, t) for t in group if t.column in names), everything)
        for group in where
    ]
    return reduce(np.logical_or, groups) if groups else everything


def match_partitions(partitions: pa.Table, where: Where) -> np.ndarray:
    """Return which partitions pass, comparing any dates in a notation as their rows will be."""
    fields, names = list(partitions.schema), set(where_columns(where))
    for index, field in enumerate(fields):
        if field.name in names and (is_text(field.type) or pa.types.is_integer(field.type)):
            with suppress(Error):  # it is raised again once the table is open
                notation = infer_notations({field.name: partitions[field.name]}).get(field.name)
                fields[index] = set_notation(field, notation)
    return matches(pa.table(partitions.columns, schema=pa.schema(fields)), where)


def _parse_operands(
    name: str, column: pa.ChunkedArray, bounds: pa.Array, notation: str
) -> tuple[pa.ChunkedArray, pa.Array]:
    """Return a column that has a notation and the user's `bounds` for it, as they are compared.

    Stored numbers are compared with numbers as they are, so that `date > 0` and `ship_date == 0`
    see placeholders. Year-first text is compared as text with a bound like "2025" that is no date.
    """
    if all(pa.types.is_integer(x.type) or pa.types.is_floating(x.type) for x in (column, bounds)):
        return column, bounds
    try:
        parsed = parse_column(name, pa.chunked_array([bounds]), notation).combine_chunks()
    except Error:
        if is_text(column.type) and notation in PERIOD_NOTATIONS:
            return column, bounds
        raise Error(
            f"`where` compares {name!r}, which holds {NOTATION_EXAMPLES[notation]}, with "
            f"{listing(bounds.to_pylist())}. Write that alike."
        ) from None
    return parse_column(name, column, notation), parsed


def _holds(table: pa.Table, term: Term) -> np.ndarray:
    column = table[term.column]
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_decimal(column.type):
        # Through text, since the direct cast can miss the nearest float.
        column = column.cast(pa.string()).cast(pa.float64())
    if pa.types.is_null(column.type):
        return np.zeros(table.num_rows, bool)
    is_set = term.operator.endswith("in")
    try:
        values = pa.array(term.value if is_set else [term.value])
        if notation := get_notation(table.schema.field(term.column)):
            column, values = _parse_operands(term.column, column, values, notation)
        values = _like(values, column.type)
        if is_set:
            held = pc.is_in(column, value_set=values)
            if term.operator == "not in":
                held = pc.and_(pc.invert(held), pc.is_valid(column))
        else:
            held = pc.call_function(_COMPARISONS[term.operator], [column, values[0]])
    except (pa.ArrowException, OverflowError) as error:
        raise Error(
            f"`where` compares {term.column!r}, which is {column.type}, with {term.value!r}. "
            "Give a value of the column's type."
        ) from error
    return held.fill_null(False).to_numpy()


def _like(values: pa.Array, kind: pa.DataType) -> pa.Array:
    """Cast the user's values to a column's type. A time with no zone is in the column's."""
    if pa.types.is_integer(kind) and values.type in (pa.int64(), pa.float64()):
        return values
    if pa.types.is_date(kind) and pa.types.is_timestamp(values.type):
        return values  # a cast would lose the time of day
    if pa.types.is_timestamp(kind) and kind.tz and not getattr(values.type, "tz", None):
        import pandas as pd

        try:
            times = [pd.Timestamp(value) for value in values.to_pylist()]
        except ValueError as error:
            raise pa.ArrowInvalid(str(error)) from error
        return pa.array([time if time.tz else time.tz_localize(kind.tz) for time in times], kind)
    return values.cast(kind)
