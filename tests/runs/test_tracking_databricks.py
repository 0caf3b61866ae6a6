"""MLflow's own clients of Databricks and Unity Catalog, against a workspace on loopback."""

import json
import os
from contextlib import ExitStack
from unittest import mock

import pytest

from raytune_xgb import Error, Job, databricks
from raytune_xgb.tracking import tracker
from raytune_xgb.tracking.log import Log
from tests.sources.servers import Handler, serving

JOB = Job(data="a", target="y", mlflow={"uri": "databricks", "experiment": "/demand"})
MODEL = "main.sales.demand"


class Workspace(Handler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(f"{self.command} {self.path}")
        if "runs/create" in self.path:
            return self.reply(503, json.dumps({"message": "The workspace is busy"}))
        experiment = {"experiment_id": "1", "name": "/demand", "lifecycle_stage": "active"}
        body = {"experiment": experiment, "model_versions": self.server.versions}
        return self.reply(200, json.dumps(body))

    do_POST = do_DELETE = do_GET


@pytest.fixture
def workspace(monkeypatch):
    with serving(Workspace) as server:
        server.versions = []
        monkeypatch.setenv("DATABRICKS_HOST", server.url)
        monkeypatch.setenv("DATABRICKS_TOKEN", "token")
        monkeypatch.setenv("DATABRICKS_CONFIG_FILE", os.devnull)
        yield server


def test_a_request_is_sent_once_and_the_users_client_is_left_alone(workspace):
    from mlflow import MlflowClient
    from mlflow.utils.rest_utils import get_workspace_client

    MlflowClient("databricks").get_experiment("1")  # as a notebook might have before
    with tracker.Tracker() as tracking:
        server = tracking.connect(JOB)
        with pytest.raises(TimeoutError) as caught:
            server.create_run("north", 0, {})
    assert sum("runs/create" in request for request in workspace.requests) == 1
    assert "The workspace is busy" in server.address.explain(caught.value)
    assert not tracker._has_hung(caught.value)
    assert get_workspace_client.cache_info().currsize == 0


def test_a_version_whose_upload_failed_is_replaced(workspace):
    version = {"name": MODEL, "version": "1", "source": "dbfs:/a", "status": "PENDING_REGISTRATION"}
    workspace.versions = [version, version | {"version": "2", "source": "dbfs:/other"}]
    with tracker.Tracker() as tracking:
        server = tracking.connect(JOB)
        assert not server.is_registered(MODEL, "dbfs:/a")
        with mock.patch.object(server.client, "create_model_version") as create:
            create.return_value = mock.Mock(status="READY", version="3")
            assert server.register(MODEL, "dbfs:/a", "run", {}) == "3"
        assert sum(request.startswith("DELETE") for request in workspace.requests) == 1
        version["status"] = "READY"
        assert server.is_registered(MODEL, "dbfs:/a")


@pytest.mark.parametrize(
    ("register", "failing", "fails"),
    [(MODEL, "_send_result", True), (None, "_send_result", False), (MODEL, "set_status", False)],
)
def test_a_wheel_task_fails_if_its_model_is_not_registered(monkeypatch, register, failing, fails):
    server = mock.Mock(**{"address.explain": str})
    log = Log(server, "north", mock.Mock(), 0, None, register, lambda _: None)
    for step in ("open", "_ask_server", "_send_plan", "_send_result"):
        setattr(log, step, mock.Mock())
    getattr(log if hasattr(log, failing) else server, failing).side_effect = OSError("denied")

    def command(*_, **__):
        with tracker.Tracker() as tracking:
            tracking.follow(log, ExitStack())
            log.show(mock.Mock(records=[]))
        raise SystemExit(0)

    monkeypatch.setattr(tracker, "_PAUSES", (0,))
    monkeypatch.setattr(databricks, "app", command)
    monkeypatch.setattr("sys.argv", ["task"])
    with pytest.raises(Error, match=f"register {MODEL}: denied") if fails else ExitStack():
        databricks.main()
