"""Searches logged to a real server, some of them through a proxy that asks for a password."""

import base64
import json
import os
import shutil
import subprocess
import sys
import threading
from collections import Counter
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import requests
from deltalake import write_deltalake

from raytune_xgb import Error, load_result, tune, tune_many
from tests import tables
from tests.mlflow_server import free_port

PASSWORD = "s3cret-word"
ODD = "price [€/kg] @ 'shop'"
SETTINGS = {"drop": ["demand", "size"], "metrics": ["logloss", "error@0.7"], "rounds": 12}


@pytest.fixture(scope="module")
def uri(request):
    return request.getfixturevalue("mlflow_server")


@pytest.fixture(scope="module")
def client(uri):
    from mlflow import MlflowClient

    return MlflowClient(uri)


@contextmanager
def proxy(uri, fault=lambda path: None):
    """Yield a URI with a password. `fault` may lose a "request" or its "reply"."""

    class Handler(BaseHTTPRequestHandler):
        def relay(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            key = base64.b64encode(f"ada:{PASSWORD}".encode()).decode()
            if self.headers["Authorization"] != f"Basic {key}":
                return self.send_error(401)
            if (lost := fault(self.path)) == "request":
                return None
            kind = {"Content-Type": self.headers["Content-Type"]}
            reply = requests.request(self.command, uri + self.path, data=body, headers=kind)
            if lost != "reply":
                self.send_response(reply.status_code)
                self.end_headers()
                self.wfile.write(reply.content)
            return None

        do_GET = do_POST = do_PUT = relay

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield f"http://ada:{PASSWORD}@127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def raw_rows(rows, seed=0):
    table = tables.shop(rows, seed).rename_columns({"price": ODD})
    stock = pa.array(table["stock"].to_numpy(), mask=np.arange(rows) % 7 == 0)
    seen = table["day"].cast(pa.timestamp("us")).cast(pa.timestamp("us", "UTC"))
    return table.drop_columns("stock").append_column("stock", stock).append_column("seen", seen)


def family(client, experiment):
    """Return an experiment's parent runs and its child runs."""
    runs = client.search_runs([client.get_experiment_by_name(experiment).experiment_id])
    children = [run for run in runs if "mlflow.parentRunId" in run.data.tags]
    return [run for run in runs if run not in children], children


def assert_mirrors(client, experiment, result, versions=1):
    (parent,), children = family(client, experiment)
    assert parent.info.status == "FINISHED"
    assert parent.data.metrics["error_at_0.7"] == result.scores["error@0.7"]
    assert parent.data.tags["best.trial"] == str(result.summary.winner)
    assert len(children) == len(result.records)
    by_fit = {(int(c.data.tags["rung"]), int(c.data.tags["trial"])): c for c in children}
    for record in result.records:
        child = by_fit[record.rung, record.config.trial]
        assert child.info.status == "FINISHED"
        assert child.data.tags["mlflow.parentRunId"] == parent.info.run_id
        assert float(child.data.params["max_depth"]) == record.config.params["max_depth"]
        curve = client.get_metric_history(child.info.run_id, "curve/logloss")
        values = [point.value for point in sorted(curve, key=lambda point: point.step)]
        assert values == record.outcome.curves["logloss"]
    assert len(client.search_model_versions(f"name = '{experiment}'")) == versions
    return parent


def load(client, name, version, folder):
    import mlflow.pyfunc
    from mlflow.artifacts import download_artifacts

    source = client.get_model_version(name, version).source
    path = download_artifacts(source, dst_path=str(folder), tracking_uri=client.tracking_uri)
    return mlflow.pyfunc.load_model(path), Path(path)


def python(code, *arguments, cwd, **environment):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(
        command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture(scope="module")
def job(cluster, uri, tmp_path_factory):
    """The arguments of a search that has been run, logged and registered as `first`."""
    folder = tmp_path_factory.mktemp("tracked")
    write_deltalake(folder / "shop", raw_rows(600))
    write_deltalake(folder / "shop", raw_rows(600, seed=1), mode="append")
    job = {"data": str(folder / "shop"), "target": "sold_out", "trials": 3, **SETTINGS}
    job["out"] = str(folder / "run")
    tune(**job, mlflow=to(uri, "first"))
    return job


@pytest.fixture(scope="module")
def registered(job, client, tmp_path_factory):
    return load(client, "first", 1, tmp_path_factory.mktemp("model"))


def to(uri, name):
    return {"uri": uri, "experiment": name, "register": name}


def test_the_log_mirrors_the_folder(job, client, tmp_path):
    parent = assert_mirrors(client, "first", load_result(job["out"]))
    assert parent.data.params["data.version"] == "1"
    assert parent.data.params["params.objective"] == "binary:logistic"
    logged = Path(client.download_artifacts(parent.info.run_id, "", str(tmp_path)))
    assert (logged / "model" / "MLmodel").exists()
    for file in Path(job["out"]).iterdir():
        if file.name in ("plan.json", "result.json", "report.html"):
            assert (logged / file.name).read_bytes() == file.read_bytes()
    assert not list(logged.rglob("*.pkl"))


@pytest.mark.parametrize(
    "convert",
    [
        lambda table: table.to_pandas(),
        lambda table: table.to_pandas(date_as_object=False, strings_to_categorical=True),
        lambda table: table.to_pandas().convert_dtypes(),
        lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    ],
    ids=["plain", "categories", "nullable", "arrow"],
)
def test_the_registered_model_takes_raw_columns(job, registered, convert):
    rows = raw_rows(200, seed=2)
    expected = load_result(job["out"]).model.predict_table(rows).to_pandas()
    found = registered[0].predict(convert(rows)[::-1])
    assert list(found) == ["prediction", "probability_no", "probability_yes"]
    assert list(found) == registered[0].metadata.get_output_schema().input_names()
    pd.testing.assert_frame_equal(found, expected[::-1])


def test_the_registered_model_converts_and_refuses_as_the_model_does(job, registered):
    rows = raw_rows(200, seed=2)
    expected = load_result(job["out"]).model.predict_table(rows).to_pandas()
    frame = rows.to_pandas()
    frame["seen"] = frame["seen"].dt.tz_convert("Asia/Tokyo")
    frame = frame.astype({"day": str, "stock": "string", "promoted": int})
    pd.testing.assert_frame_equal(registered[0].predict(frame), expected)
    with pytest.raises(Error, match="'seen' is integer here"):
        registered[0].predict(frame.assign(seen=20260103))
    with pytest.warns(UserWarning, match="200 in 'city'"):
        registered[0].predict(frame.assign(city="Rome"))


def test_the_model_refuses_an_mlflow_that_would_mix_up_its_rows(registered, monkeypatch):
    import mlflow.pyfunc

    monkeypatch.setattr("mlflow.__version__", "3.16.1")
    with pytest.raises(Error, match=r"MLflow 3\.16\.1 mixes up the rows"):
        mlflow.pyfunc.load_model(registered[1])


def test_the_model_serves_json_where_the_package_is_not_installed(job, registered, tmp_path):
    model, rows = load_result(job["out"]).model, raw_rows(50, seed=3)
    request = {"dataframe_records": rows.select(model.features).to_pylist()}
    (tmp_path / "request.json").write_text(json.dumps(request, default=lambda day: day.isoformat()))
    code = """if True:
        import os, sys
        sys.path = [folder for folder in sys.path if not os.path.isdir(f"{folder}/raytune_xgb")]
        sys.modules.update(dict.fromkeys(["ray", "optuna", "deltalake", "duckdb", "pyspark"]))
        import mlflow.pyfunc
        from mlflow.pyfunc.scoring_server import invocations
        model = mlflow.pyfunc.load_model(sys.argv[1])
        assert ".zip" in sys.modules["raytune_xgb"].__file__
        assert len(model.predict(model.input_example)) == 1
        schema = model.metadata.get_input_schema()
        print(invocations(open("request.json").read(), "application/json", model, schema).response)
    """
    done = python(code, registered[1], cwd=tmp_path)
    found = [row["probability_yes"] for row in json.loads(done.stdout)["predictions"]]
    np.testing.assert_allclose(found, model.predict_proba(rows)[:, 1], rtol=1e-6)


def test_a_finished_job_is_logged_only_where_a_server_is_configured(job, uri, client, tmp_path):
    code = """if True:
        import json, os, sys
        from raytune_xgb import tune
        import ray
        ray.init = None
        job = json.loads(sys.argv[1])
        tune(**job)
        os.environ["MLFLOW_TRACKING_URI"] = sys.argv[2]
        tune(**job, mlflow=False)
        del os.environ["MLFLOW_TRACKING_URI"]
        assert "mlflow" not in sys.modules

        tune(**job, mlflow={"uri": sys.argv[2], "experiment": "given", "register": "given"})

        import mlflow
        mlflow.set_tracking_uri(sys.argv[2])
        mlflow.set_experiment("ambient")
        tune(**job)
    """
    done = python(code, json.dumps(job), uri, cwd=tmp_path)
    assert_mirrors(client, "given", load_result(job["out"]))
    assert_mirrors(client, "ambient", load_result(job["out"]), versions=0)
    assert not list(tmp_path.iterdir())
    assert not done.stdout
    assert "warning" not in done.stderr.lower()


def test_running_a_logged_job_again_adds_nothing(job, uri, client):
    paths = []
    with proxy(uri, paths.append) as guarded:
        result = tune(**job, mlflow=to(guarded, "first"))
    # The run was first logged at another URI, where its files must no longer go.
    assert [path for path in paths if path.endswith("folder.txt")]
    assert not [path for path in paths if path.endswith(("create", "MLmodel"))]
    assert_mirrors(client, "first", result)


@pytest.mark.parametrize("doubtful", ["runs/create", "runs/log-batch", "model-versions/create"])
def test_a_lost_reply_makes_no_duplicate(job, uri, client, doubtful):
    seen, name = Counter(), doubtful.replace("/", " ")

    def fault(path):
        seen[path] += 1
        lost = (1,) if "version" in path else (1, 3)  # the parent's, then a child's
        return "reply" if path.endswith(doubtful) and seen[path] in lost else None

    with proxy(uri, fault) as guarded:
        assert_mirrors(client, name, tune(**job, mlflow=to(guarded, name)))


def test_a_longer_search_extends_its_run_and_leaves_old_versions_alone(job, uri, client, tmp_path):
    job = job | {"out": shutil.copytree(job["out"], tmp_path / "run")}
    rows = raw_rows(50, seed=4)
    before = tune(**job, mlflow=to(uri, "longer")).model.predict_proba(rows)
    result = tune(**job | {"trials": 12}, mlflow=to(uri, "longer"))
    after = result.model.predict_proba(rows)
    is_same = np.array_equal(before, after)
    assert_mirrors(client, "longer", result, versions=2 - is_same)
    for version, expected in {1: before, 2 - is_same: after}.items():
        model, _ = load(client, "longer", version, tmp_path / str(version))
        np.testing.assert_array_equal(model.predict(rows.to_pandas()).iloc[:, 1:], expected)


def test_another_store_gets_the_whole_log(job, tmp_path, monkeypatch):
    from mlflow import MlflowClient

    monkeypatch.chdir(tmp_path)
    other = f"sqlite:///{tmp_path}/other.db"
    result = tune(**job, mlflow=to(other, "first"))
    assert_mirrors(MlflowClient(other), "first", result)


def test_a_batch_has_a_run_and_a_model_for_each_table(cluster, uri, client, tmp_path):
    good = tables.shop(400).drop_columns(["sold_out", "size"])
    blank = good.drop_columns("demand").append_column("demand", pa.nulls(400, pa.float64()))
    tracking = {"uri": uri, "experiment": "batch", "register": "demand_{name}"}
    results = tune_many(
        {"north": good, "south": blank}, "demand", trials=0, rounds=5, mlflow=tracking, out=tmp_path
    )
    states = {run.info.run_name: run.info.status for run in family(client, "batch")[0]}
    assert states == {"north": "FINISHED", "south": "FAILED"}
    model, _ = load(client, "demand_north", 1, tmp_path / "loaded")
    found = model.predict(good.to_pandas())["prediction"]
    np.testing.assert_array_equal(found, results["north"].model.predict(good))


def test_access_is_checked_before_the_table_is_opened(uri, tmp_path, monkeypatch):
    monkeypatch.setattr("raytune_xgb.tracking.tracker._PAUSES", (0,))
    with proxy(uri) as guarded:
        closed = f"http://ada:{PASSWORD}@127.0.0.1:{free_port()}"
        for wrong in (guarded.replace("ada", "eve"), closed):
            with pytest.raises(Error, match=r"Cannot log to MLflow at http://127") as raised:
                tune(tmp_path / "absent", "demand", mlflow={"uri": wrong}, out=tmp_path / "run")
            assert PASSWORD not in str(raised.value)
            assert raised.value.__context__ is None
    assert not list(tmp_path.iterdir())


def test_files_that_cannot_be_written_stop_the_job_before_its_first_trial(
    uri, tmp_path, monkeypatch
):
    monkeypatch.setattr("raytune_xgb.tracking.tracker._PAUSES", (0,))
    with (
        proxy(uri, lambda path: "request" if "mlflow-artifacts" in path else None) as guarded,
        pytest.raises(Error, match="Cannot log to MLflow"),
    ):
        tune(tables.shop(100), "demand", mlflow={"uri": guarded}, out=tmp_path)
    assert not list(tmp_path.iterdir())


def test_telemetry_is_off_while_logging_and_the_environment_is_restored(job, uri, monkeypatch):
    monkeypatch.setenv("DO_NOT_TRACK", "1")  # so that nothing is sent, should this test fail
    monkeypatch.delenv("MLFLOW_DISABLE_TELEMETRY")
    before, seen = dict(os.environ), set()
    with proxy(uri, lambda _: seen.add(os.environ.get("MLFLOW_DISABLE_TELEMETRY"))) as guarded:
        tune(**job, mlflow=to(guarded, "first"))
    assert seen == {"true"}
    assert dict(os.environ) == before


def test_a_deleted_experiment_is_refused(uri, client):
    client.delete_experiment(client.create_experiment("gone"))
    with pytest.raises(Error, match="'gone' is deleted"):
        tune("absent", "demand", mlflow={"uri": uri, "experiment": "gone"})
