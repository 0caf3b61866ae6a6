"""A date that is a feature also gives its weekday, month, day and hour."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raytune_xgb import tune
from raytune_xgb.columns.calendar import RANGES, calendar_part
from tests.stores import profile_of


@given(st.integers(-2 * 10**9, 2 * 10**9), st.sampled_from([None, "Asia/Kolkata", "+05:45"]))
def test_the_parts_are_those_of_the_columns_own_clock(seconds, zone):
    time = pd.Timestamp(seconds + 0.5, unit="s", tz=zone)
    found = [calendar_part(np.array([seconds + 0.5, np.nan]), part, zone) for part in RANGES]
    expected = [time.weekday(), time.month, time.day, time.hour]
    np.testing.assert_array_equal(found, [[value, np.nan] for value in expected])


def hourly(zone=None):
    times = pd.date_range("2026-01-01", periods=4000, freq="h", tz=zone)
    return pd.DataFrame({"time": times, "y": 5.0 * (times.day_of_week > 4) + 3 * (times.hour == 8)})


def test_a_time_gives_parts_unless_it_is_constrained_or_only_orders_the_folds(cluster):
    def labels(table, **settings):
        return [c.feature.label for c in profile_of(table, "y", **settings).columns]

    table, random = hourly().assign(x=1.0), {"validation": {"fraction": 0.2}}
    parts = [f"{part}(time)" for part in RANGES]
    assert labels(table, **random) == ["time", "x", *parts]
    assert labels(table.assign(time=table.time.dt.date), **random) == ["time", "x", *parts[:3]]
    assert labels(table, monotone={"time": 1}, **random) == ["time", "x"]
    assert labels(table, validation={"time": "time"}) == ["x"]
    assert "hour(time)" in labels(table, validation={"time": "time"}, features=["time"])


@pytest.mark.parametrize("zone", [None, "America/New_York"])
def test_every_way_of_predicting_gives_the_same_in_any_zone(cluster, tmp_path, mlflow_server, zone):
    table, tracking = hourly(zone), {"uri": mlflow_server, "register": f"calendar-{bool(zone)}"}
    settings = {"trials": 0, "rounds": 40, "mlflow": tracking | {"experiment": "calendar"}}
    model = tune(table[:3000], "y", out=tmp_path / "run", **settings).model
    later = table[3000:]
    np.testing.assert_allclose(model.predict(later), later.y, atol=0.01)
    shap = model.contributions(later).to_pandas()
    assert (list(shap), model.importances) == (["shap_time", "base_value"], {"time": 1})
    np.testing.assert_allclose(shap.sum(axis=1), later.y, atol=0.01)
    later.to_parquet(tmp_path / "later.parquet", index=False)
    script = f"""
import mlflow, pandas as pd
from raytune_xgb.cli import app
app(["predict", "run", "later.parquet", "command.parquet"], standalone_mode=False)
model = mlflow.pyfunc.load_model("models:/{tracking["register"]}/1")
model.predict(pd.read_parquet("later.parquet")[["time"]]).to_parquet("mlflow.parquet")"""
    environment = os.environ | {"TZ": "Asia/Tokyo", "MLFLOW_TRACKING_URI": mlflow_server}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
    for way in ("command", "mlflow"):
        found = pd.read_parquet(tmp_path / f"{way}.parquet").prediction
        np.testing.assert_array_equal(found, model.predict(later))
