"""A cluster, as far as the planner cares."""

from dataclasses import dataclass
from typing import Literal

from raytune_xgb.job.units import show_bytes

Device = Literal["cpu", "cuda"]

_MOST_GPU_CONCURRENCY = 4  # a card gains nothing from more trials at once


@dataclass(frozen=True)
class Node:
    cores: int
    memory: int  # for workers, besides the object store
    object_store: int
    disk: int | None = None  # None where unknown
    gpus: tuple[int, ...] = ()  # the free bytes of each card


@dataclass(frozen=True)
class Slot:
    """Room for one worker."""

    device: Device
    node: int
    cores: int
    memory: int

    @property
    def concurrency(self) -> int:
        """How many trials can usefully share it."""
        return self.cores if self.device == "cpu" else min(_MOST_GPU_CONCURRENCY, self.cores)


@dataclass(frozen=True)
class Hardware:
    nodes: tuple[Node, ...]
    device: Literal["auto", "cpu", "cuda"] = "auto"
    memory_cap: int | None = None
    gpu_memory_cap: int | None = None
    gpus_connect: bool = True  # whether several cards can train one model

    @property
    def devices(self) -> list[Device]:
        """The kinds of device that may train, fastest first."""
        if self.device == "auto" and any(node.gpus for node in self.nodes):
            return ["cuda", "cpu"]
        return ["cuda"] if self.device == "cuda" else ["cpu"]

    @property
    def concurrency(self) -> int:
        """How many fits can usefully run at once."""
        return sum(slot.concurrency for slot in self.slots(self.devices[0]))

    def slots(self, device: Device) -> list[Slot]:
        if device == "cpu":
            return [
                Slot(device, i, node.cores, min(node.memory, self.memory_cap or node.memory))
                for i, node in enumerate(self.nodes)
                if node.cores
            ]
        return [
            Slot(
                device,
                i,
                max(1, node.cores // len(node.gpus)),
                min(free, self.gpu_memory_cap or free),
            )
            for i, node in enumerate(self.nodes)
            for free in node.gpus
        ]

    def __str__(self) -> str:
        cores, gpus = sum(node.cores for node in self.nodes), sum(len(n.gpus) for n in self.nodes)
        memory = show_bytes(sum(slot.memory for slot in self.slots("cpu")))
        nodes = f"{len(self.nodes)} node{'s' * (len(self.nodes) > 1)}"
        cards = f", {gpus} GPU{'s' * (gpus > 1)}" if gpus else ""
        return f"{nodes}, {cores} cores{cards}, {memory} of RAM for training"


def rented(nodes: int, cores: int, memory: int, gpus: int, gpu_memory: int) -> tuple[Node, ...]:
    """Describe machines by their advertised sizes, less what the system and Ray take."""
    usable = 0.9 * memory
    cards = (int(0.93 * gpu_memory),) * gpus
    return (Node(cores, int(0.7 * usable), int(0.3 * usable), gpus=cards),) * nodes
