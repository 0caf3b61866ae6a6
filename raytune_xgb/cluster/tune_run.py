"""Running Ray Tune quietly, and without starting a process that it has had before."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any
from unittest import mock

import ray
from ray.tune.execution.class_cache import _ActorClassCache
from ray.tune.execution.tune_controller import TuneController
from ray.tune.utils.object_cache import _ObjectCache

MOST_TRIALS_AT_ONCE = 64  # each is a process
_ENVIRONMENT = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",  # the run folder is the checkpoint
    "TUNE_MAX_PENDING_TRIALS_PG": str(MOST_TRIALS_AT_ONCE),
    "RAY_AIR_NEW_OUTPUT": "0",  # the newer reporter prints even when it is silenced
}


class _KeepingCache(_ObjectCache):
    """Tune keeps one idle actor at most, and another takes longer to start than a small trial."""

    def __init__(self, may_keep_one: bool = True) -> None:
        super().__init__(may_keep_one)
        self._max_num_objects = defaultdict(lambda: MOST_TRIALS_AT_ONCE)  # type: ignore[assignment]


class _PatientController(TuneController):
    """Tune would end an actor that is still starting, with a traceback, as soon as one is idle."""

    def _maybe_reuse_cached_actor(self, trial: Any) -> bool:
        is_starting = trial in self._trial_to_actor and trial not in self._resetting_trials
        return not is_starting and super()._maybe_reuse_cached_actor(trial)


@contextmanager
def configured_tune() -> Iterator[None]:
    logger = logging.getLogger("ray.tune")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with (
            mock.patch.dict(os.environ, _ENVIRONMENT),
            mock.patch("ray.tune.execution.tune_controller._ObjectCache", _KeepingCache),
            mock.patch("ray.tune.tune.TuneController", _PatientController),
            # Tune would slow each actor's start by copying variables to it, credentials too.
            mock.patch.object(_ActorClassCache, "get", staticmethod(cache(ray.remote))),
        ):
            yield
    finally:
        logger.setLevel(level)
