"""Finding the columns of a table that hold dates or numbers in a notation, and converting them."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from raytune_xgb.columns.arrays import decoded, is_text
from raytune_xgb.columns.date_text import PERIOD_NOTATIONS, infer_period_notation
from raytune_xgb.columns.notation import (
    NUMBER_NOTATIONS,
    convert_field,
    infer_notations,
    may_have_notation,
    parse_column,
)
from raytune_xgb.columns.number_text import list_number_notations
from raytune_xgb.columns.text import trimmed
from raytune_xgb.columns.time_names import has_time_name
from raytune_xgb.errors import Error
from raytune_xgb.job.filters import Where
from raytune_xgb.sources.source import Piece, Source, evenly
from raytune_xgb.sources.spark_copy import Copy

# By column, as a run stores it: its `notation`, and whether its times have a `zone`.
Notations = Mapping[str, Mapping[str, str | bool]]

_CELLS_AT_ONCE = 2**22
_MAX_NUMERIC_CLASSES = 50
_MAX_VALUE_COUNT = 2**12  # distinct values of each sampled partition


def find_notations(source: Source, names: Collection[str], target: str) -> Notations:
    """Return the notations of `names` and `target`, from a sample of the partitions.

    The first partition shows which columns can have one. Only those are read from the others.
    `target` is converted only if it holds many numbers as text, since anything else is a class.

    Raises:
        Error: A column looks like dates, but no single notation is right for all of them.
    """
    fields = [f for f in source.schema if f.name in names and _is_candidate(f)]
    fields += [field for field in [source.schema.field(target)] if is_text(field.type)]
    if not fields:
        return {}
    pieces = source.pieces()
    first = _read_columns(next(pieces), [field.name for field in fields])
    samples = {n: _sample_values(values) for n, values in first if may_have_notation(n, values)}
    if target in samples and not _holds_amounts(samples[target]):
        del samples[target]
    if not (names := [name for name in samples if _is_promising(name, samples[name])]):
        return {}

    def sample_piece(piece: Piece) -> list[pa.ChunkedArray]:
        return [_sample_values(values) for _, values in _read_columns(piece, names)]

    indices = set(evenly(range(len(source.sizes))))
    with ThreadPoolExecutor(4) as threads:
        chosen = (piece for index, piece in enumerate(pieces, 1) if index in indices)
        rest = list((map if source.stream else threads.map)(sample_piece, chosen))
    for index, name in enumerate(names):
        chunks = [*samples[name].chunks, *(c for each in rest for c in each[index].chunks)]
        samples[name] = pa.chunked_array([pc.unique(pa.chunked_array(chunks))])
    return {
        name: {"notation": notation, "zone": _has_zone(parse_column(name, samples[name], notation))}
        for name, notation in infer_notations({name: samples[name] for name in names}).items()
    }


def apply_notations(source: Source, notations: Notations) -> Source:
    """Return `source` with the columns in `notations` converted as they are read."""

    def apply_notation(field: pa.Field) -> pa.Field:
        if field.name not in notations or not _is_candidate(field):
            return field
        notation = str(notations[field.name]["notation"])
        if notation in NUMBER_NOTATIONS:
            kind = pa.float64()
        elif notation in PERIOD_NOTATIONS:
            kind = pa.date32()
        else:
            kind = pa.timestamp("us", "UTC" if notations[field.name]["zone"] else None)
        return convert_field(field, kind, notation)

    if not notations:
        return source
    schema = pa.schema(map(apply_notation, source.schema))
    return replace(source, schema=schema)


def check_pushdown(source: Source, where: Where, notations: Notations) -> None:
    """Raise an `Error` if Spark, which compares such a column as text, has left out wrong rows."""
    terms = (term for group in where for term in group if term.column in notations)
    for term in terms if isinstance(source.parts, Copy) else ():
        if not is_text(source.schema.field(term.column).type):
            continue
        bounds = term.value if term.operator.endswith("in") else [term.value]
        for value in next(source.pieces()).read([term.column])[0].drop_null()[:1].to_pylist():
            shape, *others = (re.sub(r"\d", "0", str(text)) for text in (value, *bounds))
            if set(others) != {shape} or (term.operator[0] in "<>" and shape[:4] != "0000"):
                raise Error(
                    f"Spark would compare {term.column!r}, such as {value!r}, with {term.value!r} "
                    "as text. For `where`, cast that column in a DataFrame."
                )


def _is_candidate(field: pa.Field) -> bool:
    kind = getattr(field.type, "value_type", field.type)
    if pa.types.is_nested(field.type):
        return False
    if kind == pa.float64():  # as pandas holds integers beside nulls
        return has_time_name(field.name)
    return is_text(kind) or (pa.types.is_integer(kind) and kind.bit_width >= 32)


def _is_promising(name: str, values: pa.ChunkedArray) -> bool:
    """Return whether one partition's `values` have a notation, or need others to decide it."""
    try:
        if not is_text(values.type):
            is_blank = not pc.any(pc.greater(values.cast(pa.float64(), safe=False), 0)).as_py()
            return is_blank or bool(infer_period_notation(name, values, is_partial=True))
        return values.null_count == len(values) or bool(infer_notations({name: values}))
    except Error:
        return True


def _holds_amounts(text: pa.ChunkedArray) -> bool:
    return len(text) > _MAX_NUMERIC_CLASSES and bool(list_number_notations(trimmed(text)))


def _has_zone(values: pa.ChunkedArray) -> bool:
    return bool(getattr(values.type, "tz", None))


def _read_columns(piece: Piece, names: Sequence[str]) -> Iterator[tuple[str, pa.ChunkedArray]]:
    step = max(1, _CELLS_AT_ONCE // piece.rows)
    for start in range(0, len(names), step):
        table = piece.read(names[start : start + step])
        yield from zip(table.column_names, table.columns, strict=True)


def _sample_values(column: pa.ChunkedArray) -> pa.ChunkedArray:
    distinct = pc.unique(decoded(column))
    return pa.chunked_array([distinct.take(evenly(range(len(distinct)), _MAX_VALUE_COUNT))])
