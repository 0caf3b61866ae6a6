"""The files of a table that is only a folder, and the Hive partitions in their paths."""

import hashlib
import posixpath
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import fs

from raytune_xgb.columns.notation import merges_values
from raytune_xgb.columns.text import cast_to_first
from raytune_xgb.errors import Error
from raytune_xgb.files import Location
from raytune_xgb.job.filters import Where
from raytune_xgb.sources.commits import MARKERS, TRANSACTION, committed
from raytune_xgb.sources.frames import true_schema
from raytune_xgb.sources.source import Part, Source, piece_rows, unify
from raytune_xgb.sources.table_formats import check_unmanaged
from raytune_xgb.sources.where import match_partitions

# Writers keep markers and unfinished files under names that start with a dot or an underscore.
_NOT_DATA = re.compile(r"/(\.[^/]*|_[^/=]*)(/|$)")
_PARTITION_TYPES = (
    *(pa.int64(), pa.float64(), pa.bool_(), pa.date32()),
    *(pa.timestamp("us"), pa.timestamp("us", "UTC"), pa.timestamp("ns")),
)


@dataclass(frozen=True)
class Partitioned:
    """A part, with the columns whose one value is recorded outside it."""

    part: Part
    constants: Mapping[str, pa.Scalar]

    @property
    def rows(self) -> int:
        return self.part.rows

    def read(self, columns: Sequence[str]) -> pa.Table:
        table = self.part.read([name for name in columns if name not in self.constants])
        repeated = {n: pa.repeat(v, self.rows) for n, v in self.constants.items() if n in columns}
        return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | repeated)


@dataclass(frozen=True)
class Listing:
    """The files whose partitions pass `where`."""

    files: list[Location]
    partitions: pa.Table  # a row for each file
    fingerprint: str

    @classmethod
    def of(
        cls, root: Location, files: list[fs.FileInfo], where: Where, text: Collection[str] = ()
    ) -> "Listing":
        """Choose among `files`. Partitions that are named in `text` are given no other type."""
        partitions = _hive_partitions([info.path.removeprefix(root.path) for info in files], text)
        if partitions.num_columns:
            kept = match_partitions(partitions, where)
            if not kept.any():
                raise Error(f"`where` leaves no partition of {root}. Check its values.")
            files, partitions = list(compress(files, kept)), partitions.filter(kept)
        stamps = [(info.path, info.size, info.mtime_ns) for info in files]
        fingerprint = hashlib.sha256(repr(stamps).encode()).hexdigest()
        return cls([replace(root, path=info.path) for info in files], partitions, fingerprint)

    def schema(self, stored: Sequence[pa.Field]) -> pa.Schema:
        """Return the columns inside the files, then the partitions."""
        fields = [field for field in stored if field.name not in self.partitions.column_names]
        return unify([(str(self.files[0]), pa.schema([*fields, *self.partitions.schema]))])

    def create_source(
        self,
        root: Location,
        table: pa.Table,
        row_counts: Sequence[int],
        create_part: Callable[[pa.Table], Part],
    ) -> Source:
        """Return the source of `table`, which holds `row_counts` rows of each file in turn."""
        schema = self.schema(list(true_schema(table)))
        parts, step, offset = [], piece_rows(schema), 0
        for index, row_count in enumerate(row_counts):
            rows, constants = table.slice(offset, row_count), row(self.partitions, index)
            starts = range(0, row_count, step)
            parts += [Partitioned(create_part(rows.slice(i, step)), constants) for i in starts]
            offset += row_count
        return Source(str(root), schema, parts, lambda: self.fingerprint)


def row(partitions: pa.Table, i: int) -> dict[str, pa.Scalar]:
    return {name: partitions[name][i] for name in partitions.column_names}


def data_files(root: Location, files: Sequence[fs.FileInfo]) -> list[fs.FileInfo]:
    """Return those of the files under `root` that hold a table's rows."""
    valid = (info for info in committed(root, files) if info.is_file)
    return [info for info in valid if not _NOT_DATA.search(info.path.removeprefix(root.path))]


def list_files(location: Location) -> tuple[Location, list[fs.FileInfo]]:
    """Return the data files under a folder or a glob, and the folder that holds them all."""
    root, entries = location, [location.info()]
    if not location.exists() and (wildcard := re.search(r"[*?[]", location.path)):
        root = replace(location, path=location.path[: wildcard.start()]).parent
        paths = [found.path for found in location.glob()]
        entries = location.attempt(lambda: location.filesystem.get_file_info(paths), "list")
        tagged = {posixpath.dirname(path) for path in paths if TRANSACTION.search(path)}
        beside = (info for folder in tagged for info in replace(root, path=folder).children())
        entries += [info for info in beside if info.base_name.startswith(MARKERS)]
    found = {
        info.path: info
        for entry in entries
        for info in ([entry] if entry.is_file else replace(root, path=entry.path).children(True))
        if info.is_file
    }
    files = data_files(root, [found[path] for path in sorted(found)])
    if not files and any(map(TRANSACTION.search, found)):
        raise Error(f"No write to {location} has finished. Wait for it, or write the table again.")
    if not files:
        raise Error(f"There is no table at {location}. Check the path.")
    check_unmanaged(location, (info.path for info in files))
    return root, files


def _hive_partitions(paths: list[str], text: Collection[str]) -> pa.Table:
    """Return the values in folders named like `day=2026-01-01`, for each path.

    `pyarrow.dataset.partitioning` would leave dates, decimals and 64-bit integers as text.
    """
    rows = [dict(re.findall(r"/([^/=]+)=([^/]*)(?=/)", path)) for path in paths]
    names = dict.fromkeys(name for values in rows for name in values)
    return pa.table(
        {unquote(n): _typed([values.get(n) for values in rows], unquote(n) in text) for n in names}
    )


def _typed(values: list[str | None], as_text: bool) -> pa.ChunkedArray:
    decoded = [unquote(v) if v and v != "__HIVE_DEFAULT_PARTITION__" else None for v in values]
    text = pa.chunked_array([decoded])
    typed = None if as_text else cast_to_first(text, *_PARTITION_TYPES)
    return text if typed is None or merges_values(text, typed) else typed
