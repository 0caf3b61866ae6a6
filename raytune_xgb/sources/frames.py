"""Tables in this process's memory: pandas, Polars and Arrow."""

import hashlib
import tempfile
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from raytune_xgb.columns import kind_of, labelled, numbers
from raytune_xgb.columns.time_names import has_time_name
from raytune_xgb.errors import Error
from raytune_xgb.sources.pandas_columns import INDEX_NAME
from raytune_xgb.sources.source import Source, piece_rows, unify

_TIME_INDEX_TYPES = ("datetime64", "datetime", "date", "period")
_PLAIN = frozenset(map(np.dtype, ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8"]))


@dataclass(frozen=True)
class Rows:
    table: pa.Table

    @property
    def rows(self) -> int:
        return self.table.num_rows

    def read(self, columns: Sequence[str]) -> pa.Table:
        return select(self.table, columns)


def open_frame(frame: Any) -> Source:
    table = to_arrow(frame)
    name = f"a {type(frame).__module__.partition('.')[0]} table"
    step, index = piece_rows(table.schema), _get_time_index(frame)
    starts = range(0, table.num_rows, step)
    indexed = table
    for level, times in index.items():
        indexed = indexed.append_column(level, _from_pandas(times, keep_nan=False))
    return Source(
        name,
        unify([(name, indexed.schema)]),
        [Rows(indexed.slice(start, step)) for start in starts],
        lambda: combine([digest(table.slice(start, step)) for start in starts]),
        index_columns=tuple(index),
    )


def to_arrow(
    frame: Any, columns: Collection[str] | None = None, keep_nan: bool = False
) -> pa.Table:
    """Convert a table, or only those of `columns` that it has, without copying its numbers.

    `keep_nan` spares the pass that turns pandas' NaN into nulls.
    """
    if type(frame).__name__ == "LazyFrame":
        frame = frame.collect()
    if hasattr(frame, "iloc") and hasattr(frame, "columns"):
        kept = [(str(n), s) for n, s in frame.items() if columns is None or str(n) in columns]
        if columns is not None and len(kept) < len(columns):
            kept += [(n, times) for n, times in _get_time_index(frame).items() if n in columns]
        return pa.table([_from_pandas(s, keep_nan) for _, s in kept], [name for name, _ in kept])
    if not (hasattr(frame, "__arrow_c_stream__") or isinstance(frame, dict)):
        raise Error(
            f"Cannot read a {type(frame).__name__} as a table. Pass one with named columns: "
            "pandas, Polars or Arrow."
        )
    try:
        table = pa.table(frame.to_arrow() if hasattr(frame, "to_arrow") else frame)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise Error(
            f"Cannot read this {type(frame).__name__} as a table: {error}. Pass named columns of "
            "one length, each with values of one type."
        ) from error
    return table if columns is None else select(table, columns)


def map_to_disk(batches: pa.RecordBatchReader) -> pa.Table:
    """Return `batches` as a table in a temporary file, which is mapped and not loaded."""
    # The system frees the file with the mapping, even if this process is killed.
    with tempfile.NamedTemporaryFile(prefix="raytune-xgb-") as file:
        with pa.ipc.new_stream(file.name, batches.schema) as writer:
            for batch in batches:
                writer.write_batch(batch)
        with pa.memory_map(file.name) as mapping:
            return pa.ipc.open_stream(mapping).read_all()


def select(table: pa.Table, columns: Collection[str]) -> pa.Table:
    wanted = set(columns)
    return table.select([i for i, name in enumerate(table.column_names) if name in wanted])


def true_schema(table: pa.Table) -> pa.Schema:
    """Return the schema with no type for a column of nulls, whose real type is seen elsewhere."""
    return pa.schema(
        field.with_type(pa.null()) if column.null_count == len(column) else field
        for field, column in zip(table.schema, table.columns, strict=True)
    )


def digest(table: pa.Table) -> str:
    """Hash a table's values, however they are laid out in memory."""
    state = hashlib.sha256(repr(table.column_names).encode())
    for column in table.columns:
        if kind_of(column.type) == "number":
            state.update(numbers(column).data)
        elif kind_of(column.type) == "category":
            indices, text = labelled(column)
            state.update(indices.tobytes() + repr(text.to_pylist()).encode())
    return state.hexdigest()


def combine(digests: list[str]) -> str:
    return hashlib.sha256("".join(digests).encode()).hexdigest()


def _get_time_index(frame: Any) -> dict[str, Any]:
    """Return the levels of a pandas index that are times or named so, unless a column is."""
    if not hasattr(frame, "iloc"):
        return {}
    names = [INDEX_NAME if name is None else str(name) for name in frame.index.names]
    levels = getattr(frame.index, "levels", [frame.index])
    return {
        name: frame.index.get_level_values(number).to_series()
        for number, (name, level) in enumerate(zip(names, levels, strict=True))
        if (level.inferred_type in _TIME_INDEX_TYPES or has_time_name(name))
        and name not in frame.columns
    }


def _from_pandas(series: Any, keep_nan: bool) -> pa.Array:
    if series.dtype in _PLAIN:
        return pa.array(series.to_numpy(), from_pandas=not keep_nan)
    if hasattr(series.array, "to_dense"):  # sparse, as `get_dummies` can give
        series = series.sparse.to_dense()
    with suppress(pa.ArrowException, OverflowError):
        values = pa.array(series, from_pandas=True)
        if not isinstance(getattr(values.type, "value_type", values.type), pa.ExtensionType):
            return values
    # Mixed Python objects, intervals or periods: text is the one type that holds them all.
    return pa.array(series.astype("string"), from_pandas=True)
