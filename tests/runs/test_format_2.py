"""Run directories and an MLflow model that commit 207a6a6 wrote open whole."""

import json
import shutil
from pathlib import Path

import pytest

from raytune_xgb import load_result, tune
from tests.runs.format_2_jobs import DATED_JOB, ENSEMBLE_JOB, generate_sales

FIXTURES = Path(__file__).parent / "format-2"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())
NEW_ROWS = generate_sales(5, seed=1)


def test_finished_run_opens_with_its_notes_dropped_features_and_predictions():
    result = load_result(FIXTURES / "ensemble")
    assert (result.manifest.format, len(result.trials), result.rows) == (2, 4, 100_000)
    assert (result.summary.members, result.winner.target_encoded) == ((3,), True)
    assert result.left_out == [f"n{index}" for index in range(14, 30)]
    assert result.notes == EXPECTED["notes"]
    assert result.model.predict(NEW_ROWS) == pytest.approx(EXPECTED["ensemble"])
    assert "Validation rmse" in result._repr_html_()


def test_validation_predictions_reproduce_the_stored_score():
    result = load_result(FIXTURES / "ensemble")
    rows = result.validation_predictions(keep="y", data=generate_sales())
    fold_errors = (rows["y"] - rows["prediction"]).pow(2).groupby(rows["fold"]).mean() ** 0.5
    assert fold_errors.mean() == pytest.approx(result.scores["rmse"], rel=1e-5)


def test_mlflow_model_loads_and_predicts():
    import mlflow.pyfunc

    model = mlflow.pyfunc.load_model(FIXTURES / "mlflow")
    predictions = model.predict(NEW_ROWS.drop_columns("y").to_pandas())["prediction"]
    assert predictions.tolist() == pytest.approx(EXPECTED["ensemble"])


def test_unfinished_run_resumes_to_the_model_that_its_release_would_save(cluster, tmp_path):
    directory = shutil.copytree(FIXTURES / "unfinished", tmp_path / "run")
    stored = load_result(directory)
    resumed = tune(generate_sales(), out=directory, **DATED_JOB)
    assert (stored.finished, resumed.finished) == (False, True)
    assert resumed.records == stored.records
    assert resumed.model.predict(NEW_ROWS) == pytest.approx(EXPECTED["dated"], abs=0.05)


def test_stored_boosters_decode_to_the_same_ensemble(cluster, tmp_path):
    directory = shutil.copytree(FIXTURES / "ensemble", tmp_path / "run")
    (directory / "result.json").unlink()
    resumed = tune(generate_sales(), out=directory, **ENSEMBLE_JOB)
    assert resumed.model.predict(NEW_ROWS) == pytest.approx(EXPECTED["ensemble"])
