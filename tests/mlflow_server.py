"""A real `mlflow server` on loopback."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def serving(folder):
    """Serve a tracking store, a registry and artifacts from `folder`, and yield the URI."""
    import requests

    port, log = free_port(), folder / "server.log"
    uri = f"http://127.0.0.1:{port}"
    python = os.environ.get("MLFLOW_SERVER_PYTHON", sys.executable)
    command = [python, "-m", "mlflow", "server", "--workers=1"]
    command += ["--host=127.0.0.1", f"--port={port}"]
    command += [f"--backend-store-uri=sqlite:///{folder}/mlflow.db"]
    command += [f"--artifacts-destination={folder}/artifacts"]
    quiet = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with log.open("w") as output:
        server = subprocess.Popen(
            command,
            cwd=folder,
            env=os.environ | quiet,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        while True:
            assert server.poll() is None, log.read_text()
            try:
                requests.get(f"{uri}/health", timeout=120).raise_for_status()
                break
            except requests.ConnectionError:
                time.sleep(0.2)
        yield uri
    finally:
        if server.returncode is None:
            os.killpg(server.pid, signal.SIGKILL)
            server.wait()
