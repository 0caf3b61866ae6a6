"""The Spark session at hand, if there is one. Nobody else pays for importing PySpark."""

import os
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import Any

from raytune_xgb.errors import Error

_SECONDS_FOR_A_CORE = 20
_LARGE_DISK = Path("/local_disk0")


def on_databricks() -> bool:
    return "DATABRICKS_RUNTIME_VERSION" in os.environ


def large_disk() -> str | None:
    """Return the temporary folder on a Databricks machine's large disk. Its /tmp is small."""
    if on_databricks():
        with suppress(OSError):
            (folder := _LARGE_DISK / "tmp").mkdir(exist_ok=True)
            return str(folder) if os.access(folder, os.W_OK) else None
    return None


def spark_at_hand() -> Any:
    """Return the caller's session, or Databricks' own, or None."""
    if not on_databricks() and "pyspark" not in sys.modules:
        return None
    from pyspark.errors import PySparkRuntimeError
    from pyspark.sql import SparkSession

    with suppress(PySparkRuntimeError):
        return SparkSession.active()
    return SparkSession.builder.getOrCreate() if on_databricks() else None


def is_connect(spark: Any) -> bool:
    """Whether this is a Spark Connect client, which has no `sparkContext`."""
    return ".connect." in type(spark).__module__


def is_single_machine(spark: Any) -> bool:
    return not is_connect(spark) and spark.sparkContext.master.partition("[")[0] == "local"


def first_line(error: Exception) -> str:
    """Return what Spark says went wrong, without the plan and the stack that follow it."""
    return str(getattr(error, "java_exception", error)).strip().partition("\n")[0].rstrip(".")


def check_free_core(spark: Any, name: str) -> None:
    """Refuse to wait for ever behind the Spark tasks that host a Ray cluster."""
    if is_connect(spark) or not _hosts_ray(context := spark.sparkContext):
        return
    group = uuid.uuid4().hex

    def one_task() -> None:
        context.setJobGroup(group, "Looking for a core that Ray has left")
        context.parallelize([0], 1).count()

    with ThreadPoolExecutor(1) as thread:
        if not wait([thread.submit(one_task)], _SECONDS_FOR_A_CORE).done:
            context.cancelJobGroup(group)
            raise Error(
                f"Spark cannot read {name}, since a running Ray cluster holds all its cores. Call "
                "ray.util.spark.shutdown_ray_cluster(), and Ray will be started again once the "
                "table is read; or leave Spark a core with a smaller `num_cpus_worker_node`."
            )


def _hosts_ray(context: Any) -> bool:
    jobs = context._jsc.sc().statusStore()  # Python's own tracker does not give a job's group
    active = context.statusTracker().getActiveJobsIds()
    return any("ray-cluster-" in jobs.job(job).jobGroup().toString() for job in active)
