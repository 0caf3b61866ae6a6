"""Joining a Ray cluster, or starting one on Databricks or on this machine."""

import logging
import os
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from typing import Any
from unittest import mock

import ray
from ray._common.network_utils import is_localhost, parse_address
from ray._private.utils import read_ray_address
from ray.exceptions import AuthenticationError

from raytune_xgb.cluster.spark_session import (
    is_single_machine,
    large_disk,
    on_databricks,
    spark_at_hand,
)
from raytune_xgb.errors import Error

_KNOCK_SECONDS = 10


@contextmanager
def connected(address: str | None = None) -> Iterator[None]:
    """Run the block on the Ray that is up, else on Databricks' machines, else on this one.

    A Ray that is started for the block ends with it.
    """
    with handling_signals(signal.default_int_handler), ExitStack() as stack:
        if not ray.is_initialized():
            connect(address, stack)
        yield


def connect(address: str | None, stack: ExitStack) -> None:
    """Join or start a Ray, until `stack` is closed."""
    address = address or os.environ.get("RAY_ADDRESS") or _started_here()
    if not address and on_databricks() and not is_single_machine(spark := spark_at_hand()):
        from raytune_xgb.cluster.ray_on_spark import ray_on_spark

        # Interrupted halfway, Ray would leave a head that nothing can shut down.
        with _uninterrupted():
            address = stack.enter_context(ray_on_spark(spark))
    stack.callback(ray.shutdown, wait_for_processes=True)
    if address and address != "local":
        _join(address)
    else:
        start_local()


def _started_here() -> str | None:
    """Return the address that `ray start` left on this machine, unless that Ray has died since."""
    if address := read_ray_address():
        with suppress(ConnectionRefusedError):
            _knock(address)
            return address
    return None


def _knock(address: str) -> None:
    """Raise at once where Ray would retry a wrong address for minutes."""
    if host_and_port := parse_address(address):
        socket.create_connection(host_and_port, _KNOCK_SECONDS).close()


def _join(address: str) -> None:
    if "://" in address:
        raise Error(
            f"Cannot run a search through {address}, since it must be driven from one of the "
            "cluster's nodes. Send it there with `ray job submit`, or run it on a node with "
            "`cluster.address` set to the head's HOST:PORT."
        )
    host_and_port = parse_address(address)
    if host_and_port is None and address != "auto":
        raise Error(f'`cluster.address` cannot be {address!r}. Give HOST:PORT, "auto" or "local".')
    try:
        _knock(address)
        # Ray would swap a loopback address for this machine's own, where such a head is deaf.
        is_here = host_and_port and is_localhost(host_and_port[0])
        with loopback_only() if is_here else nullcontext():
            ray.init(address, logging_level=logging.ERROR)
    except AuthenticationError as error:
        raise Error(
            f"Cannot join the Ray cluster at {address}: {error} For a Ray of your own, "
            'set `cluster.address` to "local".'
        ) from error
    except (OSError, ValueError) as error:
        raise Error(
            f"Cannot join the Ray cluster at {address}: {error}. Check that it is up and that "
            'this machine is one of its nodes, or set `cluster.address` to "local".'
        ) from error


@contextmanager
def loopback_only() -> Iterator[None]:
    """Make a Ray that is started inside the block listen on loopback and send nothing out."""
    environment = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    with (
        mock.patch.dict(os.environ, environment),
        # Ray read that variable when it was imported.
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        # This process asks cloud metadata addresses who hosts it, even with the dashboard and usage
        # statistics off. A search needs nothing of it, and Ray starts sooner without.
        mock.patch("ray._private.node.Node.start_api_server"),
    ):
        yield


def start_local() -> None:
    # Ray spills objects to this folder, and paged matrices go there too.
    disk = None if "RAY_TMPDIR" in os.environ else large_disk()
    folder = disk and f"{disk}/ray"
    with (
        loopback_only(),
        # An autoscaler and metrics slow the start, and nothing here would use them.
        mock.patch("ray._private.node.Node.start_monitor"),
        mock.patch("ray._private.utils.get_dashboard_dependency_error", return_value=ImportError()),
    ):
        ray.init("local", include_dashboard=False, logging_level=logging.ERROR, _temp_dir=folder)


@contextmanager
def handling_signals(handler: Callable[..., Any]) -> Iterator[None]:
    """Send Ctrl-C and SIGTERM to `handler`. Only the main thread gets signals."""
    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    previous = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, signal.SIG_DFL if earlier is None else earlier)


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Hold back Ctrl-C and SIGTERM until the block is over."""
    asked = threading.Event()
    with handling_signals(lambda *_: asked.set()):
        yield
    if asked.is_set():
        raise KeyboardInterrupt
