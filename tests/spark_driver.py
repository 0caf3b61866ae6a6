"""A stand-in for a Databricks driver: another process, with a real Spark of one executor."""

import multiprocessing
import os
import pickle
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest

from tests import loopback


@contextmanager
def spark_driver(home):
    """Yield a function that runs a function of the Spark session there, and returns its value."""
    pyspark = pytest.importorskip("pyspark")
    if not shutil.which("java"):
        pytest.skip("Spark needs Java")
    from ray import cloudpickle

    # Executors work in a folder under SPARK_HOME, which must not be the installed package.
    (home / "spark").mkdir()
    for name in ("bin", "jars", "python"):
        (home / "spark" / name).symlink_to(Path(pyspark.__file__).parent / name)
    environment = loopback.environment(home) | {
        "SPARK_HOME": str(home / "spark"),
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_LOCAL_HOSTNAME": "127.0.0.1",
        "PYSPARK_PYTHON": sys.executable,
        "JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",  # quicker to start
        "RAY_ON_SPARK_WORKER_CPU_CORES": "1",
        "RAY_ON_SPARK_WORKER_GPU_NUM": "0",
        "RAY_ON_SPARK_RAY_WORKER_NODE_STARTUP_INTERVAL": "1",
    }
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        pid = process.submit(os.getpid).result()
        try:
            process.submit(_start, environment, home).result()
            yield lambda function: process.submit(_call, cloudpickle.dumps(function)).result()
        finally:
            loopback.end(loopback.family(pid))


@contextmanager
def as_databricks():
    """Fake the two things that only Databricks has: its variable, and its registry of jobs."""
    with (
        mock.patch.dict(os.environ, DATABRICKS_RUNTIME_VERSION="16.4"),
        mock.patch("ray.util.spark.databricks_hook.get_db_entry_point"),
    ):
        yield


def _start(environment, home):
    # The token of the tests' own Ray is left behind: a driver starts with none.
    for name in [name for name in os.environ if name.startswith("RAY_AUTH")]:
        del os.environ[name]
    os.environ |= environment | {"RAY_TMPDIR": str(home)}
    os.chdir(home)
    from pyspark.sql import SparkSession

    (home / "staging").mkdir()
    settings = {
        # Ray takes two of the executor's three cores, which leaves one to read tables with.
        "spark.master": "local-cluster[1,3,1024]",
        "spark.executorEnv.RAY_ON_SPARK_WORKER_CPU_CORES": "2",
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.session.timeZone": "Asia/Tokyo",
        "spark.raytune_xgb.staging": str(home / "staging"),
    }
    SparkSession.builder.config(map=settings).getOrCreate()


def _call(function):
    from pyspark.sql import SparkSession

    return pickle.loads(function)(SparkSession.active())
