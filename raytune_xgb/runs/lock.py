"""One process at a time in a run folder."""

import hashlib
import logging
import socket
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from raytune_xgb.errors import Error
from raytune_xgb.files import Location

_HEARTBEAT_SECONDS = 15
_STALE_SECONDS = 60


@contextmanager
def locked(root: Location) -> Iterator[None]:
    """Hold a folder. The system's lock ends with its process; other machines see a heartbeat."""
    path = str(root) if root.scheme else str(Path(root.path).resolve())
    digest = hashlib.sha256(path.encode()).hexdigest()[:24]
    lock = FileLock(Path(tempfile.gettempdir()) / f"raytune-xgb-{digest}.lock")
    owner, host = root / "owner", _identity(psutil.Process())
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise _taken(root) from None
    try:
        info = owner.info()
        if info.is_file and time.time() - info.mtime_ns / 1e9 < _STALE_SECONDS:
            _check_ended(owner.read(), root)
        owner.write(host)
        # A process with another temporary folder has another lock, and may have come just now.
        if (last := owner.read()) != host:
            _check_ended(last, root)
        stop = threading.Event()
        beating = threading.Thread(target=_beat, args=(owner, host, stop), daemon=True)
        beating.start()
        try:
            yield
        finally:
            stop.set()
            beating.join()
            owner.delete()
    finally:
        Path(lock.lock_file).unlink(missing_ok=True)  # `owner` settles any race for a new one
        lock.release()


def _identity(process: psutil.Process) -> bytes:
    return f"{socket.gethostname()} {process.pid} {process.create_time():.0f}".encode()


def _check_ended(owner: bytes, root: Location) -> None:
    """Refuse a folder whose recent owner is on another machine, or is alive on this one."""
    host, pid, *_ = *owner.decode().split(), "", ""
    if host != socket.gethostname():
        raise Error(
            f"{host} is running in {root}. Wait for it, or change `out`. "
            f"If it has died, the folder is free within {_STALE_SECONDS} seconds."
        )
    with suppress(psutil.NoSuchProcess, ValueError):
        process = psutil.Process(int(pid))
        if _identity(process) == owner and process.status() != psutil.STATUS_ZOMBIE:
            raise _taken(root)


def _taken(root: Location) -> Error:
    return Error(f"Another process is running in {root}. Wait for it, or change `out`.")


def _beat(owner: Location, host: bytes, stop: threading.Event) -> None:
    while not stop.wait(_HEARTBEAT_SECONDS):
        try:
            owner.write(host)
        except Error as error:
            logging.getLogger(__name__).warning("%s", error)
