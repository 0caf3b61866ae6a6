"""Running a Ray task for each piece of a table, with only a few under way at once."""

from collections import deque
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import cycle
from math import ceil
from typing import Any, TypeVar

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from raytune_xgb.cluster import waiting
from raytune_xgb.errors import Error

T = TypeVar("T")

_COLLECT_SECONDS = 5


def beside_a_dataset() -> Iterator[dict[str, Any]]:
    """Yield the options of one task after another that takes a running Ray Dataset's blocks.

    The Dataset's own tasks keep their CPUs while they wait for that, so these ask for none, and
    `in_order` limits how many run. They go to each core's node in turn, and so spare a small head.
    """
    cores = {n["NodeID"]: n["Resources"].get("CPU", 0) for n in ray.nodes() if n["Alive"]}
    turns = sorted((i / count, node) for node, count in cores.items() for i in range(ceil(count)))
    for node in cycle([node for _, node in turns] or cores):
        yield {"num_cpus": 0, "scheduling_strategy": NodeAffinitySchedulingStrategy(node, True)}


def gather(refs: Any) -> Any:
    """Return `ray.get(refs)`, with a task's complaint about the data as the plain `Error`."""
    try:
        return waiting.get(refs)
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, Error):
            raise Error(*error.cause.args) from None
        raise


def in_order(
    tasks: Iterable[tuple[ray.ObjectRef, T]], is_streamed: bool
) -> Iterator[tuple[Any, T]]:
    """Yield each task's result, and what is paired with it. `tasks` submits as it is iterated.

    Neither results nor a stream's raw rows can pile up, however long the table is.
    """
    cores = int(ray.cluster_resources().get("CPU", 1))
    most = cores + 1 if is_streamed else 4 * cores + 16
    pending: deque[tuple[ray.ObjectRef, T]] = deque()
    try:
        for task in tasks:
            pending.append(task)
            if len(pending) >= most:
                yield gather(pending[0][0]), pending.popleft()[1]
        while pending:
            yield gather(pending[0][0]), pending.popleft()[1]
    except Error:
        _collect_errors(pending)
        raise


def _collect_errors(tasks: Collection[tuple[ray.ObjectRef, Any]]) -> None:
    """Fetch the errors of the `tasks` that end soon, or Ray would print a traceback for each.

    They are not cancelled: in Ray 2.61, cancelling a task as it ends can abort the driver.
    """
    refs = [ref for ref, _ in tasks]
    ready, _ = ray.wait(refs, num_returns=len(refs), timeout=_COLLECT_SECONDS) if refs else ([], [])
    for ref, others in (task for task in tasks if task[0] in ready):
        for output in (ref, *(others if isinstance(others, list) else ())):
            with suppress(ray.exceptions.RayError):
                ray.get(output)
                break  # it succeeded, and its other outputs may be large
