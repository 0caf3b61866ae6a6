"""The calls that users make."""

import re
import time
from collections.abc import Mapping
from typing import Any

from raytune_xgb.errors import Error
from raytune_xgb.files import locate
from raytune_xgb.job import Job
from raytune_xgb.job.batch import batch_jobs
from raytune_xgb.planning.plan import Plan
from raytune_xgb.report.write import write_batch_report
from raytune_xgb.runs.batch import Batch
from raytune_xgb.runs.folder import new_folder_name
from raytune_xgb.runs.result import Result
from raytune_xgb.sources.arrays import with_arrays


def tune(data: Any, target: Any, **settings: Any) -> Result:
    """Search for the best XGBoost model of `target` in the table `data`.

    `settings` are the fields of `Job`. The same call with the same `out` resumes. With a table
    in memory or a NumPy array, `target`, `weight` and `offset` may be arrays.
    """
    began, job = time.time(), _job(data, target, settings)
    from raytune_xgb.driver.running import run_job  # after the checks: Ray is slow to import

    return run_job(job, began)


def tune_many(
    tables: Any,
    target: str | None = None,
    overrides: Mapping[str, Mapping[str, Any]] | None = None,
    **settings: Any,
) -> Batch:
    """Tune many tables on one set of workers. One that fails does not stop the rest.

    `tables` is a mapping of names to tables, a list of paths, or a glob. `overrides` holds, by
    name, settings that are merged over the shared ones.
    """
    began = time.time()
    out = str(settings.get("out") or new_folder_name())
    jobs = batch_jobs(tables, settings | {"target": target}, overrides or {}, out)
    from raytune_xgb.driver.running import run_jobs

    ends = run_jobs(jobs, began)
    results = {name: end for name, end in ends.items() if isinstance(end, Result)}
    failures = {
        name: str(end) if isinstance(end, Error) else repr(end)
        for name, end in ends.items()
        if isinstance(end, Exception)
    }
    root = locate(re.sub(r"[^/]*\{.*", "", out) or ".", settings.get("storage_options"))
    write_batch_report(root, results, failures)
    return Batch(results, failures, str(root))


def plan(data: Any, target: Any, **settings: Any) -> Plan:
    """Say what `tune` would do with the same arguments, and what would fit. Nothing is trained."""
    job = _job(data, target, settings)
    from raytune_xgb.driver.preview import plan_job

    return plan_job(job)


def _job(data: Any, target: Any, settings: Mapping[str, Any]) -> Job:
    by_row = {name: settings[name] for name in ("weight", "offset") if name in settings}
    return Job(**{**settings, **with_arrays(data, target=target, **by_row)})
