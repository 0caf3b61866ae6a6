"""The markers by which Databricks commits a write to a folder of Parquet or CSV files.

A write tags its files with `-tid-ID-`, and puts `_started_ID` in each folder that it touches. When
it succeeds, `_committed_ID` lists the files that it added there and those that it replaced. The
files of a failed write or task, and the replaced ones, stay until a VACUUM.
"""

import json
import posixpath
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from pyarrow import fs

from raytune_xgb.errors import Error
from raytune_xgb.files import Location

TRANSACTION = re.compile(r"-tid-([a-z0-9]+)-")
MARKERS = ("_started_", "_committed_")


def committed(root: Location, files: Sequence[fs.FileInfo]) -> list[fs.FileInfo]:
    """Return those of `files` that Databricks would read, going by the markers among them."""
    paths = {info.path for info in files}
    # A cancelled write can leave its `_committed_` marker empty.
    markers = [f.path for f in files if f.base_name.startswith("_committed_") and f.size]
    with ThreadPoolExecutor(32) as threads:
        changes = list(threads.map(lambda path: _changes(replace(root, path=path)), markers))
    added = {marker: new for marker, (new, _) in zip(markers, changes, strict=True)}
    removed = {path for _, old in changes for path in old}

    def is_committed(info: fs.FileInfo) -> bool:
        if not (tag := TRANSACTION.search(info.base_name)):
            return True
        started, marker = (f"{posixpath.dirname(info.path)}/{kind}{tag[1]}" for kind in MARKERS)
        return info.path in added[marker] if marker in added else started not in paths

    return [info for info in files if info.path not in removed and is_committed(info)]


def _changes(marker: Location) -> list[set[str]]:
    """Return the paths that a write added, and those that it removed."""
    try:
        names = json.loads(marker.read())
        return [{(marker.parent / n).path for n in names[kind]} for kind in ("added", "removed")]
    except (ValueError, LookupError, TypeError):
        raise Error(
            f"{marker} should list the files of a Databricks write, but is damaged. Write the "
            "table again."
        ) from None
