"""Slow steps in threads, so that fits, other tables and Ctrl-C do not wait for them."""

import threading
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Generic, TypeVar

from raytune_xgb.cluster.waiting import cancelled_by

T = TypeVar("T")

_SECONDS_TO_STOP = 5


class Background(Generic[T]):
    """Runs at most one step for each table."""

    def __init__(self) -> None:
        self._steps: dict[str, tuple[Future[T], threading.Event]] = {}
        self._cancelled: list[Future[T]] = []

    def __len__(self) -> int:
        return len(self._steps)

    def __enter__(self) -> "Background[T]":
        return self

    def __exit__(self, *_: object) -> None:
        for name in list(self._steps):
            self.cancel(name)
        wait(self._cancelled, _SECONDS_TO_STOP)

    def start(self, name: str, step: Callable[[], T]) -> None:
        future, cancelled = self._steps[name] = Future(), threading.Event()
        # A daemon, since a step that hangs on its storage must not keep the process alive.
        threading.Thread(target=_run, args=(step, future, cancelled), daemon=True).start()

    def cancel(self, name: str) -> None:
        """End a table's step at its next wait for Ray, and forget it."""
        self._cancelled = [future for future in self._cancelled if not future.done()]
        if name in self._steps:
            future, cancelled = self._steps.pop(name)
            cancelled.set()
            self._cancelled.append(future)

    def ended(self, timeout: float = 0) -> dict[str, Future[T]]:
        """Take the steps that have ended, waiting up to `timeout` for one."""
        wait([future for future, _ in self._steps.values()], timeout, FIRST_COMPLETED)
        names = [name for name, (future, _) in self._steps.items() if future.done()]
        return {name: self._steps.pop(name)[0] for name in names}


def _run(step: Callable[[], T], future: Future[T], cancelled: threading.Event) -> None:
    try:
        with cancelled_by(cancelled):
            future.set_result(step())
    except BaseException as error:
        future.set_exception(error)
