"""What owns one GPU, or one node's cores.

Trials that are packed on it are threads. XGBoost releases the GIL, so they run side by side on one
copy of the matrices, and a trial takes over the cores of those that finish before it.
"""

import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import ray
import xgboost as xgb
from xgboost import collective

from raytune_xgb.errors import Error
from raytune_xgb.training import cuda
from raytune_xgb.training.assignment import Assignment
from raytune_xgb.training.boosting import Boosting
from raytune_xgb.training.matrices import Matrices, build_matrices
from raytune_xgb.training.memory import Gauge
from raytune_xgb.training.messages import Fit, Outcome, Progress, WorkerFailure, describe_error
from raytune_xgb.training.pages import remove_abandoned_pages
from raytune_xgb.training.probe import card_problem

T = TypeVar("T")

_ROWS_PER_THREAD = 2000  # with fewer, threads wait for each other more than they work
_OUT_OF_MEMORY = ("out of memory", "bad_alloc", "bad_malloc", "memory allocation", "outofmemory")
# Thrust names CUDA's errors like cudaErrorIllegalAddress, and the driver like CUDA_ERROR_UNKNOWN.
_CUDA_ERROR = ("cudaerror", "cuda_error", "cuda error")


@dataclass
class _Held:
    assignment: Assignment
    lock: threading.Lock = field(default_factory=threading.Lock)
    matrices: list[Matrices] | None = None


class Worker:
    def __init__(self, device: str, cores: int, environment: dict[str, str]) -> None:
        """`environment` holds defaults for variables that this process does not have."""
        for name, value in environment.items():
            os.environ.setdefault(name, value)
        self._device, self._cores = device, cores
        self._problem = _in_new_thread(card_problem) if device == "cuda" else None
        self._gauge = Gauge("cpu" if self._problem else device)
        remove_abandoned_pages()
        self._held: dict[str, _Held] = {}
        self._running: dict[str, Progress] = {}
        self._models: dict[str, list[bytes]] = {}

    def check_card(self) -> tuple[str, int | str]:
        """Return this worker's card, with its free bytes or with why it cannot be used."""
        return _card(), self._problem or cuda.free_bytes()

    def hold(self, matrix_key: str, assignment: Assignment, *_after: None) -> None:
        """Take a rung's rows. Their matrices are built for the first trial, and kept.

        `_after` are earlier calls, which Ray waits for. If `release` dropped a small block's last
        reference while this call brought another, fetching the block would hang for ever.
        """
        self._held[matrix_key] = _Held(assignment)

    def release(self, matrix_key: str) -> None:
        self._held.pop(matrix_key, None)
        self._gauge.give_back()
        if not self._held:
            self._gauge.peak = 0

    def fit(self, fit: Fit, tracker: dict[str, Any] | None = None) -> Outcome | WorkerFailure:
        """Train one fit, alone or, given a tracker, as one shard of several."""
        if self._problem:
            return WorkerFailure(self._problem, "cuda", card=_card())
        began = time.time()
        self._running[fit.id] = Progress()
        try:
            train = partial(self._fit, fit, tracker, began)
            outcome = _in_new_thread(train) if self._device == "cuda" else train()
            self._gauge.give_back()
        except Error as error:
            outcome = Outcome("failed", error=str(error), stopped_by="error")
        except (MemoryError, RuntimeError, xgb.core.XGBoostError) as error:
            if failure := _as_failure(error, is_sharded=tracker is not None):
                return failure
            outcome = Outcome("failed", error=describe_error(error), stopped_by="error")
        finally:
            del self._running[fit.id]
        return replace(outcome, seconds=time.time() - began, peak_bytes=self._gauge.peak)

    def progress(self, fit_id: str) -> Progress:
        return self._running.get(fit_id, Progress())

    def take_boosters(self, fit_id: str) -> list[bytes] | None:
        return self._models.pop(fit_id, None)

    def _fit(self, fit: Fit, tracker: dict[str, Any] | None, began: float) -> Outcome:
        held = self._held[fit.matrix_key]
        is_pooled = self._device == "cuda" and held.assignment.paged
        # Ray sets OMP_NUM_THREADS to 1, which caps every `nthread` but this one.
        with (
            xgb.config_context(nthread=self._cores, use_cuda_async_pool=is_pooled),
            cuda.pooled_memory() if is_pooled else nullcontext(),
        ):
            return self._boost(fit, held, tracker, began)

    def _boost(
        self, fit: Fit, held: _Held, tracker: dict[str, Any] | None, began: float
    ) -> Outcome:
        # Built outside the communicator: with the cuts known, shards agree by themselves.
        with held.lock:
            is_first = held.matrices is None
            held.matrices = held.matrices or build_matrices(
                held.assignment, self._device, self._cores
            )
            self._gauge.give_back()
        matrices = held.matrices
        built = saved = time.time()
        rows = max(fold.train.num_row() for fold in matrices)
        with collective.CommunicatorContext(**tracker) if tracker else nullcontext():
            keeps = fit.keep_model and collective.get_rank() == 0
            params = fit.params | {"device": self._device}
            boosting = Boosting(fit, held.assignment, matrices, params)
            for _ in boosting.run(self._threads(fit.id, rows)):
                if keeps and time.time() > saved + fit.checkpoint_seconds:
                    self._models[fit.id], saved = boosting.boosters(), time.time()
                has_checkpoint = fit.id in self._models
                self._running[fit.id] = Progress(boosting.rounds, boosting.scores, has_checkpoint)
            self._gauge.sample()  # a card can train a whole fit between two of the gauge's own
            outcome = boosting.outcome()
            if keeps and outcome.state == "complete":
                self._models[f"{fit.id}/done"] = boosting.boosters()
        self._models.pop(fit.id, None)
        return replace(outcome, build_seconds=built - began, built_matrices=is_first)

    def _threads(self, fit_id: str, rows: int) -> Iterator[int]:
        while True:
            running = list(self._running)
            each, spare = divmod(self._cores, len(running))
            threads = each + (running.index(fit_id) < spare)
            yield max(1, min(threads, rows // _ROWS_PER_THREAD))


def _in_new_thread(work: Callable[[], T]) -> T:
    """XGBoost caches GPU memory for each thread until it ends, which an actor's never do."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(work).result()


def _as_failure(error: Exception, is_sharded: bool) -> WorkerFailure | None:
    """Tell what kind of trouble ended a fit. None means that its parameters are to blame."""
    cause = describe_error(error)
    text = cause.lower()
    if isinstance(error, MemoryError) or any(words in text for words in _OUT_OF_MEMORY):
        return WorkerFailure(cause, "memory")
    if "nccl" in text:
        return WorkerFailure(cause, "nccl")
    if any(words in text for words in _CUDA_ERROR):
        return WorkerFailure(cause, "cuda", card=_card())
    return WorkerFailure(cause) if is_sharded else None  # most likely another shard has died


def _card() -> str:
    return f"GPU {ray.get_gpu_ids()[0]} of {ray.util.get_node_ip_address()}"
