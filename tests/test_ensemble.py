"""A small table gets folds, and its model is one plain booster that mixes their models."""

import json

import numpy as np
import pytest
import xgboost as xgb
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import log_loss, root_mean_squared_error

from raytune_xgb import load_result, plan, tune
from raytune_xgb.model.merging import merged
from raytune_xgb.search.mix import MOST_TREES, affordable, choose_mix, folds_to_keep
from tests.tables import FEATURES, shop


@pytest.mark.parametrize(
    "params",
    [
        {"objective": "reg:squarederror", "num_parallel_tree": 2},
        {"objective": "count:poisson"},
        {"objective": "binary:logistic"},
        {"objective": "multi:softprob", "num_class": 3},
        {"objective": "reg:quantileerror", "quantile_alpha": [0.05, 0.95]},
    ],
)
def test_a_merged_boosters_margins_and_shap_values_are_the_mean_of_its_members(params):
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.normal(size=600), rng.integers(0, 9, 600), rng.random(600)])
    y = np.digitize(x[:, 0] + x[:, 1] % 2 + rng.normal(size=600), [0, 1])
    y = y.clip(max=1) if "binary" in params["objective"] else y
    rows = xgb.DMatrix(x, y, feature_types=["q", "c", "q"], enable_categorical=True)
    samples = [np.arange(300), np.argsort(y)[100:], np.argsort(y)[:-100]]  # of unlike intercepts
    members = [xgb.train(params, rows.slice(s), 3 + i) for i, s in enumerate(samples)]
    document = merged([json.loads(member.save_raw("json")) for member in members])
    booster = xgb.Booster(model_file=bytearray(json.dumps(document).encode()))
    for kind in ({"output_margin": True}, {"pred_contribs": True}):
        expected = np.mean([member.predict(rows, **kind) for member in members], axis=0)
        np.testing.assert_allclose(booster.predict(rows, **kind), expected, atol=1e-5)


def test_no_fold_has_a_say_in_the_mix_that_is_scored_on_it():
    mix = choose_mix({(0,): [1, 1, 1], (1,): [1.1, 1.1, 0]})
    assert (mix.members, mix.by_fold) == ((1,), [(1,), (1,), (0,)])


@given(st.lists(st.integers(1, 1000), min_size=1, max_size=3), st.integers(2, 50))
def test_a_mix_has_a_bounded_size_and_at_least_two_folds(trees, folds):
    for members in affordable(trees, folds):
        each = sum(trees[i] for i in members)
        assert 2 * each <= folds_to_keep(each, folds) * each <= MOST_TREES


@pytest.mark.parametrize("target", ["demand", "size"])
def test_a_small_table_gets_a_mix_whose_score_is_that_of_its_folds(cluster, tmp_path, target):
    table, fresh = shop(1500), shop(500, 1)
    monotone = {"price": -1} if target == "demand" else {}
    settings = {"features": FEATURES, "drop": "day", "monotone": monotone, "rounds": 40}
    result = tune(table, target, trials=10, out=tmp_path, **settings)
    model, top = result.model, {r.config.trial: r for r in result.records if r.rung == 1}
    assert ([len(rung.folds) for rung in result.plan.rungs], len(top)) == ([2, 5], 3)
    rounds = sum(top[trial].outcome.best_rounds for trial in result.summary.members)
    assert (model.booster.num_boosted_rounds(), result.rows) == (5 * rounds, 1500)
    assert result.best_rounds == result.winner.outcome.best_rounds
    assert any("mean of the fold models" in note for note in result.notes)

    def score(fold):
        if target == "demand":
            return root_mean_squared_error(fold[target], fold.prediction)
        return log_loss(fold[target], fold.filter(like="probability"))

    predicted = load_result(tmp_path).validation_predictions(keep=[target], data=table)
    assert predicted.index.tolist() == list(range(1500))
    by_fold = [score(fold) for _, fold in predicted.groupby("fold")]
    assert [*result.scores.values()] == [pytest.approx(np.mean(by_fold), rel=1e-4)]
    frame = fresh.to_pandas()
    bare = model.booster.inplace_predict(model.matrix(fresh), predict_type="margin")
    np.testing.assert_allclose(bare, model.margins(fresh), atol=1e-5)
    if monotone:
        assert np.all(model.predict(frame.assign(price=frame.price + 0.3)) <= model.predict(frame))
        shap = model.contributions(fresh).to_pandas().sum(axis=1)
        np.testing.assert_allclose(shap, bare, rtol=1e-4)
        (tmp_path / "result.json").unlink()
        again = tune(table, target, trials=10, out=tmp_path, **settings)
        assert again.model.booster.save_raw() == model.booster.save_raw()


@pytest.mark.parametrize("setting", [{"ensemble": False}, {"refit": True}])
def test_the_single_refitted_winner_can_be_asked_for(cluster, tmp_path, setting):
    settings = {"features": FEATURES, "drop": "day", "trials": 2, "rounds": 9} | setting
    result = tune(shop(500), "demand", out=tmp_path, **settings)
    assert (len(result.plan.folds), result.plan.rungs[-1].is_refit) == (5, True)
    assert (result.model.booster.num_boosted_rounds(), result.rows) == (result.best_rounds, 500)


@pytest.mark.parametrize(("rows", "rare", "folds"), [(400, 5, 5), (400, 1, 1), (50_000, 500, 1)])
def test_folds_are_the_default_only_where_they_suit(cluster, rows, rare, folds):
    table = {"x": np.arange(rows) % 7, "y": np.arange(rows) < rare}
    assert len(plan(table, "y").folds) == folds
