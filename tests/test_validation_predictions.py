"""Validation predictions give the reported score again, however the rows were held out."""

import numpy as np
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake
from sklearn.metrics import log_loss

from raytune_xgb import Error, load_result, tune
from tests.tables import FEATURES, shop

pytestmark = pytest.mark.usefixtures("cluster")
SHORT = {"features": FEATURES, "trials": 0, "rounds": 8}


@pytest.mark.parametrize(
    "settings",
    [
        {"validation": {"fraction": 0.3}, "sample": 0.5, "where": ["day", ">", "2026-01-20"]},
        {"validation": {"folds": 3, "group": "stock"}, "seed": 4},
        {"validation": {"time": "day", "horizon": "10d", "gap": "3d"}},
        {"validation": {"data": "b.parquet"}},
        {
            "validation": {
                "splits": [
                    {"train": f"{a}.parquet", "data": f"{b}.parquet"} for a, b in ("ab", "bc")
                ]
            }
        },
    ],
)
def test_a_loaded_result_gives_its_score_again(tmp_path, monkeypatch, settings):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate("abc"):
        pq.write_table(shop(500, seed), f"{name}.parquet")
    write_deltalake("table", shop(70_000, 3))
    write_deltalake("table", shop(200_000, 4), mode="append")
    tune("table", "sold_out", out="run", **SHORT, **settings)
    write_deltalake("table", shop(10), mode="overwrite")
    result = load_result("run")
    held = result.validation_predictions(keep=["city", "sold_out"])
    assert list(held)[:4] == ["fold", "city", "sold_out", "prediction"]
    assert held.groupby("fold").size().tolist() == [f.valid for f in result.plan.rungs[0].folds]
    by_fold = [log_loss(fold.sold_out, fold.probability_yes) for _, fold in held.groupby("fold")]
    assert np.mean(by_fold) == pytest.approx(result.scores["logloss"], rel=1e-5)


def test_rows_that_cannot_be_found_again_are_asked_for(tmp_path):
    table = shop(400)
    held = tune(table, "demand", out=tmp_path, **SHORT).validation_predictions("stock")
    assert np.array_equal(held.stock, table["stock"].take(held.index.to_numpy()))
    loaded = load_result(tmp_path)
    assert loaded.validation_predictions("stock", data=table.to_pandas()).equals(held)
    with pytest.raises(Error, match="Pass it as `data`"):
        loaded.validation_predictions()
    with pytest.raises(Error, match="no longer has the rows"):
        loaded.validation_predictions(data=shop(400, 1))
