"""Waiting for Ray's tasks in a way that another thread can cancel."""

import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import ray

_SECONDS_BETWEEN_LOOKS = 0.2
_cancelled: ContextVar[threading.Event | None] = ContextVar("cancelled", default=None)


@contextmanager
def cancelled_by(event: threading.Event) -> Iterator[None]:
    """Make `get`, inside the block, give up once the event is set."""
    token = _cancelled.set(event)
    try:
        yield
    finally:
        _cancelled.reset(token)


def get(refs: Any) -> Any:
    """Return `ray.get(refs)`. If the wait is cancelled, so are the tasks."""
    event, pending = _cancelled.get(), list(set(refs)) if isinstance(refs, list) else [refs]
    while event and pending:
        if event.is_set():
            for ref in pending:
                ray.cancel(ref)
            raise CancelledError
        _, pending = ray.wait(
            pending, num_returns=len(pending), timeout=_SECONDS_BETWEEN_LOOKS, fetch_local=False
        )
    return ray.get(refs)
