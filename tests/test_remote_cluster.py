"""A cluster made with `ray start`: a head that has no CPU, and another node that has."""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from types import SimpleNamespace
from unittest import mock

import pyarrow.parquet as pq
import pytest

from raytune_xgb import Error, load_result
from raytune_xgb.cluster.connection import connected
from tests import loopback, tables
from tests.mlflow_server import free_port

pytest.importorskip("opencensus", reason="`ray job submit` needs ray[default]")

TUNE = [sys.executable, "-m", "raytune_xgb", "tune", "--data=shop.parquet", "--target=demand"]
TUNE += ["--trials=2", "--rounds=10"]


@pytest.fixture(scope="module")
def remote(tmp_path_factory):
    home, folder = tmp_path_factory.mktemp("home"), tmp_path_factory.mktemp("project")
    pq.write_table(tables.shop(1000), folder / "shop.parquet")
    scratch = tempfile.mkdtemp()  # short, since it holds sockets
    environment = os.environ | loopback.environment(home)
    environment |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    port, dashboard = free_port(), free_port()
    nodes = []

    def start(*options):
        log = home / f"node-{len(nodes)}.log"
        command = ["ray", "start", "--block", "--object-store-memory=200000000", *options]
        command += ["--min-worker-port=0", "--max-worker-port=0"]
        command += [f"--dashboard-agent-listen-port={free_port()}"]
        # Nodes that shared a folder would unpack a job's files over each other's.
        command += [f"--temp-dir={scratch}/{len(nodes)}"]
        own = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1", "RAY_TMPDIR": scratch}
        with log.open("w") as output:
            nodes.append(
                subprocess.Popen(command, env=environment | own, stdout=output, stderr=output)
            )
        while "Ray runtime started" not in log.read_text():
            assert nodes[-1].poll() is None, log.read_text()
            time.sleep(0.2)

    def run(*command, **variables):
        return subprocess.run(
            command, cwd=folder, env=environment | variables, capture_output=True, text=True
        )

    try:
        start(
            *("--head", "--num-cpus=0", f"--port={port}", "--dashboard-host=127.0.0.1"),
            *(f"--dashboard-port={dashboard}", f"--ray-client-server-port={free_port()}"),
        )
        start("--num-cpus=1", f"--address=127.0.0.1:{port}")
        address, jobs = f"127.0.0.1:{port}", f"http://127.0.0.1:{dashboard}"
        yield SimpleNamespace(address=address, jobs=jobs, run=run, nodes=nodes)
    finally:
        for node in nodes:
            if node.poll() is None:
                loopback.end(loopback.family(node.pid))
            node.wait()
        shutil.rmtree(scratch, ignore_errors=True)


def assert_trained_on_the_other_node(done, out):
    assert done.returncode == 0, done.stdout + done.stderr
    assert "2 nodes, 1 core" in done.stdout + done.stderr
    assert load_result(out).rows == 1000


def test_cluster_address(remote, tmp_path):
    done = remote.run(*TUNE, f"--out={tmp_path}", f"--cluster={{address: '{remote.address}'}}")
    assert_trained_on_the_other_node(done, tmp_path)
    for node in remote.nodes:
        assert node.poll() is None
        assert loopback.listening_hosts(node.pid) == {"127.0.0.1"}


def test_ray_job_submit(remote, tmp_path):
    submit = ["ray", "job", "submit", f"--address={remote.jobs}", "--working-dir=.", "--"]
    assert_trained_on_the_other_node(remote.run(*submit, *TUNE, f"--out={tmp_path}"), tmp_path)


def test_a_wrong_token_is_explained(remote, tmp_path):
    wrong = secrets.token_hex(32)
    done = remote.run(*TUNE, f"--out={tmp_path}", RAY_ADDRESS=remote.address, RAY_AUTH_TOKEN=wrong)
    assert done.returncode == 2, done.stderr
    assert "token" in done.stderr
    assert wrong not in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("address", "remedy"),
    [
        ("127.0.0.1:{port}", "Check that it is up"),
        ("ray://127.0.0.1:{port}", "ray job submit"),
        ("127.0.0.1", "HOST:PORT"),
    ],
)
def test_an_address_that_cannot_serve_is_refused(address, remedy):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with (
            mock.patch(
                "raytune_xgb.cluster.connection.ray", mock.Mock(is_initialized=lambda: False)
            ),
            pytest.raises(Error, match=remedy),
            connected(address.format(port=deaf.getsockname()[1])),
        ):
            pass
