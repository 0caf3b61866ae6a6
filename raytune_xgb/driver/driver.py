"""Carrying out a schedule's actions, and telling it what came of them."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from raytune_xgb.driver.background import Background
from raytune_xgb.driver.pool import Pool
from raytune_xgb.driver.table import Table
from raytune_xgb.search import messages as m
from raytune_xgb.search.schedule import Schedule, Step
from raytune_xgb.search.status import describe
from raytune_xgb.search.table import Phase
from raytune_xgb.training.messages import Dispatch, Outcome, Progress, WorkerFailure

_WAIT_SECONDS = 0.02


@dataclass(frozen=True, eq=False)
class Launch:
    start: m.StartFit
    dispatch: Dispatch


class Driver:
    def __init__(
        self,
        schedule: Schedule,
        tables: dict[str, Table],
        pool: Pool,
        background: Background[m.Event],
        close: Callable[[str, Exception | None], None],
    ) -> None:
        """A table is taken out of `tables` at its end, which frees its rows, and then `close`d."""
        self._schedule, self._tables, self._pool = schedule, tables, pool
        self._background, self._close = background, close
        self._events: deque[tuple[str, m.Event]] = deque()
        self._loading: list[Launch] = []  # whose workers are being given their rows
        self._boosters: list[bytes] | None = None  # of the fit that has just ended

    @property
    def is_over(self) -> bool:
        return self._schedule.is_over

    def next_launch(self, wait: bool = False) -> Launch | None:
        """Act on all that has happened, and return a fit that is ready, if there is one."""
        for name, step in self._background.ended(_WAIT_SECONDS * wait).items():
            error = step.exception()
            event = m.ActionFailed(error) if isinstance(error, Exception) else step.result()
            self._events.append((name, event))
        self._run_events()
        self._follow_hardware()
        self._act(self._schedule.advance(time.time()))
        for launch in self._loading:
            loaded = self._pool.loaded(launch.start.reservation, _WAIT_SECONDS)
            if loaded:
                self._loading.remove(launch)
                if loaded is True:
                    return launch
                self.on_end(launch, loaded)
                break
        return None

    def on_progress(self, launch: Launch, progress: Progress) -> None:
        name, start = launch.dispatch.table, launch.start
        if progress.has_checkpoint and (boosters := self._take(launch, start.fit.id)):
            keep = self._tables[name].run.boosters.keep
            self._attempt(name, partial(keep, start.config.trial, True, boosters))
        self._show_status(name, progress)

    def on_end(self, launch: Launch, end: Outcome | WorkerFailure) -> None:
        name, start = launch.dispatch.table, launch.start
        if isinstance(end, Outcome) and end.state == "complete" and start.fit.keep_model:
            self._boosters = self._take(launch, f"{start.fit.id}/done")
            end = end if self._boosters else WorkerFailure("The worker died with the model.")
        if isinstance(end, WorkerFailure):
            self._pool.replace_workers(start.reservation, end)
        self._events.append((name, m.FitEnded(start, end)))
        self._run_events()
        self._boosters = None
        self._show_status(name, Progress())

    def _run_events(self) -> None:
        while self._events:
            name, event = self._events.popleft()
            self._act(self._schedule.handle(name, event, time.time()))

    def _act(self, steps: Iterator[Step]) -> None:
        for name, action in steps:
            self._attempt(name, partial(self._do, name, action))

    def _attempt(self, name: str, work: Callable[[], None]) -> None:
        """Let an error end its table alone."""
        try:
            work()
        except Exception as error:
            self._events.append((name, m.ActionFailed(error)))

    def _do(self, name: str, action: m.Action) -> None:
        table, run = self._tables[name], self._tables[name].run
        match action:
            case m.Encode():
                self._background.start(name, partial(table.encode, self._pool.hardware))
            case m.StartFit():
                self._load(name, action)
            case m.Record(record, purpose, contenders):
                if (trial := record.config.trial) in contenders and self._boosters:
                    # First, so that a resumed run never has a winner without its booster.
                    run.boosters.keep(trial, not record.outcome.scores, self._boosters, contenders)
                if purpose != "refit":
                    run.record(record)
            case m.RunResidualTest(kept):
                self._background.start(name, partial(table.run_residual_test, kept))
            case m.StoreDecision(decision):
                run.folder.write(decision)
            case m.Release(matrix_key, workers):
                self._pool.release(matrix_key, workers)
            case m.Say(text, is_note):
                (run.note if is_note else run.say)(text)
            case m.Save():
                self._background.start(name, partial(table.save, action))
            case m.ScoreTest():
                self._background.start(name, table.score_test)
            case m.Close(error):
                self._background.cancel(name)
                del self._tables[name]
                self._close(name, error)

    def _load(self, name: str, start: m.StartFit) -> None:
        table, reservation = self._tables[name], start.reservation
        rung = table.run.state.plan.rungs[start.rung]
        table.run.enter("refit" if rung.is_refit else f"rung {start.rung}")
        try:
            workers = self._pool.load(reservation, partial(table.assign, start))
        except Exception as error:
            self._events.append((name, m.FitEnded(start, WorkerFailure(repr(error), "bug"))))
            raise
        dispatch = Dispatch(name, start.config.trial, rung.rows, start.fit, workers)
        self._loading.append(Launch(start, dispatch))

    def _follow_hardware(self) -> None:
        """Keep each training table's plan, here and in its folder, true to its rows and workers."""
        self._pool.refresh()
        for name, search in self._schedule.open.items():
            run = self._tables[name].run
            is_current = search.plan.hardware == self._pool.hardware and run.plan is search.plan
            if search.is_training and not search.error and not is_current:
                self._attempt(name, partial(self._replan, name))
        self._run_events()

    def _replan(self, name: str) -> None:
        table = self._tables[name]
        plan = self._pool.plan(table.demand, table.run.state.manifest.rungs)
        table.run.replan(plan)
        self._events.append((name, m.Replanned(plan)))

    def _show_status(self, name: str, progress: Progress) -> None:
        search = self._schedule.open.get(name)
        if search and search.phase in (Phase.SEARCH, Phase.REFIT):
            left = self._schedule.deadline - time.time()
            self._tables[name].run.status(*describe(search, progress, left))
        elif search and search.phase == Phase.LAYOUT:
            self._tables[name].run.status("selecting features and transforms")

    def _take(self, launch: Launch, key: str) -> list[bytes] | None:
        return self._pool.take_boosters(launch.start.reservation, key)
