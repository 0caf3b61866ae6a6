"""Sharing a table's time between its rungs, from the speed measured so far."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from raytune_xgb.errors import Error
from raytune_xgb.planning.duration import TYPICAL_DEPTH, build_seconds, round_seconds, typical_cut
from raytune_xgb.planning.plan import Plan, Rung
from raytune_xgb.planning.shape import Shape
from raytune_xgb.runs.records import TrialRecord
from raytune_xgb.search.growth import Rounds

_TOP_ROUNDS = 400  # beyond which a lower learning rate gains little
_LARGE_TOP_ROUNDS = 250  # where the top rung is most of the run
_LARGE_ROWS = 500_000
_LOWER_ROUNDS = 150
_FEWEST_ROUNDS = 10
_SEARCH_SHARE = 0.35  # of a short limit; full-size training gets the rest


def out_of_time(when: str) -> Error:
    return Error(
        f"Not reached: `time_limit` ran out {when}. Run the same job again to go on, with a "
        "higher limit, more workers or a `sample`."
    )


@dataclass
class Clock:
    plan: Plan
    shape: Shape
    most_rounds: int
    _taken: float = 1.0  # seconds of training so far, and what the planner expected for them
    _expected: float = 1.0

    def observe(self, record: TrialRecord) -> None:
        rung, outcome = self.plan.rungs[record.rung], record.outcome
        each = self._round(rung, record.config.params.get("max_depth") or TYPICAL_DEPTH)
        self._taken += outcome.seconds - outcome.build_seconds
        self._expected += outcome.rounds * each * rung.options[0].concurrency

    @property
    def pace(self) -> float:
        """How many times longer the trials have taken than the planner thought."""
        return self._taken / self._expected

    @property
    def least_seconds(self) -> float:
        """The time of the shortest useful fits on all rows."""
        return sum(self._build(rung) + _FEWEST_ROUNDS * self._round(rung) for rung in self._full())

    def allowance(self, number: int, left: float) -> float:
        """Return the seconds that a rung may take, of those that are `left`."""
        rungs, top = self.plan.rungs, len(self.plan.ladder) - 1
        if math.isinf(left) or left <= 0:
            return left
        if number >= top:
            # A lone rung is the search too, so it keeps back only what the refit needs.
            later = self.pace * sum(rung.seconds for rung in rungs[number + 1 :])
            one_fit = self.pace * rungs[number].seconds / math.ceil(rungs[number].trials / 3)
            return left - min(1.2 * later, left * later / (later + one_fit))
        full_size = 1.1 * self.pace * sum(rung.seconds for rung in rungs[top:])
        search = max(left - full_size, _SEARCH_SHARE * left * (top - number) / top)
        return search * rungs[number].seconds / sum(rung.seconds for rung in rungs[number:top])

    def rounds(self, number: int, seconds: float = math.inf) -> Rounds:
        """Return how many rounds a promoted trial should need on a rung that has `seconds`."""
        rung = self.plan.rungs[number]
        is_dear = rung.rows >= _LARGE_ROWS or (rung.trials > 2 and number > 0)
        top = _LARGE_TOP_ROUNDS if is_dear else _TOP_ROUNDS
        wanted = top if number >= len(self.plan.ladder) - 1 else _LOWER_ROUNDS
        waves = math.ceil(min(rung.trials, 3) / rung.options[0].groups)
        affordable = (seconds / self.pace - self._build(rung)) / (self._round(rung) * waves)
        most = int(max(1, min(0.85 * self.most_rounds, max(affordable, _FEWEST_ROUNDS))))
        return Rounds(min(wanted, most), most, rung.rows > 2 * self.plan.rungs[0].rows)

    def planned_ahead(self, number: int, done: float) -> float:
        """Return the planned seconds that remain, a share `done` into a rung."""
        rungs = self.plan.rungs
        return (1 - done) * rungs[number].seconds + sum(r.seconds for r in rungs[number + 1 :])

    def _full(self) -> Sequence[Rung]:
        return self.plan.rungs[len(self.plan.ladder) - 1 :]

    def _shape(self, rung: Rung) -> Shape:
        shape = self.shape.on_rung(rung.bins, is_sample=rung not in self._full())
        return typical_cut(shape) if self.plan.cuts_columns else shape

    def _build(self, rung: Rung) -> float:
        place, shape = rung.options[0], self._shape(rung)
        return build_seconds(shape, rung.folds, place.device, place.cores * place.shards)

    def _round(self, rung: Rung, depth: int = TYPICAL_DEPTH) -> float:
        place, shape = rung.options[0], self._shape(rung)
        paged = place.kind == "paged"
        return (
            round_seconds(shape, rung.folds, place.device, place.cores, depth, paged) / place.shards
        )
