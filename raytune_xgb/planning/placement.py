"""Where a rung's trials run."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from raytune_xgb.planning.footprint import Footprint, footprint, process_bytes
from raytune_xgb.planning.hardware import Device, Hardware, Slot
from raytune_xgb.planning.shape import FoldSize, Shape

Kind = Literal["packed", "whole", "sharded", "paged"]

# A shard with fewer rows spends more time exchanging histograms than building them.
WORTHWHILE_SHARD = {"cpu": 500_000, "cuda": 4_000_000}
_FILLS_A_CARD = 2_000_000
_FEWEST_SHARD_ROWS = 100


@dataclass(frozen=True)
class Placement:
    kind: Kind
    device: Device
    shards: int  # workers in one trial
    concurrency: Annotated[int, Field(alias="lanes")]  # trials at once on one worker
    groups: int  # sets of `shards` workers that each run trials
    cores: int  # of each worker
    need: Footprint
    available: int  # on the smallest worker that takes part

    @property
    def is_exclusive(self) -> bool:
        """Whether a trial needs its workers to itself."""
        return self.kind in ("sharded", "paged")

    @property
    def bytes(self) -> int:
        return process_bytes(self.device) + self.need.matrices + self.concurrency * self.need.trial


def placements(
    shape: Shape, folds: Sequence[FoldSize], trials: int, hardware: Hardware
) -> Iterator[Placement]:
    """Yield the placements that fit, fastest first. `trials` is how many could run at once."""
    for device in hardware.devices:
        yield from _on_device(shape, folds, trials, hardware, device)


def _on_device(
    shape: Shape, folds: Sequence[FoldSize], trials: int, hardware: Hardware, device: Device
) -> Iterator[Placement]:
    slots = sorted(hardware.slots(device), key=lambda slot: -slot.memory)
    if not slots:
        return
    rows = min(fold.train for fold in folds)
    cores = max(slot.cores for slot in slots) if device == "cpu" else 1

    def place(kind: Kind, shards: int, concurrency: int = 1) -> Placement | None:
        paged = kind == "paged"
        need = footprint(shape, folds, device, shards, paged, cores, slots[0].memory)
        size = process_bytes(device) + need.matrices + concurrency * need.trial
        roomy = [s for s in slots if s.memory >= size and _holds_pages(s, need, hardware)]
        if len(roomy) < shards:
            return None
        groups, least = len(roomy) // shards, min(slot.cores for slot in roomy)
        return Placement(kind, device, shards, concurrency, groups, least, need, roomy[-1].memory)

    def first(options: Iterator[Placement | None]) -> list[Placement]:
        return next(([option] for option in options if option), [])

    most = max(1, min(len(slots), rows // _FEWEST_SHARD_ROWS))
    if device == "cuda" and not hardware.gpus_connect:
        most = 1
    idle = min(most // trials, rows // WORTHWHILE_SHARD[device])  # workers for each trial
    concurrency = min(slots[0].concurrency, math.ceil(trials / len(slots)))
    if device == "cuda" and rows >= _FILLS_A_CARD:
        concurrency = 1
    found = []
    if idle < 2:
        found += first(place("packed", 1, count) for count in range(concurrency, 1, -1))
        found += first(iter([place("whole", 1)]))
    found += first(place("sharded", count) for count in range(max(2, idle), most + 1))
    # Workers of unequal size may not all hold an equal shard, where the larger ones can.
    found = found or first(
        place("sharded" if n > 1 else "whole", n) for n in range(idle - 1, 0, -1)
    )
    yield from found
    yield from first(place("paged", count) for count in range(most, 0, -1))


def _holds_pages(slot: Slot, need: Footprint, hardware: Hardware) -> bool:
    node = hardware.nodes[slot.node]
    if slot.device == "cpu":
        return node.disk is None or need.pages <= node.disk
    return need.pages <= min(node.memory // len(node.gpus), hardware.memory_cap or node.memory)
