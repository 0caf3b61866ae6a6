"""The estimators in scikit-learn's own checks and tools, and arrays in place of tables."""

import dataclasses
import pickle

import numpy as np
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from raytune_xgb import Error, Job, tune
from raytune_xgb.sklearn import TunedClassifier, TunedRegressor
from tests.tables import FEATURES, shop

pytestmark = pytest.mark.usefixtures("cluster")
ONE_FIT = {"trials": 0, "validation": False, "rounds": 20}
EXCEPTIONS = {
    "check_sample_weight_equivalence_on_dense_data": (
        "Only the weights' ratios count here, and bins are cut by rows. So a row of weight 2 is "
        "not the same as that row twice."
    ),
}


@parametrize_with_checks(
    [TunedRegressor(**ONE_FIT), TunedClassifier(**ONE_FIT)],
    expected_failed_checks=lambda _: EXCEPTIONS,
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_every_setting_that_is_not_about_the_table_is_a_parameter():
    parameters = {field.name for field in dataclasses.fields(TunedRegressor)}
    of_the_table = {"data", "target", "where", "sample", "weight", "test", "staging"}
    assert parameters == Job.model_fields.keys() - of_the_table


def test_they_work_in_scikit_learns_tools_and_leave_nothing_behind(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    frame = shop(900).to_pandas()
    x, numbers = frame[FEATURES], frame[["price", "stock", "rating"]]
    pipeline = make_pipeline(StandardScaler(), TunedRegressor(**ONE_FIT))
    assert cross_val_score(pipeline, numbers, frame.demand, cv=2).min() > 0.4
    calibrated = CalibratedClassifierCV(TunedClassifier(**ONE_FIT), cv=2).fit(x, frame.sold_out)
    assert calibrated.score(x, frame.sold_out) > 0.8

    fitted = TunedRegressor(trials=2, rounds=30, monotone={"price": -1}).fit(x, frame.demand)
    assert list(tmp_path.iterdir()) == []
    fitted = pickle.loads(pickle.dumps(fitted))
    assert (len(fitted.result_.trials), "Validation" in repr(fitted.result_)) == (2, True)
    (curve,) = partial_dependence(fitted, x, ["price"], grid_resolution=5)["average"]
    assert np.all(np.diff(curve) < 0)
    shuffled = permutation_importance(fitted, x, frame.demand, n_repeats=1, random_state=0)
    assert shuffled.importances_mean.argmax() == fitted.feature_importances_.argmax() == 0


def test_tune_and_predict_take_arrays(tmp_path):
    x = np.random.default_rng(0).normal(size=(500, 12))
    y, weights = np.where(x[:, 10] > 0, "up", "down"), np.ones(500)
    model = tune(x, y, weight=weights, out=tmp_path, **ONE_FIT).model
    assert (np.mean(model.predict(x) == y) > 0.99, next(iter(model.importances))) == (
        True,
        "column_10",
    )
    with pytest.raises(Error, match="takes 12 columns, but the array has 11"):
        model.predict(x[:, 1:])
    with pytest.raises(Error, match="one value for each of 500 rows"):
        tune(x, y[1:])
