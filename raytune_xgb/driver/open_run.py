"""Opening a job's folder, and deciding whether it is new, resumed or done."""

import math
import time
from dataclasses import asdict, dataclass

from raytune_xgb.driver.open_job import OpenTables
from raytune_xgb.driver.problem import Problem
from raytune_xgb.errors import Error
from raytune_xgb.files import locate
from raytune_xgb.job import Job
from raytune_xgb.planning.plan import Plan
from raytune_xgb.runs.folder import RunFolder, new_folder_name
from raytune_xgb.runs.identity import (
    check_same_job,
    search_settings,
    written_settings,
)
from raytune_xgb.runs.records import Manifest, RunSummary, last_active
from raytune_xgb.runs.versions import versions
from raytune_xgb.search.clock import out_of_time

_RETRY_SECONDS = 7 * 86_400  # after which an unfinished run counts as given up


@dataclass(frozen=True)
class OpenRun:
    """A job's open tables with its folder, checked against what that holds."""

    tables: OpenTables
    folder: RunFolder
    earlier: Manifest | None
    was_finished: bool  # whether an earlier attempt saved a model
    is_finished: bool  # whether this one has nothing to add
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, job: Job, deadline: float = math.inf) -> "OpenRun":
        out = job.out or new_folder_name()
        opened = None
        if "{version}" in out:
            opened = OpenTables.of(job)
            if (version := opened.sources["data"].version) is None:
                raise Error("`out` has {version}, but only a Delta table has versions. Remove it.")
            if unfinished := cls._retried(job, out, version):
                return unfinished
            out = out.replace("{version}", str(version))
        folder = RunFolder(locate(out, job.storage_options))
        earlier, summary = folder.manifest(), folder.summary()
        if earlier is None and (folder.model.exists() or folder.records()):
            raise Error(f"{folder} holds files that are not a run's. Choose another `out`.")
        # An unfinished run reads the versions that it began with; a finished one must see that
        # the table has moved on, so that it never hands back a stale model.
        if earlier is None and time.time() > deadline:
            raise out_of_time("before the table was opened")
        if earlier or not opened:
            opened = OpenTables.of(job, earlier, same_versions=summary is None)
        if earlier:
            check_same_job(str(folder), earlier, job, opened.stamps)
        else:
            opened.check()
        is_finished = summary is not None and _is_finished(job, folder, summary)
        return cls(opened, folder, earlier, summary is not None, is_finished)

    @classmethod
    def _retried(cls, job: Job, out: str, version: int) -> "OpenRun | None":
        """Return this job's unfinished run on an earlier version, if that is its latest run."""
        latest = next(iter(versions(out, job.storage_options, below=version + 1)), None)
        if not latest or latest.summary() or not (earlier := latest.manifest()):
            return None
        began_on, records = earlier.tables["data"].version, latest.records()
        # If every fit failed, the new version may be the cure.
        has_failed = {record.outcome.state for record in records} == {"failed"}
        is_stale = time.time() >= last_active(earlier, records) + _RETRY_SECONDS
        if began_on == version or has_failed or is_stale:
            return None
        try:
            tables = OpenTables.of(job, earlier, same_versions=True)
            check_same_job(str(latest), earlier, job, tables.stamps)
        except Error:  # it is another job's run, or that version is gone
            return None
        note = (
            f"This run began on version {began_on} of the table, and went on with it. "
            f"Run the job again for version {version}."
        )
        return cls(tables, latest, earlier, False, False, (note,))

    def manifest(self, problem: Problem, plan: Plan, started: float) -> Manifest:
        return Manifest(
            search_settings(self.tables.job),
            self.tables.stamps,
            {metric.name: metric.maximize for metric in problem.profile.metrics},
            problem.fixed_params,
            {name: asdict(domain) for name, domain in problem.space.searched.items()},
            len(plan.ladder),
            started,
            inferred=problem.inferred,
            written=written_settings(self.tables.job),
        )


def _is_finished(job: Job, folder: RunFolder, summary: RunSummary) -> bool:
    """Whether a job that has a model could add nothing, with the time that it has now."""
    if job.test is not None and summary.test_scores is None:
        return False
    if summary.time_limit:
        return (job.time_limit or math.inf) <= summary.time_limit
    # Format 1's summary has the trials that were asked for, even if time ran out.
    return sum(record.counts_as_trial for record in folder.records()) >= job.trials
