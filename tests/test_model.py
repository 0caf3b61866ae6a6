import subprocess
import sys
from dataclasses import replace
from datetime import date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xgboost as xgb

from benchmarks import wide123
from raytune_xgb import Error
from raytune_xgb.training.assignment import Assignment, FoldRows
from raytune_xgb.training.decoding import decode
from raytune_xgb.training.matrices import build_matrices
from raytune_xgb.training.target_encoding import fit_levels
from tests.stores import store_of
from tests.tables import shop

pytestmark = pytest.mark.usefixtures("cluster")
FEATURES = ["day", "price", "stock", "rating", "city", "promoted"]


def fit(table, target, boosting=None, bins=None, complete_row=False, **settings):
    """Train on a store's codes. Returns the model and the encoding."""
    store = store_of(table, target, validation=False, trials=0, **settings)
    encoding, folds = store.encoding, [FoldRows(store.slices([0]), [])]
    assignment = Assignment(
        encoding, (), folds, bins or encoding.max_bin, 700, complete_row=complete_row
    )
    (matrices,) = build_matrices(assignment, "cpu", 1)
    assert matrices.train.num_row() == table.num_rows + complete_row
    booster = xgb.train(
        {"max_bin": encoding.max_bin, "nthread": 1} | (boosting or {}), matrices.train, 12
    )
    return decode(booster.save_raw(), encoding, FoldRows([], [])), encoding


@pytest.mark.parametrize("max_bin", [16, 255, 256])
def test_the_store_trains_the_same_model_as_raw_floats_with_the_same_edges(max_bin):
    table = shop(3000).append_column("shelf", [np.arange(3000) % 300])
    settings = {
        "features": [*FEATURES, "shelf"],
        "categorical": "shelf",
        "params": {"max_bin": max_bin},
    }
    model, encoding = fit(table, "demand", {"max_depth": 4, "base_score": 15}, **settings)
    raw = model.matrix(table)
    assert np.array_equal(raw[:, 1], table["price"].to_numpy().astype("f4"))

    # Rows of the least value and the edges, so that XGBoost cuts at exactly those edges.
    values = [
        np.arange(c.bins) if c.edges is None else np.append(np.nanmin(column), c.edges)
        for c, column in zip(encoding.columns, raw.T, strict=True)
    ]
    types = ["c" if c.edges is None else "q" for c in encoding.columns]
    options = {"max_bin": max_bin, "feature_types": types, "enable_categorical": True}
    ref = xgb.QuantileDMatrix(np.column_stack([np.resize(v, 300) for v in values]), **options)
    matrix = xgb.QuantileDMatrix(raw, table["demand"].to_numpy(), ref=ref, **options)
    plain = xgb.train({"max_bin": max_bin, "max_depth": 4, "base_score": 15}, matrix, 12)
    np.testing.assert_allclose(model.predict(table), plain.predict(matrix), rtol=1e-6)


def test_large_values_and_infinities_predict_as_large_and_not_as_holes():
    rng = np.random.default_rng(0)
    x, holes = rng.random(2000), rng.random(2000) < 0.3
    x[:3] = np.inf, 1e300, -np.inf
    table = pa.table({"x": pa.array(x, mask=holes), "y": np.where(holes, 100, x.clip(0, 1))})
    model, _ = fit(table, "y", {"eta": 1})
    *present, hole = model.predict(pa.table({"x": [-np.inf, 5.0, 1e300, np.inf, None]}))
    np.testing.assert_allclose(present, [0, 1, 1, 1], atol=0.1)
    assert hole == pytest.approx(100, abs=0.1)
    assert model.booster.inplace_predict(np.array([[5.0]]))[0] == present[1]


@pytest.mark.parametrize(
    "pair",
    [
        [False, True],
        [Decimal("1.50"), Decimal("2.25")],
        [date(2026, 1, 1), date(2026, 1, 2)],
        [datetime(2026, 1, 1, 8), datetime(2026, 1, 1, 9)],
        [timedelta(1), timedelta(2)],
        [2**40, 2**41],
        ["größe", "a<5"],
    ],
)
def test_each_type_predicts_alike_from_arrow_pandas_and_polars(pair):
    name = "x[0]<größe"
    model, _ = fit(pa.table({name: [*pair, None] * 50, "y": [1.0, 5.0, 9.0] * 50}), "y", {"eta": 1})
    assert model.features == [name]
    new = {"other": [0, 0, 0], name: [None, *pair[::-1]]}
    for table in (pa.table(new), pd.DataFrame(new), pl.DataFrame(new)):
        np.testing.assert_allclose(model.predict(table), [9, 5, 1], atol=1e-3)


def test_the_complete_row_that_keeps_a_gpu_dense_changes_nothing():
    table = shop(1000).append_column("lack", pa.nulls(1000, pa.float32()))
    settings = {"features": ["price", "rating", "lack"], "params": {"max_bin": 16}}
    for objective in ("reg:gamma", "reg:squarederror"):
        plain, padded = (
            fit(table, "demand", {"objective": objective}, None, pad, **settings)[0]
            for pad in (False, True)
        )
        np.testing.assert_allclose(padded.predict(table), plain.predict(table), rtol=1e-4)


def test_bundled_one_hot_columns_train_the_same_model():
    table = wide123.table(0, 3000).select([0, 1, 2, *range(77, 124)])
    boosting = {"max_cat_to_onehot": 256, "min_child_weight": 30}
    (plain, _), (bundled, encoding) = (
        fit(table, "target", boosting, bundle=on) for on in (False, True)
    )
    assert tuple(map(len, encoding.bundles)) == wide123.GROUPS
    new = wide123.table(1, 2000)
    np.testing.assert_allclose(bundled.predict(new), plain.predict(new), rtol=1e-5)
    assert bundled.booster.feature_names == plain.features
    assert bundled.contributions(new[:5]).column_names == plain.contributions(new[:5]).column_names
    assert bundled.importances["g0_1"] == pytest.approx(plain.importances["g0_1"], rel=1e-4)


def test_a_lower_rung_cuts_at_fewer_of_the_same_edges():
    model, encoding = fit(shop(3000), "demand", bins=8, features=["price"])
    cuts = set(model.booster.trees_to_dataframe()["Split"].dropna().astype("f4"))
    assert cuts == set(encoding.columns[0].edges[31::32])


def test_a_table_that_does_not_match_is_refused(finished):
    table = shop(5)
    with pytest.raises(Error, match=r"needs 'price'.*Did you mean 'Price'"):
        finished.model.predict(table.rename_columns({"price": "Price"}))
    with pytest.raises(Error, match="'price' is text here"):
        finished.model.predict(table.set_column(1, "price", [["low"] * 5]))
    assert finished.model.predict(table[:0]).shape == (0,)


def test_a_reloaded_model_predicts_the_same_without_ray(finished, tmp_path):
    pq.write_table(shop(50), tmp_path / "new.parquet")
    program = (
        "import sys; sys.modules['ray'] = None\n"
        "import pyarrow.parquet as pq, raytune_xgb\n"
        "print(raytune_xgb.load_model(sys.argv[1]).predict(pq.read_table(sys.argv[2])).tolist())"
    )
    command = [sys.executable, "-c", program, finished.out, tmp_path / "new.parquet"]
    assert subprocess.check_output(command, text=True).strip() == str(
        finished.model.predict(shop(50)).tolist()
    )


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("encoded", [False, True])
def test_a_decoded_booster_predicts_as_it_was_scored_with_many_categories(cluster, dense, encoded):
    rng = np.random.default_rng(0)
    store, x = rng.integers(0, 300, 6000), rng.normal(size=6000)
    gaps = rng.random((2, 6000)) < 0.2
    y = np.where(gaps[0], 2, store % 7) + np.where(gaps[1], -2, x)
    table = pa.table(
        {"store": pa.array(store, mask=gaps[0]), "x": pa.array(x, mask=gaps[1]), "y": y}
    )
    train, valid = table[:1000], table[1000:]
    built = store_of(train, "y", categorical="store", validation={"data": valid})
    encoding, slices = (
        replace(built.encoding, dense=dense, target_encoded=encoded),
        built.slices((0,)),
    )
    fold = FoldRows(
        slices, built.slices((1,)), built.untrained_codes(slices), fit_levels(slices, encoding)
    )
    (matrices,) = build_matrices(Assignment(encoding, (), [fold], 255, 700), "cpu", 1)
    params = {"max_bin": 255 + dense, "max_cat_threshold": 20, "max_cat_to_onehot": 4, "gamma": 1}
    booster = xgb.train(params, matrices.train, 15)
    model = decode(booster.save_raw(), encoding, fold)
    with pytest.warns(UserWarning, match="unknown category"):
        np.testing.assert_allclose(
            np.sort(model.predict(valid)), np.sort(booster.predict(matrices.valid)), atol=1e-5
        )
        shap = model.contributions(valid).to_pandas().sum(axis=1)
        np.testing.assert_allclose(shap, model.predict(valid), atol=1e-4)
