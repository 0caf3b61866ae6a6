"""Running one fit on one worker, or as a shard on each of several."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import ray

from raytune_xgb.training.messages import Fit, Outcome, Progress, WorkerFailure

_POLL_SECONDS = 1.0
# When several shards fail, the later of these kinds follow from the earlier.
_CAUSES_FIRST = ("bug", "memory", "cuda", "lost", "nccl")


class Shards:
    """A fit that has been sent to workers, which are named in rank order."""

    def __init__(self, fit: Fit, names: Sequence[str]) -> None:
        self._fit = fit
        self._fits: list[Any] = []
        try:
            self._workers: list[Any] = [ray.get_actor(name) for name in names]
        except ValueError:
            return
        ranks = self._start_tracker() if len(names) > 1 else [None]
        self._fits = [w.fit.remote(fit, rank) for w, rank in zip(self._workers, ranks, strict=True)]

    def poll(self, seconds: float = _POLL_SECONDS) -> Outcome | WorkerFailure | Progress:
        """Wait a moment for the fit's end, and otherwise say how far it has come."""
        if not self._fits:
            return WorkerFailure("The worker died before the fit began.")
        ready, waiting = ray.wait(self._fits, num_returns=len(self._fits), timeout=seconds)
        answers = {self._fits.index(call): result_of(call) for call in ready}
        failures = [
            replace(a, rank=rank) for rank, a in answers.items() if isinstance(a, WorkerFailure)
        ]
        # One shard's failure ends the trial at once: the others would wait for it for ever.
        if failures:
            return min(failures, key=lambda failure: _CAUSES_FIRST.index(failure.kind))
        if waiting:
            return result_of(self._workers[0].progress.remote(self._fit.id))
        return replace(answers[0], peak_bytes=max(a.peak_bytes for a in answers.values()))

    def _start_tracker(self) -> list[Any]:
        from xgboost import RabitTracker
        from xgboost.core import XGBoostError

        class QuietTracker(RabitTracker):
            def __del__(self) -> None:
                """XGBoost's own prints a traceback unless every shard has finished."""
                with suppress(XGBoostError):
                    self.free()

        host, count = ray.util.get_node_ip_address(), len(self._workers)
        self._tracker = QuietTracker(count, host, sortby="task")
        self._tracker.start()
        return [self._tracker.worker_args() | {"dmlc_task_id": f"{i:06}"} for i in range(count)]


def result_of(call: Any) -> Any:
    """Return what a call to a worker returned, or else a `WorkerFailure`."""
    try:
        return ray.get(call)
    except ray.exceptions.RayError as error:
        cause = getattr(error, "cause", None) or error
        text = f"{type(cause).__name__}: {str(cause).strip().partition(chr(10))[0]}"
        if isinstance(cause, ray.exceptions.OutOfMemoryError):
            return WorkerFailure(text, "memory")
        return WorkerFailure(text, "lost" if isinstance(cause, ray.exceptions.RayError) else "bug")
