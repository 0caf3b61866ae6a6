"""Whole searches on GPUs. Where the machine has none, they run on the stand-in."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from raytune_xgb import tune
from tests.tables import FEATURES, shop

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("gpus")]


def on_both(tmp_path, *arguments, **settings):
    return [
        tune(*arguments, **settings, cluster={"device": device}, out=tmp_path / device)
        for device in ("cpu", "cuda")
    ]


def test_packed_trials_score_as_the_cpu_does_within_the_estimate(tmp_path):
    table = shop(20_000).append_column("w", [np.arange(20_000) % 4])
    cpu, gpu = on_both(
        tmp_path,
        table,
        "sold_out",
        features=FEATURES,
        weight="w",
        validation={"time": "day", "folds": 2},
        metrics=["auc", "aucpr", "logloss"],
        params={"max_depth": {"choices": [2, 3, 4, 5]}},
        fidelity="full",
        trials=4,
        rounds=15,
    )
    assert {rung.device for rung in gpu.plan.rungs} == {"cuda"}
    assert {record.placement for record in gpu.records} == {"packed"}
    assert gpu.scores == pytest.approx(cpu.scores, rel=0.01)
    assert all(r.outcome.peak_bytes <= r.planned_bytes for r in gpu.records)


def test_a_column_of_many_categories_leaves_the_others_their_bins(tmp_path):
    rng = np.random.default_rng(0)
    level = rng.integers(0, 250, 30_000)
    table = pa.table({"level": level, "item": rng.integers(0, 4000, 30_000), "y": level + 0.5})
    params = {"max_depth": 10, "eta": 1, "lambda": 0, "max_cat_to_onehot": 5000}
    settings = {"categorical": ["item"], "trials": 0, "rounds": 5, "refit": False}
    cpu, gpu = on_both(tmp_path, table, "y", params=params, **settings)
    assert max(cpu.scores["rmse"], gpu.scores["rmse"]) < 0.2


def test_the_flights_are_predicted_as_well_as_from_the_cpu(shared_data, tmp_path):
    flights = pq.read_table(shared_data / "real" / "nyc_flights_2013.parquet")
    is_later = pc.field("month") > 10
    cpu, gpu = on_both(
        tmp_path,
        flights.filter(~is_later),
        "arr_delay",
        drop=["arr_time", "air_time"],
        validation={"time": "time_hour", "folds": 1},
        test=flights.filter(is_later),
        params={"max_depth": {"choices": [3, 5]}, "eta": 0.2, "max_cat_to_onehot": 5000},
        fidelity="full",
        trials=2,
        rounds=40,
    )
    assert {rung.device for rung in gpu.plan.rungs} == {"cuda"}
    assert gpu.test_scores == pytest.approx(cpu.test_scores, rel=0.01)
