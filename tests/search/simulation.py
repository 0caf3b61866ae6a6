"""A driver with no Ray and no XGBoost, on a clock of its own."""

import heapq
import itertools
import math
import random
from collections import defaultdict
from dataclasses import dataclass, field, replace

import numpy as np

from raytune_xgb.job.objectives import Metric
from raytune_xgb.job.params import parse_params
from raytune_xgb.planning.duration import round_seconds
from raytune_xgb.planning.hardware import Hardware, Node
from raytune_xgb.planning.plan import make_plan
from raytune_xgb.planning.reservations import WorkerState
from raytune_xgb.planning.shape import Demand, FoldSize, Shape
from raytune_xgb.search import messages as m
from raytune_xgb.search.schedule import Schedule
from raytune_xgb.search.space import Space
from raytune_xgb.search.spec import SearchSpec
from raytune_xgb.search.table import TableSearch
from raytune_xgb.training.messages import Layout, Outcome, ResidualTestResult, WorkerFailure
from raytune_xgb.training.scale import Scale
from raytune_xgb.training.stopping import learning_rate, should_prune, usable_rounds

METRICS = [Metric("rmse")]
SHAPE = Shape(np.full(20, 255), np.ones(20), np.zeros(20, bool), depth=10)
WIDE = Shape(np.full(100, 255), np.full(100, 0.9), np.zeros(100, bool), depth=10, leveled=(0,))


def space_of(params, is_search=True):
    return Space.of(parse_params(params), is_search, has_categories=False, scale=Scale())


def create_outcome(score, noise, metric="rmse"):
    """Return an outcome. Against another, the standard error is the difference in `noise`."""
    blocks = [score - noise, score + noise]
    return Outcome("complete", {metric: score}, block_scores={metric: blocks})


@dataclass
class Folder:
    """What outlives an attempt."""

    rows: int
    plan: object = None
    records: list = field(default_factory=list)
    boosters: dict = field(default_factory=dict)  # their rounds, by trial
    checks: list = field(default_factory=list)
    reference: object = None
    decision: object = None
    saved: m.Save | None = None
    error: Exception | None = None

    @property
    def answer(self):
        fits = {
            (r.rung, r.config.trial): (r.config, r.outcome.scores, r.columns) for r in self.records
        }
        return self.saved.winner.config, fits


@dataclass
class Batch:
    """Tables of `rows`, whose best depth grows with them. `attempt` is one call of `tune_many`."""

    rows: list
    trials: int = 12
    params: dict = field(default_factory=dict)
    nodes: int = 1
    cores: int = 2
    is_plain: bool = False
    needed: int = 0  # of `WIDE`'s columns, if the tables are to have those
    reference_handicap: float = 1.0  # added to the loss of the reference fit
    hidden_layout_cost: float = (
        0.0  # added to the loss of a trial with a transform, but not a check
    )
    fails: object = lambda start: False

    def __post_init__(self):
        self.folders = {f"t{i}": Folder(rows) for i, rows in enumerate(self.rows)}
        self.shape = WIDE if self.needed else SHAPE
        self.hardware = Hardware((Node(self.cores, 10**11, 10**11),) * self.nodes)
        self.started = defaultdict(list)  # each table's fits, over all attempts

    def attempt(self, seed=0, time_limit=None, lost=0.0, events=math.inf):
        """Run until the end, or crash after some `events`. Returns whether it reached the end."""
        self.now, self._rng, self._lost = 0.0, random.Random(seed), lost
        self._pending, self._order = [], itertools.count()
        self.workers = [WorkerState(slot) for slot in self.hardware.slots("cpu")]
        searches = {n: self._search(f, time_limit) for n, f in self.folders.items()}
        schedule = Schedule(searches, self.workers, time_limit or math.inf)
        for _ in itertools.takewhile(lambda n: n < events, itertools.count()):
            self._act(schedule.advance(self.now))
            if schedule.is_over:
                return True
            if self._pending:
                self.now, _, name, event = heapq.heappop(self._pending)
                self._act(schedule.handle(name, self._as_it_ends(event), self.now))
            else:
                assert list(self._peek(schedule)), "the schedule waits for nothing"
        return False

    def _peek(self, schedule):
        steps = list(schedule.advance(self.now))
        self._act(steps)
        return steps or [schedule.is_over] * schedule.is_over

    def _search(self, folder, time_limit):
        rows, space = folder.rows, space_of(self.params, self.trials > 0)
        folds = (FoldSize(rows * 4 // 5, rows // 5),)
        demand = Demand(self.shape, folds, rows, rows, self.trials, 300, True, not self.is_plain)
        folder.plan, folder.error = make_plan(replace(demand, may_cut=True), self.hardware), None
        spec = SearchSpec(space, METRICS, self.trials, 300, 20, is_plain=self.is_plain)
        spec = replace(spec, fixed_params=space.fixed, has_test=True, time_limit=time_limit)
        folder.records = [r for r in folder.records if not r.is_unfinished(time_limit)]
        spec = replace(spec, records=list(folder.records), was_finished=bool(folder.saved))
        spec = replace(
            spec,
            dense=bool(self.needed),
            target_encoded=bool(self.needed),
            column_checks=folder.checks,
            layout_decision=folder.decision,
            reference=folder.reference,
            reference_params={} if self.trials else None,
        )
        folder.saved = None
        return TableSearch(spec, folder.plan, self.shape)

    def _act(self, steps):
        for name, action in steps:
            folder = self.folders[name]
            match action:
                case m.Encode():
                    names = [[f"x{j}"] for j in range(self.shape.columns)]
                    self._later(name, 0.05, m.Encoded(folder.plan, self.shape, names))
                case m.RunResidualTest(kept):
                    dropped = set(range(self.shape.columns)) - set(kept)
                    z_scores = {j: 9.0 * (j < self.needed) for j in dropped}
                    result = ResidualTestResult(1000, z_scores, (), {})
                    self._later(name, 0.05, m.ResidualsTested(result))
                case m.StoreDecision(decision):
                    folder.decision = decision
                case m.StartFit():
                    self.started[name].append(action)
                    outcome = self._train(folder, action)
                    self._later(name, outcome.seconds, m.FitEnded(action, outcome))
                case m.Record(record, purpose, contenders):
                    folder.reference = record if purpose == "reference" else folder.reference
                    folder.records += [record] * (purpose == "trial")
                    folder.checks = folder.checks + [record] * (purpose == "column check")
                    if record.config.trial in contenders:
                        folder.boosters[record.config.trial] = record.outcome.rounds
                case m.Save():
                    folder.saved = action
                    self._later(name, 0.01, m.Saved())
                case m.ScoreTest():
                    self._later(name, 0.01, m.Tested())
                case m.Close(error):
                    folder.error = error

    def _later(self, name, seconds, event):
        heapq.heappush(self._pending, (self.now + seconds, next(self._order), name, event))

    def _as_it_ends(self, event):
        """Lose some workers, and with them every fit that was running there."""
        if not isinstance(event, m.FitEnded):
            return event
        reservation = event.started.reservation
        if len(reservation.intact) == len(reservation.workers) and self._rng.random() >= self._lost:
            return event
        for worker in reservation.intact:
            worker.restart()
        return replace(event, end=WorkerFailure("The worker died.", "cuda"))

    def _train(self, folder, start):
        fit, rung = start.fit, folder.plan.rungs[start.rung]
        if self.fails(start):
            return Outcome("failed", seconds=0.01, error="diverged", stopped_by="error")
        params, eta = fit.params, learning_rate(fit.params)
        misfit = (params.get("max_depth", 6) - math.log(rung.rows, 4) + 2) ** 2 / 50
        least = 1 + misfit + params.get("alpha", 0) / 300 + eta / 20
        columns, dense, is_encoded = fit.layout
        least += 0.01 * (len(set(range(self.needed)) - set(columns or range(100))) + dense)
        least -= 0.01 * is_encoded
        least += self.reference_handicap * (start.purpose == "reference")
        least += self.hidden_layout_cost * (fit.layout != Layout() and start.purpose == "trial")
        curve = least + np.exp(-eta * np.arange(1, fit.rounds + 1))
        rounds, stopped_by = fit.rounds, "rounds"
        if fit.patience and 8 / eta < rounds:
            rounds, stopped_by = math.ceil(8 / eta), "patience"
        if (other := fit.incumbent) and rounds > 20:
            best = np.array(other.curves["rmse"])
            if should_prune(curve[:20], eta, fit.rounds, best, other.eta):
                rounds, stopped_by = 20, "pruning"
        each = round_seconds(SHAPE, rung.folds, "cpu", 1) * self._rng.uniform(0.2, 1.5)
        soft, hard = ((end - self.now) / each for end in (fit.soft_deadline, fit.deadline))
        if (allowed := max(1, min(max(soft, usable_rounds(params)), hard))) < rounds:
            rounds, stopped_by = int(allowed), "time_limit"
        is_unusable = stopped_by == "time_limit" and rounds < usable_rounds(params)
        state = "pruned" if is_unusable or stopped_by == "pruning" else "complete"
        scores = {"rmse": curve[rounds - 1]} if rung.folds[0].valid else {}
        curves = {"rmse": curve[:rounds].tolist()}
        seconds = 0.01 + rounds * each
        outcome = Outcome(state, scores, [], curves, rounds, rounds, seconds, stopped_by=stopped_by)
        return replace(outcome, gains={j: 1 / (1 + j) for j in range(100 * fit.measure_gains)})
