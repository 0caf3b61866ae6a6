"""Ray and its workers, kept up between the fits of scikit-learn's estimators."""

import atexit
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import ray

from raytune_xgb.cluster.connection import connect
from raytune_xgb.driver.pool import Pool
from raytune_xgb.job import Cluster


class Standby:
    def __init__(self) -> None:
        self._lock = threading.Lock()  # two searches cannot share a process
        self._connection = ExitStack()
        self._idle: dict[tuple[Cluster, str, str], Pool] = {}

    @contextmanager
    def pool(self, settings: Cluster) -> Iterator[Pool]:
        """Lend workers. They are ended after an error, or if they would keep a GPU from others."""
        with self._lock, ExitStack() as ending:
            if not ray.is_initialized():
                connect(settings.address, self._connection)
                atexit.register(self._connection.close)  # after Ray's own, and so run before it
            context = ray.get_runtime_context()
            key = settings, context.get_node_id(), context.get_job_id()
            pool = self._idle.pop(key) if key in self._idle else Pool(settings)
            ending.enter_context(pool)
            yield pool
            if not any(node.gpus for node in pool.hardware.nodes):
                self._idle[key] = pool
                ending.pop_all()


@cache
def standby() -> Standby:
    return Standby()
