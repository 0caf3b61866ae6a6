"""Which workers have room for one more fit."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from raytune_xgb.planning.footprint import process_bytes
from raytune_xgb.planning.hardware import Slot
from raytune_xgb.planning.placement import Placement


@dataclass(eq=False)
class WorkerState:
    """The matrices that one worker holds, and its fits on each, by the matrices' key."""

    slot: Slot
    held: dict[str, Placement] = field(default_factory=dict)
    running: Counter[str] = field(default_factory=Counter)
    restarts: int = 0

    def admits(self, matrix_key: str, placement: Placement) -> bool:
        busy = [self.held[key] for key in self.running.elements()]
        if busy and any(other.is_exclusive for other in (placement, *busy)):
            return False
        if len(busy) >= self.slot.concurrency or self.running[matrix_key] >= placement.concurrency:
            return False
        held = self.held | {matrix_key: placement}
        matrices = sum(each.need.matrices for each in held.values())
        trials = sum(each.need.trial for each in (placement, *busy))
        return process_bytes(placement.device) + matrices + trials <= self.slot.memory

    def restart(self) -> None:
        self.held.clear()
        self.running.clear()
        self.restarts += 1


@dataclass(frozen=True)
class Reservation:
    """One fit's workers, in rank order."""

    matrix_key: str
    placement: Placement
    workers: tuple[WorkerState, ...]
    restarts: tuple[int, ...]  # of each, when it was reserved
    needs_rows: bool  # whether some of them do not hold the matrices yet

    @property
    def intact(self) -> list[WorkerState]:
        """The workers that have not been restarted since."""
        return [
            w for w, then in zip(self.workers, self.restarts, strict=True) if w.restarts == then
        ]

    def leave(self) -> None:
        for worker in self.intact:
            worker.running[self.matrix_key] -= 1


def reserve(
    workers: Sequence[WorkerState], matrix_key: str, placement: Placement
) -> Reservation | None:
    """Book the least busy workers that have room. A matrix's shards stay with the same ones."""
    roomy = [
        worker
        for worker in workers
        if worker.slot.device == placement.device and worker.slot.memory >= placement.available
    ]
    size = placement.shards
    groups = [tuple(roomy[i : i + size]) for i in range(0, len(roomy) - size + 1, size)]
    free = [group for group in groups if all(w.admits(matrix_key, placement) for w in group)]
    if not free:
        return None
    group = min(
        free,
        key=lambda g: (g[0].running.total() / g[0].slot.concurrency, matrix_key not in g[0].held),
    )
    needs_rows = any(matrix_key not in worker.held for worker in group)
    for worker in group:
        worker.held[matrix_key] = placement
        worker.running[matrix_key] += 1
    return Reservation(matrix_key, placement, group, tuple(w.restarts for w in group), needs_rows)


def running_fits(workers: Sequence[WorkerState]) -> int:
    return sum(worker.running.total() for worker in workers)
