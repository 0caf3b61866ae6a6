"""Asking Ray's autoscaler for nodes. Workers claim no CPU, so it would see no demand by itself."""

import json
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import ray
from ray._private.state import state

Bundle = dict[str, float]

_CELLS_PER_CORE = 2_000_000
_CELLS_PER_GPU = 100_000_000  # a smaller table is done before such a node has started
_NODE_TIMEOUT_SECONDS = 900


@contextmanager
def scaled_for(cells: int, device: str = "auto") -> Iterator[None]:
    """Keep the nodes that a table of this size can use, if the cluster can add any.

    Only the first core and the first GPU are waited for. The others take part as they join.
    """
    limits, present = _get_limits(), ray.cluster_resources()
    gpu_count = 0 if device == "cpu" else cells // _CELLS_PER_GPU + (device == "cuda")
    counts = {"CPU": 1 + cells // _CELLS_PER_CORE, "GPU": gpu_count}
    counts = {name: int(min(count, limits.get(name, 0))) for name, count in counts.items()}
    if all(limits.get(name, 0) <= present.get(name, 0) for name in counts):
        yield
        return
    from ray.autoscaler.sdk import request_resources

    # Ray avoids GPU nodes for bundles that need none.
    bundles = [{name: 1.0} for name, count in counts.items() for _ in range(count)]
    # A cluster has one list of requests, which each call replaces.
    request_resources(bundles=[*get_requested_bundles(), *bundles])
    try:
        deadline = time.monotonic() + _NODE_TIMEOUT_SECONDS
        while time.monotonic() < deadline and any(
            count and not ray.cluster_resources().get(name) for name, count in counts.items()
        ):
            time.sleep(0.5)
        yield
    finally:
        remaining = get_requested_bundles()
        for bundle in bundles:
            with suppress(ValueError):  # another job has replaced the list
                remaining.remove(bundle)
        request_resources(bundles=remaining)


def get_requested_bundles() -> list[Bundle]:
    """Return what all jobs together have asked of the autoscaler."""
    from ray.autoscaler.v2.sdk import get_cluster_status
    from ray.autoscaler.v2.utils import is_autoscaler_v2
    from ray.experimental.internal_kv import _internal_kv_get

    if not is_autoscaler_v2():
        return json.loads(_internal_kv_get(b"autoscaler_resource_request") or "[]")
    demands = get_cluster_status(ray.get_runtime_context().gcs_address).resource_demands
    requests = (r for demand in demands.cluster_constraint_demand for r in demand.bundles_by_count)
    return [dict(request.bundle) for request in requests for _ in range(request.count)]


def _get_limits() -> Bundle:
    """Return the resources that the cluster may grow to, or none if it has no autoscaler."""
    on_spark = getattr(sys.modules.get("ray.util.spark.cluster_init"), "_active_ray_cluster", None)
    if on_spark and on_spark.max_worker_nodes > on_spark.min_worker_nodes:
        # Its autoscaler publishes no limit, keeps to its own, and has one type of node.
        return {"CPU": 64 * on_spark.max_worker_nodes}
    return dict(state.get_max_resources_from_cluster_config() or {})
