"""A call from start to end: its jobs are opened, read and planned, and then searched."""

import math
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from raytune_xgb.cluster.autoscaler import scaled_for
from raytune_xgb.cluster.connection import connected
from raytune_xgb.driver.background import Background
from raytune_xgb.driver.briefing import describe_problem, opening_notes
from raytune_xgb.driver.direct import run_directly
from raytune_xgb.driver.display import Display
from raytune_xgb.driver.driver import Driver
from raytune_xgb.driver.open_run import OpenRun
from raytune_xgb.driver.pool import Pool
from raytune_xgb.driver.problem import Problem
from raytune_xgb.driver.run import Run
from raytune_xgb.driver.table import Table
from raytune_xgb.errors import Error
from raytune_xgb.job import Job
from raytune_xgb.job.units import show_seconds
from raytune_xgb.runs.result import Result
from raytune_xgb.search.clock import Clock, out_of_time
from raytune_xgb.search.messages import Event
from raytune_xgb.search.schedule import Schedule
from raytune_xgb.search.table import TableSearch
from raytune_xgb.sources.spark_copy import copies_removed
from raytune_xgb.store.reading import save_profile
from raytune_xgb.tracking.tracker import Tracker

T = TypeVar("T")
U = TypeVar("U")

_TABLES_READ_AT_ONCE = 4
_READING_SHARE = 0.4  # of a limited batch's time, after which it trains the tables that it has read


def run_job(job: Job, began: float, pool: Pool | None = None) -> Result:
    (end,) = run_jobs({"": job}, began, pool).values()
    if isinstance(end, Exception):
        raise end
    return end


def run_jobs(
    jobs: Mapping[str, Job], began: float, pool: Pool | None = None
) -> dict[str, Result | Exception]:
    """Run jobs on one set of workers. All are checked and planned before the first trial."""
    first = next(iter(jobs.values()))
    display = Display(first.verbose)
    with display, copies_removed(), Tracker() as tracker, ExitStack() as stack:
        call = _Call(display, tracker, stack, began, began + (first.time_limit or math.inf))
        if opened := call.each(call.open, jobs):
            cells = sum(run.tables.cells for run in opened.values())
            with (
                connected(first.cluster.address),
                scaled_for(cells, first.cluster.device),
                nullcontext(pool) if pool else Pool(first.cluster) as workers,
            ):
                call.search(opened, workers, first.callbacks)
    return {
        name: call.failures.get(name) or replace(Result.read(call.runs[name].folder), job=job)
        for name, job in jobs.items()
    }


class _Call:
    """Takes each table through the steps. One that fails a step is left out of the next."""

    def __init__(
        self, display: Display, tracker: Tracker, stack: ExitStack, began: float, deadline: float
    ) -> None:
        self.runs: dict[str, Run] = {}
        self.failures: dict[str, Exception] = {}
        self._display, self._tracker, self._stack = display, tracker, stack
        self._began, self._deadline = began, deadline
        self._objectives: set[str] = set()

    def each(self, step: Callable[[str, T], U | None], items: Mapping[str, T]) -> dict[str, U]:
        results = {}
        for name, item in items.items():
            try:
                if (result := step(name, item)) is not None:
                    results[name] = result
            except Exception as error:
                self._close(name, error)
        return results

    def open(self, name: str, job: Job) -> OpenRun | None:
        """Check a job and take its folder. Returns None if there is nothing to train."""
        server = self._tracker.connect(job)
        opened = OpenRun.of(job, self._deadline)
        run = self.runs[name] = Run(name, job, opened.folder, self._display, self._began)
        self._stack.enter_context(run)
        if opened.earlier:
            self._objectives.add(opened.earlier.params["objective"])
        if server or not opened.is_finished:
            run.claim()
        if server:
            run.track(self._tracker, server, opened.tables.sources["data"].schema)
        return None if opened.is_finished else opened

    def search(self, opened: Mapping[str, OpenRun], pool: Pool, callbacks: Sequence[Any]) -> None:
        problems, tables = self._read(opened), {}
        self._objectives |= {problem.profile.objective.name for problem in problems.values()}

        def plan(name: str, problem: Problem) -> TableSearch:
            run, earlier, as_read = self.runs[name], opened[name].earlier, problem.job
            problem = problem.under(self._objectives).resuming(earlier)
            run.say(describe_problem(problem))
            for note in (*opened[name].notes, *opening_notes(problem)):
                run.note(note)
            demand = problem.expected_demand()
            planned = pool.plan(demand, earlier.rungs if earlier else None)
            _check_time(Clock(planned, demand.shape, problem.rounds), self._deadline)
            run.begin(opened[name].manifest(problem, planned, self._began), planned)
            save_profile(run.folder.profile, as_read, problem.profile)
            tables[name] = Table(problem, run)
            spec = problem.spec(run.state, opened[name].was_finished)
            return TableSearch(spec, planned, demand.shape)

        searches = self.each(plan, problems)
        problems.clear()  # or their rows would stay in Ray's store until the last has ended
        idle = self.runs.keys() - opened.keys() - self.failures.keys()
        finished = {name: Result.read(self.runs[name].folder) for name in idle}
        schedule = Schedule(searches, pool.workers, self._deadline, finished)
        with Background[Event]() as background:
            driver = Driver(schedule, tables, pool, background, self._close)
            if searches and (callbacks or any(self.runs[name].job.trials > 1 for name in searches)):
                from raytune_xgb.driver.tuner import run_tune  # which is slow to import

                run_tune(driver, callbacks, {name: self.runs[name].folder for name in searches})
            else:
                run_directly(driver)

    def _read(self, opened: Mapping[str, OpenRun]) -> dict[str, Problem]:
        """Profile the tables, smallest first, for as long as the time limit allows."""
        waiting = sorted(opened, key=lambda name: opened[name].tables.sources["data"].rows)
        enough = time.time() + _READING_SHARE * (self._deadline - time.time())
        problems: dict[str, Problem] = {}
        with Background[Problem]() as background:
            while (waiting or background) and time.time() < self._deadline:
                if problems and time.time() > enough:
                    break
                while waiting and len(background) < _TABLES_READ_AT_ONCE:
                    name = waiting.pop(0)
                    background.start(name, partial(self._profile, name, opened[name]))
                problems |= self.each(lambda _, step: step.result(), background.ended(0.1))
        for name in opened.keys() - problems.keys() - self.failures.keys():
            self._close(name, out_of_time("before the table was read"))
        return {name: problems[name] for name in opened if name in problems}

    def _profile(self, name: str, opened: OpenRun) -> Problem:
        self.runs[name].enter("reading")
        problem = opened.tables.problem(opened.folder.profile if opened.earlier else None)
        self.runs[name].enter("waiting")
        return problem

    def _close(self, name: str, error: Exception | None) -> None:
        if error:
            self.failures[name] = error
        while isinstance(error, BaseException):
            # Its frames would keep the table's blocks in memory.
            traceback.clear_frames(error.__traceback__)
            error = error.__cause__ or error.__context__  # type: ignore[assignment]
        if name in self.runs:
            self.runs[name].close()


def _check_time(clock: Clock, deadline: float) -> None:
    """Refuse a limit within which not even a short fit on all rows can end."""
    least, left = clock.least_seconds, deadline - time.time()
    # The estimate is rough, so only a clear miss is refused.
    if least / 2 > left:
        raise Error(
            f"`time_limit` leaves {show_seconds(max(left, 0))} after reading, but the shortest fit "
            f"on its {clock.plan.rows:,} rows takes about {show_seconds(max(least, 1))}. Raise "
            "the limit, add workers, or set `sample`."
        )
