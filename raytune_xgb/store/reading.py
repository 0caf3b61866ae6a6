"""What the first read of a job's tables found, and the file that spares a resumed run that read.

The file is JSON. Besides counts, it holds bin edges, categories, classes, the folds' boundaries,
and the target's extremes and quantile sketch.
"""

import hashlib
import json
from base64 import b64decode, b64encode
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from raytune_xgb.columns import Feature
from raytune_xgb.files import Location
from raytune_xgb.job import Job
from raytune_xgb.sources.source import Source
from raytune_xgb.store.encoding import Column
from raytune_xgb.store.piece_profile import Labels
from raytune_xgb.store.roles import MOST_CLASSES, Roles
from raytune_xgb.store.scanning import Scan, open_scan
from raytune_xgb.store.splits import Fold, Split
from raytune_xgb.store.target_sketch import TargetSketch

FORMAT = 2
# The settings that the read depends on, besides `validation`.
_SETTINGS = (
    *("target", "weight", "offset", "features", "drop", "categorical", "monotone"),
    *("where", "sample", "seed", "max_bin", "max_categories"),
)

Json = dict[str, Any]


@dataclass(frozen=True)
class Reading:
    """What the read found. None of it depends on the objective."""

    roles: Roles
    schema: pa.Schema  # of `data`
    columns: tuple[Column, ...]
    present: np.ndarray  # each column's share of cells with a value
    axis_split: Split | None  # by time or by group. Any other split depends on the classes
    scans: list[Scan]  # `data`, then the validation's tables
    test: Scan | None
    notes: list[str]
    tables: str  # their `tables_digest`


def tables_digest(sources: Sequence[Source]) -> str:
    """Return what changes with the tables' rows, their types or their cut into pieces."""
    return _digest([(s.fingerprint(), s.schema.names, s.schema.types, s.sizes) for s in sources])


def save_profile(file: Location, job: Job, found: Reading) -> None:
    """Write the file that `profile_tables` takes as `saved`. `job` includes what was inferred."""
    content = {
        "format": FORMAT,
        "key": _key(job, found.roles, found.tables),
        "columns": [
            asdict(c.feature) | {"edges": None if c.edges is None else _text(c.edges.tobytes())}
            for c in found.columns
        ],
        "categorical": sorted(found.roles.categorical),
        "present": found.present.tolist(),
        "axis_split": found.axis_split and asdict(found.axis_split),
        "scans": [_dump_scan(scan, found.roles) for scan in [*found.scans, found.test] if scan],
        "notes": found.notes,
    }
    file.write(json.dumps(content, separators=(",", ":")).encode())


def restore_profile(
    file: Location, job: Job, roles: Roles, sources: Sequence[Source], has_test: bool
) -> Reading | None:
    """Return the saved reading, or None unless the file is whole and is of this very read."""
    try:
        content = json.loads(file.read()) if file.exists() else {}
    except ValueError:
        return None
    tables = tables_digest(sources)
    if (content.get("format"), content.get("key")) != (FORMAT, _key(job, roles, tables)):
        return None
    columns = tuple(map(_load_column, content["columns"]))
    names = tuple(dict.fromkeys(column.feature.name for column in columns))
    roles = replace(roles, features=names, categorical=frozenset(content["categorical"]))
    schema, split = sources[0].schema, content["axis_split"]
    if split:
        folds = tuple(Fold(**_with_tuples(fold)) for fold in split["folds"])
        split = replace(Split(**_with_tuples(split)), folds=folds)
    scans = [
        _load_scan(open_scan(job, source, schema, roles, number), saved)
        for number, (source, saved) in enumerate(zip(sources, content["scans"], strict=True))
    ]
    test, present = scans.pop() if has_test else None, np.array(content["present"])
    return Reading(roles, schema, columns, present, split, scans, test, content["notes"], tables)


def _key(job: Job, roles: Roles, tables: str) -> str:
    validation = job.validation and job.validation.model_dump(
        mode="json", exclude={"data", "splits"}
    )
    return _digest([tables, roles.untyped, validation, *(getattr(job, n) for n in _SETTINGS)])


def _dump_scan(scan: Scan, roles: Roles) -> Json:
    counts = scan.total.counts
    if counts and len(counts) > 2 and roles.most_counted < MOST_CLASSES:
        counts = None  # they are amounts, not classes
    sketch = [scan.total.sketch.values.tolist(), scan.total.sketch.weights.tolist()]
    classes = list(counts or ())
    batch = pa.record_batch([pa.array(classes)], ["classes"])
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), batch.schema) as writer:
        writer.write(batch)
    return {
        "total": vars(scan.total) | {"counts": None, "sketch": sketch},
        "classes": None if counts is None else _text(sink.getvalue()),
        "class_rows": [[(each.counts or {}).get(c, 0) for each in scan.labels] for c in classes],
        "rows": [each.rows for each in scan.labels],
        "is_sampled": any(selection.quota is not None for selection in scan.selections),
    }


def _load_scan(scan: Scan, saved: Json) -> Scan:
    labels, sketch = [Labels(rows) for rows in saved["rows"]], saved["total"]["sketch"]
    total = Labels(**saved["total"] | {"sketch": TargetSketch(*map(np.array, sketch))})
    if saved["classes"]:
        classes = pa.ipc.open_stream(b64decode(saved["classes"])).read_all()[0].to_pylist()
        by_class = dict(zip(classes, saved["class_rows"], strict=True))
        labels = [
            replace(each, counts=Counter({c: rows[i] for c, rows in by_class.items() if rows[i]}))
            for i, each in enumerate(labels)
        ]
        total = replace(total, counts=Counter({c: sum(rows) for c, rows in by_class.items()}))
    selections = scan.selections
    if saved["is_sampled"]:
        selections = [replace(s, quota=n) for s, n in zip(selections, saved["rows"], strict=True)]
    return replace(scan, selections=selections, labels=labels, restored=total)


def _load_column(saved: Json) -> Column:
    edges = saved.pop("edges")
    values = None if edges is None else np.frombuffer(b64decode(edges), np.float32)
    return Column(Feature(**_with_tuples(saved)), values)


def _with_tuples(saved: Json) -> Json:
    return {name: tuple(v) if isinstance(v, list) else v for name, v in saved.items()}


def _text(content: Any) -> str:
    return b64encode(content).decode()


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, default=str, sort_keys=True).encode()).hexdigest()
