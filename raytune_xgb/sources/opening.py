"""Telling what kind of table the user means."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from pyarrow import fs

from raytune_xgb.errors import Error
from raytune_xgb.files import locate
from raytune_xgb.job.filters import Where
from raytune_xgb.sources.arrays import from_array
from raytune_xgb.sources.frames import open_frame
from raytune_xgb.sources.listing import list_files
from raytune_xgb.sources.parquet import open_parquet
from raytune_xgb.sources.source import Source, TypeHints
from raytune_xgb.sources.spark import is_spark_table, open_spark
from raytune_xgb.sources.table_formats import is_delta

_EXTENSIONS = {
    "CSV": r"(csv|tsv|txt)(\.gz)?|zip",
    "Feather": "feather|ftr|arrow|ipc",
    "ORC": "orc",
    "JSON Lines": r"(json|jsonl|ndjson)(\.(gz|bz2|zst))?",
}
_UNSUPPORTED_EXTENSIONS = {
    "a spreadsheet": "xls[xmb]?|ods",
    "Avro": "avro",
    "a pickle": "pkl|pickle",
    "HDF5": "h5|hdf5?",
    "a file of SAS, SPSS, Stata or R": "sas7bdat|sav|dta|rds|rdata",
    "compressed with neither gzip nor ZIP": r"(csv|tsv|txt)\.(bz2|xz|zst|lz4)|7z|tar|tar\.gz|tgz",
}
_NO_HINTS = TypeHints()


def open_source(
    data: Any,
    where: Where = (),
    version: int | None = None,
    storage_options: Mapping[str, str] | None = None,
    hints: TypeHints = _NO_HINTS,
    staging: str | None = None,
) -> Source:
    """Read a table's metadata. `where` only prunes partitions; the rows are filtered later.

    `hints` apply to a CSV table. A Spark table is copied to the folder `staging`.
    """
    if is_spark_table(data):
        return open_spark(data, where, version, staging)
    if isinstance(data, str | Path):
        try:
            return _open_path(str(data), where, version, storage_options or {}, hints)
        except OSError as error:
            raise Error(
                f"Cannot read {data}: {str(error).rstrip('.')}. Check the path and the access to "
                "it, which for a bucket is set by `storage_options`."
            ) from None
    if type(data).__module__.startswith("ray.data"):
        from raytune_xgb.sources.dataset import open_dataset

        return open_dataset(data)
    return open_frame(from_array(data) if isinstance(data, np.ndarray) else data)


def _open_path(
    path: str,
    where: Where,
    version: int | None,
    storage_options: Mapping[str, str],
    hints: TypeHints,
) -> Source:
    before, _, table = path.rpartition("#")
    if before:
        profile = locate(before, storage_options)
        if before.endswith(".share") or profile.info().is_file:
            from raytune_xgb.sources.sharing import open_shared

            return open_shared(profile, table, where, version)
    location = locate(path, storage_options)
    info = location.info()
    if info.type == fs.FileType.Directory and is_delta(location):
        from raytune_xgb.sources.delta import open_delta

        return open_delta(location, where, version, storage_options)
    root, files = (location, [info]) if info.is_file else list_files(location)
    formats = {_get_format(file.base_name): file.base_name for file in files}
    if len(formats) > 1:
        first, second, *_ = (formats[name] for name in sorted(formats))
        raise Error(
            f"{location} holds both {first} and {second}. Choose one kind "
            "with a glob, such as folder/*.csv or folder/**/*.parquet."
        )
    (file_format,) = formats
    if file_format == "Parquet":
        source = open_parquet(root, files, where)
    elif file_format == "CSV":
        from raytune_xgb.sources.csv import open_csv

        source = open_csv(root, files, where, hints)
    elif file_format in _EXTENSIONS:
        from raytune_xgb.sources.arrow_files import open_arrow_files

        source = open_arrow_files(root, files, where, file_format)
    else:
        raise Error(
            f"{location} is {file_format}, which cannot be read. Load it with pandas and pass the "
            f"table, or convert it to Parquet or {', '.join(_EXTENSIONS)}."
        )
    return replace(source, name=str(location))


def _get_format(name: str) -> str:
    """Return a file's format by its extension. Spark's Parquet files may have any."""
    patterns = (_EXTENSIONS | _UNSUPPORTED_EXTENSIONS).items()
    return next((f for f, ends in patterns if re.search(rf"(?i)\.({ends})$", name)), "Parquet")
