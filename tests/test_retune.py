"""The monthly retune of a batch, from one unchanged job."""

import pandas as pd
import pytest
from deltalake import write_deltalake
from mlflow import MlflowClient
from typer.testing import CliRunner

from raytune_xgb import Error, Job, load_model, tune, tune_many
from raytune_xgb.cli import app
from tests.tables import FEATURES, shop

pytestmark = pytest.mark.usefixtures("cluster")
JOB = {"features": FEATURES, "trials": 2, "rounds": 5, "warm_start": "previous"}
JOB |= {"validation": {"time": "day", "horizon": "14d"}, "verbose": False}


def commit(seed):
    for i, name in enumerate(["north", "south"]):
        write_deltalake(f"lake/{name}", shop(300, seed + i), mode="append")


def test_each_month_starts_from_the_last_and_the_latest_models_predict(
    tmp_path, monkeypatch, mlflow_server, capfd
):
    monkeypatch.chdir(tmp_path)
    tracking = {"uri": mlflow_server, "experiment": "retune", "register": "retune-{name}"}
    months = []
    for seed in (0, 10):
        commit(seed)
        months.append(
            tune_many("lake/*", "demand", out="runs/{name}/v{version}", mlflow=tracking, **JOB)
        )
    assert capfd.readouterr() == ("", "")
    first, second = (month["south"] for month in months)
    assert second.records[0].config.params == pytest.approx(first.winner.config.params)
    assert f"The warm start is from {first.out}." in second.notes

    for out, dest in [("runs", "a"), ("runs/{name}/v{version}", "b")]:
        ran = CliRunner().invoke(app, ["predict", out, "lake/{name}", dest + "/{name}.parquet"])
        assert ran.stdout.count("Wrote 600 rows") == 2
        expected = second.model.predict(pd.read_parquet("lake/south"))
        assert sorted(pd.read_parquet(f"{dest}/south.parquet").prediction) == sorted(expected)
    assert load_model("runs/south/v{version}").booster.save_raw() == second.model.booster.save_raw()

    client = MlflowClient(mlflow_server, mlflow_server)
    version = client.get_model_version("retune-south", "2")
    shown = version.tags["data_version"], float(version.tags["validation_rmse"])
    assert shown == ("1", pytest.approx(second.scores["rmse"], rel=1e-5))
    logged = client.get_run(version.run_id).data.params
    assert logged["validation"] == '{"time": "day", "horizon": "14d"}'


def test_a_retried_job_goes_on_with_its_run_though_the_table_has_moved_on(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(**changes):
        return tune("lake/north", "demand", out="runs/v{version}", **JOB | changes)

    commit(0)
    begun = run()
    (tmp_path / "runs/v0/result.json").unlink()
    commit(10)
    retried = run()
    assert (retried.out, retried.records, retried.rows) == (begun.out, begun.records, 300)
    assert any("began on version 0" in note for note in retried.notes)
    assert run().rows == 600
    (tmp_path / "runs/v1/result.json").unlink()
    commit(20)
    assert run(rounds=4).rows == 900, "another job's run is left alone"
    (tmp_path / "runs/v2/result.json").unlink()
    (tmp_path / "runs/v2/run.json").write_text("{")
    commit(30)
    with pytest.raises(Error, match=r"run\.json"):
        run(rounds=4)
    with pytest.raises(Error, match=r"needs \{version\} in `out`"):
        Job(data="t", target="y", warm_start="previous")
