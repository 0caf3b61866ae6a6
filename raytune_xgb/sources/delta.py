"""Delta tables, read file by file so that the work spreads over the cluster."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache
from urllib.parse import unquote

import pyarrow as pa
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError

from raytune_xgb.errors import Error, listing
from raytune_xgb.files import Location, locate
from raytune_xgb.files.buckets import delta_options, redacted
from raytune_xgb.files.retry import retried
from raytune_xgb.job.filters import Where
from raytune_xgb.sources.deletion_vectors import deleted_rows
from raytune_xgb.sources.listing import Partitioned, row
from raytune_xgb.sources.parquet import File, read_footers, split_file
from raytune_xgb.sources.source import Source, piece_rows, unify
from raytune_xgb.sources.where import match_partitions

READER_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",  # a piece casts each file's columns to the table's types
    "typeWidening-preview",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    # Only variant columns use these. Such a column is nested, so it is refused if it is used.
    "variantShredding",
    "variantShredding-preview",
    "variantType",
    "variantType-preview",
}
_NEEDS_SPARK = re.compile(r"(?i)catalog.?(managed|owned)|(Feature|DataType) .* is not supported")


def open_delta(
    root: Location, where: Where, version: int | None, storage_options: Mapping[str, str]
) -> Source:
    @cache
    def store(uri: str) -> Location:
        return locate(uri, storage_options)

    def find(path: str) -> Location:
        # A shallow clone lists its origin's files by URI.
        origin = re.fullmatch(r"(\w+:/+[^/]+)/(.*)", path)
        return store(origin[1]) / origin[2] if origin else root / path

    options = delta_options(str(root), storage_options)
    what = f"read the log of {root}"
    try:
        table = retried(lambda: DeltaTable(root.uri, version, options), what, is_first_contact=True)
        return retried(lambda: open_log(table, str(root), where, find, root), what)
    except Error as error:
        raise Error(redacted(error, options)) from None
    except (DeltaError, OSError) as error:
        if _NEEDS_SPARK.search(str(error).replace(root.path, "")):
            raise Error(
                f"Only Spark can read the Delta table {root}: {redacted(error, options)}. Pass its "
                "name in the catalog, or a Spark DataFrame."
            ) from None
        pinned = "" if version is None else f" at version {version}, where this run began"
        remedy = "the table and `storage_options`" if version is None else "it, or change `out`"
        raise Error(
            f"Cannot read the Delta table {root}{pinned}: {redacted(error, options)}. "
            f"Check {remedy}."
        ) from None


def open_log(
    table: DeltaTable,
    name: str,
    where: Where,
    find: Callable[[str], File],
    root: Location | None = None,
) -> Source:
    """Open the files that a log lists. `find` is given each one's path there.

    `root` is the table's folder, if that is not on this machine.
    """
    check_features(name, table.protocol().reader_features or ())
    files = pa.table(table.get_add_actions(flatten=True)).sort_by("path")
    declared = pa.schema(table.schema().to_arrow())
    schema = unify([(name, declared)])
    partitions = _partition_values(table, declared, files)
    if partitions.num_columns:
        kept = match_partitions(partitions, where)
        files, partitions = files.filter(kept), partitions.filter(kept)
    paths = [unquote(path) for path in files["path"].to_pylist()]
    deleted = deleted_rows(table, root or locate(unquote(table.table_uri)))
    mode = table.metadata().configuration.get("delta.columnMapping.mode", "none")
    footers = read_footers([find(path) for path in paths])
    # Files that are alike share one schema, and so one mapping.
    schemas = {id(footer.schema): footer.schema for footer in footers}
    mappings = {key: _stored_names(declared, stored, mode) for key, stored in schemas.items()}
    parts = []
    for i, footer in enumerate(footers):
        stored_as = mappings[id(footer.schema)]
        gone = deleted.get(paths[i].rpartition("/")[2], {})
        tail = re.sub(r"^\w+:/+", "", paths[i])
        mask = next((rows for uri, rows in gone.items() if uri.endswith(f"/{tail}")), None)
        for part in split_file(footer, piece_rows(schema), mask):
            parts.append(Partitioned(replace(part, stored_as=stored_as), row(partitions, i)))
    identity = f"{table.metadata().id}@{table.version()}"
    largest = max((footer.nbytes for footer in footers), default=0)
    return Source(name, schema, parts, lambda: identity, table.version(), largest)


def check_features(name: str, features: Iterable[object]) -> None:
    if unsupported := sorted({str(feature) for feature in features} - READER_FEATURES):
        raise Error(
            f"The Delta table {name} uses {listing(unsupported)}, which only Spark can read. "
            "Pass it as a Spark DataFrame, or remove the feature with ALTER TABLE ... DROP FEATURE."
        )


def _mapping(field: pa.Field, key: bytes) -> str | None:
    value = (field.metadata or {}).get(key)
    return value.decode() if value else None


def _partition_values(table: DeltaTable, declared: pa.Schema, files: pa.Table) -> pa.Table:
    def values(name: str) -> pa.ChunkedArray:
        physical = _mapping(declared.field(name), b"delta.columnMapping.physicalName")
        is_physical = f"partition.{physical}" in files.column_names
        return files[f"partition.{physical if is_physical else name}"]

    names = table.metadata().partition_columns if files.num_rows else []
    return pa.table({name: values(name) for name in names})


def _stored_names(declared: pa.Schema, stored: pa.Schema, mode: str) -> dict[str, str]:
    """Return the name that each column has in one file. Delta ignores letter case."""
    if mode == "id":
        names = {_mapping(field, b"PARQUET:field_id"): field.name for field in stored}
        keys = [_mapping(field, b"delta.columnMapping.id") for field in declared]
    else:
        names = {name.casefold(): name for name in stored.names}
        physical = b"delta.columnMapping.physicalName" if mode == "name" else b""
        keys = [(_mapping(field, physical) or field.name).casefold() for field in declared]
    # A column that the file lacks must not fall back on a dropped column of the same name.
    found = {
        name: names.get(key, f"\0{name}") for name, key in zip(declared.names, keys, strict=True)
    }
    return {name: other for name, other in found.items() if name != other}
