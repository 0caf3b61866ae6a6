"""Paths on this machine or in a bucket, behind one type."""

import ctypes
import errno
import posixpath
import re
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa
from pyarrow import fs

from raytune_xgb.errors import Error
from raytune_xgb.files.buckets import CLOUDS, bucket_options, is_public_azure, open_bucket, redacted
from raytune_xgb.files.retry import retried

T = TypeVar("T")


@dataclass
class _Contact:
    """Shared by all locations that derive from one `locate`."""

    is_first: bool = False


@dataclass(frozen=True)
class Location:
    """A file or folder. It can be sent to a Ray task, credentials included."""

    filesystem: fs.FileSystem
    path: str
    scheme: str = ""
    account: str = ""  # what follows the container's name in an Azure URI
    options: Mapping[str, str] = field(default_factory=dict, compare=False)
    contact: _Contact = field(default_factory=_Contact, compare=False)

    def __truediv__(self, name: str) -> "Location":
        return replace(self, path=posixpath.join(self.path, name))

    def __str__(self) -> str:
        bucket, slash, rest = self.path.partition("/")
        return self.scheme + bucket + self.account + slash + rest

    __repr__ = __str__

    @property
    def uri(self) -> str:
        """For deltalake, which would take a `%` or `#` in a folder's name for part of a URL."""
        if self.account and not is_public_azure(self.account):
            return f"az://{self.path}"  # it refuses other domains; `delta_options` has the host
        return str(self) if self.scheme else Path(self.path).as_uri()

    @property
    def parent(self) -> "Location":
        return replace(self, path=posixpath.dirname(self.path))

    @contextmanager
    def discreetly(self) -> Iterator[None]:
        """Keep credentials out of the file system's errors. Azure's quote the signed URL."""
        try:
            yield
        except OSError as error:
            if (text := redacted(error, self.options)) == str(error):
                raise
            raise type(error)(text) from None

    def attempt(self, action: Callable[[], T], verb: str = "read") -> T:
        """Run `action` on this location, discreetly, and again while its failure may pass."""

        def once() -> T:
            with self.discreetly():
                return action()

        result = retried(once, f"{verb} {self}", self.contact.is_first)
        self.contact.is_first = False
        return result

    def info(self) -> fs.FileInfo:
        return self.attempt(lambda: self.filesystem.get_file_info(self.path))

    def exists(self) -> bool:
        return self.info().type != fs.FileType.NotFound

    def children(self, recursive: bool = False) -> list[fs.FileInfo]:
        selector = fs.FileSelector(self.path, allow_not_found=True, recursive=recursive)
        found = self.attempt(lambda: self.filesystem.get_file_info(selector), "list")
        return sorted(found, key=lambda info: info.path)

    def glob(self) -> list["Location"]:
        from fsspec.implementations.arrow import ArrowFSWrapper

        attempt = self.attempt

        class Insistent(ArrowFSWrapper):
            def ls(self, *args: Any, **kwargs: Any) -> Any:
                """fsspec would leave out a folder whose listing was throttled, and go on."""
                return attempt(partial(super().ls, *args, **kwargs), "list")

        # fsspec's cache of instances would keep the credentials for the life of the process.
        with self.discreetly():
            paths = Insistent(self.filesystem, skip_instance_cache=True).glob(self.path)
        return [replace(self, path=path) for path in paths]

    @contextmanager
    def open(self) -> Iterator[pa.NativeFile]:
        """Open the file once. To outlast an outage, put the whole block in `attempt`."""
        with self.discreetly(), self.filesystem.open_input_file(self.path) as stream:
            yield stream

    def read(self) -> bytes:
        def whole() -> bytes:
            with self.open() as stream:
                return stream.read()

        return self.attempt(whole)

    @contextmanager
    def replacing(self) -> Iterator[pa.NativeFile]:
        """Yield a stream, of which this file gets the whole or nothing."""
        # An upload to S3 or Google is atomic by itself, but Arrow empties an Azure blob first.
        is_atomic = self.scheme and not self.account
        draft = self if is_atomic else self.parent / f".{uuid.uuid4().hex}.part"
        is_leftover = not (is_atomic and self.exists())
        try:
            with self.discreetly():
                if not self.scheme:
                    self.filesystem.create_dir(self.parent.path)
                stream = self.filesystem.open_output_stream(draft.path, None)
                try:
                    with stream:
                        yield stream
                except OSError:
                    if "azure_storage_sas_token" in self.options:
                        # Arrow would print the signed URL on freeing the stream, so it never is.
                        ctypes.pythonapi.Py_IncRef(ctypes.py_object(stream))
                    raise
                is_leftover = not (is_atomic or self._take(draft))
        finally:
            if is_leftover:
                with suppress(OSError):
                    self.filesystem.delete_file(draft.path)

    def _take(self, draft: "Location") -> bool:
        """Give this file the content of `draft`. Return whether that is gone."""
        if not self.scheme:
            try:
                self.filesystem.move(draft.path, self.path)
                return True
            except OSError as error:
                if error.errno not in (errno.ENOSYS, errno.EOPNOTSUPP):
                    raise
        # Azure copies in one request, and a mounted bucket with no rename uploads on closing.
        self.filesystem.copy_file(draft.path, self.path)
        return False

    def write(self, content: bytes) -> None:
        def whole() -> None:
            with self.replacing() as stream:
                stream.write(content)

        try:
            self.attempt(whole, "write")
        except OSError as error:
            raise Error(
                f"Cannot write {self}: {error}. Free some space or grant access, then run the "
                "same job again: it goes on from its records."
            ) from error

    def delete(self) -> None:
        """Remove this file or folder, if it is there."""

        def remove() -> None:
            if (kind := self.info().type) == fs.FileType.Directory:
                self.filesystem.delete_dir(self.path)
            elif kind != fs.FileType.NotFound:
                self.filesystem.delete_file(self.path)

        self.attempt(remove, "remove")


def locate(where: str | Path, storage_options: Mapping[str, str] | None = None) -> Location:
    """Resolve a path or a URI."""
    # Databricks mounts Volumes at /Volumes on every node, and the rest of DBFS at /dbfs.
    text = re.sub(r"^(file:/+|dbfs:/+(?=Volumes/))", "/", str(where))
    text = re.sub(r"^dbfs:/+", "/dbfs/", text)
    scheme, is_uri, rest = text.partition("://")
    if not is_uri:
        return Location(fs.LocalFileSystem(), str(Path(text).expanduser().absolute()))
    if (cloud := CLOUDS.get(scheme)) is None:
        raise Error(f"{scheme}:// cannot be read. Use a path, dbfs:/, s3://, abfss:// or gs://.")
    if re.search(r"^[^/]*:.*@|\?[^/]*=", rest):
        raise Error(f"This {scheme}:// URI holds credentials. Move them to `storage_options`.")
    authority, slash, path = rest.rstrip("/").partition("/")
    bucket, at, account = authority.partition("@")
    options = bucket_options(cloud, account, storage_options or {})
    try:
        filesystem = open_bucket(cloud, bucket, account, options)
    except (OSError, ValueError, pa.ArrowException) as error:
        raise Error(
            f"Cannot open {text}: {redacted(error, options)}. Check it and `storage_options`."
        ) from None
    path, contact = bucket + slash + path, _Contact(is_first=True)
    return Location(filesystem, path, f"{scheme}://", at + account, options, contact)
