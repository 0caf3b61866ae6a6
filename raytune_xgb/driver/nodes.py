"""Ray's nodes, and what each has free."""

import shutil
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import psutil
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from raytune_xgb.planning.hardware import Node
from raytune_xgb.training.pages import pages_disk, remove_abandoned_pages

_RAM_FOR_OTHERS = 1e9  # Tune's trials and the tasks that read
_USABLE = 0.93  # Ray ends processes when a node is 95% full


@dataclass(frozen=True)
class RayNode:
    id: str
    cores: int
    gpus: int
    memory: int
    object_store: int
    sharing: int = field(compare=False)  # the nodes on its machine

    @property
    def options(self) -> dict[str, Any]:
        """What pins a task or an actor to this node."""
        strategy = NodeAffinitySchedulingStrategy(self.id, soft=False)
        return {"num_cpus": 0, "scheduling_strategy": strategy}

    def measure(self, free_gpu_bytes: tuple[int, ...]) -> Node:
        available, disk = ray.get(_free_bytes.options(**self.options).remote())
        # Others may have taken memory since Ray started.
        memory = min(self.memory, available / self.sharing)
        usable = int(max(_USABLE * memory - _RAM_FOR_OTHERS, memory / 2))
        return Node(self.cores, usable, self.object_store, disk // self.sharing, free_gpu_bytes)


def live_nodes() -> list[RayNode]:
    nodes = [node for node in ray.nodes() if node["Alive"]]
    machines = Counter(node["NodeManagerHostname"] for node in nodes)

    def describe(node: dict[str, Any]) -> RayNode:
        names = ("CPU", "GPU", "memory", "object_store_memory")
        cores, gpus, memory, store = (int(node["Resources"].get(name, 0)) for name in names)
        return RayNode(
            node["NodeID"], cores, gpus, memory, store, machines[node["NodeManagerHostname"]]
        )

    return [describe(node) for node in nodes]


@ray.remote
def _free_bytes() -> tuple[int, int]:
    remove_abandoned_pages()
    return psutil.virtual_memory().available, shutil.disk_usage(pages_disk()).free
