"""Searches that leave out columns, target-encode or thin a class score as their models predict."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import xgboost as xgb
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from benchmarks import wide123
from raytune_xgb import tune
from raytune_xgb.store.blocks import Block
from raytune_xgb.training.assignment import Assignment, FoldRows
from raytune_xgb.training.batches import assembled
from raytune_xgb.training.decoding import decoded_trees
from raytune_xgb.training.matrices import build_matrices
from raytune_xgb.training.target_encoding import PARTS, fit_levels, level_table
from raytune_xgb.training.thinning import Thinning, thinning_factor
from tests.stores import store_of
from tests.tables import FEATURES, shop


def noisy_shop(rows, seed):
    noise = np.random.default_rng(seed + 99).integers(0, 50, (30, rows))
    table = shop(rows, seed).select([*FEATURES, "demand"])
    return pa.table({f"n{i}": values for i, values in enumerate(noise)} | table.to_pydict())


@pytest.mark.parametrize("kind", ["constraints and categories", "one-hot columns"])
def test_columns_that_do_not_help_are_left_out_said_and_kept_on_resuming(
    cluster, tmp_path, monkeypatch, kind
):
    monkeypatch.setattr("raytune_xgb.planning.rungs._FEWEST_CELLS_TO_CUT", 0)
    is_shop = kind.startswith("constraints")
    make, target = (
        (noisy_shop, "demand") if is_shop else (lambda n, s: wide123.table(s, n), "target")
    )
    train, valid = make(32_000, 0), make(5000, 1)
    settings = {"validation": {"data": valid}, "trials": 3, "rounds": 30, "out": tmp_path}
    settings["monotone"] = {"price": -1, "n3": 1} if is_shop else {}
    result = tune(train, target, **settings)
    model = result.model
    assert len(result.left_out) > 15
    assert not {*FEATURES, "n3"} & set(result.left_out)
    assert model.features == train.column_names[:-1]
    assert {model.importances[name] for name in result.left_out} == {0}
    assert any(f"Dropped {len(result.left_out)} features" in note for note in result.notes)
    assert ", ".join(result.left_out) in (tmp_path / "report.html").read_text()
    errors = model.predict(valid) - valid[target].to_numpy()
    assert result.scores["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-5)
    if is_shop:
        dearer = valid.set_column(30, "price", [valid["price"].to_numpy() + 0.1])
        assert np.all(model.predict(dearer) <= model.predict(valid))

    checks = {path: path.read_bytes() for path in (tmp_path / "columns").iterdir()}
    (tmp_path / "result.json").unlink()
    again = tune(train, target, **settings)
    assert (again.records, again.left_out) == (result.records, result.left_out)
    assert {path: path.read_bytes() for path in (tmp_path / "columns").iterdir()} == checks


def stores(rows, seed):
    rng, effects = np.random.default_rng(seed), np.random.default_rng(9).normal(0, 0.5, 900)
    store, x = (900 * rng.random(rows) ** 2).astype(int), rng.normal(size=rows)
    names = pa.array([f"s{number}" for number in store], mask=rng.random(rows) < 0.05)
    return pa.table({"store": names, "x": x, "y": effects[store] + x + rng.normal(size=rows)})


@pytest.mark.filterwarnings("ignore:.*unknown category")
@pytest.mark.parametrize("validation", [{"fraction": 0.2}, {"folds": 2}])
def test_a_target_encoded_search_ships_a_model_of_the_tables_own_categories(
    cluster, tmp_path, monkeypatch, validation
):
    monkeypatch.setattr("raytune_xgb.driver.problem._FEWEST_ROWS_TO_TARGET_ENCODE", 0)
    train, new = stores(70_000, 0), stores(5000, 1)
    settings = {"validation": validation, "trials": 3, "rounds": 40, "out": tmp_path}
    result = tune(train, "y", **settings)
    assert result.winner.target_encoded
    assert any("Target encoding of 'store' is used" in note for note in result.notes)
    predictions = result.model.predict(new)
    assert metrics.root_mean_squared_error(new["y"], predictions) < 1.04  # 1.12 with no `store`
    frame = new.drop_columns("y").to_pandas().astype({"store": "category"})
    assert result.model.booster.inplace_predict(frame) == pytest.approx(predictions, abs=1e-5)
    scored = result.validation_predictions(keep=["y"], data=train)
    errors = (scored["y"] - scored["prediction"]).pow(2).groupby(scored["fold"]).mean() ** 0.5
    assert errors.mean() == pytest.approx(result.scores["rmse"], rel=1e-5)

    (tmp_path / "result.json").unlink()
    assert tune(train, "y", **settings).model.predict(new).tolist() == predictions.tolist()


@pytest.mark.parametrize("factor", range(3, 9))
def test_a_training_rows_level_says_nothing_of_its_own_target_even_when_thinned(cluster, factor):
    rng = np.random.default_rng(0)
    table = {"user": rng.integers(0, 2000, 40_000), "y": rng.random(40_000) < 0.05}
    store = store_of(table, "y", categorical="user", validation={"fraction": 0.1})
    encoding, rows = replace(store.encoding, target_encoded=True), store.slices((0,))
    fold = FoldRows(rows, [], levels=fit_levels(rows, encoding))
    assignment = Assignment(encoding, (), [fold], 255, 10**6, thinning=Thinning(0, factor))
    (batch,) = assembled(assignment, fold, is_training=True)
    assert metrics.roc_auc_score(batch["label"], batch["data"]) == pytest.approx(0.5, abs=0.03)


def test_splits_on_levels_list_each_category_at_most_once_a_depth(cluster):
    rng = np.random.default_rng(0)
    user = rng.integers(0, 2000, 40_000)
    table = {"user": user, "y": rng.normal(size=2000)[user] + rng.normal(0, 0.1, 40_000)}
    store = store_of(table, "y", categorical="user", validation={"fraction": 0.1})
    encoding, rows = replace(store.encoding, target_encoded=True), store.slices((0,))
    fold = FoldRows(rows, [], levels=fit_levels(rows, encoding))
    (matrices,) = build_matrices(Assignment(encoding, (), [fold], 255, 10**6), "cpu", 1)
    booster = xgb.train({"max_bin": 255, "max_depth": 7}, matrices.train, 1)
    document = decoded_trees(booster.save_raw(), encoding, fold, 0)
    (tree,) = document["learner"]["gradient_booster"]["model"]["trees"]
    assert len(tree["categories_nodes"]) > 50
    assert len(tree["categories"]) <= 7 * 2000 / 2


@given(st.integers(1, 600), st.integers(2, 255), st.integers(0, 99), st.booleans())
def test_levels_rise_with_the_mean_and_fit_their_count(categories, count, seed, is_constant):
    means = np.random.default_rng(seed).normal(size=categories) * (not is_constant)
    weights = np.full((PARTS, categories), 5.0)
    moments = np.array([weights, weights * means, weights * (means**2 + 1), weights])
    table = level_table(moments, count)
    lighter = moments / np.array([64, 64, 64, 64**2])[:, None, None]
    assert np.array_equal(level_table(lighter, count), table)
    assert table.max() < min(count, categories)
    assert np.all(np.diff(table[-1, np.argsort(means)].astype(int)) >= 0)
    assert is_constant or len(set(table[-1])) >= min(count - 1, categories)


def test_thinning_keeps_every_rare_row_and_the_weight_of_the_common_class():
    labels = (np.arange(1000) % 37 == 0).astype(np.float32)
    rows = np.arange(1000, dtype=np.uint16)[None]
    block = Block(np.empty((0, 1000), np.uint8), rows, {"label": labels})
    spans = [(0, 3), (3, 5), (5, 1000)]
    kept = Block.join([Thinning(common=0, factor=8).apply(block[a:b], a) for a, b in spans])
    weights = np.bincount(kept.labels.astype(int), kept.info["weight"])
    assert (len(kept), *weights) == (151, pytest.approx(972, abs=8), 28)
    assert [thinning_factor(share) for share in (0.001, 0.05, 0.2, 1)] == [8, 4, 1, 1]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_rare_class_stays_calibrated_and_is_scored_on_all_rows(
    cluster, tmp_path, device, request
):
    def rare(rows, seed):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(3, rows))
        return {"a": x[0], "b": x[1], "c": x[2], "y": rng.random(rows) < 0.01 * np.exp(x[0])}

    if device == "cuda":
        request.getfixturevalue("gpus")
    valid = rare(50_000, 1)
    settings = {
        "validation": {"data": valid},
        "metrics": ["logloss", "auc"],
        "trials": 3,
        "rounds": 50,
    }
    result = tune(rare(850_000, 0), "y", cluster={"device": device}, out=tmp_path, **settings)
    chance = result.model.predict_proba(valid)[:, 1]
    assert any("one row in 8 of the common class False" in note for note in result.notes)
    assert chance.mean() == pytest.approx(0.01 * np.exp(0.5), rel=0.04)
    expected = metrics.log_loss(valid["y"], chance), metrics.roc_auc_score(valid["y"], chance)
    assert tuple(result.scores.values()) == pytest.approx(expected, rel=1e-4)
    lowest = min(r.outcome.scores["logloss"] for r in result.records if r.rung == 0)
    assert (result.manifest.rungs > 1, lowest) == (True, pytest.approx(expected[0], rel=0.15))
    assert all(r.outcome.peak_bytes <= r.planned_bytes for r in result.records)
