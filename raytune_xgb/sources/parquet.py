"""Parquet files, alone or under a folder or a glob, with Hive partitions."""

import re
import threading
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from raytune_xgb.errors import Error
from raytune_xgb.files import Location
from raytune_xgb.files.retry import retried
from raytune_xgb.job.filters import Where
from raytune_xgb.sources.listing import Listing, Partitioned, row
from raytune_xgb.sources.pandas_columns import (
    INDEX_NAME,
    UNNAMED_LEVEL,
    find_time_index,
    format_periods,
    get_period_frequency,
)
from raytune_xgb.sources.source import Source, piece_rows, unify
from raytune_xgb.sources.stamps import Stamp, check_unchanged, stamp_of

T = TypeVar("T")

# Row tracking writes these into a Delta table's files, though they are not its columns.
_HIDDEN = re.compile(rf"_row-(id|commit-version)-col-|{UNNAMED_LEVEL.pattern}")
_DENIED = re.compile(r"denied|forbidden|authoriz|authenticat|credential|\b40[13]\b", re.IGNORECASE)
# Spark's 96-bit timestamps overflow nanoseconds beyond the year 2262.
_OPTIONS = {"coerce_int96_timestamp_unit": "us", "arrow_extensions_enabled": True}

_THREADS = 32
_FOOTER_BYTES_AT_ONCE = 2**24  # as stored. Parsed, they take about ten times as much
LARGE_FOOTER = 2**21
_KEEP_SECONDS = 20
# The large footer that this process parsed last. Its next task is likely to need the same one.
_kept: dict[tuple[Any, ...], tuple[pq.FileMetaData, threading.Timer]] = {}


class File(Protocol):
    def open(self) -> AbstractContextManager[pa.NativeFile]: ...


@dataclass(frozen=True)
class Footer:
    file: File
    stamp: Stamp | None
    schema: pa.Schema
    group_rows: tuple[int, ...]
    nbytes: int = 0


@dataclass(frozen=True)
class RowGroups:
    """Consecutive row groups of one file."""

    file: File
    stamp: Stamp | None  # of the file when its footer was read
    groups: range
    rows: int
    stored_as: Mapping[str, str] = field(default_factory=dict)  # names that differ in the file
    deleted: bytes | None = None  # a packed mask of these groups' rows
    has_large_footer: bool = False

    def read(self, columns: Sequence[str]) -> pa.Table:
        if not columns:
            return pa.table({})
        wanted = {self.stored_as.get(name, name): name for name in columns}
        table = _reading(self.file, lambda stream: self._read(stream, wanted))
        if self.deleted is not None and table.num_columns:
            # Unlike `take`, `filter` does not join a column's chunks, which text can overflow.
            table = table.filter(~unpack(self.deleted, table.num_rows))
        table = format_periods(table)
        return table.rename_columns([wanted[name] for name in table.column_names])

    def _read(self, stream: pa.NativeFile, wanted: Mapping[str, str]) -> pa.Table:
        key = self._version(stream) if self.has_large_footer else ()
        metadata, _ = _kept.get(key, (None, None))
        try:
            file = pq.ParquetFile(stream, metadata=metadata, pre_buffer=True, **_OPTIONS)
            stored = [name for name in file.schema_arrow.names if name in wanted]
            table = file.read_row_groups(self.groups, stored, use_threads=False).select(stored)
        finally:
            # After a failure too: a rewrite can be its cause.
            is_checked = metadata is not None and key == self._version(stream)
            if isinstance(self.file, Location) and self.stamp and not is_checked:
                check_unchanged(self.file, stream, self.stamp)
        if key:
            _keep(key, file.metadata)
        return table

    def _version(self, stream: pa.NativeFile) -> tuple[Any, ...]:
        """Tell a file's versions apart without reading its footer."""
        if not isinstance(self.file, Location):
            return str(self.file), stream.size()
        now = stamp_of(self.file, stream, False) if self.file.scheme else self.file.info().mtime_ns
        return str(self.file), self.stamp, stream.size(), now


def open_parquet(root: Location, files: list[fs.FileInfo], where: Where) -> Source:
    """Open `files`, whose folders under `root` may be named like `day=2026-01-01`."""
    chosen = Listing.of(root, files, where)
    footers = read_footers(chosen.files, timed=True)
    filled = [footer for footer in footers if any(footer.group_rows)] or footers
    stored = unify((str(footer.file), footer.schema) for footer in filled)
    fields = [field for field in stored if not _HIDDEN.match(field.name)]
    stored_as = {INDEX_NAME: level} if (level := find_time_index(stored)) else {}
    schema = chosen.schema(
        [*fields, *(stored.field(old).with_name(new) for new, old in stored_as.items())]
    )
    parts = [
        Partitioned(replace(part, stored_as=stored_as), row(chosen.partitions, i))
        for i, footer in enumerate(footers)
        for part in split_file(footer, piece_rows(schema))
    ]
    largest = max(footer.nbytes for footer in footers)
    return Source(
        str(root),
        schema,
        parts,
        lambda: chosen.fingerprint,
        footer_bytes=largest,
        index_columns=tuple(stored_as),
    )


def read_footers(files: Sequence[File], timed: bool = False) -> list[Footer]:
    """Read files' metadata. With `timed`, a new time of modification means new rows.

    Delta and Spark never use a file's name twice, so the times of their files say nothing.
    A column has no type in a file where it holds only nulls, unless a file before gave it that one.
    """
    footers = []
    schemas: dict[bytes, pa.Schema] = {}  # files that are alike share one
    stored, schema, empty = None, None, list[int]()
    for file, (stamp, found, metadata) in zip(files, _parsed(files, timed), strict=True):
        groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
        # `metadata.schema` would make a cycle, which keeps the footer until a garbage collection.
        leaves = pq.ParquetSchema(metadata)
        if not (stored and stored[0].equals(found) and stored[1].equals(leaves)):
            stored, schema, empty = (found, leaves), None, [*range(metadata.num_columns)]
        still_empty = [leaf for leaf in empty if _is_empty(groups, leaf)]
        if schema is None or still_empty != empty:
            schema = _typed(found, leaves, still_empty if metadata.num_rows else [])
            schema = schemas.setdefault(schema.serialize().to_pybytes(), schema)
        rows = tuple(group.num_rows for group in groups)
        footers.append(Footer(file, stamp, schema, rows, metadata.serialized_size))
        stored, empty = stored if metadata.num_rows else None, still_empty
    return footers


def split_file(footer: Footer, rows: int, deleted: bytes | None = None) -> list[RowGroups]:
    """Cut a file between row groups, into parts of about `rows`, less the `deleted` ones."""
    starts = np.cumsum([0, *footer.group_rows]).tolist()
    mask = None if deleted is None else unpack(deleted, starts[-1])
    parts, first = [], 0
    for stop in range(1, len(starts)):
        if stop < len(starts) - 1 and starts[stop + 1] - starts[first] <= rows:
            continue
        part = RowGroups(
            footer.file,
            footer.stamp,
            range(first, stop),
            starts[stop] - starts[first],
            has_large_footer=footer.nbytes > LARGE_FOOTER,
        )
        if mask is not None:
            gone = mask[starts[first] : starts[stop]]
            part = replace(part, rows=part.rows - int(gone.sum()), deleted=pack(gone))
        parts.append(part)
        first = stop
    return parts


def pack(mask: np.ndarray) -> bytes:
    """Return a mask in at most a bit for each row."""
    return zlib.compress(np.packbits(mask).tobytes(), 1)


def unpack(packed: bytes, rows: int) -> np.ndarray:
    """Return a packed mask, which is false beyond its end."""
    return np.unpackbits(np.frombuffer(zlib.decompress(packed), np.uint8), count=rows).view(bool)


def _reading(file: File, action: Callable[[pa.NativeFile], T]) -> T:
    """Return what `action` reads from the open file, waiting out failures that may pass."""

    def attempt() -> T:
        with file.open() as stream:
            return action(stream)

    try:
        return retried(attempt, f"read {file}")
    except (OSError, pa.ArrowInvalid) as error:
        cause = str(error).rstrip(".")
        if isinstance(error, FileNotFoundError):
            raise Error(
                f"{file} is gone, though its table lists it. Restore it, or start again with a new "
                "`out` once nothing deletes from the table. VACUUM removes a Delta table's files."
            ) from error
        if isinstance(error, PermissionError) or _DENIED.search(cause.replace(str(file), "")):
            raise Error(
                f"Cannot read {file}: {cause}. Give every node access to it, which for a bucket is "
                "set by `storage_options`."
            ) from error
        raise Error(
            f"Cannot read {file} as Parquet: {cause}. Restore it or, if it is no part of the "
            "table, use a glob such as folder/*.parquet. Other formats need their extension."
        ) from error


def _keep(key: tuple[Any, ...], metadata: pq.FileMetaData) -> None:
    """Keep a footer for some seconds. Ray's processes outlive a read, and training needs room."""
    for _, earlier in list(_kept.values()):
        earlier.cancel()
    _kept.clear()
    _kept[key] = metadata, (expiry := threading.Timer(_KEEP_SECONDS, _kept.clear))
    expiry.daemon = True
    expiry.start()


Parsed = tuple[Stamp | None, pa.Schema, pq.FileMetaData]


def _parsed(files: Sequence[File], timed: bool) -> Iterator[Parsed]:
    """Yield the files' footers in order, reading ahead by as many as their size allows."""

    def parse(file: File) -> Parsed:
        def read(stream: pa.NativeFile) -> Parsed:
            stamp = stamp_of(file, stream, timed) if isinstance(file, Location) else None
            # `ParquetFile` would loop over the columns in Python.
            reader = pq.ParquetReader()
            reader.open(stream, **_OPTIONS)
            return stamp, reader.schema_arrow.remove_metadata(), reader.metadata

        return _reading(file, read)

    pending: deque[Future[Parsed]] = deque()
    ahead = 1
    threads = ThreadPoolExecutor(_THREADS)
    try:
        for file in files:
            pending.append(threads.submit(parse, file))
            while len(pending) >= ahead:
                yield (last := pending.popleft().result())
                ahead = min(max(_FOOTER_BYTES_AT_ONCE // last[2].serialized_size, 1), 2 * _THREADS)
        while pending:
            yield pending.popleft().result()
    finally:
        # After one file has failed, the others may each be minutes from giving up.
        threads.shutdown(wait=False, cancel_futures=True)


def _is_empty(groups: Sequence[pq.RowGroupMetaData], leaf: int) -> bool:
    counts = ((group.column(leaf).statistics, group.num_rows) for group in groups)
    return all(stats is not None and stats.null_count == rows for stats, rows in counts)


def _typed(schema: pa.Schema, leaves: pq.ParquetSchema, empty: Sequence[int]) -> pa.Schema:
    columns = [leaves.column(leaf) for leaf in range(len(leaves))]
    # Spark writes its instants in 96 bits, which Arrow reads with no zone.
    types = {c.path: pa.timestamp("us", "UTC") for c in columns if c.physical_type == "INT96"}
    types |= {field.name: pa.large_string() for field in schema if get_period_frequency(field)}
    # Writers give a column of nulls any type, which must not clash with its real one elsewhere.
    types |= {columns[leaf].path: pa.null() for leaf in empty}
    return pa.schema([field.with_type(types.get(field.name, field.type)) for field in schema])
