"""One Ray cluster on loopback serves the whole session."""

import logging
import os
from pathlib import Path

import pytest
from hypothesis import settings

from tests import tables
from tests.cards import gpu_node, python_path, real_cards
from tests.mlflow_server import serving
from tests.spark_driver import spark_driver

pytest_plugins = ["tests.sources.fixtures"]

os.environ |= {
    "AWS_EC2_METADATA_DISABLED": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",
    # Several workers share this machine's cores, so none may spin while it waits.
    "OMP_WAIT_POLICY": "PASSIVE",
    "PYTHONPATH": python_path(Path(__file__).parents[1]),
}
for name in ("MLFLOW_TRACKING_URI", "RAY_ADDRESS"):
    os.environ.pop(name, None)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

# The fixtures that start one, themselves or by asking for another as they run.
SERVERS = {"cluster", "mlflow_server", "pool", "remote", "uri", "with_spark"}
NODE = {"num_cpus": 2, "object_store_memory": 500_000_000}


@pytest.fixture(scope="session")
def cluster():
    """A running Ray with one node of two CPUs."""
    import ray
    from ray.cluster_utils import Cluster

    from raytune_xgb.cluster.connection import loopback_only

    head = NODE | {"include_dashboard": False, "num_gpus": 0}
    with loopback_only():
        nodes = Cluster(initialize_head=True, head_node_args=head)
        ray.init(nodes.address, logging_level=logging.ERROR)
    yield nodes
    ray.shutdown()
    nodes.shutdown()


def pytest_collection_modifyitems(items):
    for item in items:
        if SERVERS & set(item.fixturenames):
            item.add_marker("ray")


@pytest.fixture
def second_node(cluster):
    """Another node, for one test."""
    node = cluster.add_node(**NODE)
    yield node
    if node in cluster.worker_nodes:
        cluster.remove_node(node)


@pytest.fixture(scope="module")
def gpus(cluster, tmp_path_factory):
    """A node with up to two of the machine's cards, or else with two stand-ins. Gives the count."""
    count = min(real_cards(), 2) or 2
    folder = None if real_cards() else tmp_path_factory.mktemp("cards")
    with gpu_node(cluster, count, folder, **NODE | {"num_cpus": 4}):
        yield count


@pytest.fixture(scope="session")
def mlflow_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("mlflow")


@pytest.fixture(scope="session")
def mlflow_server(mlflow_folder):
    """The URI of a running server. Each test should use an experiment of its own."""
    with serving(mlflow_folder) as uri:
        yield uri


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    """The Spark driver's folder."""
    return tmp_path_factory.mktemp("driver")


@pytest.fixture(scope="session")
def with_spark(home):
    """Runs a function of a Spark session in that session's process, and returns its value."""
    with spark_driver(home) as run:
        yield run


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public tables are not beside this checkout")
    return folder


@pytest.fixture(scope="session")
def finished(cluster, tmp_path_factory):
    """A finished search of `tables.shop`, for tests that only read one."""
    from raytune_xgb import tune

    return tune(
        tables.shop(3000),
        "demand",
        drop=["sold_out", "size"],
        validation={"time": "day", "folds": 2},
        test=tables.shop(500, seed=1),
        metrics=["rmse", "mae"],
        trials=12,
        rounds=40,
        out=tmp_path_factory.mktemp("finished"),
    )
