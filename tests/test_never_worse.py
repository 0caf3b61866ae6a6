"""Tables on which an automatic choice once lost to plain XGBoost. The noise has variance 1."""

import numpy as np
import pandas as pd
import pytest
import xgboost as xgb

from raytune_xgb import tune

pytestmark = pytest.mark.usefixtures("cluster")

MAX_REGRET = 1.03
FIRST_DATE = np.datetime64("2024-01-01")


def generate_table(row_count, seed, feature_count=5):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(row_count, feature_count))).add_prefix("x")
    signal = 2 * table["x0"] + np.sin(2 * table["x1"]) + table["x0"] * (table["x2"] > 0)
    return table.assign(y=signal + rng.normal(size=row_count)), rng


def generate_dated_tables(row_count, feature_count, add_change):
    """Return two years of rows and the month after them. `add_change` is given each row's day."""
    tables = []
    for seed, (rows, days) in enumerate([(row_count, (0, 730)), (10_000, (730, 760))]):
        table, rng = generate_table(rows, seed, feature_count)
        day = np.sort(rng.integers(*days, rows))
        tables.append(add_change(table.assign(date=FIRST_DATE + day.astype("m8[D]")), day, rng))
    return tables


def predict_with_plain_xgboost(training_table, test_table, rounds=100, **params):
    def create_matrix(table):
        features = table.drop(columns="y")
        if "date" in table:
            features["date"] = table["date"].astype("int64") / 1e9
        return xgb.DMatrix(features, table["y"], enable_categorical=True)

    params = {"eta": 0.1, "max_depth": 5, "max_cat_to_onehot": 4} | params
    booster = xgb.train(params, create_matrix(training_table), rounds)
    return booster.predict(create_matrix(test_table))


def compute_rmse(predictions, table):
    return float(np.sqrt(np.mean((predictions - table["y"]) ** 2)))


def compute_regret(result, training_table, test_table):
    plain = compute_rmse(predict_with_plain_xgboost(training_table, test_table), test_table)
    return compute_rmse(result.model.predict(test_table), test_table) / plain


@pytest.mark.parametrize("changed_fraction", [0.15, 0.015])
def test_recent_change_of_level_keeps_the_timestamp(tmp_path, changed_fraction):
    def add_step(table, day, _):
        return table.assign(y=table["y"] + 3 * (day >= 730 * (1 - changed_fraction)))

    tables = generate_dated_tables(12_000, 5, add_step)
    result = tune(tables[0], "y", trials=10, out=tmp_path)
    assert "seconds(date)" not in result.left_out
    assert compute_regret(result, *tables) < MAX_REGRET


def test_daily_noise_drops_the_timestamp_with_evidence(tmp_path):
    def add_daily_noise(table, day, _):
        return table.assign(y=table["y"] + np.random.default_rng(5).normal(size=760)[day])

    training_table, test_table = generate_dated_tables(20_000, 5, add_daily_noise)
    result = tune(training_table, "y", trials=2, out=tmp_path)
    assert result.left_out == ["seconds(date)", "month(date)", "day(date)"]
    assert sum("Dropped 'seconds(date)'" in n and "standard error" in n for n in result.notes) == 1
    assert compute_rmse(result.model.predict(test_table), test_table) < 1.1 * np.sqrt(2)


@pytest.mark.parametrize("earlier_discount", [0, 1], ids=["constant", "without effect"])
def test_feature_that_matters_only_in_the_latest_rows_is_kept(tmp_path, earlier_discount):
    def add_promotion(table, day, rng):
        discount, is_late = rng.random(len(table)), day >= 730 * 0.85
        discount = np.where(is_late, discount, earlier_discount * discount)
        return table.assign(discount=discount, y=table["y"] + 4 * discount * is_late)

    tables = generate_dated_tables(32_000, 32, add_promotion)
    result = tune(tables[0], "y", trials=10, out=tmp_path)
    assert "discount" not in result.left_out
    assert compute_regret(result, *tables) < MAX_REGRET


def test_drift_correction_is_reported_and_can_be_turned_off(tmp_path):
    def add_promotion(table, day, rng):
        discount = rng.random(len(table)) * (day >= 730 * 0.9)
        return table.assign(discount=discount, y=table["y"] + 8 * discount)

    table, test_table = generate_dated_tables(3000, 4, add_promotion)
    settings = {
        "trials": 2,
        "params": {"max_depth": 2, "min_child_weight": {"low": 1, "high": 900}},
    }
    rmse = {}
    for ensemble in (True, False):
        result = tune(table, "y", ensemble=ensemble, out=tmp_path / str(ensemble), **settings)
        assert any(note.startswith("Added 20 rounds") for note in result.notes) == ensemble
        assert result.model.booster.num_boosted_rounds() == result.best_rounds + 20 * ensemble
        rmse[ensemble] = compute_rmse(result.model.predict(test_table), test_table)
    assert rmse[True] < rmse[False]


def test_slopes_by_category_are_not_lost_to_target_encoding(tmp_path):
    slopes = np.random.default_rng(9).normal(1, 1, 1000)

    def generate_stores(row_count, seed):
        table, rng = generate_table(row_count, seed)
        store = rng.integers(0, 1000, row_count)
        names = pd.Categorical.from_codes(store, [f"s{index}" for index in range(1000)])
        return table.assign(store=names, y=table["y"] + slopes[store] * table["x3"])

    tables = generate_stores(105_000, 0), generate_stores(20_000, 1)
    result = tune(tables[0], "y", trials=10, out=tmp_path)
    assert not result.winner.target_encoded
    assert compute_regret(result, *tables) < MAX_REGRET


@pytest.mark.parametrize(
    "settings",
    [
        {"trials": 0, "params": {"eta": 0.1, "max_depth": 5}},
        {"trials": 10, "params": {"max_depth": {"low": 3, "high": 5}, "eta": 0.1}},
    ],
    ids=["no trials", "own space"],
)
def test_categories_are_split_in_groups(tmp_path, settings):
    effects = np.random.default_rng(9).normal(0, 3, (2, 60))

    def generate_categories(row_count, seed):
        rng = np.random.default_rng(seed)
        code, x = rng.integers(0, 60, row_count), rng.normal(size=row_count)
        names = pd.Categorical.from_codes(code, [f"c{index}" for index in range(60)])
        y = effects[0, code] + effects[1, code] * (x > 0) + rng.normal(0, 0.3, row_count)
        return pd.DataFrame({"category": names, "x": x, "y": y})

    tables = generate_categories(12_000, 0), generate_categories(10_000, 1)
    result = tune(tables[0], "y", rounds=150, out=tmp_path, **settings)
    assert compute_regret(result, *tables) < MAX_REGRET


@pytest.mark.parametrize(
    "params",
    [
        {"objective": "reg:absoluteerror"},
        {"objective": "reg:pseudohubererror"},
    ],
    ids=lambda params: params["objective"],
)
def test_outliers_do_not_set_the_scale(tmp_path, params):
    (training_table, _), (test_table, _) = generate_table(12_000, 0), generate_table(10_000, 1)
    plain = predict_with_plain_xgboost(training_table, test_table, **params)  # with no outlier
    training_table.loc[:2, "y"] = 99_999_999
    result = tune(training_table, "y", params=params, trials=10, out=tmp_path)
    errors = [np.abs(p - test_table["y"]).mean() for p in (result.model.predict(test_table), plain)]
    assert errors[0] / errors[1] < MAX_REGRET


@pytest.mark.parametrize("validation", [{}, {"fraction": 0.3}], ids=["default", "holdout"])
def test_duplicated_rows_do_not_bias_the_score(tmp_path, validation):
    (distinct, _), (test_table, _) = generate_table(1000, 0), generate_table(10_000, 1)
    training_table = pd.concat([distinct] * 3, ignore_index=True).assign(row_id=range(3000))
    result = tune(training_table, "y", validation=validation, trials=10, out=tmp_path)
    true_score = compute_rmse(result.model.predict(test_table), test_table)
    assert result.scores["rmse"] == pytest.approx(true_score, rel=0.1)
    assert compute_regret(result, training_table.drop(columns="row_id"), test_table) < MAX_REGRET
    assert any("About 67% of the rows duplicate" in note for note in result.notes)
    rows = result.validation_predictions(keep="y")
    assert set(rows.groupby(["y", "fold"]).size()) == {3}
    fold_errors = (rows["y"] - rows["prediction"]).pow(2).groupby(rows["fold"]).mean() ** 0.5
    assert fold_errors.mean() == pytest.approx(result.scores["rmse"], rel=1e-4)


def test_rows_of_discrete_columns_keep_stratified_folds(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(0, 4, (3000, 3))).add_prefix("x")
    table["y"] = rng.random(3000) < (1 + table["x0"]) / 6
    result = tune(table, "y", trials=2, rounds=20, out=tmp_path)
    positives = result.validation_predictions(keep="y").groupby("fold")["y"].sum()
    assert positives.max() - positives.min() <= 1
    assert not any("duplicate" in note for note in result.notes)


def compute_mean_error(y_true, y_pred):
    return np.abs(y_true - y_pred).mean() / y_true.mean()


def compute_squared_error_derivatives(y_true, y_pred):
    return (y_pred - y_true) * (y_true > 1e9), np.ones(len(y_true))


@pytest.mark.parametrize(
    "settings",
    [
        {"trials": 10, "metrics": ["rmse", "mape", (compute_mean_error, "min")]},
        {"trials": 3, "params": {"objective": "reg:pseudohubererror"}, "ensemble": False},
        {"trials": 3, "params": {"objective": compute_squared_error_derivatives}},
        {"trials": 3, "offset": "x4"},
    ],
    ids=["default", "pseudo-Huber", "own objective", "offset column"],
)
def test_large_constant_in_the_target_loses_nothing(tmp_path, settings):
    constant, unit = 1.7e9, 20
    tables = [generate_table(row_count, seed)[0] for seed, row_count in enumerate([4000, 10_000])]
    plain = compute_rmse(predict_with_plain_xgboost(*tables), tables[1])
    training_table, test_table = (table.assign(y=constant + unit * table["y"]) for table in tables)
    result = tune(training_table, "y", test=test_table, out=tmp_path, **settings)
    model, predictions = result.model, result.model.predict(test_table)
    assert compute_rmse(predictions, test_table) / (unit * plain) < MAX_REGRET
    assert result.test_scores == pytest.approx(result.scores, rel=0.1)
    relative_error = compute_mean_error(test_table["y"], predictions)
    assert result.test_scores.get("mape", relative_error) == pytest.approx(relative_error, rel=1e-4)
    shap_values = model.contributions(test_table[:50]).to_pandas()
    assert shap_values.sum(axis=1).to_numpy() == pytest.approx(predictions[:50], abs=0.01)
    # The bare booster is right to the resolution of float32, which is 128 here.
    bare_predictions = model.booster.inplace_predict(model.matrix(test_table))
    assert np.abs(bare_predictions - predictions).max() < 64 + 5
