"""A folder's contents as MLflow's parameters, metrics and tags.

Every timestamp comes from the folder. An entry that is sent twice is then the same entry, which
the server keeps once.
"""

import json
import math
import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from mlflow.entities import Metric, Param, RunTag

from raytune_xgb.runs.records import Manifest, RunSummary, TrialRecord, last_active
from raytune_xgb.runs.result import Result

_CURVE_POINTS = 100  # each is a row in the server's database
_LONGEST_KEY = 200
_LONGEST_VALUE = 5000


@dataclass(frozen=True)
class Entries:
    metrics: list[Metric] = field(default_factory=list)
    params: list[Param] = field(default_factory=list)
    tags: list[RunTag] = field(default_factory=list)


def of_job(manifest: Manifest) -> Entries:
    """Only what no later attempt can change, since MLflow's parameters cannot."""
    values = {
        name: value
        for name, value in (manifest.settings | manifest.inferred | manifest.written).items()
        if name not in ("params", "trials") and value not in (None, [], {})
    }
    # A run of format 1 has logged its ranges as they are stored.
    space = (
        manifest.space if manifest.format == 1 else {n: str(d) for n, d in manifest.domains.items()}
    )
    params = manifest.params | space | manifest.written.get("params", {})
    values |= {f"params.{name}": value for name, value in params.items()}
    for name, table in manifest.tables.items():
        values[name] = table.name
        if table.version is not None:
            values[f"{name}.version"] = table.version
    return Entries(params=_texts(Param, values))


def of_trial(record: TrialRecord, manifest: Manifest) -> Entries:
    outcome, when = record.outcome, record.finished
    cost = {"rows": record.rows, "best_rounds": outcome.best_rounds, "seconds": outcome.seconds}
    metrics = _metrics("", outcome.scores, when) + _metrics("fit/", cost, when)
    for fold, scores in enumerate(outcome.fold_scores, 1):
        metrics += _metrics(f"fold_{fold}/", scores, when)
    for name, curve in outcome.curves.items():
        for step in curve_rounds(len(curve), outcome.best_rounds):
            metrics += _metrics("curve/", {name: curve[step - 1]}, when, step)
    tags = {
        "trial": record.config.trial,
        "rung": record.rung,
        "state": outcome.state,
        "stopped_by": outcome.stopped_by,
        "placement": record.placement,
        "grown_from": record.config.parent,
        "error": outcome.error,
        "data_version": manifest.tables["data"].version,
    }
    params = _texts(Param, manifest.params | record.config.params)
    return Entries(metrics, params, _texts(RunTag, tags))


def of_result(result: Result, summary: RunSummary) -> Entries:
    """A longer search replaces these: its metrics have a later step, and tags can change."""
    when, step = last_active(result.manifest, result.records), len(result.records)
    size = {"rows": summary.rows, "rounds": summary.rounds}
    metrics = _metrics("", result.scores, when, step) + _metrics("model/", size, when, step)
    metrics += _metrics("test/", summary.test_scores or {}, when, step)
    best = {"trial": summary.winner} | (result.winner.config.params if result.winner else {})
    tags = {f"best.{name}": v for name, v in best.items()} | {"notes": "\n".join(result.notes)}
    return Entries(metrics, tags=_texts(RunTag, tags | provenance(result)))


def provenance(result: Result) -> dict[str, str]:
    """Return tags for a model's table and scores. Unity Catalog allows no dot or dash in a key."""
    table = result.manifest.tables["data"]
    tags = {"data": table.name} | (
        {} if table.version is None else {"data_version": str(table.version)}
    )
    for kind, scores in {"validation": result.scores, "test": result.test_scores or {}}.items():
        tags |= {re.sub(r"\W", "_", key(f"{kind}_{n}")): f"{v:.6g}" for n, v in scores.items()}
    return tags


def curve_rounds(rounds: int, best: int) -> list[int]:
    """Return evenly spaced rounds, counted from 1, with the best and the last among them."""
    stride = math.ceil(rounds / _CURVE_POINTS)
    return [n for n in range(1, rounds + 1) if (n - 1) % stride == 0 or n in (best, rounds)]


def key(name: str) -> str:
    """Return a name that MLflow accepts. Names that differ in what it refuses stay different."""
    readable = name.replace("@", "_at_")
    allowed = re.sub(r"^\.|[^\w.\- ]", "_", readable)[:_LONGEST_KEY]
    return allowed if allowed == readable else f"{allowed}_{zlib.crc32(name.encode()):08x}"


def _metrics(group: str, values: Mapping[str, float], when: float, step: int = 0) -> list[Metric]:
    return [Metric(group + key(name), v, int(when * 1000), step) for name, v in values.items()]


def _texts(kind: Any, values: Mapping[str, Any]) -> list[Any]:
    return [
        kind(key(name), (value if isinstance(value, str) else json.dumps(value))[:_LONGEST_VALUE])
        for name, value in values.items()
        if value is not None
    ]
