"""Delta Sharing tables. The server's reply becomes a Delta log, and is then read like any other."""

import hashlib
import json
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from deltalake import DeltaTable
from deltalake.exceptions import DeltaError

from raytune_xgb.errors import Error
from raytune_xgb.files import Location
from raytune_xgb.job.filters import Where
from raytune_xgb.sources.delta import open_log
from raytune_xgb.sources.sharing_client import SharedFile, SharedTable, Snapshot, download
from raytune_xgb.sources.sharing_hints import predicate_hints
from raytune_xgb.sources.sharing_profile import Profile
from raytune_xgb.sources.source import Source


def open_shared(profile: Location, name: str, where: Where, version: int | None) -> Source:
    if name.count(".") < 2:
        raise Error(f"A shared table is named like {profile}#share.schema.table, not #{name}.")
    table = SharedTable(Profile.read(profile), name)
    # Only a table that is shared with its history can be asked for a version, even its latest.
    snapshot = table.snapshot()
    if version not in (None, snapshot.version):
        snapshot = table.snapshot(version)
    # Hints are only for renewing URLs. A server heeds them as it likes, which would make the
    # fingerprint depend on the server's version.
    hints = predicate_hints(where, snapshot.metadata)
    table = replace(table, hints=hints, refresh_token=snapshot.refresh_token)
    files = {
        _alias(id): SharedFile(table, snapshot.version, id, add["size"], add["path"])
        for id, add in snapshot.files.items()
    }
    with tempfile.TemporaryDirectory(prefix="raytune-xgb-") as folder:
        _write_log(Path(folder), snapshot, table)
        try:
            source = open_log(DeltaTable(folder), name, where, files.__getitem__)
        except DeltaError as error:
            raise Error(f"Cannot read {name}: {error}. Pass it as a Spark DataFrame.") from None
    # The provider can change which partitions are shared, within one version.
    identity = _alias(f"{snapshot.metadata['id']}@{snapshot.version} {sorted(files)}")
    return replace(source, fingerprint=lambda: identity, version=snapshot.version)


def _write_log(folder: Path, snapshot: Snapshot, table: SharedTable) -> None:
    """Write a log of one commit, with the deletion vectors beside it and no signed URL in it."""
    adds = [
        {"modificationTime": 0, "dataChange": True, **add, "path": _alias(id)}
        for id, add in snapshot.files.items()
    ]
    vectors = [add["deletionVector"] for add in adds if add.get("deletionVector")]
    vectors = [vector for vector in vectors if vector["storageType"] == "p"]

    def keep(url: str) -> tuple[str, str]:
        file = folder / _alias(url)
        file.write_bytes(download(table.profile, url, f"a deletion vector of {table.name}"))
        return url, file.as_uri()

    with ThreadPoolExecutor(32) as threads:
        kept = dict(threads.map(keep, {vector["pathOrInlineDv"] for vector in vectors}))
    for vector in vectors:
        vector["pathOrInlineDv"] = kept[vector["pathOrInlineDv"]]
    metadata = {"configuration": {}, **snapshot.metadata}
    metadata["format"] = {"provider": "parquet", "options": {}}
    actions = [{"protocol": snapshot.protocol}, {"metaData": metadata}, *({"add": a} for a in adds)]
    (folder / "_delta_log").mkdir()
    (folder / "_delta_log" / f"{0:020}.json").write_text("\n".join(map(json.dumps, actions)))


def _alias(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
