"""Arrow columns as NumPy numbers, or as distinct values and an index into them."""

from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# One step below the largest float32, which is left free as the threshold above every value.
LARGEST = np.nextafter(np.finfo(np.float32).max, np.float32(0))

Kind = Literal["number", "category", "unsupported"]

_TEXT_IDS = {kind.id for kind in (pa.string(), pa.large_string(), pa.string_view())}


def is_text(kind: pa.DataType) -> bool:
    return kind.id in _TEXT_IDS


def kind_of(kind: pa.DataType) -> Kind:
    if is_text(kind) or pa.types.is_dictionary(kind):
        return "category"
    numeric = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    others = (pa.types.is_boolean, pa.types.is_temporal, pa.types.is_null)
    return "number" if any(test(kind) for test in numeric + others) else "unsupported"


def decoded(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return the column without dictionary encoding, and any text as `large_string`."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        if is_text(kind.value_type):
            chunks = [c.dictionary.cast(pa.large_string()).take(c.indices) for c in column.chunks]
            return pa.chunked_array(chunks, pa.large_string())
        return column.cast(kind.value_type)
    return column.cast(pa.large_string()) if is_text(kind) else column


def numbers(column: pa.ChunkedArray) -> np.ndarray:
    """Return float64 with NaN for nulls. Dates and times are seconds, since 1970 in UTC."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        return numbers(column.cast(kind.value_type))
    if pa.types.is_date(kind):
        return numbers(column.cast(pa.timestamp("s")))
    if pa.types.is_temporal(kind):
        ticks = column.cast(pa.int32() if kind.bit_width == 32 else pa.int64())
        return numbers(ticks) / {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}[kind.unit]
    return column.cast(pa.float64(), safe=False).to_numpy()


def floats(column: pa.ChunkedArray) -> np.ndarray:
    """Return what XGBoost compares: float32, with infinities at the ends of its range."""
    if pa.types.is_integer(column.type) and column.type.bit_width <= 32:
        return column.to_numpy().astype(np.float32)
    values = column.to_numpy() if column.type == pa.float32() else numbers(column)
    return to_float32(values)


def to_float32(values: np.ndarray) -> np.ndarray:
    """Round as XGBoost does, with infinities at the ends of float32's range."""
    if values.dtype.kind != "f":
        values = values.astype(np.float64)
    return np.clip(values, -LARGEST, LARGEST).astype(np.float32, copy=False)


def labelled(column: pa.ChunkedArray) -> tuple[np.ndarray, pa.Array]:
    """Return the distinct values as text, and each row's index among them: -1 where missing.

    Text makes 3, 3.0 and a decimal 3.00 one category, whichever of them a table arrives with.
    """
    column = decoded(column)
    if column.null_count == len(column):
        return np.full(len(column), -1), pa.array([], pa.large_string())
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
    elif pa.types.is_temporal(column.type) or pa.types.is_decimal(column.type):
        column = pa.chunked_array([pa.array(numbers(column), from_pandas=True)])
    encoded = column.combine_chunks().dictionary_encode()
    values = encoded.dictionary
    text = values.cast(pa.large_string())
    if pa.types.is_floating(values.type):
        whole = pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), 2.0**63))
        text = pc.if_else(whole, values.cast(pa.int64(), safe=False).cast(text.type), text)
    return encoded.indices.fill_null(-1).to_numpy(), text
