"""One table's search, as a state machine."""

import math
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from raytune_xgb.errors import Error
from raytune_xgb.planning.plan import Plan
from raytune_xgb.planning.reservations import Reservation, WorkerState
from raytune_xgb.planning.shape import Shape
from raytune_xgb.runs.records import (
    COLUMN_CHECK,
    REFERENCE,
    LayoutDecision,
    TrialConfig,
    TrialRecord,
)
from raytune_xgb.search import messages as m
from raytune_xgb.search.clock import Clock, out_of_time
from raytune_xgb.search.ladder import Ladder, Trial
from raytune_xgb.search.layout_selection import LayoutSelection, create_check_params
from raytune_xgb.search.reference import (
    REFERENCE_PARAMS,
    REFERENCE_ROUNDS,
    choose_reference_rung,
    create_reference_layout,
    propose_from_reference,
)
from raytune_xgb.search.rung import RungState
from raytune_xgb.search.space import Params
from raytune_xgb.search.spec import SearchSpec
from raytune_xgb.training.messages import Fit, Layout, Outcome, ResidualTestResult, WorkerFailure

CHECKPOINT_SECONDS = 30.0
_CHECK_ROUNDS = 100
_DRIFT_CORRECTION_SECONDS = 10.0
_FAILURES_TO_GIVE_UP = 8  # with no success among them
_SECONDS_FOR_A_NEEDED_FIT = 1.0  # at least, however late the table is


class Phase(Enum):
    WAITING = auto()
    ENCODE = auto()
    LAYOUT = auto()  # the checks and the residual test that choose the trials' layout
    HINTS = auto()  # the table waits for another's best parameters, and any reference fit starts
    SEARCH = auto()
    REFIT = auto()
    SAVE = auto()
    TEST = auto()
    DONE = auto()


@dataclass(frozen=True)
class _QueuedFit:
    purpose: m.Purpose
    trial: Trial
    layout: Layout


class TableSearch:
    """`handle` takes what has happened, and `advance` then says what to do."""

    rung: RungState  # from the choice of the layout on
    ladder: Ladder  # from the search on

    def __init__(self, spec: SearchSpec, plan: Plan, shape: Shape) -> None:
        self.spec, self.phase = spec, Phase.WAITING
        self.clock = Clock(plan, shape, spec.rounds)
        self.error: Exception | None = None
        self.running: list[m.StartFit] = []
        self._queue: list[_QueuedFit] = []
        self._decision = spec.layout_decision
        self._layout = Layout()  # of the rung's trials
        self._is_testing_residuals = False
        self._reference = spec.reference
        self._reference_rung: int | None = None
        self._is_reference_checked = False
        self._refit: Outcome | None = None
        self._was_cut_short = False
        self._aim = self._wind_up = self._deadline = math.inf

    @property
    def plan(self) -> Plan:
        return self.clock.plan

    @property
    def has_ladder(self) -> bool:
        return hasattr(self, "ladder")

    def begin(self, aim: float, wind_up: float, deadline: float) -> m.Encode:
        """Aim to end at one time, stop fits at `wind_up`, and give up at `deadline`."""
        self._aim, self._wind_up, self._deadline = aim, wind_up, deadline
        self.phase = Phase.ENCODE
        return m.Encode()

    def handle(self, event: m.Event, now: float) -> Iterator[m.Action]:
        match event:
            case m.Encoded():
                yield from self._begin_training(event, now)
            case m.Replanned(plan):
                self.clock.plan = plan
                self.rung.move(plan.rungs[self.rung.number].options)
            case m.FitEnded(started, end):
                yield from self._end_fit(started, end, now)
            case m.ResidualsTested(result):
                self._is_testing_residuals = False
                yield from self._continue_layout_selection(result, now)
            case m.Saved() if self.spec.has_test:
                self.phase = Phase.TEST
                yield m.ScoreTest()
            case m.Saved() | m.Tested():
                self.phase = Phase.DONE
            case m.ActionFailed(error):
                self.error = self.error or error

    def advance(
        self, now: float, workers: Sequence[WorkerState], hints: Sequence[Params] | None
    ) -> Iterator[m.Action]:
        """Start what can start. `hints` are another table's best parameters, once it has them."""
        if self.phase == Phase.ENCODE and now > self._deadline:
            raise out_of_time("while the table was being encoded")
        if self._is_testing_residuals and now > self._deadline:
            raise out_of_time("during the residual test")
        while self.is_training:
            if self.phase == Phase.HINTS and hints is not None:
                self.ladder = Ladder(self.spec, len(self.plan.ladder), hints)
                self.phase = Phase.SEARCH
            yield from self.rung.release(workers)
            while self._has_fit(now):
                if self.rung.switch_layout(self._queue[0].layout):
                    yield from self.rung.release(workers)
                if not (reservation := self.rung.reserve(workers)):
                    break
                self.running.append(self._start(self._queue.pop(0), reservation, now))
                yield self.running[-1]
            if self.running or self._queue or self.phase in (Phase.LAYOUT, Phase.HINTS):
                return
            if not self._queue_trial_from_reference():
                yield from self.rung.release(workers, everything=True)
                yield from self._leave_rung(now)

    @property
    def is_training(self) -> bool:
        return self.phase in (Phase.LAYOUT, Phase.HINTS, Phase.SEARCH, Phase.REFIT)

    @property
    def awaits_whole_workers(self) -> bool:
        return self.is_training and bool(self._queue) and self.rung.placement.is_exclusive

    def _begin_training(self, table: m.Encoded, now: float) -> Iterator[m.Action]:
        spec, top = self.spec, len(table.plan.ladder) - 1
        self.clock = Clock(table.plan, table.shape, spec.rounds)
        for record in spec.records:
            self.clock.observe(record)
        self._reference_layout = create_reference_layout(table.shape.columns, table.date_forms)
        if self._reference:
            self._reference_rung = self._reference.rung
        elif spec.reference_params is not None:
            self._reference_rung = choose_reference_rung(table.plan, table.shape, self._aim - now)
        if not self._decision and (scored := [r for r in spec.records if r.rung == top]):
            self._decision = LayoutDecision(*scored[0].layout)  # which format 2 did not store
        self._open_rung(0, now)
        if self._decision:
            self._begin_search(self._decision, now)
        else:
            self.phase, self._layout_steps = Phase.LAYOUT, LayoutSelection(spec, table).run_steps()
            yield from self._continue_layout_selection(None, now)

    def _continue_layout_selection(
        self, answer: Outcome | ResidualTestResult | None, now: float
    ) -> Iterator[m.Action]:
        """Send `answer` to the selection, and start its next step that has no stored outcome."""
        spec = self.spec
        config = TrialConfig(COLUMN_CHECK, create_check_params(spec.space))
        stored = {
            check.layout: check.outcome
            for check in spec.column_checks
            if (check.rung, check.config) == (0, config)
            and not check.is_unfinished(spec.time_limit)
        }
        try:
            step = self._layout_steps.send(answer)
            while isinstance(step, Layout) and step in stored:
                step = self._layout_steps.send(stored[step])
        except StopIteration as end:
            yield m.StoreDecision(end.value)
            self._begin_search(end.value, now)
            return
        if isinstance(step, Layout):
            trial = Trial(config, min(spec.rounds, _CHECK_ROUNDS))
            self._queue.append(_QueuedFit("column check", trial, step))
        else:
            self._is_testing_residuals = True
            yield step

    def _begin_search(self, decision: LayoutDecision, now: float) -> None:
        self.phase, self._decision, self._layout = Phase.HINTS, decision, decision.layout
        self._enter(self._first_rung(), now)

    def _first_rung(self) -> int:
        """A limited attempt ends rungs by the clock, so its successor takes up where it was."""
        spec = self.spec
        if spec.time_limit is None or spec.was_finished:
            return 0
        return max((r.rung for r in spec.records if r.had_as_long(spec.time_limit)), default=0)

    def _open_rung(self, number: int, now: float) -> float:
        """Make `number` the current rung, and return the seconds that it may take."""
        rung, seconds = self.plan.rungs[number], self.clock.allowance(number, self._aim - now)
        rounds = self.clock.rounds(number, seconds)
        deadline = self._wind_up if rung.is_refit else now + seconds
        if hasattr(self, "rung"):
            self.rung.advance_to(number, rung.options, deadline, rounds)
        else:
            self.rung = RungState(number, rung.options, deadline, rounds, self.running)
        return seconds

    def _enter(self, number: int, now: float) -> None:
        spec, rung, seconds = self.spec, self.plan.rungs[number], self._open_rung(number, now)
        if rung.is_refit:
            self.phase, winner = Phase.REFIT, self.ladder.winner(number - 1)
            trial = Trial(winner.config, winner.outcome.best_rounds)
            self._queue.append(_QueuedFit("refit", trial, winner.layout))
            return
        stored = (r for r in spec.records if r.rung == number and r.config.parent != REFERENCE)
        self._layout = next((record.layout for record in stored), self._layout)
        if number:
            is_hurried = self.rung.rounds.aim < self.clock.rounds(number).aim
            self._was_cut_short |= is_hurried and bool(spec.space.spelling("eta"))
        if number == self._reference_rung and not self._reference and seconds > rung.seconds / 4:
            config = TrialConfig(REFERENCE, dict(REFERENCE_PARAMS))
            trial = Trial(config, min(spec.rounds, REFERENCE_ROUNDS))
            self._queue.append(_QueuedFit("reference", trial, self._reference_layout))

    def _queue_trial_from_reference(self) -> bool:
        """After the trials of the reference's rung, queue one more if the reference beat them."""
        number, reference = self.rung.number, self._reference
        if self._is_reference_checked or not reference or reference.rung != number:
            return False
        self._is_reference_checked = True
        ranked = self.ladder.ranked(number)
        if not ranked or any(r.config.parent == REFERENCE for r in self.ladder.on(number)):
            return False
        if proposal := propose_from_reference(self.spec, reference, ranked[0]):
            trial = self.ladder.create_trial_from_reference(proposal[0])
            self._queue.append(_QueuedFit("trial", trial, proposal[1]))
        return bool(proposal)

    def _has_fit(self, now: float) -> bool:
        """Queue the next trial if there is time for it, and say whether any fit is waiting."""
        rung = self.rung
        if self.phase == Phase.SEARCH:
            if not self._queue and (trial := self.ladder.take(rung.number, rung.rounds, rung.lag)):
                self._queue.append(_QueuedFit("trial", trial, self._layout))
            best = self.ladder.ranked(rung.number)[:1]
            quickest = sum(r.outcome.seconds - r.outcome.build_seconds for r in best)
            if self._queue and now + quickest / 2 > rung.deadline and not self._needs_a_score:
                self._queue.clear()
                self._was_cut_short = True
                rung.deadline = -math.inf
        if self._queue and now > self._deadline:
            raise out_of_time("before the table had a usable model")
        return bool(self._queue)

    @property
    def _needs_a_score(self) -> bool:
        """The lowest and the top rung each need one, however late it is."""
        number, ladder = self.rung.number, self.ladder
        has_trial = ladder.ranked(number) or any(s.purpose == "trial" for s in self.running)
        return number in (0, ladder.rungs - 1) and not has_trial

    def _start(self, queued: _QueuedFit, reservation: Reservation, now: float) -> m.StartFit:
        spec, number, purpose, trial = self.spec, self.rung.number, queued.purpose, queued.trial
        rung, stop, top = self.plan.rungs[number], self.rung.deadline, len(self.plan.ladder) - 1
        # Only a fit that the table needs goes on past its rung's time until it is usable.
        deadline = self._deadline if purpose == "refit" else min(stop, self._deadline)
        if purpose == "trial" and self._needs_a_score:
            stop = min(max(stop, now + _SECONDS_FOR_A_NEEDED_FIT), self._wind_up)
            deadline = self._deadline
        fixed = spec.reference_params or {} if purpose == "reference" else spec.fixed_params
        is_check = purpose == "column check"
        fit = Fit(
            uuid.uuid4().hex,
            reservation.matrix_key,
            fixed | trial.config.params,
            trial.rounds,
            soft_deadline=stop,
            deadline=deadline,
            keep_model=number >= top and purpose in ("trial", "refit"),
            layout=queued.layout,
            measure_gains=is_check and queued.layout.columns is None,
            score_blocks=is_check or number == self._reference_rung or 0 < number < top,
        )
        if rung.folds[0].valid:
            fit = replace(fit, patience=spec.patience, incumbent=trial.incumbent)
        else:
            fit = replace(fit, checkpoint_seconds=CHECKPOINT_SECONDS)
        return m.StartFit(purpose, trial.config, number, fit, reservation)

    def _end_fit(
        self, started: m.StartFit, end: Outcome | WorkerFailure, now: float
    ) -> Iterator[m.Action]:
        self.running.remove(started)
        started.reservation.leave()
        fit, placement, rows = started.fit, started.reservation.placement, self._rows
        if isinstance(end, WorkerFailure):
            if self.rung.should_retry(started, end):
                trial = Trial(started.config, fit.rounds, fit.incumbent)
                self._queue.insert(0, _QueuedFit(started.purpose, trial, fit.layout))
                where = f"{self.rung.placement.kind} on {self.rung.placement.device}"
                yield m.Say(f"Trial {started.config.trial} runs again, {where}. {end.cause}")
                if (placement.device, self.rung.placement.device) == ("cuda", "cpu"):
                    yield m.Say(f"The GPUs could not hold {rows:,} rows, so the CPU trained.", True)
                return
            end = Outcome("failed", error=end.cause, stopped_by="error")
        record = TrialRecord(
            started.config, started.rung, rows, end, placement.kind, placement.bytes, now
        )
        record = replace(record, time_limit=self.spec.time_limit, **fit.layout._asdict())
        contenders: tuple[int, ...]
        contenders = (started.config.trial,) if fit.keep_model and end.state == "complete" else ()
        if started.purpose == "trial":
            self.ladder.finish(record)
            self.clock.observe(record)
            contenders = contenders and self.ladder.contenders()
        elif started.purpose == "refit":
            self._refit = end
        elif started.purpose == "reference":
            if end.stopped_by == "time_limit":
                return  # part of a fit is no fair comparison
            self._reference = record
        yield m.Record(record, started.purpose, contenders)
        if started.purpose == "column check":
            yield from self._continue_layout_selection(end, now)
        if started.purpose == "trial" and len(self.ladder.on(started.rung)) >= _FAILURES_TO_GIVE_UP:
            self.ladder.winner(started.rung)

    @property
    def _rows(self) -> int:
        return self.plan.rungs[self.rung.number].rows

    def _leave_rung(self, now: float) -> Iterator[m.Action]:
        number, ladder, refit = self.rung.number, self.ladder, self._refit
        if number == 0:
            ladder.winner(0)
        for best in ladder.ranked(number)[:1]:
            self._layout = best.layout if best.config.parent == REFERENCE else self._layout
        if number + 1 < len(self.plan.rungs):
            self._enter(number + 1, now)
            return
        if refit and refit.state == "failed":
            raise Error(f"The final fit failed: {refit.error}")
        if refit and refit.state != "complete":
            raise out_of_time("early in the final fit")
        winner, decision = ladder.winner(ladder.rungs - 1), self._decision
        tried = sum(record.counts_as_trial for record in ladder.on(0))
        outcomes = [r.outcome for rung in range(ladder.rungs) for r in ladder.on(rung)]
        is_cut = any(o.stopped_by == "time_limit" for o in filter(None, [*outcomes, refit]))
        is_cut |= self._was_cut_short or tried < ladder.size(0)
        notes = decision.notes if decision and decision.layout == winner.layout else ()
        self.phase = Phase.SAVE
        has_spare_time = not is_cut and now + _DRIFT_CORRECTION_SECONDS < self._wind_up
        yield m.Save(ladder.candidates(), tried, is_cut, notes, has_spare_time)
