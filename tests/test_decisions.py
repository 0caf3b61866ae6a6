"""The positive class, and the threshold at which a model decides."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from raytune_xgb import Error, Job, load_model, plan, tune
from raytune_xgb.job.formulas import best_threshold, score_at


@given(st.integers(0, 999), st.sampled_from(["f1", "recall@0.7"]))
def test_the_best_threshold_scores_what_scikit_learns_curve_allows(seed, metric):
    rng = np.random.default_rng(seed)
    chances, weights = rng.random(60).round(1).astype(np.float32) * 0.9 + 0.05, rng.random(60)
    y = 1.0 * (rng.random(60) < chances)
    precision, recall, _ = metrics.precision_recall_curve(y, chances, sample_weight=weights)
    f1 = 2 * precision * recall / np.maximum(precision + recall, 1e-9)
    expected = f1.max() if metric == "f1" else recall[precision >= 0.7].max()
    score, threshold = best_threshold(metric, y, chances, weights)
    assert (score, score_at(threshold, metric, y, chances, weights)) == pytest.approx(
        [expected] * 2
    )


def customers(rows, seed=0):
    rng = np.random.default_rng(seed)
    calls, age = rng.normal(size=(2, rows))
    leaves = rng.random(rows) < 1 / (1 + np.exp(4 - 2.5 * calls))
    return {"calls": calls, "age": age, "fate": np.where(leaves, "churn", "stay")}


@pytest.mark.parametrize(
    "settings",
    [{"metrics": "aucpr"}, {"monotone": {"calls": 1}}, {"params": {"scale_pos_weight": 9}}],
)
def test_a_doubtful_positive_class_is_asked_for_only_where_it_matters(cluster, settings):
    table = customers(300)
    with pytest.raises(Error, match=r"Set `positive`, most likely to the rarer, 'churn'"):
        plan(table, "fate", **settings)
    assert plan(table, "fate", metrics="auc").rows == 300
    answers = table | {"fate": np.where(table["fate"] == "stay", "Yes", "No")}
    assert plan(answers, "fate", **settings).rows == 300


def test_bad_names_are_refused(cluster):
    with pytest.raises(Error, match="the classes are 'churn', 'stay'"):
        plan(customers(300), "fate", positive="left")
    with pytest.raises(Error, match="`positive` is for two classes"):
        plan(customers(300), "age", positive=1)
    with pytest.raises(Error, match="a precision of at most 1"):
        Job(data="t", target="y", metrics="recall@90")


@pytest.mark.parametrize(("metric", "trials"), [("f1", 3), ("recall@0.7", 0)])
def test_the_model_keeps_the_threshold_that_was_scored(cluster, tmp_path, metric, trials):
    table, test = customers(4000), customers(3000, 1)
    settings = {"positive": "churn", "monotone": {"calls": 1}, "trials": trials, "rounds": 30}
    settings |= {"metrics": [metric, "aucpr"], "validation": {"folds": 3}}
    result = tune(table, "fate", test=test, out=tmp_path, **settings)
    model, scorer = load_model(tmp_path), metrics.f1_score if trials else metrics.recall_score
    assert (model.classes, model.positive) == (["churn", "stay"], "churn")
    chances = model.predict_proba(test)[:, 0]
    assert np.array_equal(model.predict(test) == "churn", chances > model.threshold)
    assert chances.mean() == pytest.approx(np.mean(test["fate"] == "churn"), abs=0.02)
    tested = scorer(test["fate"], model.predict(test), pos_label="churn")
    assert result.test_scores[metric] == pytest.approx(tested)
    held = result.validation_predictions(keep="fate")
    again = scorer(held.fate, held.prediction, pos_label="churn")
    assert result.scores[metric] == pytest.approx(again)
    assert trials or metrics.precision_score(held.fate, held.prediction, pos_label="churn") >= 0.7
    assert 0.5 < result.scores["aucpr"] < 0.8
    again = {"warm_start": tmp_path, "trials": 0, "validation": False, "out": tmp_path / "again"}
    retrained = tune(test, "fate", **again).model
    assert (retrained.positive, retrained.threshold) == ("churn", model.threshold)
