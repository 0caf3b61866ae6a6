"""Which trial comes next on each rung.

A rung's trials form a sequence. Each is chosen, and pruned, by the results of those at least
`lag` places before it, and waits until they have ended. So the order in which trials end changes
nothing, and a resumed run finds the same sequence again in its records.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count

from raytune_xgb.errors import Error
from raytune_xgb.planning.rungs import LONG_SEARCH, rung_trials
from raytune_xgb.runs.records import REFERENCE, TrialConfig, TrialRecord, ranked
from raytune_xgb.search.clock import out_of_time
from raytune_xgb.search.growth import (
    Rounds,
    promotions,
    quick_rounds,
    quick_space,
    rescaled,
    shallowest_first,
    varied,
)
from raytune_xgb.search.proposals import Proposer
from raytune_xgb.search.space import Params
from raytune_xgb.search.spec import SearchSpec
from raytune_xgb.training.messages import Incumbent
from raytune_xgb.training.stopping import learning_rate

_REPEATED_SHARE = 0.06  # of a lone rung's trials, which repeat the best at a lower learning rate
_CONTENDERS = 3


@dataclass(frozen=True)
class Trial:
    config: TrialConfig
    rounds: int
    incumbent: Incumbent | None = None


class Ladder:
    def __init__(self, spec: SearchSpec, rungs: int, hints: Sequence[Params] = ()) -> None:
        self._spec, self.rungs = spec, rungs
        self._records: dict[int, dict[int, TrialRecord]] = defaultdict(dict)  # by rung and trial
        self._ranked: dict[int, list[TrialRecord]] = {}
        self._sequences: dict[int, list[TrialConfig]] = defaultdict(list)
        self._known: dict[int, list[TrialRecord]] = defaultdict(list)  # a prefix of each sequence
        is_quick = not spec.is_plain and (rungs > 1 or spec.trials >= LONG_SEARCH)
        explored = quick_space(spec.space) if is_quick else spec.space
        is_quick = explored != spec.space
        self._repeats = max(1, round(spec.trials * _REPEATED_SHARE)) * (is_quick and rungs == 1)
        self._first_rounds = min(spec.rounds, quick_rounds(spec.space)) if is_quick else spec.rounds
        first = [*spec.hints, *hints, *spec.space.first_trials()]
        self._proposer = Proposer(
            explored, spec.metrics, spec.seed, first, spec.sampler, spec.trials
        )
        for record in spec.records:
            self.finish(record)
        proposed = {r.config.trial for r in spec.records if r.counts_as_trial}
        promoted = {r.config.trial for r in spec.records} - proposed
        self._first_numbers = (number for number in count() if number not in promoted)

    def take(self, rung: int, rounds: Rounds, lag: int) -> Trial | None:
        """Return the next trial, unless it must wait for another to end or there is none."""
        sequence, known, records = self._sequences[rung], self._known[rung], self._records[rung]
        while True:
            for earlier in sequence[len(known) : max(0, len(sequence) - lag + 1)]:
                if earlier.trial not in records:
                    return None
                known.append(records[earlier.trial])
                if rung == 0:
                    self._proposer.tell(known[-1])
            config = self._next_promotion(rung, rounds) if rung else self._next_proposal(rounds)
            if config is None:
                return None
            sequence.append(config)
            if config.trial not in records:
                # A repeat on a lone rung is the one meant to win.
                incumbent = self._incumbent(rung) if rung or config.parent is None else None
                return Trial(config, self.most_rounds(rung, config), incumbent)

    def create_trial_from_reference(self, params: Params) -> Trial:
        """Return a trial that is in addition to its rung's sequence."""
        return Trial(TrialConfig(self._unused(), params, REFERENCE), self._spec.rounds)

    def most_rounds(self, rung: int, config: TrialConfig) -> int:
        return self._first_rounds if rung == 0 and config.parent is None else self._spec.rounds

    def finish(self, record: TrialRecord) -> None:
        self._records[record.rung][record.config.trial] = record
        self._ranked.pop(record.rung, None)

    def size(self, rung: int) -> int:
        return rung_trials(self._spec.trials, rung, self.rungs, self._spec.candidates)

    def on(self, rung: int) -> list[TrialRecord]:
        return list(self._records[rung].values())

    def ranked(self, rung: int) -> list[TrialRecord]:
        if rung not in self._ranked:
            self._ranked[rung] = ranked(self.on(rung), rung, self._spec.metrics)
        return self._ranked[rung]

    def winner(self, rung: int) -> TrialRecord:
        """Return a rung's best trial. It is an error to have none."""
        if best := self.ranked(rung):
            return best[0]
        for failed in sorted(self.on(rung), key=lambda record: record.config.trial):
            if failed.outcome.error:
                raise Error(
                    f"Every trial on {failed.rows:,} rows failed. "
                    f"The first cause: {failed.outcome.error}"
                )
        raise out_of_time("before the table had a usable model")

    def candidates(self) -> list[TrialRecord]:
        """Return the winner, and any trials that may be mixed with it."""
        top = self.ranked(self.rungs - 1)
        # A trial that went on from the reference fit may have another layout than the rest.
        alike = [r for r in top if r.layout == top[0].layout]
        return alike[: self._spec.candidates]

    def contenders(self) -> tuple[int, ...]:
        """Return the trials that could be among those in the end."""
        best, name = self.candidates(), self._spec.metrics[0].name
        if len(self._spec.metrics) > 2:  # where a later trial can reorder those that tie
            score = best[0].outcome.scores.get(name)
            best += [r for r in self.ranked(self.rungs - 1) if r.outcome.scores.get(name) == score]
        return tuple(record.config.trial for record in best)

    @property
    def has_explored(self) -> bool:
        """Whether every trial that Optuna proposes has ended."""
        return sum(r.config.parent is None for r in self.on(0)) >= self.size(0) - self._repeats

    def _as_incumbent(self, record: TrialRecord) -> Incumbent:
        eta = learning_rate(self._spec.space.fixed | record.config.params)
        return Incumbent(record.outcome.curves, eta)

    def _incumbent(self, rung: int) -> Incumbent | None:
        """Return the worst known trial that would still be promoted, or on the top rung win."""
        spec = self._spec
        places = (
            spec.candidates if rung == self.rungs - 1 else min(_CONTENDERS, self.size(rung + 1))
        )
        best = ranked(self._known[rung], rung, spec.metrics)
        if spec.is_plain or len(best) < places:
            return None
        return self._as_incumbent(best[places - 1])

    def _next_proposal(self, rounds: Rounds) -> TrialConfig | None:
        sequence, records = self._sequences[0], self._records[0]
        left = self.size(0) - len(sequence)
        is_repeat = left <= self._repeats
        if left <= 0 or (is_repeat and any(c.trial not in records for c in _proposals(sequence))):
            return None
        number = next(self._first_numbers)
        if record := records.get(number):
            if record.config.parent is None:
                self._proposer.ask(number, record.config.params)
            return record.config
        # Repeats that have ended are left out, since they would shift the others' Pareto ranks.
        proposed = (record for record in self.on(0) if record.config.parent is None)
        for best in ranked(proposed, 0, self._spec.metrics) if is_repeat else ():
            params = rescaled(best, self._spec.space, rounds, more_rows=False)
            if not any(c.params == params or c.parent == best.config.trial for c in sequence):
                return TrialConfig(number, params, best.config.trial)
        return TrialConfig(number, self._proposer.ask(number))

    def _next_promotion(self, rung: int, rounds: Rounds) -> TrialConfig | None:
        sequence, records = self._sequences[rung], self._records[rung]
        # One that has failed makes room for another.
        failed = {n for n, record in records.items() if record.outcome.state == "failed"}
        # A time limit may have skipped the rungs just below.
        below = next(filter(None, map(self.ranked, reversed(range(rung)))), [])
        if not below or sum(c.trial not in failed for c in sequence) >= self.size(rung):
            return None
        spec = self._spec
        # Parameters are promoted only under the layout that they were judged under.
        below = [record for record in below if record.layout == below[0].layout]
        below = shallowest_first(below, spec.metrics)
        if spec.candidates > 1 and self.rungs == 2:
            grown = varied(below, spec.space, rounds)
        else:
            grown = promotions(below, spec.space, rounds, spec.metrics[0])
        for source, params in grown:
            parent = source.config
            matches = (r.config for r in records.values() if self._is_same(r, parent, params))
            config = next(matches, None) or (
                parent
                if params == parent.params
                else TrialConfig(self._unused(), params, parent.trial)
            )
            if all(other.params != config.params for other in sequence):
                return config
        return None

    def _is_same(self, record: TrialRecord, parent: TrialConfig, params: Params) -> bool:
        """Whether a record stands for a promotion, whose learning rate depends on the time left."""
        config, eta = record.config, self._spec.space.spelling("eta") or ""
        is_child = parent.trial in (config.parent, config.trial) and record.had_as_long(
            self._spec.time_limit
        )
        return config.params == params or (
            is_child and config.params | {eta: 0} == params | {eta: 0}
        )

    def _unused(self) -> int:
        used = {config.trial for sequence in self._sequences.values() for config in sequence}
        used.update(*self._records.values())
        return next(number for number in count() if number not in used)


def _proposals(sequence: Sequence[TrialConfig]) -> Iterator[TrialConfig]:
    return (config for config in sequence if config.parent is None)
