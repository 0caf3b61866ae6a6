"""Telling whether two jobs, or two tables, are the same."""

import json
from collections.abc import Mapping
from dataclasses import asdict, is_dataclass
from typing import Any

from raytune_xgb.errors import Error
from raytune_xgb.job import Job
from raytune_xgb.job.params import is_searched
from raytune_xgb.job.spans import Duration
from raytune_xgb.runs.records import FORMAT, Manifest, TableStamp

FUNCTION = "function "  # before its name, which is all that is stored of it
# These may change between one attempt and the next. Tables are compared by their fingerprints.
_FREE = {"cluster", "time_limit", "storage_options", "staging", "mlflow", "out", "data", "test"}
_FREE |= {"callbacks", "verbose"}


def search_settings(job: Job, run_format: int = FORMAT) -> dict[str, Any]:
    """Return, as JSON would give them back, the settings that decide what trials mean."""
    settings = {name: value for name, value in job if name not in _FREE}
    settings["metrics"] = [(metric.name, metric.maximize) for metric in job.metrics]
    settings["trials"] = "above 0" if job.trials else 0
    if job.validation:
        given = {name: value for name, value in job.validation if value is not None}
        for name, span in given.items():
            if isinstance(span, Duration):  # which formats 1 and 2 stored as seconds
                given[name] = span.seconds if run_format < 3 and not span.months else str(span)
        settings["validation"] = given | dict.fromkeys(given.keys() & {"data", "splits"}, "given")
    return json.loads(json.dumps(settings, default=_plain))


def written_settings(job: Job) -> dict[str, Any]:
    """Return, as their user spelled them, the settings that checking them rewrites."""
    written = {n: job.given[n] for n in ("where", "sample", "params") if job.given.get(n)}
    if isinstance(validation := job.given.get("validation"), Mapping):
        written["validation"] = {
            name: "given" if name in ("data", "splits") else value
            for name, value in validation.items()
        }
    if job.metrics:
        written["metrics"] = [metric.name for metric in job.metrics]
    if params := written.get("params"):
        # Ray Tune's domains do not print their ranges.
        written["params"] = {
            name: params[name] if isinstance(params[name], Mapping) else str(parsed)
            for name, parsed in job.params.items()
            if is_searched(parsed)
        }
    return json.loads(json.dumps(written, default=_plain))


def check_same_job(
    out: str, manifest: Manifest, job: Job, tables: Mapping[str, TableStamp]
) -> None:
    differences = [
        f"`{name}` was {json.dumps(manifest.settings[name])} and is now {json.dumps(value)}"
        for name, value in search_settings(job, manifest.format).items()
        if manifest.settings.get(name, value) != value
    ]
    for name in sorted(manifest.tables.keys() | tables.keys()):
        before, now = manifest.tables.get(name), tables.get(name)
        if not before or not now or before.fingerprint != now.fingerprint:
            same_name = before and now and _show(before) == _show(now)
            change = (
                "has other rows now"
                if same_name
                else f"was {_show(before)} and is now {_show(now)}"
            )
            differences.append(f"`{name}` {change}")
    if differences:
        raise Error(
            f"{out} holds another job: {'; '.join(differences)}. Nothing was changed. Choose a new "
            "`out`, which may contain {version}, and pass this one as `warm_start` to build on it."
        )


def check_held_out(job: Job, tables: Mapping[str, TableStamp]) -> None:
    """Refuse a table that would be scored as unseen though its rows are trained on, or choose."""
    names = [name for name in tables if name.startswith("validation")]
    has_splits = bool(job.validation and job.validation.splits)
    pairs = (
        [*zip(names[1::2], names[::2], strict=True)] if has_splits else [(n, "data") for n in names]
    )
    pairs += [("test", name) for name in tables if "test" in tables and name != "test"]
    for scored, used in pairs:
        held, other = tables[scored], tables[used]
        is_stored = "/" in other.name and held.version == other.version
        is_inside = held.name.startswith(f"{other.name}/") and not (used == "data" and job.where)
        if held.fingerprint == other.fingerprint or (
            is_stored and (held.name == other.name or is_inside)
        ):
            raise Error(
                f"`{scored}` holds the same rows as `{used}` ({other.name}), so its score would "
                "flatter the model. Give it rows of its own, or leave it out."
            )


def _show(table: TableStamp | None) -> str:
    if table is None:
        return "not given"
    return table.name if table.version is None else f"{table.name} at version {table.version}"


def _plain(value: Any) -> Any:
    if callable(value):
        return f"{FUNCTION}{getattr(value, '__name__', type(value).__name__)}"
    if hasattr(value, "sample_relative"):  # one of Optuna's samplers
        return type(value).__name__
    return asdict(value) if is_dataclass(value) and not isinstance(value, type) else str(value)
