"""What is shipped is what was scored, and whatever else is worth knowing is said everywhere."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import f1_score
from typer.testing import CliRunner

from raytune_xgb import Error, load_model, load_result, plan, tune
from raytune_xgb.cli import app
from tests.runs.test_report import Page
from tests.tables import FEATURES, RANDOM, shop

pytestmark = pytest.mark.usefixtures("cluster")


def test_the_refit_keeps_to_the_train_window(tmp_path):
    days = np.arange(6 * 365)
    table = pd.DataFrame({"date": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")})
    table = table.assign(weekday=days % 7, births=days / 10 + 50 * (days % 7 < 5))
    validation = {"time": "date", "train_window": "365d", "horizon": "30d"}
    result = tune(table, "births", validation=validation, trials=0, rounds=40, out=tmp_path)
    assert result.rows == 365
    last_year = table[-365:]
    assert result.model.predict(last_year).mean() == pytest.approx(last_year.births.mean(), abs=1)
    assert "The refit keeps to `train_window`: the latest 365 rows." in result.notes


def test_the_model_divides_classes_where_its_error_rate_was_scored(tmp_path):
    valid = shop(1000, 1)
    settings = {"features": FEATURES, "validation": {"data": valid}, "trials": 0, "rounds": 20}
    result = tune(shop(2000), "sold_out", metrics="error@0.3", out=tmp_path, **settings)
    model = load_model(tmp_path)
    wrong = np.mean(model.predict(valid) != valid["sold_out"].to_numpy())
    assert (model.threshold, wrong) == (0.3, pytest.approx(result.scores["error@0.3"]))


def test_a_warm_start_carries_the_loss_constraints_and_columns_unless_given(tmp_path):
    table = shop(800).append_column("w", [np.arange(800) % 3 + 1])
    first = tune(
        table,
        "stock",
        params={"objective": "count:poisson", "max_bin": 64, "subsample": 1},
        metrics="mae",
        monotone={"price": -1},
        drop=["demand", "size"],
        weight="w",
        validation={"time": "day", "folds": 1},
        trials=2,
        rounds=6,
        out=tmp_path / "a",
    )
    for earlier, out in ("ab", "bc"):
        again = {"warm_start": tmp_path / earlier, "trials": 0, "validation": False}
        result = tune(table, "stock", out=tmp_path / out, **again)
        assert result.best_params == first.best_params
        np.testing.assert_allclose(result.model.predict(table), first.model.predict(table), 1e-5)
    assert "objective count:poisson" in result.notes[0]
    own = {"params": {"objective": "reg:squarederror"}, "monotone": {}, "rounds": 2}
    changed = tune(table, "stock", out=tmp_path / "d", **again, **own).best_params
    assert (changed["objective"], changed.get("monotone_constraints")) == ("reg:squarederror", None)


@pytest.mark.parametrize(
    ("earlier", "expected"),
    [
        ({"folds": 4}, {"folds": 4}),
        ({"time": "day", "cutoffs": ["2026-02-01", "2026-03-01"]}, {"time": "day", "folds": 2}),
    ],
)
def test_a_winner_is_trained_again_with_its_validation_and_its_metric(tmp_path, earlier, expected):
    settings = {"features": FEATURES, "trials": 0, "rounds": 2}
    tune(shop(400), "demand", validation=earlier, metrics="mae", out=tmp_path / "a", **settings)
    settings |= {"warm_start": tmp_path / "a", "params": {"objective": "reg:squarederror"}}
    again = tune(shop(400, 1), "demand", out=tmp_path / "b", **settings)
    assert (again.manifest.inferred["validation"], list(again.scores)) == (expected, ["mae"])


def test_a_table_that_is_trained_on_cannot_be_held_out(tmp_path):
    table, file = shop(300), tmp_path / "part.parquet"
    pq.write_table(table, file)
    for data, settings in [
        (table, {"test": table.to_pandas()}),
        (table, {"validation": {"data": table}}),
        (shop(300, 1), {"validation": {"data": table}, "test": table}),
        (file, {"test": file, "where": [["price", "<", 5]]}),
        (tmp_path, {"test": file}),
    ]:
        with pytest.raises(Error, match="holds the same rows as"):
            plan(data, "demand", features=FEATURES, **settings)


def test_a_metric_that_moves_in_steps_does_not_end_a_trial_whose_loss_falls(tmp_path):
    def f1(y_true, y_pred):
        return f1_score(y_true, y_pred > 0.5)

    table = shop(4000)
    table = table.append_column("rare", [table["demand"].to_numpy() > 24])
    settings = {"params": {"eta": 0.02, "min_child_weight": 3}, "patience": 5, "trials": 0}
    result = tune(
        table, "rare", metrics=(f1, "max"), rounds=150, out=tmp_path, **settings, **RANDOM
    )
    assert set(result.winner.outcome.curves["f1"][:10]) == {0}
    assert result.scores["f1"] > 0.5


def test_max_leaves_is_not_capped_by_a_depth_that_nobody_gave(tmp_path):
    params = {"grow_policy": "lossguide", "max_leaves": {"choices": [300, 301]}}
    result = tune(shop(5000), "demand", params=params, trials=1, rounds=1, out=tmp_path, **RANDOM)
    assert result.model.booster.get_dump()[0].count("leaf") > 64


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"objective": "reg:quantileerror", "quantile_alpha": [0.9, 0.1]}, "rising order"),
        (
            {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.9], "eval_metric": "mae"},
            "several",
        ),
        ({"quantile_alpha": 0.9}, "no effect unless"),
        ({"huber_slope": 2}, "no effect unless"),
        ({"tweedie_variance_power": {"low": 1.1, "high": 1.9}}, "no effect unless"),
        ({"scale_pos_weight": 3}, "for two classes"),
        ({"sampling_method": "gradient_based", "eta": {"choices": [0.1]}}, "`subsample`"),
        ({"grow_policy": "lossguide", "eta": {"choices": [0.1]}}, "`max_leaves`"),
        ({"device": "cuda:1"}, "CUDA_VISIBLE_DEVICES"),
    ],
)
def test_a_parameter_that_would_be_ignored_is_refused(params, message):
    with pytest.raises(Error, match=message):
        plan(shop(100), "demand", params=params, **RANDOM)


def test_the_same_notes_are_given_everywhere(tmp_path, mlflow_server, capfd):
    from mlflow import MlflowClient

    params, tracking = {"gamma": {"choices": [1e9]}}, {"uri": mlflow_server, "experiment": "notes"}
    result = tune(
        shop(500),
        "demand",
        drop=["sold_out", "size"],
        params=params,
        trials=1,
        rounds=1,
        mlflow=tracking,
        out=tmp_path,
    )
    for words in (
        "later rows, by 'day'",
        "no split",
        "The reference fit beat",
        "More rounds",
    ):
        assert sum(words in note for note in result.notes) == 1

    def noted(text):
        return [line[6:] for line in text.splitlines() if line.startswith("Note: ")]

    assert noted(capfd.readouterr().err) == result.notes
    assert noted(CliRunner().invoke(app, ["show", str(tmp_path)]).stdout) == result.notes
    page = Page((tmp_path / "report.html").read_text()).text
    assert all(note in page for note in result.notes)
    client = MlflowClient(mlflow_server)
    runs = client.search_runs([client.get_experiment_by_name("notes").experiment_id])
    assert [r.data.tags["notes"] for r in runs if "notes" in r.data.tags] == [
        "\n".join(result.notes)
    ]


def test_the_report_says_if_the_reference_was_compared_on_a_sample(finished, tmp_path, monkeypatch):
    monkeypatch.setattr("raytune_xgb.search.reference._MIN_BUDGET_SECONDS", 0)
    laddered = tune(shop(20_000), "demand", trials=10, rounds=2, out=tmp_path, **RANDOM)
    assert (finished.manifest.rungs, laddered.manifest.rungs) == (1, 2)
    assert f"both on {finished.winner.rows:,} rows" in finished._repr_html_()
    assert "the best trial, on 8,000 rows" in laddered._repr_html_()
    assert "On those rows, the best trial" in (tmp_path / "report.html").read_text()


def test_a_run_resumes_with_the_validation_that_it_began_with(tmp_path):
    table, settings = shop(600), {"drop": ["sold_out", "size"], "trials": 1, "rounds": 3}
    first = tune(table, "demand", out=tmp_path / "new", **settings)
    longer = tune(table, "demand", out=tmp_path / "new", **settings | {"trials": 2})
    assert (longer.plan.folds, longer.model.features) == (first.plan.folds, first.model.features)
    assert len(longer.plan.folds) == 3

    old = Path(shutil.copytree(Path(__file__).parent / "runs" / "format-1-dated", tmp_path / "old"))
    assert json.loads((old / "run.json").read_text())["format"] == 1
    before = load_result(old).records
    resumed = tune(table, "demand", out=old, **settings | {"trials": 2})
    assert [fold.description for fold in resumed.plan.folds] == ["random"]
    assert (resumed.records[:1], "day" in resumed.model.features) == (before, True)
    assert {feature.type for feature in resumed.model.inputs} == {None}, "it keeps its encoding"
