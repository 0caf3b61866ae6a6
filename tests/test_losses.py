"""An offset, and a loss of the user's own."""

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import xgboost as xgb
from sklearn.metrics import mean_poisson_deviance
from typer.testing import CliRunner

from raytune_xgb import Error, load_model, plan, tune
from raytune_xgb.cli import app
from raytune_xgb.job.formulas import integrated_loss
from tests.tables import RANDOM, shop

pytestmark = pytest.mark.usefixtures("cluster")
CLAIMS = {"offset": "log_years", "params": {"objective": "count:poisson"}}


def policies(rows, seed=0):
    rng = np.random.default_rng(seed)
    risk, years = rng.integers(0, 4, rows), rng.uniform(0.1, 3, rows)
    claims = rng.poisson(years * 0.1 * 2.0**risk)
    return pd.DataFrame({"risk": risk, "log_years": np.log(years), "claims": claims})


def test_an_offset_is_added_in_training_in_scores_and_in_every_prediction(tmp_path, mlflow_server):
    import mlflow

    test, out = policies(2000, 1), tmp_path / "run"
    tracking = {"uri": mlflow_server, "experiment": "offset", "register": "offset"}
    settings = CLAIMS | {"metrics": "poisson-deviance", "trials": 3, "rounds": 100}
    result = tune(policies(20_000), "claims", test=test, mlflow=tracking, out=out, **settings)
    model, expected = load_model(out), np.exp(test.log_years) * 0.1 * 2.0**test.risk
    assert (model.features, model.columns) == (["risk"], ["risk", "log_years"])
    np.testing.assert_allclose(predicted := model.predict(test), expected, rtol=0.12)
    deviance = mean_poisson_deviance(test.claims, predicted)
    assert result.test_scores == {"poisson-deviance": pytest.approx(deviance, rel=1e-5)}
    held = result.validation_predictions(keep="claims").groupby("fold")
    again = np.mean([mean_poisson_deviance(fold.claims, fold.prediction) for _, fold in held])
    assert result.scores == {"poisson-deviance": pytest.approx(again, rel=1e-5)}

    test.to_parquet(file := tmp_path / "test.parquet")
    CliRunner().invoke(app, ["predict", str(out), str(file), str(tmp_path / "p.parquet")])
    source = mlflow.MlflowClient(mlflow_server, mlflow_server).get_model_version("offset", "1")
    folder = mlflow.artifacts.download_artifacts(source.source, tracking_uri=mlflow_server)
    for other in (
        model.booster.inplace_predict(test[["risk"]], base_margin=test.log_years),
        model.booster.inplace_predict(test[["risk"]]) * np.exp(test.log_years),
        np.exp(model.contributions(test).to_pandas().sum(axis=1)),
        pd.read_parquet(tmp_path / "p.parquet").prediction,
        mlflow.pyfunc.load_model(folder).predict(test[model.columns]).prediction,
    ):
        np.testing.assert_allclose(other, predicted, rtol=1e-4)
    with pytest.raises(Error, match="needs 'log_years'"):
        model.predict(test[["risk"]])


def test_an_offset_that_cannot_be_added_is_refused_before_training():
    table = policies(200)
    with pytest.raises(Error, match="'log_years' holds -inf"):
        plan(
            table.assign(log_years=table.log_years.where(table.risk > 0, -np.inf)),
            "claims",
            **CLAIMS,
        )
    with pytest.raises(Error, match="one prediction a row"):
        plan(table, "risk", offset="log_years", params={"num_class": 4})


def test_real_claims_are_fitted_as_well_as_by_xgboost_with_a_base_margin(tmp_path, shared_data):
    table = pq.read_table(shared_data / "real" / "be_mtpl97.parquet").to_pandas()
    features = ["ageph", "bm", "power", "agec", "long", "lat"]
    table = table.assign(log_years=np.log(table.expo)).sample(frac=1, random_state=0)
    train, test = table[:130_000], table[130_000:]
    settings = CLAIMS | {"features": features, "monotone": {"bm": 1}, "trials": 4, "rounds": 150}
    result = tune(train, "nclaims", out=tmp_path, **settings)
    rows = xgb.DMatrix(train[features], train.nclaims, base_margin=train.log_years)
    plain = xgb.train(result.best_params, rows, result.best_rounds)
    theirs = plain.inplace_predict(test[features], base_margin=test.log_years)
    ours, theirs = (
        mean_poisson_deviance(test.nclaims, p) for p in (result.model.predict(test), theirs)
    )
    assert ours <= 1.001 * theirs


def shortage_costs_more(y_true, y_pred):
    cost = np.where(y_pred < y_true, 9.0, 1.0)
    return 2 * cost * (y_pred - y_true), 2 * cost


def test_a_loss_is_recovered_from_its_gradient():
    y, predicted = np.array([1.0, 2.0]), np.array([3.0, 1.0])
    assert integrated_loss(shortage_costs_more, y, predicted) == pytest.approx((4 + 9) / 2)


def test_a_loss_of_ones_own_is_trained_and_scored(tmp_path):
    table, fresh = shop(3000), shop(2000, 1)
    settings = RANDOM | {"trials": 2, "rounds": 80, "out": tmp_path / "a"}
    result = tune(table, "demand", params={"objective": shortage_costs_more}, **settings)
    errors = result.model.predict(fresh) - fresh["demand"].to_numpy()
    assert 0.1 < np.mean(errors < 0) < 0.35
    cost = np.mean(np.where(errors < 0, 9, 1) * errors**2)
    assert result.scores == {"loss": pytest.approx(cost, rel=0.25)}
    named = {"objective": {"function": f"{__name__}:shortage_costs_more"}}
    assert tune(table, "demand", params=named, **settings).records == result.records
    with pytest.raises(Error, match="trained with the function shortage_costs_more"):
        plan(table, "demand", warm_start=tmp_path / "a", **RANDOM)
    with pytest.raises(Error, match="must return a gradient and a hessian"):
        tune(table, "demand", params={"objective": np.subtract}, trials=0, out=tmp_path / "b")
