"""Rejecting files that belong to a table format, whose log may have superseded them."""

import posixpath
import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

from raytune_xgb.errors import Error
from raytune_xgb.files import Location

_MARKER_DIRECTORIES = {".hoodie": "Hudi table", "_spark_metadata": "Spark streaming sink"}


def is_delta(directory: Location) -> bool:
    return (directory / "_delta_log").exists()


def check_unmanaged(location: Location, paths: Iterable[str]) -> None:
    """Raise an `Error` if any of `paths`, the files under `location`, is in such a table."""
    directories = {re.sub(r"(/[^/]*=[^/]*)*/[^/]*$", "", path) for path in paths}
    # Delta puts its files in its own directory, in partitions, or under two random characters.
    for path in sorted(directories | {re.sub(r"/\w\w$", "", each) for each in directories}):
        if is_delta(table := replace(location, path=path)):
            raise Error(
                f"{location} takes files from the Delta table {table}, which hold deleted rows "
                "too. Pass that table's folder, and choose rows with `where`."
            )
    ancestors = {
        path[:i] for path in directories for i, c in enumerate(f"{path}/") if i and c == "/"
    }
    candidates = [replace(location, path=path) for path in sorted(ancestors)]
    with ThreadPoolExecutor(32) as threads:
        for description in filter(None, threads.map(_describe_table, candidates)):
            raise Error(
                f"{location} takes files from the {description}, which can hold replaced or "
                "uncommitted rows. Read it with Spark, and pass the DataFrame or the table's name."
            )


def _describe_table(directory: Location) -> str | None:
    """Return the format and the path of the table whose data is under `directory`, if any."""
    with suppress(OSError, Error):  # access to a table does not imply access to its ancestors
        for marker, table_format in _MARKER_DIRECTORIES.items():
            if (directory / marker).exists():
                return f"{table_format} {directory}"
        if posixpath.basename(directory.path) in ("data", "metadata"):
            log = (directory.parent / "metadata").children()
            if any(re.search(r"\.metadata\.json(\.gz)?$", info.path) for info in log):
                return f"Iceberg table {directory.parent}"
    return None
