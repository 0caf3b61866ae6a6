"""Several tables on one set of workers: whose fit is next, and when another table begins."""

import math
from collections.abc import Iterator, Mapping, Sequence

from raytune_xgb.errors import Error
from raytune_xgb.job.objectives import Metric
from raytune_xgb.planning.reservations import WorkerState, running_fits
from raytune_xgb.runs.contents import RunContents
from raytune_xgb.runs.records import TrialRecord, ranked
from raytune_xgb.search import messages as m
from raytune_xgb.search.clock import out_of_time
from raytune_xgb.search.space import Params
from raytune_xgb.search.table import Phase, TableSearch

_WIND_UP_SECONDS = 2.0  # to save the model and stop Ray
_HINTS = 3

Step = tuple[str, m.Action]  # with the table's name


class Schedule:
    """Small tables go first, since they teach the large ones at little cost."""

    def __init__(
        self,
        searches: Mapping[str, TableSearch],
        workers: Sequence[WorkerState],
        deadline: float = math.inf,
        finished: Mapping[str, RunContents] | None = None,
    ) -> None:
        """`workers` is kept up to date by its owner. `finished` tables only give hints."""
        self._searches, self._workers, self.deadline = dict(searches), workers, deadline
        finished = finished or {}
        plans = {n: run.plan for n, run in finished.items()} | {
            n: s.plan for n, s in searches.items()
        }
        self._order = sorted(plans, key=lambda name: (plans[name].rows, name))
        self._hints = {
            name: _best_params(run.records, run.manifest.directions, run.manifest.constants)
            for name, run in finished.items()
        }
        self._waiting = [name for name in self._order if name in searches]
        self.open: dict[str, TableSearch] = {}

    @property
    def is_over(self) -> bool:
        return not self._waiting and not self.open

    def handle(self, name: str, event: m.Event, now: float) -> Iterator[Step]:
        if search := self.open.get(name):
            yield from _guarded(name, search, search.handle(event, now))

    def advance(self, now: float) -> Iterator[Step]:
        """Yield all that can be done now. Earlier tables have the first claim on the workers."""
        for name, search in list(self.open.items()):
            if not search.error:
                actions = search.advance(now, self._workers, self._hints_for(name))
                yield from _guarded(name, search, actions)
            self._learn_from(name, search)
            if search.phase == Phase.DONE or (search.error and not search.running):
                yield from self._close(name, search)
            elif search.awaits_whole_workers and running_fits(self._workers):
                return  # later tables would keep them busy for ever
        while self._waiting and self._has_room_for(self._searches[self._waiting[0]]):
            yield self._begin(self._waiting.pop(0), now)

    def _has_room_for(self, search: TableSearch) -> bool:
        """Whether workers would idle without one more table, and the object store can hold it."""
        hardware, tables = search.plan.hardware, [*self.open.values(), search]
        stored = sum(each.plan.store_bytes for each in tables)
        is_busy = max(running_fits(self._workers), len(self.open)) >= hardware.concurrency
        has_room = stored <= sum(node.object_store for node in hardware.nodes) / 2
        return not self.open or (has_room and not is_busy)

    def _begin(self, name: str, now: float) -> Step:
        search, wind_up = self._searches.pop(name), self.deadline - _WIND_UP_SECONDS
        # The estimate is rough, so only a clear miss is refused.
        if now + search.clock.least_seconds / 2 > wind_up:
            self._hints[name] = []
            return name, m.Close(out_of_time("before this table's turn"))
        self.open[name] = search
        ours = sum(each.plan.seconds for each in self.open.values())
        later = sum(self._searches[other].plan.seconds for other in self._waiting)
        aim = now + (wind_up - now) * ours / (ours + later)
        return name, search.begin(aim, wind_up, self.deadline)

    def _hints_for(self, name: str) -> Sequence[Params] | None:
        """Return the best parameters of a set earlier table, or None until it has explored.

        It is as many places earlier as tables can train side by side, so that waiting costs little.
        """
        search, place = self.open[name], self._order.index(name)
        lowest = search.plan.rungs[0].options[0]
        side_by_side = search.plan.hardware.concurrency // (lowest.groups * lowest.concurrency)
        place -= max(1, side_by_side)
        return self._hints.get(self._order[place]) if place >= 0 and search.spec.trials else ()

    def _learn_from(self, name: str, search: TableSearch) -> None:
        if name in self._hints or not search.has_ladder:
            return
        if search.rung.number or search.phase != Phase.SEARCH or search.ladder.has_explored:
            spec = search.spec
            self._hints[name] = _best_params(search.ladder.on(0), spec.metrics, spec.space.fixed)

    def _close(self, name: str, search: TableSearch) -> Iterator[Step]:
        if search.is_training:
            yield from ((name, a) for a in search.rung.release(self._workers, everything=True))
        self._hints.setdefault(name, [])
        del self.open[name]
        yield name, m.Close(search.error)


def _guarded(name: str, search: TableSearch, actions: Iterator[m.Action]) -> Iterator[Step]:
    """Let a table's error end that table alone."""
    try:
        for action in actions:
            yield name, action
    except Error as error:
        search.error = search.error or error


def _best_params(
    records: Sequence[TrialRecord], metrics: Sequence[Metric], fixed: Params
) -> list[Params]:
    proposed = [record for record in records if record.config.parent is None]
    return [fixed | record.config.params for record in ranked(proposed, 0, metrics)[:_HINTS]]
