"""Many tables with shared settings."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from raytune_xgb.errors import Error, unknown
from raytune_xgb.files import locate
from raytune_xgb.job import Job
from raytune_xgb.job.file import merged

_SHARED_ONLY = ("cluster", "time_limit", "callbacks", "verbose")
_WITH_PATHS = ("data", "test", "out", "warm_start", "validation", "mlflow")


def batch_jobs(
    tables: Any, settings: Mapping[str, Any], overrides: Mapping[str, Mapping[str, Any]], out: str
) -> dict[str, Job]:
    """Return each table's job, checked."""
    named = _name_tables(tables, settings.get("storage_options"))
    for name in overrides.keys() - named.keys():
        raise unknown("table in `overrides`:", str(name), named)
    jobs = {}
    registered = Counter[str]()
    for name, table in named.items():
        is_entry = isinstance(table, Mapping) and "data" in table
        own = merged(table if is_entry else {"data": table}, overrides.get(name, {}))
        if shared := own.keys() & set(_SHARED_ONLY):
            raise Error(f"`{min(shared)}` applies to the whole batch, so {name!r} cannot set it.")
        job = merged({**settings, "out": out if "{name}" in out else f"{out}/{{name}}"}, own)
        tracking = job.get("mlflow")
        if isinstance(tracking, Mapping) and "{name}" in str(tracking.get("register")):
            model = _model_name(str(tracking["register"]), name, own["data"])
            job["mlflow"] = {**tracking, "register": model}
            registered[model] += 1
        job |= {key: _fill(job[key], name) for key in _WITH_PATHS if key in job}
        try:
            jobs[name] = Job(**job)
        except Error as error:
            raise Error(f"{name}: {error}") from None
    for folder, times in Counter(job.out for job in jobs.values()).items():
        if times > 1:
            raise Error(f"{times} tables would write to {folder}. Put {{name}} in `out`.")
    for model, times in registered.items():
        if times > 1:
            raise Error(
                f"{times} tables would register {model}. Give a mapping of names to tables."
            )
    return jobs


def _name_tables(tables: Any, storage_options: Mapping[str, str] | None) -> dict[str, Any]:
    if isinstance(tables, str | Path):
        if not (found := locate(tables, storage_options).glob()):
            raise Error(f"No table matches {tables}. Check the path.")
        tables = [str(table) for table in found]
    if isinstance(tables, Sequence) and all(isinstance(t, str | Path) for t in tables):
        names = [_name_of(str(table)) for table in tables]
        if len(set(names)) < len(names):
            twice = Counter(names).most_common()[0][0]
            raise Error(f"Two tables are named {twice!r}. Give a mapping of names to tables.")
        tables = dict(zip(names, tables, strict=True))
    if not isinstance(tables, Mapping) or not tables:
        raise Error("`tables` must be a glob, a list of paths, or a mapping of names to tables.")
    for name in map(str, tables):
        if not re.fullmatch(r"\w[\w .=+-]*", name):
            raise Error(f"The table name {name!r} cannot be a folder's. Use letters and digits.")
    return {str(name): table for name, table in tables.items()}


def _name_of(table: str) -> str:
    name = PurePosixPath(table.rpartition("#")[2]).name
    return re.sub(r"\.(parquet|csv|tsv)(\.gz)?$", "", name)


def _model_name(template: str, name: str, data: Any) -> str:
    """Fill in {name}. The last part of CATALOG.SCHEMA.MODEL can hold no dot and no space."""
    if template.count(".") == 2:
        is_qualified = isinstance(data, str) and data.rpartition("#")[2] == name
        name = re.sub("[. ]", "_", name.rpartition(".")[2] if is_qualified else name)
    return template.replace("{name}", name)


def _fill(value: Any, name: str) -> Any:
    """Put a table's name wherever a path says {name}."""
    if isinstance(value, str | Path):
        return str(value).replace("{name}", name)
    if isinstance(value, dict):
        return {key: _fill(item, name) for key, item in value.items()}
    if isinstance(value, list) and all(isinstance(item, dict) for item in value):
        return [_fill(item, name) for item in value]
    return value
