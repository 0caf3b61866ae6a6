"""The Delta Sharing REST protocol. No message holds a token or a signed URL."""

import io
import json
import re
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any
from urllib.parse import quote

import pyarrow as pa
import requests

from raytune_xgb.errors import Error
from raytune_xgb.sources.delta import READER_FEATURES
from raytune_xgb.sources.sharing_profile import Profile, host

_CAPABILITIES = (
    "responseformat=delta,parquet;includeendstreamaction=true;"
    f"readerfeatures={','.join(sorted(READER_FEATURES)).lower()}"
)
_EXPIRED = (400, 401, 403)  # the stores differ in how they say it

Json = dict[str, Any]


class _Refused(Error):
    """The server answered, but not with a table."""


@dataclass(frozen=True)
class Snapshot:
    """One version of a table, as the actions of a Delta log with signed URLs for paths."""

    version: int
    protocol: Json
    metadata: Json
    files: dict[str, Json] = field(repr=False)  # by id
    refresh_token: str | None = field(repr=False)  # asks for this version's URLs again


@dataclass(frozen=True)
class SharedTable:
    profile: Profile
    name: str  # share.schema.table
    hints: str | None = None  # `jsonPredicateHints`
    refresh_token: str | None = field(default=None, repr=False, compare=False)

    def snapshot(self, version: int | None = None) -> Snapshot:
        """List the files of `version`, or else of the refresh token's, or else of the latest."""
        head: Json = {}
        files: dict[str, Json] = {}
        # With `maxFiles`, the reference server would refuse deletion vectors and column mapping.
        query = _given(version=version, jsonPredicateHints=self.hints)
        # It takes these only for the first page of a query with no version.
        extra = _given(includeRefreshToken=True, refreshToken=self.refresh_token)
        extra, refresh_token = extra if version is None else {}, None
        while True:
            served, page = self._query(query | extra)
            version = served if version is None else version
            head = head or page
            files |= {file["id"]: _as_add(file) for file in page["files"]}
            ending = page.get("endStreamAction", {})
            refresh_token = ending.get("refreshToken") or refresh_token
            if not ending.get("nextPageToken"):
                break
            extra = {"pageToken": ending["nextPageToken"]}
        plain = {"minReaderVersion": 1, "minWriterVersion": 2}
        protocol, metadata = head["protocol"].get("deltaProtocol", plain), head["metaData"]
        metadata = metadata.get("deltaMetadata", metadata)
        return Snapshot(version, protocol, metadata, files, refresh_token)

    def _query(self, query: Json) -> tuple[int, Json]:
        share, schema, table = (quote(name, safe="") for name in self.name.rsplit(".", 2))
        url = f"{self.profile.endpoint}/shares/{share}/schemas/{schema}/tables/{table}/query"
        headers = {"delta-sharing-capabilities": _CAPABILITIES}
        # As `auth`, the credentials are not replaced by those in ~/.netrc.
        auth = self.profile.authorize
        reply = self.profile.send("POST", url, json=query, headers=headers, auth=auth)

        def failure(cause: str) -> Error:
            sent = (reply.history or [reply])[0].request.headers["Authorization"].partition(" ")[2]
            cause = re.sub(r"\?\S+", "?...", cause.replace(sent, "<token>"))
            remedy = "Check its name, and that the profile has not expired."
            if "version" in query:
                remedy = (
                    f"This run began with version {query['version']}: ask the provider to share "
                    "the table with its history, or start anew with another `out`."
                )
            return _Refused(f"Cannot read {self.name} from {host(url)}: {cause:.300}. {remedy}")

        if not reply.ok:
            raise failure(f"HTTP {reply.status_code} {' '.join(reply.text.split())}")
        try:
            lines = [json.loads(line) for line in reply.content.splitlines() if line.strip()]
            page = {kind: action for line in lines for kind, action in line.items()}
            version = int(reply.headers["delta-table-version"])
        except (ValueError, KeyError, AttributeError):
            raise failure("the reply is not a table's list of files") from None
        if message := page.get("endStreamAction", {}).get("errorMessage"):
            raise failure(message)
        if "pageToken" not in query and not page.keys() >= {"protocol", "metaData"}:
            raise failure("the reply has no schema")
        promised = reply.headers.get("delta-sharing-capabilities", "").lower()
        if "includeendstreamaction=true" in promised and "endStreamAction" not in page:
            raise failure("the list of files was cut short")
        return version, page | {"files": [line["file"] for line in lines if "file" in line]}


@dataclass(frozen=True)
class SharedFile:
    table: SharedTable
    version: int
    id: str
    size: int
    url: str = field(repr=False)

    def __str__(self) -> str:
        return f"file {self.id} of {self.table.name}"

    def open(self) -> pa.NativeFile:
        return pa.PythonFile(_RangeReader(self), mode="r")

    def fetch(self, start: int, stop: int, session: requests.Session) -> bytes:
        renewed = _renewed_urls(self.table, self.version)
        url, span = renewed.urls.get(self.id, self.url), {"Range": f"bytes={start}-{stop - 1}"}
        get = partial(self.table.profile.send, "GET", session=session, headers=span)
        reply = get(url)
        if reply.status_code in _EXPIRED:
            reply = get(renewed.instead_of(url, self))
        content = _content(reply, str(self))
        return content if reply.status_code == 206 else content[start:stop]


def download(profile: Profile, url: str, name: str) -> bytes:
    return _content(profile.send("GET", url), name)


class _Renewed:
    """The latest URLs of one version's files."""

    def __init__(self) -> None:
        self.urls: dict[str, str] = {}
        self._refresh_token: str | None = None
        self._lock = threading.Lock()

    def instead_of(self, expired: str, file: SharedFile) -> str:
        with self._lock:
            if self.urls.get(file.id, expired) == expired:
                snapshot = self._snapshot_with(file)
                self._refresh_token = snapshot.refresh_token
                self.urls |= {name: add["path"] for name, add in snapshot.files.items()}
            return self.urls.get(file.id, expired)

    def _snapshot_with(self, file: SharedFile) -> Snapshot:
        token = self._refresh_token or file.table.refresh_token
        with suppress(_Refused):  # the refresh token expires too
            if file.id in (snapshot := replace(file.table, refresh_token=token).snapshot()).files:
                return snapshot
        plain = replace(file.table, hints=None, refresh_token=None)
        if file.id in (snapshot := plain.snapshot()).files:
            return snapshot
        # Only a table that is shared with its history can be asked for a version.
        return plain.snapshot(file.version)


@lru_cache(maxsize=64)
def _renewed_urls(table: SharedTable, version: int) -> _Renewed:
    """The server can only renew all URLs at once, so a worker's tasks share the answer."""
    return _Renewed()


class _RangeReader(io.RawIOBase):
    def __init__(self, file: SharedFile) -> None:
        self._file, self._position, self._session = file, 0, requests.Session()

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        start = self._position
        self._position = self._file.size if size < 0 else min(start + size, self._file.size)
        if self._position <= start:
            return b""
        return self._file.fetch(start, self._position, self._session)

    def close(self) -> None:
        self._session.close()
        super().close()


def _as_add(file: Mapping[str, Any]) -> Json:
    if "deltaSingleAction" in file:
        return file["deltaSingleAction"]["add"]
    return {"path": file["url"], "size": file["size"], "partitionValues": file["partitionValues"]}


def _given(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def _content(reply: requests.Response, name: str) -> bytes:
    if not reply.ok:
        raise Error(
            f"{host(reply.url)} answers HTTP {reply.status_code} for {name}. Ask the provider "
            "whether the file was vacuumed, or a firewall keeps this cluster from their storage."
        )
    return reply.content
