"""Feather, ORC and JSON Lines files, which the driver reads once with Arrow."""

from dataclasses import replace
from functools import partial

import pyarrow as pa
import pyarrow.dataset as ds
from pyarrow import fs, json

from raytune_xgb.errors import Error
from raytune_xgb.files import Location
from raytune_xgb.job.filters import Where
from raytune_xgb.sources.frames import Rows, map_to_disk, true_schema
from raytune_xgb.sources.listing import Listing
from raytune_xgb.sources.pandas_columns import (
    INDEX_NAME,
    UNNAMED_LEVEL,
    find_time_index,
    format_periods,
)
from raytune_xgb.sources.source import Piece, Source, unify


def open_arrow_files(
    root: Location, files: list[fs.FileInfo], where: Where, file_format: str
) -> Source:
    """Open `files`, whose `file_format` is "Feather", "ORC" or "JSON Lines"."""
    chosen = Listing.of(root, files, where)
    tables = []
    for file in chosen.files:
        try:
            tables.append(file.attempt(partial(_read_file, file, file_format)))
        except (pa.ArrowException, OSError) as error:
            raise Error(
                f"Cannot read {file} as {file_format}: {str(error).rstrip('.'):.300}. Restore it, "
                "or give it the extension of its format."
            ) from None
    schema = unify(zip(map(str, chosen.files), map(true_schema, tables), strict=True))
    index = {level: INDEX_NAME} if (level := find_time_index(schema)) else {}
    names = [name for name in schema.names if name in index or not UNNAMED_LEVEL.match(name)]
    table = Piece(tuple(map(Rows, tables)), schema).read(names).rename_columns(index)
    source = chosen.create_source(root, table, list(map(len, tables)), Rows)
    return replace(source, index_columns=tuple(index.values()))


def _read_file(file: Location, file_format: str) -> pa.Table:
    if file_format == "JSON Lines":  # a streaming reader would take the types of the first block
        with file.filesystem.open_input_stream(file.path) as stream:
            return map_to_disk(json.read_json(stream).to_reader())
    dataset = ds.dataset(file.path, format=file_format.lower(), filesystem=file.filesystem)
    return format_periods(map_to_disk(dataset.scanner().to_reader()))
