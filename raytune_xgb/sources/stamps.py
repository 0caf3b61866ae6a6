"""Noticing that a Parquet file was rewritten after its table was opened."""

import zlib
from dataclasses import dataclass

import pyarrow as pa

from raytune_xgb.errors import Error
from raytune_xgb.files import Location

# The headers by which S3, Azure and Google tell an object's versions apart.
_VERSION_HEADERS = ("etag", "generation", "last-modified")


@dataclass(frozen=True)
class Stamp:
    """What tells one version of a file from another, without reading its rows.

    The footer is not enough: it holds counts, sizes and extremes, which the same values in
    another order leave as they were. Nor is the time, which a copy can keep.
    """

    size: int
    content: str  # a checksum of the footer, or a bucket's version headers
    modified: int | None = None


def stamp_of(file: Location, stream: pa.NativeFile, timed: bool) -> Stamp:
    """Return the stamp of an open file. A bucket sent all of it when the file was opened."""
    size = stream.size()
    if file.scheme:
        headers = {name.lower(): value for name, value in stream.metadata().items()}
        return Stamp(size, repr([headers.get(name) for name in _VERSION_HEADERS]))
    # A Parquet file ends with its footer, the footer's length, and four letters.
    length = int.from_bytes(stream.read_at(4, max(size - 8, 0)), "little") + 8
    footer = stream.read_at(length, size - length) if length <= size else b""
    return Stamp(size, str(zlib.crc32(footer)), file.info().mtime_ns if timed else None)


def check_unchanged(file: Location, stream: pa.NativeFile, opened: Stamp) -> None:
    if stamp_of(file, stream, timed=opened.modified is not None) != opened:
        raise Error(
            f"{file} was rewritten while its table was being read. Start again once nothing "
            "writes to it, or use a copy or a Delta table, which is read at one version."
        )
