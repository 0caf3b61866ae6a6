"""What every kind of table is turned into."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Protocol, TypeVar

import numpy as np
import pyarrow as pa

from raytune_xgb.columns import is_text
from raytune_xgb.columns.notation import get_notation, get_stored_field, is_converted, parse_column
from raytune_xgb.errors import Error

T = TypeVar("T")

_SAMPLED_PIECES = 24


@dataclass(frozen=True)
class TypeHints:
    """What is known of the columns of a table that has no types of its own."""

    text: Collection[str] = ()  # that remain text, whatever their values look like
    categorical: Collection[str] = ()  # that remain text unless their values stay distinct
    notations: Mapping[str, str] = dataclasses.field(
        default_factory=dict
    )  # for values that fit several


class Part(Protocol):
    """Consecutive rows that one process can fetch."""

    @property
    def rows(self) -> int: ...

    def read(self, columns: Sequence[str]) -> pa.Table:
        """Return those of `columns` that this part has, in any order and type."""


@dataclass(frozen=True)
class Piece:
    """The unit of parallel work. It gives the same rows every time, in the table's schema."""

    parts: tuple[Part, ...]
    schema: pa.Schema

    @property
    def rows(self) -> int:
        return sum(part.rows for part in self.parts)

    def read(self, columns: Sequence[str]) -> pa.Table:
        fields = [self.schema.field(name) for name in dict.fromkeys(columns)]
        names = [field.name for field in fields]
        return pa.concat_tables(_conform(p.read(names), fields, p.rows) for p in self.parts)

    def read_stored(self, columns: Sequence[str]) -> pa.Table:
        """As `read`, but with no notation converted."""
        return replace(self, schema=pa.schema(map(get_stored_field, self.schema))).read(columns)


@dataclass(frozen=True)
class Stream:
    """Pieces that are computed anew, in order, for each read. Each is freed once it is let go."""

    sizes: Sequence[int]  # the rows of each
    run: Callable[[], Iterator[Piece]]

    def __iter__(self) -> Iterator[Piece]:
        return self.run()


@dataclass(frozen=True)
class Source:
    name: str  # safe to print and to store: it holds no credential
    schema: pa.Schema
    parts: Sequence[Part]
    fingerprint: Callable[[], str]  # changes when the rows do
    version: int | None = None
    footer_bytes: int = 0  # of the file with the most metadata, which a task must parse
    stream: Stream | None = None  # in place of `parts`
    index_columns: tuple[str, ...] = ()  # times from a pandas index, which are no default features

    def __post_init__(self) -> None:
        object.__setattr__(self, "fingerprint", cache(self.fingerprint))

    @property
    def rows(self) -> int:
        return sum(self.sizes)

    @cached_property
    def sizes(self) -> Sequence[int]:
        """The rows of each piece."""
        return self.stream.sizes if self.stream else [piece.rows for piece in self.pieces()]

    def pieces(self) -> Iterator[Piece]:
        """Bundle small parts, so that many small files do not mean many small tasks."""
        if self.stream:
            yield from (replace(piece, schema=self.schema) for piece in self.stream)
        bundle: list[Part] = []
        rows = 0
        for part in self.parts:
            if bundle and rows + part.rows > piece_rows(self.schema):
                yield Piece(tuple(bundle), self.schema)
                bundle, rows = [], 0
            if part.rows:
                bundle.append(part)
                rows += part.rows
        if bundle:
            yield Piece(tuple(bundle), self.schema)


def piece_rows(schema: pa.Schema) -> int:
    """Return how many rows a piece aims at. Samples depend on it, so the cluster must not."""
    return min(max(2**24 // max(len(schema), 1), 2**15), 2**18)


def unify(schemas: Iterable[tuple[str, pa.Schema]]) -> pa.Schema:
    """Return the one schema that holds all of these, each given with its origin."""
    types: dict[str, pa.DataType] = {}
    previous = None
    for origin, schema in schemas:
        if previous is not None and schema.equals(previous):
            continue
        previous = schema
        for name, times in Counter(schema.names).items():
            if times > 1:
                raise Error(f"{origin} has {times} columns named {name!r}. Rename or remove one.")
        for field in schema:
            kind = _plain(field.type)
            known = types.setdefault(field.name, kind)
            if known == kind:
                continue
            both = [pa.schema([(field.name, option)]) for option in (known, kind)]
            try:
                types[field.name] = pa.unify_schemas(both, promote_options="permissive").types[0]
            except pa.ArrowException:
                raise Error(
                    f"Column {field.name!r} is {field.type} in {origin}, but {known} before it. "
                    "Write it with one type throughout."
                ) from None
    return pa.schema(types)


def evenly(items: Sequence[T], count: int = _SAMPLED_PIECES) -> list[T]:
    """Return up to `count` of `items`, from the first to the last."""
    indices = np.linspace(0, len(items) - 1, min(len(items), count)).round()
    return [items[int(index)] for index in indices]


def _plain(kind: pa.DataType) -> pa.DataType:
    if kind == pa.float16():
        return pa.float32()
    if pa.types.is_dictionary(kind):
        values = kind.value_type
        return pa.large_string() if is_text(values) else pa.dictionary(pa.int32(), values)
    return pa.large_string() if is_text(kind) else kind


def _conform(table: pa.Table, fields: list[pa.Field], rows: int) -> pa.Table:
    found = dict(zip(table.column_names, table.columns, strict=True))

    def column(field: pa.Field) -> pa.ChunkedArray:
        if field.name not in found or found[field.name].null_count == rows:
            return pa.nulls(rows, field.type)
        values = found[field.name]
        if pa.types.is_dictionary(values.type) and is_text(values.type.value_type):
            values = values.cast(pa.dictionary(pa.int32(), pa.large_string()))
        if is_converted(field) and (notation := get_notation(field)):
            values = parse_column(field.name, values, notation)
        return values if values.type == field.type else values.cast(field.type, safe=False)

    return pa.table(list(map(column, fields)), schema=pa.schema(fields))
