"""The thread that keeps every table's log up to date, off the trials' path."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, TypeVar

from raytune_xgb.errors import Error
from raytune_xgb.job import Job
from raytune_xgb.tracking.address import Address, last_failure

if TYPE_CHECKING:
    from raytune_xgb.tracking.log import Log
    from raytune_xgb.tracking.server import Server

T = TypeVar("T")

_SECONDS_BETWEEN_ROUNDS = 1
_LONGEST_PAUSE = 60
_PAUSES = (0, 1, 3)  # before each try, when the user is waiting
_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    # MLflow would repeat a request whose reply was lost, and so create a run or a version twice.
    # A log asks the server what it has before it tries again.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    # Databricks' client pauses for longer than this, and so tries once. It takes 0 for 300.
    "MLFLOW_DATABRICKS_ENDPOINT_HTTP_RETRY_TIMEOUT": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    # It would upload the project files of the working directory with the model.
    "MLFLOW_UV_AUTO_DETECT": "false",
}

_unregistered: ContextVar[list[str]] = ContextVar("unregistered")


@contextmanager
def registration_required() -> Iterator[None]:
    """Raise at the end of the block if one of its models could not be registered."""
    failures: list[str] = []
    token = _unregistered.set(failures)
    try:
        yield
    finally:
        _unregistered.reset(token)
    if failures:
        raise Error(
            f"Could not register {'; '.join(failures)}. Run the same job with the same `out` "
            "again: nothing is trained twice."
        )


class Tracker:
    """Costs nothing until a job is tracked. Leaving the block waits for the logs to be sent."""

    def __init__(self) -> None:
        self._servers: dict[Address, Server | Error] = {}
        self._logs: list[Log] = []
        self._held = ExitStack()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._work, name="mlflow", daemon=True)

    def __enter__(self) -> "Tracker":
        return self

    def __exit__(self, *_: object) -> None:
        with self._held:
            self._closing.set()
            if self._logs:
                self._thread.join()
            _unregistered.get([]).extend(
                f"{log.unregistered}: {log.trouble or 'the server hangs'}"
                for log in self._logs
                if log.unregistered
            )

    def connect(self, job: Job) -> "Server | None":
        """Check that a job's experiment and registered model are within reach."""
        if not (address := Address.of(job)):
            return None
        if not self._servers:
            self._held.enter_context(_environment())
        from raytune_xgb.tracking.server import Server

        if address not in self._servers:
            try:
                self._servers[address] = _insist(address, lambda: Server.at(address))
            except Error as error:
                self._servers[address] = error  # so that a batch waits for it only once
        server = self._servers[address]
        if isinstance(server, Error):
            raise server
        if job.mlflow and (name := job.mlflow.register):
            _insist(address, lambda: server.reserve(name))
        return server

    def follow(self, log: "Log", claim: ExitStack) -> None:
        """Open a log, which checks that it can be written, and keep it up to date from now on.

        The folder's `claim` is held until the log is sent, so that no other process sends it too.
        """
        _insist(log.server.address, log.open)
        self._held.enter_context(claim.pop_all())
        self._logs.append(log)
        if len(self._logs) == 1:
            self._thread.start()

    def _work(self) -> None:
        pause = _SECONDS_BETWEEN_ROUNDS
        while not self._closing.wait(pause):
            self._send()
            is_failing = any(log.trouble for log in self._logs)
            pause = min(2 * pause, _LONGEST_PAUSE) if is_failing else _SECONDS_BETWEEN_ROUNDS
        for pause in _PAUSES:
            if any(log.is_behind for log in self._logs):
                time.sleep(pause)
                if not self._send():
                    break
        for log in self._logs:
            if log.is_behind:
                log.say(
                    f"The MLflow log is incomplete: {log.trouble or 'the server hangs'}. Nothing "
                    f"is lost. To catch up, run the same job with `out` set to {log.folder}"
                )

    def _send(self) -> bool:
        """Give each log a turn. Return False as soon as the server hangs."""
        for log in [log for log in self._logs if log.is_behind]:
            try:
                log.send()
                log.trouble = None
            except Exception as error:  # whatever it is, the search must go on
                is_news, log.trouble = not log.trouble, log.server.address.explain(error)
                if is_news and not self._closing.is_set():
                    log.say(f"Logging to MLflow failed, and will be tried again: {log.trouble}.")
                if _has_hung(error):
                    return False
        return True


def _has_hung(error: Exception) -> bool:
    """Whether another try would be slow too. MLflow keeps only the text of a timeout."""
    return "timed out" in str(last_failure(error)).lower()


def _insist(address: Address, action: Callable[[], T]) -> T:
    """Try a few times, then fail in the user's terms and with no trace of MLflow's own error."""
    for pause in _PAUSES:
        time.sleep(pause)
        try:
            return action()
        except Error:
            raise
        except Exception as error:
            cause = address.explain(error)
            if _has_hung(error):
                break
    raise Error(
        f"Cannot log to MLflow at {address}: {cause}. Check the `mlflow` setting and your "
        "access, or set `mlflow` to false."
    )


@contextmanager
def _environment() -> Iterator[None]:
    """Configure MLflow, which has no other way to be, wherever the user has not."""
    added = _ENVIRONMENT.keys() - os.environ.keys()
    os.environ.update({name: _ENVIRONMENT[name] for name in added})
    from mlflow.utils.rest_utils import get_workspace_client

    # A Databricks client keeps the settings that it was made with: the user's, or later ours.
    get_workspace_client.cache_clear()
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)
        get_workspace_client.cache_clear()
