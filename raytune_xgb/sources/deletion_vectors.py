"""The rows that a Delta table's files hold, but that have been deleted."""

import json
import re
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
from deltalake import DeltaTable

from raytune_xgb.files import Location, locate
from raytune_xgb.sources.parquet import pack

# deltalake gives no deletion vectors of a table with these features, which do not affect them.
_IN_THE_WAY = re.compile("typeWidening|variantShredding")
_COMMIT = re.compile(r"_delta_log/(\d{20})\.(checkpoint\..*|json)")
_OTHER_NEEDED = re.compile(r"_delta_log/_sidecars/[^.].*|(.*/)?deletion_vector_[^/]*\.bin")


def deleted_rows(table: DeltaTable, root: Location) -> dict[str, dict[str, bytes]]:
    """Return packed masks of the deleted rows, by file name and then by the file's whole URI."""
    features = [str(feature) for feature in table.protocol().reader_features or ()]
    if "deletionVectors" not in features:
        return {}
    kept = [feature for feature in features if not _IN_THE_WAY.match(feature)]
    deleted: dict[str, dict[str, bytes]] = {}
    with nullcontext(table) if kept == features else _copy(root, table.version(), kept) as readable:
        for batch in pa.RecordBatchReader.from_stream(readable.deletion_vectors()):
            for path, live in zip(batch["filepath"], batch["selection_vector"], strict=True):
                uri = unquote(path.as_py())
                mask = pack(~live.values.to_numpy(zero_copy_only=False))
                deleted.setdefault(uri.rpartition("/")[2], {})[uri] = mask
    return deleted


@contextmanager
def _copy(root: Location, version: int, features: list[str]) -> Iterator[DeltaTable]:
    """Yield a local copy of a table's log and deletion vectors, which has only `features`."""
    names = [info.path[len(root.path) :].lstrip("/") for info in root.children(recursive=True)]
    commits = {n: int(m[1]) for n in names if (m := _COMMIT.fullmatch(n)) and int(m[1]) <= version}
    first = max((number for name, number in commits.items() if "checkpoint" in name), default=0)
    needed = [n for n in names if commits.get(n, -1) >= first or _OTHER_NEEDED.fullmatch(n)]
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7}
    commit = {"protocol": protocol | {"readerFeatures": features, "writerFeatures": features}}
    with tempfile.TemporaryDirectory(prefix="raytune-xgb-") as folder:
        with ThreadPoolExecutor(16) as threads:
            list(threads.map(lambda n: (locate(folder) / n).write((root / n).read()), needed))
        Path(folder, "_delta_log", f"{version + 1:020}.json").write_text(json.dumps(commit))
        yield DeltaTable(folder)
