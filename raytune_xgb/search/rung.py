"""One rung in progress: where its fits are placed, and what happens when a worker is lost."""

import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from raytune_xgb.planning.placement import Placement
from raytune_xgb.planning.reservations import Reservation, WorkerState, reserve
from raytune_xgb.search.growth import Rounds
from raytune_xgb.search.messages import Release, StartFit
from raytune_xgb.training.messages import Layout, WorkerFailure

_MOST_FAILURES = 5  # of one fit, after which its parameters are taken to be the cause


@dataclass
class RungState:
    number: int
    placements: Sequence[Placement]  # the present one, then those to fall back on
    deadline: float
    rounds: Rounds  # that a promoted trial should need
    running: list[StartFit] = field(default_factory=list)
    _matrix_keys: list[str] = field(default_factory=lambda: [uuid.uuid4().hex])  # newest last
    _failures: Counter[int] = field(default_factory=Counter)  # by trial
    _layout: Layout | None = None  # of the newest matrices, once a fit has asked for them

    @property
    def placement(self) -> Placement:
        return self.placements[0]

    @property
    def lag(self) -> int:
        """How far behind a trial's knowledge is: enough that one slow trial idles no worker."""
        at_once = self.placement.groups * self.placement.concurrency
        return 1 if at_once == 1 else at_once + max(2, at_once // 2)

    def move(self, placements: Sequence[Placement]) -> None:
        self.placements = placements
        self._matrix_keys.append(uuid.uuid4().hex)

    def advance_to(
        self, number: int, placements: Sequence[Placement], deadline: float, rounds: Rounds
    ) -> None:
        """Go on to the rung `number`. If that is the current one, its matrices are kept."""
        if number != self.number:
            self.move(placements)
            self._layout = None
        self.number, self.deadline, self.rounds = number, deadline, rounds
        self._failures.clear()

    def switch_layout(self, layout: Layout) -> bool:
        """Ask for matrices with `layout`, and return whether those replace others."""
        is_changed = self._layout not in (None, layout)
        if is_changed:
            self.move(self.placements)
        self._layout = layout
        return is_changed

    def reserve(self, workers: Sequence[WorkerState]) -> Reservation | None:
        """Book workers for a fit, once the matrices of earlier placements are gone."""
        if len(self._matrix_keys) > 1:
            return None
        return reserve(workers, self._matrix_keys[-1], self.placement)

    def release(
        self, workers: Sequence[WorkerState], everything: bool = False
    ) -> Iterator[Release]:
        """Free the matrices of earlier placements, or of all, unless a fit is using them."""
        in_use = {started.reservation.matrix_key for started in self.running}
        for key in self._matrix_keys[: None if everything else -1]:
            if key not in in_use:
                self._matrix_keys.remove(key)
                yield Release(key, [worker for worker in workers if worker.held.pop(key, None)])

    def should_retry(self, started: StartFit, failure: WorkerFailure) -> bool:
        """Whether a fit could do better another time. Lack of memory moves the rung down."""
        self._failures[started.config.trial] += 1
        failures = self._failures[started.config.trial]
        # The system's own killer leaves no message, so a repeated death counts as lack of memory.
        is_memory = failure.kind == "memory" or (failure.kind == "lost" and failures > 2)
        if is_memory and started.reservation.placement == self.placement:
            if len(self.placements) > 1:
                self.move(self.placements[1:])
                self._failures[started.config.trial] -= failure.kind == "memory"
            elif failure.kind == "memory":
                return False
        return failure.kind != "bug" and failures < _MOST_FAILURES
