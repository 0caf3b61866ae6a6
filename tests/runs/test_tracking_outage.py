from pathlib import Path

import mlflow
import numpy as np
import pytest
import requests

from raytune_xgb import tune
from tests.tables import shop

SETTINGS = {
    "drop": ["demand", "size"],
    "metrics": ["logloss", "error@0.7"],
    "trials": 4,
    "rounds": 6,
}
PASSWORD = "hunter2-secret"


@pytest.fixture
def client(mlflow_server):
    return mlflow.MlflowClient(mlflow_server, mlflow_server)


def logged(client, experiment):
    """Return the one parent run, and its children by name."""
    runs = client.search_runs([client.get_experiment_by_name(experiment).experiment_id])
    (parent,) = [run for run in runs if "mlflow.parentRunId" not in run.data.tags]
    children = [
        run for run in runs if run.data.tags.get("mlflow.parentRunId") == parent.info.run_id
    ]
    return parent, sorted(children, key=lambda run: run.info.run_name)


def test_an_outage_loses_no_trial_and_the_next_run_catches_up_once(
    cluster, client, tmp_path, monkeypatch, capfd
):
    uri = client.tracking_uri.replace("//", f"//someone:{PASSWORD}@")
    settings = SETTINGS | {
        "out": tmp_path,
        "mlflow": {"uri": uri, "experiment": "outage", "register": "outage"},
    }
    send, batches = requests.Session.send, []

    def failing(session, request, **options):
        """The connection drops for good, just after the server has taken the third batch."""
        if len(batches) < 3:
            batches.extend([request] * request.url.endswith("log-batch"))
            response = send(session, request, **options)
            if len(batches) < 3:
                return response
        raise requests.ConnectionError(f"no route to {request.url}")

    with monkeypatch.context() as patch:
        patch.setattr(requests.Session, "send", failing)
        result = tune(shop(600), "sold_out", **settings)
    assert len(result.trials) == 4
    assert 0 < len(logged(client, "outage")[1]) < 4

    for _ in range(2):
        tune(shop(600), "sold_out", **settings)
    parent, children = logged(client, "outage")
    assert (parent.info.status, parent.data.metrics["logloss"]) == (
        "FINISHED",
        result.scores["logloss"],
    )
    for child, record in zip(children, result.records, strict=True):
        curve = client.get_metric_history(child.info.run_id, "curve/error_at_0.7")
        assert [
            point.value for point in sorted(curve, key=lambda p: p.step)
        ] == record.outcome.curves["error@0.7"]
        assert float(child.data.params["eta"]) == record.config.params["eta"]
    assert {"model", "plan.json", "report.html"} <= {
        f.path for f in client.list_artifacts(parent.info.run_id)
    }
    (version,) = client.search_model_versions("name = 'outage'")

    monkeypatch.setenv("MLFLOW_TRACKING_URI", client.tracking_uri)
    raw = shop(40, 5).to_pandas().astype({"stock": "Int64", "city": "category"})
    raw.loc[0, "stock"] = None
    served = mlflow.pyfunc.load_model(version.source).predict(raw)
    assert served["prediction"].tolist() == result.model.predict(raw).tolist()
    assert np.array_equal(served["probability_yes"], result.model.predict_proba(raw)[:, 1])

    said = "".join(capfd.readouterr())
    assert "The MLflow log is incomplete" in said
    stored = "".join(
        path.read_text(errors="ignore") for path in Path(tmp_path).rglob("*") if path.is_file()
    )
    assert PASSWORD not in said + stored + repr([parent, children, version])
