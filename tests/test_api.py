"""Whole searches on one node."""

import gc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import ray
import xgboost as xgb
from sklearn import metrics
from threadpoolctl import threadpool_info

from benchmarks import wide123
from raytune_xgb import Error, load_result, plan, tune
from tests.stores import store_of
from tests.tables import FEATURES, RANDOM, shop

pytestmark = pytest.mark.usefixtures("cluster")


def test_a_search_records_every_trial_and_refits_its_winner(finished):
    trials, table = finished.trials, shop(500, seed=1)
    assert trials["trial"].tolist() == list(range(12))
    assert finished.scores["rmse"] == trials.query("state == 'complete'")["rmse"].min()
    assert finished.winner.config.trial in finished.pareto["trial"].tolist()
    assert (finished.rows, finished.model.features) == (3000, FEATURES)
    assert finished.model.booster.num_boosted_rounds() == finished.best_rounds
    errors = finished.model.predict(table) - table["demand"].to_numpy()
    assert finished.test_scores == pytest.approx(
        {"rmse": np.sqrt(np.mean(errors**2)), "mae": np.abs(errors).mean()}, rel=1e-5
    )
    assert load_result(finished.out).best_params == finished.best_params
    assert ray.is_initialized()


def test_pareto_front_has_the_winner_and_only_trials_of_its_rung(finished):
    records = finished.leaders
    promoted = replace(records[-1], rung=1, rows=10**6)
    manifest = replace(finished.manifest, rungs=2)
    result = replace(finished, manifest=manifest, records=[*records, promoted])
    assert result.pareto[["trial", "rung"]].to_numpy().tolist() == [[promoted.config.trial, 1]]


def test_best_params_constrain_columns_by_name(tmp_path):
    table = shop(1000).select(["price", "stock", "rating", "demand"]).to_pandas()
    groups = [["price"], ["stock", "rating"]]
    settings = {"monotone": {"price": 1}, "params": {"interaction_constraints": groups}}
    params = tune(table, "demand", trials=0, rounds=2, out=tmp_path, **settings).best_params
    reordered = table[["rating", "stock", "price"]]
    booster = xgb.train(params, xgb.DMatrix(reordered, table["demand"]), 20)
    # Demand falls with the price, so only a constraint on the right column stops it from that.
    low, high = (booster.inplace_predict(reordered.assign(price=price)) for price in (1.0, 10.0))
    assert np.all(high >= low)
    assert params["interaction_constraints"] == groups


def test_few_rows_by_many_columns_fit_in_little_memory():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 5001))).add_prefix("x")
    assert plan(table, "x0", cluster={"memory": "4GB"}).rungs[0].trials == 50


def test_float16_table_is_trained_on(tmp_path):
    table = shop(500).select(["price", "rating", "demand"]).to_pandas().astype("float16")
    model = tune(table, "demand", trials=0, rounds=20, out=tmp_path).model
    assert np.corrcoef(model.predict(table), table["demand"])[0, 1] > 0.7


@pytest.mark.parametrize("objective", ["reg:squarederror", "count:poisson", "reg:gamma"])
def test_scale_pos_weight_is_rejected_where_xgboost_ignores_it(objective):
    params = {"objective": objective, "scale_pos_weight": {"low": 1, "high": 9}}
    with pytest.raises(Error, match="scale_pos_weight"):
        plan(shop(100), "demand", params=params)


def test_error_in_several_partitions_prints_no_traceback(monkeypatch):
    monkeypatch.setattr("raytune_xgb.sources.source.piece_rows", lambda schema: 20)
    monkeypatch.setattr("raytune_xgb.sources.frames.piece_rows", lambda schema: 20)
    unhandled = []
    monkeypatch.setattr("ray._private.worker._unhandled_error_handler", unhandled.append)
    with pytest.raises(Error, match="weights must be 0 or more"):
        plan(shop(100), "demand", weight="rating")
    gc.collect()
    assert unhandled == []


def test_a_trial_has_one_best_round_at_which_every_metric_is_read(finished):
    for outcome in (record.outcome for record in finished.records):
        assert outcome.best_rounds == np.argmin(outcome.curves["rmse"]) + 1
        for name, curve in outcome.curves.items():
            assert outcome.scores[name] == curve[outcome.best_rounds - 1]
            assert outcome.scores[name] == pytest.approx(
                np.mean([fold[name] for fold in outcome.fold_scores])
            )


def test_best_params_are_ready_for_xgboost(finished):
    matrix = xgb.DMatrix(finished.model.matrix(shop(100)), np.arange(100))
    assert xgb.train(finished.best_params, matrix, 2).num_boosted_rounds() == 2


def brier(y_true, y_pred, sample_weight):
    return np.average((y_true - y_pred) ** 2, weights=sample_weight)


def test_the_model_gives_the_validation_scores_again_from_raw_rows(tmp_path):
    train, valid = (shop(n, n).append_column("w", [np.arange(n) % 4]) for n in (600, 2000))
    valid = valid.set_column(4, "city", [np.where(np.arange(2000) % 9, valid["city"], "Nuuk")])
    result = tune(
        train,
        "sold_out",
        features=FEATURES,
        weight="w",
        monotone={"price": -1},
        validation={"data": valid},
        metrics=["logloss", "auc", "error@0.7", (brier, "min")],
        params={"eta": 0.5},
        trials=0,
        patience=25,
        out=tmp_path,
    )
    model, truth = result.model, valid["sold_out"].to_numpy() == "yes"
    chance, weights = model.predict_proba(valid)[:, 1], {"sample_weight": valid["w"].to_numpy()}
    assert result.scores == pytest.approx(
        {
            "logloss": metrics.log_loss(truth, chance, **weights),
            "auc": metrics.roc_auc_score(truth, chance, **weights),
            "error@0.7": metrics.zero_one_loss(truth, chance > 0.7, **weights),
            "brier": brier(truth, chance, **weights),
        },
        rel=1e-5,
    )
    assert result.winner.outcome.rounds == model.booster.num_boosted_rounds() + 25
    assert (result.rows, model.classes, set(model.predict(valid))) == (
        600,
        ["no", "yes"],
        {"no", "yes"},
    )
    dearer = valid.set_column(1, "price", [valid["price"].to_numpy() + 1])
    assert np.all(model.predict_proba(dearer)[:, 1] <= chance)


def test_a_category_that_a_fold_never_trained_on_scores_and_predicts_as_missing(tmp_path):
    table = shop(2000)
    is_late = table["day"].to_numpy() >= np.datetime64("2026-03-20")
    table = table.set_column(4, "city", [np.where(is_late, "Nuuk", table["city"])])
    validation = {"time": "day", "cutoffs": ["2026-03-20"]}
    result = tune(
        table,
        "size",
        features=FEATURES,
        validation=validation,
        refit=False,
        trials=0,
        rounds=15,
        out=tmp_path,
    )
    late, model = table.filter(is_late), result.model
    assert model.classes == ["large", "medium", "small"]
    assert np.isnan(model.matrix(late)[:, 3]).all()
    expected = metrics.log_loss(late["size"].to_numpy(), model.predict_proba(late))
    assert result.scores["mlogloss"] == pytest.approx(expected, rel=1e-5)
    assert result.rows == np.sum(~is_late)


def test_trials_climb_the_ladder_and_each_matrix_is_built_once(tmp_path):
    result = tune(shop(60_000), "demand", trials=10, rounds=20, out=tmp_path, **RANDOM)
    assert result.trials.groupby("rows").size().to_dict() == {12_000: 10, 48_000: 2}
    assert (result.winner.rows, result.rows) == (48_000, 60_000)
    builders = [r.rung for r in (*result.records, result.reference) if r.outcome.built_matrices]
    assert sorted(builders) == [0, 1]
    assert all(0 < r.outcome.peak_bytes <= r.planned_bytes for r in result.records)


def test_a_search_on_one_hot_columns_scores_as_its_model_predicts(tmp_path):
    train, valid = wide123.table(0, 2000), wide123.table(1, 500)
    params = {"max_depth": {"low": 3, "high": 6}}
    result = tune(
        train,
        "target",
        validation={"data": valid},
        params=params,
        trials=2,
        rounds=20,
        out=tmp_path,
    )
    errors = result.model.predict(valid) - valid["target"].to_numpy()
    assert result.scores["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-5)
    assert (result.plan.columns, result.plan.store_bytes) == (123, 127 * 2500)
    assert sum(share for name, share in result.model.importances.items() if name[0] == "g") > 0


def test_a_setting_that_diverges_fails_alone_and_a_warm_start_carries_the_winner_on(tmp_path):
    def touchy(y_true, y_pred):
        return np.nan if np.ptp(y_pred) > 5 else np.abs(y_true - y_pred).mean()

    table, settings = shop(500), {"features": FEATURES, "metrics": [(touchy, "min")]}
    params = {"eta": {"choices": [0.01, 0.02, 1]}}
    result = tune(
        table, "demand", params=params, trials=3, rounds=4, out=tmp_path / "a", **settings
    )
    trials = result.trials.set_index("eta")
    assert trials["state"].to_dict() == {0.01: "complete", 0.02: "complete", 1: "failed"}
    assert "touchy was nan" in trials["error"][1]

    again = tune(
        table,
        "demand",
        warm_start=result.out,
        trials=0,
        validation=False,
        out=tmp_path / "b",
        **settings,
    )
    assert (again.best_params["eta"], again.best_rounds, again.rows, again.scores) == (
        0.02,
        4,
        500,
        {},
    )
    np.testing.assert_allclose(again.model.predict(table), result.model.predict(table), rtol=1e-5)


def test_when_every_trial_fails_the_run_stops_early_with_the_first_cause(tmp_path):
    with pytest.raises(Error, match=r"Every trial .* ZeroDivisionError"):
        tune(
            shop(300),
            "demand",
            features=FEATURES,
            metrics=[(lambda y, p: 1 / 0, "min")],
            out=tmp_path,
        )
    assert len(load_result(tmp_path).trials) < 12


def test_ready_made_folds_are_scored_on_every_core_and_data_is_the_final_fit(tmp_path):
    def threads(y_true, y_pred):
        return max(pool["num_threads"] for pool in threadpool_info() if "omp" in pool["prefix"])

    splits = [{"train": shop(300 + i, i), "data": shop(100, 9 + i)} for i in range(2)]
    result = tune(
        shop(900),
        "demand",
        features=FEATURES,
        validation={"splits": splits},
        metrics=["rmse", (threads, "max")],
        trials=2,
        rounds=5,
        out=tmp_path,
    )
    assert [(fold.train, fold.valid) for fold in result.plan.folds] == [(300, 100), (301, 100)]
    assert result.scores["threads"] == result.plan.hardware.nodes[0].cores == 2
    assert result.rows == 900


def test_plan_gives_the_folds_that_the_store_will_have_and_refuses_what_cannot_fit():
    table, settings = (
        shop(5000),
        {"features": FEATURES, "validation": {"time": "day", "horizon": "7d", "gap": "2d"}},
    )
    folds, split = (
        plan(table, "demand", **settings).folds,
        store_of(table, "demand", **settings).split,
    )
    assert [(f.train, f.valid) for f in folds] == [
        (split.rows(f.train), split.rows(f.valid)) for f in split.folds
    ]
    assert (
        folds[-1].description
        == "trains on 2026-01-01 to 2026-04-01, scores 2026-04-04 to 2026-04-10"
    )
    with pytest.raises(Error, match=r"Raise `cluster.memory`"):
        plan(table, "demand", cluster={"memory": "50MB"})
