"""Ray Datasets. A large one is run for each read, and must give the same rows every time.

One that is small, or materialized already, is run once and its blocks kept.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, zip_longest
from typing import Any

import pyarrow as pa
import ray
from ray.data import ExecutionResources
from ray.data.dataset import MaterializedDataset

from raytune_xgb.errors import Error
from raytune_xgb.sources.frames import combine, digest, select, to_arrow, true_schema
from raytune_xgb.sources.source import Piece, Source, Stream, piece_rows, unify
from raytune_xgb.sources.tasks import beside_a_dataset, gather, in_order

_NAME = "a Ray Dataset"
KEPT_SHARE = 0.05  # of the object store: a Dataset that takes no more is small
_STREAMING_SHARE = 0.1  # of the object store, for the blocks that Ray Data computes ahead
_CHANGED = (
    "A Ray Dataset gave other rows, or another order, when it was run again. One this large is run "
    "for each read, so that it is never held whole. Seed or remove what is random in it, or write "
    "it to Parquet, or pass `dataset.materialize()` if the object store and its disk have room."
)


@dataclass(frozen=True)
class BlockRows:
    block: ray.ObjectRef
    start: int
    rows: int
    number: int  # of the block

    def read(self, columns: Sequence[str]) -> pa.Table:
        table = to_arrow(ray.get(self.block), set(columns))
        return select(table, columns).slice(self.start, self.rows)


@dataclass(frozen=True)
class CheckedPiece(Piece):
    """A piece from a later run of its Dataset. It refuses to give other rows than the first did."""

    expected: str
    raw_schema: pa.Schema  # of the digest, before any notation is converted

    def read(self, columns: Sequence[str]) -> pa.Table:
        if self._digest != self.expected:
            raise Error(_CHANGED)
        return super().read(columns)

    @cached_property
    def _digest(self) -> str:
        try:
            return digest(Piece(self.parts, self.raw_schema).read(self.schema.names))
        except pa.ArrowInvalid:  # a column has another type now
            return ""


class _Blocks:
    """A Dataset's blocks. Iterating runs it, unless an earlier run could keep them all."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset
        self.kept: list[BlockRows] | None = None

    def __iter__(self) -> Iterator[BlockRows]:
        return self._run() if self.kept is None else iter(self.kept)

    def _run(self) -> Iterator[BlockRows]:
        store = ray.cluster_resources()["object_store_memory"]
        room = (
            float("inf") if isinstance(self._dataset, MaterializedDataset) else KEPT_SHARE * store
        )
        dataset = self._dataset.copy(self._dataset, _deep_copy=True)
        dataset.context.enable_progress_bars = False
        options = dataset.context.execution_options
        options.preserve_order = True
        limit = ExecutionResources.for_limits(object_store_memory=_STREAMING_SHARE * store)
        options.resource_limits = options.resource_limits.min(limit)
        kept, number = [], 0
        for bundle in dataset.iter_internal_ref_bundles():
            for ref, metadata in zip(bundle.block_refs, bundle.metadata, strict=True):
                block = BlockRows(ref, 0, metadata.num_rows, number)
                room, number = room - metadata.size_bytes, number + 1
                kept.append(block)
                if room < 0:
                    kept.clear()
                if block.rows:
                    yield block
        if room >= 0:
            self.kept = [block for block in kept if block.rows]


def open_dataset(dataset: Any) -> Source:
    """Run a Dataset for its schema, its rows and its fingerprint."""
    blocks = _Blocks(dataset)
    schema, expected = pa.schema([]), None
    sizes: Sequence[int] = ()
    digests: Sequence[str] = ()
    # Digests depend on the schema, so a later block that widens it costs one more run.
    while expected is None or not schema.equals(expected):
        run = iter(blocks)
        if (first := next(run, None)) is None:
            break
        expected = schema if schema else gather(_schema.remote(Piece((first,), schema)))
        pieces = zip(_pieces(chain([first], run), expected), beside_a_dataset(), strict=False)
        tasks = ((_describe.options(**options).remote(p), p.rows) for p, options in pieces)
        del first
        found = [(each[0], each[1], rows) for each, rows in in_order(tasks, is_streamed=True)]
        schemas, digests, sizes = zip(*found, strict=True)
        schema = unify((f"piece {i} of {_NAME}", s or expected) for i, s in enumerate(schemas))

    def again() -> Iterator[Piece]:
        for piece, rows, known in zip_longest(_pieces(blocks, schema), sizes, digests):
            if piece is None or piece.rows != rows:
                raise Error(_CHANGED)
            yield CheckedPiece(piece.parts, schema, known, schema)

    if blocks.kept is None:
        return Source(_NAME, schema, (), lambda: combine([*digests]), stream=Stream(sizes, again))
    parts = [part for piece in _pieces(blocks, schema) for part in piece.parts]
    return Source(_NAME, schema, parts, lambda: combine([*digests]))


def _pieces(blocks: Iterable[BlockRows], schema: pa.Schema) -> Iterator[Piece]:
    """Cut at fixed row numbers, since Ray Data chooses its blocks from the cluster's size."""
    parts, room = [], piece_rows(schema)
    for block in blocks:
        start = 0
        while rows := min(block.rows - start, room):
            parts.append(BlockRows(block.block, start, rows, block.number))
            start, room = start + rows, room - rows
            if not room:
                yield Piece(tuple(parts), schema)
                parts, room = [], piece_rows(schema)
    if parts:
        yield Piece(tuple(parts), schema)


def _widened(piece: Any) -> pa.Schema:
    """Return the schema that holds both the piece's own and its blocks'."""
    blocks = (
        (f"block {part.number} of {_NAME}", true_schema(to_arrow(ray.get(part.block))))
        for part in piece.parts
    )
    return unify([(_NAME, piece.schema), *blocks])


_schema: Any = ray.remote(num_cpus=0)(_widened)


@ray.remote
def _describe(piece: Piece) -> tuple[pa.Schema | None, str]:
    """Return the piece's digest, or else the wider schema that its blocks need."""
    if not (schema := _widened(piece)).equals(piece.schema):
        return schema, ""
    return None, digest(piece.read(schema.names))
