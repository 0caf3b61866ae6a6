"""A run in progress: everything that it writes and shows goes through here."""

import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING

import pyarrow as pa

from raytune_xgb.driver.boosters import Boosters
from raytune_xgb.driver.display import Display
from raytune_xgb.driver.shipping import Shipment
from raytune_xgb.job import Job
from raytune_xgb.planning.plan import Plan
from raytune_xgb.report.write import write_report
from raytune_xgb.runs.folder import RunFolder
from raytune_xgb.runs.lock import locked
from raytune_xgb.runs.notes import time_limit_note
from raytune_xgb.runs.records import FoldLayout, Manifest, RunSummary, TrialRecord
from raytune_xgb.runs.result import Result
from raytune_xgb.search.messages import Save
from raytune_xgb.tracking.tracker import Tracker

if TYPE_CHECKING:
    from raytune_xgb.tracking.log import Log
    from raytune_xgb.tracking.server import Server


class Run:
    state: Result  # what the folder holds, from `begin` on
    plan: Plan  # the latest, as it was given

    def __init__(
        self, name: str, job: Job, folder: RunFolder, display: Display, began: float
    ) -> None:
        self.name, self.job, self.folder = name, job, folder
        self._display, self._began = display, began
        self._held = ExitStack()
        self._log: Log | None = None
        self._notes: list[str] = []
        self.boosters = Boosters(folder)
        self._said: set[str] = set()
        self._seconds: dict[str, float] = defaultdict(float)
        self._stage, self._since = "starting", began

    def __enter__(self) -> "Run":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        was_stopped = kind is KeyboardInterrupt
        if was_stopped and hasattr(self, "state") and not self.state.finished:
            self.say(f"Stopped. To go on, run the same job with `out` set to {self.folder}")
        self.close("KILLED" if was_stopped else "FAILED")

    def claim(self) -> None:
        self._held.enter_context(locked(self.folder.root))

    def track(self, tracker: Tracker, server: "Server", schema: pa.Schema) -> None:
        """Log to MLflow from now on, beginning with whatever the folder already holds."""
        from raytune_xgb.tracking.log import Log

        earlier, register = (
            self.folder.manifest(),
            self.job.mlflow.register if self.job.mlflow else None,
        )
        started = earlier.started if earlier else self._began
        name = self.name or self.job.target
        self._log = Log(server, name, self.folder, started, schema, register, self.say)
        tracker.follow(self._log, self._held)
        if earlier:
            self._log.show(Result.read(self.folder))

    def begin(self, manifest: Manifest, plan: Plan) -> None:
        if (earlier := self.folder.manifest()) is None:
            self.folder.write(self._with_notes(plan))
            self.folder.write(manifest)
        self.folder.reopen()
        records = self.folder.records()
        for record in [r for r in records if r.is_unfinished(self.job.time_limit)]:
            records.remove(record)
            self.folder.file_of(record).delete()
            self.folder.boosters(record.config.trial, is_refit=True)[0].delete()
        self.state = Result(self.folder, earlier or manifest, plan, records, None)
        self.say(str(replace(plan, notes=())))
        self.replan(plan)
        resumed = f"Going on from {len(records)} finished fits in" if earlier else "Writing to"
        self.say(f"{resumed} {self.folder}")

    def replan(self, plan: Plan) -> None:
        self.plan, plan = plan, self._with_notes(plan)
        self.folder.write(plan)
        self._show(replace(self.state, plan=plan))
        self._say_notes(plan.notes)

    def record(self, record: TrialRecord) -> None:
        self.folder.write(record)
        if record.config.trial < 0:  # the reference fit, or a check of a layout
            return
        self._show(replace(self.state, records=[*self.state.records, record]))
        if record.outcome.error:
            self.say(f"Trial {record.config.trial} failed: {record.outcome.error}")

    def save(
        self,
        shipment: Shipment,
        layout: FoldLayout,
        action: Save,
        rows: int,
        left_out: tuple[str, ...],
    ) -> None:
        """Write the model and the summary, after which the run is finished but for its test."""
        state, winner, job = self.state, action.winner, self.job
        if self.folder.manifest() is None:  # the folder was removed in mid-run
            self.folder.write(state.plan)
            self.folder.write(state.manifest)
            for record in state.records:
                self.folder.write(record)
        shipment.model.save(self.folder.model)
        self.folder.file_of(layout).parent.delete()
        for number, model in zip(layout.folds, shipment.folds, strict=False):
            model.save(self.folder.fold_model(number))
        if shipment.folds:
            self.folder.write(layout)
        rounds, limit = shipment.rounds, None
        if action.was_cut_short:
            limit = job.time_limit
            self.note(time_limit_note(state.records, winner, rounds, max(job.trials, 1)))
        self._summary = RunSummary(
            action.trials, winner.config.trial, rounds, rows, time_limit=limit, left_out=left_out
        )
        self._summary = replace(self._summary, members=shipment.members, scores=shipment.scores)
        self.folder.write(self._summarised(None))
        self.boosters.tidy()

    def finish(self, test_scores: dict[str, float] | None = None) -> None:
        self.enter("done")
        result = replace(self.state, summary=self._summarised(test_scores))
        write_report(result)
        self.folder.write(self._summarised(test_scores))
        self._show(result)
        self._say_notes(result.notes)

    def close(self, status: str = "FAILED") -> None:
        """Let go of the folder. `status` is what MLflow shows if the run is unfinished."""
        if self._log:
            self._log.end(status)
        self._display.clear(self.name)
        self._held.close()

    def enter(self, stage: str) -> None:
        """Begin a stage, which ends the one before."""
        now = time.time()
        self._seconds[self._stage] += now - self._since
        self._stage, self._since = stage, now
        if stage in ("reading", "encoding", "testing"):
            self.status()

    def status(self, detail: str = "", done: float = 0.0) -> None:
        self._display.status(self.name, self._stage.capitalize(), detail, done)

    def say(self, text: str) -> None:
        self._display.say(self.name, text)

    def note(self, text: str) -> None:
        """Say something that the user should also find with the result."""
        self._notes.append(text)
        self._say_notes([text])

    def _summarised(self, test_scores: dict[str, float] | None) -> RunSummary:
        seconds, notes = dict(self._seconds), tuple(self._notes)
        return replace(self._summary, test_scores=test_scores, seconds=seconds, notes=notes)

    def _with_notes(self, plan: Plan) -> Plan:
        """The plan carries the notes so far, so that an unfinished run shows them too."""
        return replace(plan, notes=tuple(dict.fromkeys([*self._notes, *plan.notes])))

    def _say_notes(self, notes: Iterable[str]) -> None:
        for note in notes:
            if note not in self._said:
                self._said.add(note)
                self.say(f"Note: {note}")

    def _show(self, state: Result) -> None:
        self.state = state
        if self._log:
            self._log.show(state)
