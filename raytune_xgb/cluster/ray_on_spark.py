"""A Ray cluster on every machine of a Databricks cluster, for the length of one run."""

import io
import logging
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import Any
from unittest import mock

from py4j.protocol import Py4JError
from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled
from ray._private.authentication.authentication_utils import is_token_auth_enabled
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]
from ray.util.spark import MAX_NUM_WORKER_NODES, setup_ray_cluster, shutdown_ray_cluster
from ray.util.spark.databricks_hook import DefaultDatabricksRayOnSparkStartHook
from ray.util.spark.utils import _get_cpu_cores, _get_num_physical_gpus

from raytune_xgb.cluster.spark_session import first_line, is_connect, large_disk
from raytune_xgb.errors import Error

_DRIVER_ALONE = 'To train on the driver alone, set `cluster.address` to "local".'
_LOGGERS = (
    "ray.util.spark",
    "ray._private.worker",
    "ray.autoscaler._private.spark.spark_job_server",
)


class StartHook(DefaultDatabricksRayOnSparkStartHook):
    """Ray loads this by name, and with no arguments."""

    def __init__(self) -> None:
        super().__init__(is_global=False)

    def get_default_temp_root_dir(self) -> str:
        return large_disk() or "/tmp"

    def on_cluster_created(self, ray_cluster_handler: Any) -> None:
        """Set no idle timer, which would end a long search."""

    def custom_environment_variables(self) -> dict[str, str]:
        """Give every node the cluster's token, which Ray on Spark does not pass on by itself."""
        if not is_token_auth_enabled():
            return {"RAY_AUTH_MODE": "disabled"}
        ensure_token_if_auth_enabled()
        return {"RAY_AUTH_TOKEN": AuthenticationTokenLoader.instance().get_raw_token()}


@contextmanager
def ray_on_spark(spark: Any) -> Iterator[str]:
    """Yield the address of a Ray with all the cores, GPUs and memory of the workers and driver."""
    if is_connect(spark):
        raise Error(
            "Ray cannot start on serverless compute or in standard access mode. Use a cluster in "
            f"dedicated access mode. {_DRIVER_ALONE}"
        )
    # Without this file a Ray head asks cloud metadata addresses who hosts it.
    with suppress(FileExistsError), (Path.home() / "ray_bootstrap_config.yaml").open("x") as file:
        file.write("{}\n")
    environment = {
        "RAY_ON_SPARK_START_HOOK": f"{__name__}.{StartHook.__name__}",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "",  # or the head would report that reporting is off
    }
    with mock.patch.dict(os.environ, environment):
        address = _start()
        try:
            yield address
        finally:
            with _silenced():
                shutdown_ray_cluster()


def get_parsable_runtime_version() -> dict[str, str]:
    """Return the runtime's version in a form that Ray parses: 18 for `18.x-photon-scala2`."""
    name = "DATABRICKS_RUNTIME_VERSION"
    version = re.match(r"\d+(\.\d+)*", os.environ.get(name, ""))
    return {name: version[0]} if version else {}


def _start() -> str:
    try:
        with _silenced(), mock.patch.dict(os.environ, get_parsable_runtime_version()):
            # Left to itself, Ray gives each worker its whole machine but the driver nothing.
            address, _ = setup_ray_cluster(
                max_worker_nodes=MAX_NUM_WORKER_NODES,
                num_cpus_head_node=_get_cpu_cores(),
                num_gpus_head_node=_get_num_physical_gpus(),
                head_node_options={"include_dashboard": False},
            )
    except (RuntimeError, ValueError, Py4JError) as error:
        cause = error.__cause__ or error
        reason = first_line(cause) if isinstance(cause, Py4JError) else cause
        raise Error(f"Ray did not start on Spark: {reason}\n{_DRIVER_ALONE}") from error
    return address


@contextmanager
def _silenced() -> Iterator[None]:
    """Hide Ray's banners and its advice on sizes. A failure carries the output that explains it."""
    html = "ray.util.spark.databricks_hook.get_databricks_display_html_function"
    with redirect_stdout(io.StringIO()), mock.patch(html), ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        for name in _LOGGERS:
            stack.enter_context(mock.patch.object(logging.getLogger(name), "disabled", True))
        yield
