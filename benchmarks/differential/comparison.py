"""Compares one default run with plain XGBoost. All losses are computed here, in float64."""

import time
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xgboost

import raytune_xgb
from benchmarks.differential.tables import (
    CLASSIFICATION_OBJECTIVES,
    DATE_COLUMN,
    TARGET_COLUMN,
    WEIGHT_COLUMN,
    Case,
)

MAX_REGRET = 0.03
MAX_OPTIMISM = 0.15
PLAIN_PARAMS = {"eta": 0.1, "max_depth": 5}
PLAIN_ROUND_COUNT = 100
MIN_PREDICTION = 1e-15

# Each is 0 for a perfect prediction, so a ratio of two losses is meaningful.
LOSS_BY_OBJECTIVE = {
    "reg:squarederror": "rmse",
    "reg:absoluteerror": "mae",
    "reg:pseudohubererror": "mphe",
    "reg:quantileerror": "quantile",
    "reg:squaredlogerror": "rmsle",
    "reg:gamma": "gamma-deviance",
    "reg:tweedie": "tweedie-deviance@1.5",
    "count:poisson": "poisson-deviance",
    "reg:logistic": "binomial-deviance",
    "binary:logistic": "logloss",
    "multi:softprob": "mlogloss",
}


@dataclass(frozen=True)
class Comparison:
    """The result of one case.

    Attributes:
        tuned_loss: The default run's loss on `Case.test_table`, by `LOSS_BY_OBJECTIVE`.
        plain_loss: The same for plain XGBoost.
        regret: `tuned_loss / plain_loss - 1`.
        metric: The name of the run's first metric.
        reported_score: That metric in `result.scores`.
        true_score: That metric on `Case.scoring_table`.
        optimism: `(true_score - reported_score) / abs(true_score)`, or None if the rows drift.
        seconds: The duration of the comparison.
        notes: The run's notes.
    """

    tuned_loss: float
    plain_loss: float
    regret: float
    metric: str
    reported_score: float
    true_score: float
    optimism: float | None
    seconds: float
    notes: tuple[str, ...]

    def list_violations(self) -> list[str]:
        """Return a message for each limit that is exceeded. NaN exceeds any limit."""
        violations = []
        if not self.regret <= MAX_REGRET:
            violations.append(f"regret {self.regret:.1%} exceeds {MAX_REGRET:.0%}")
        if self.optimism is not None and not self.optimism <= MAX_OPTIMISM:
            violations.append(f"optimism {self.optimism:.1%} exceeds {MAX_OPTIMISM:.0%}")
        return violations


def compare_with_plain_xgboost(case: Case, output_directory: Path, trials: int = 10) -> Comparison:
    """Tune on `case` with default settings, and score the model and plain XGBoost on fresh rows.

    Args:
        case: The tables and the settings.
        output_directory: The run's directory. It must be new or empty, or the run would resume.
        trials: The number of trials.

    Returns:
        The losses, the scores and their ratios.

    Raises:
        ValueError: `compute_metric` does not implement the run's default metric.
    """
    start_time = time.perf_counter()
    result = raytune_xgb.tune(
        case.training_table,
        TARGET_COLUMN,
        trials=trials,
        out=output_directory,
        verbose=False,
        **case.settings,
    )
    features = _select_features(case.test_table)
    with warnings.catch_warnings():
        # Fresh rows of a large category are expected to include unseen values.
        warnings.filterwarnings("ignore", message=".*unknown category")
        if case.objective in CLASSIFICATION_OBJECTIVES:
            predictions = np.asarray(result.model.predict_proba(features))
        else:
            predictions = np.asarray(result.model.predict(features))
    if case.objective == "binary:logistic":
        predictions = predictions[:, 1]

    loss_name = LOSS_BY_OBJECTIVE[case.objective]
    tuned_loss = compute_metric(loss_name, case, case.test_table, predictions)
    plain_loss = compute_metric(loss_name, case, case.test_table, predict_with_plain_xgboost(case))
    metric, reported_score = next(iter(result.scores.items()))
    true_score = compute_metric(metric, case, case.scoring_table, predictions)
    return Comparison(
        tuned_loss=tuned_loss,
        plain_loss=plain_loss,
        regret=tuned_loss / plain_loss - 1,
        metric=metric,
        reported_score=float(reported_score),
        true_score=true_score,
        optimism=None if case.has_drift else float(true_score - reported_score) / abs(true_score),
        seconds=time.perf_counter() - start_time,
        notes=tuple(map(str, result.notes)),
    )


def predict_with_plain_xgboost(case: Case) -> np.ndarray:
    """Fit `PLAIN_PARAMS` to the training table, and return the predictions for the test table."""
    params = PLAIN_PARAMS | {"objective": case.objective} | case.settings.get("params", {})
    if case.objective == "multi:softprob":
        params["num_class"] = case.training_table[TARGET_COLUMN].nunique()
    training_matrix = xgboost.DMatrix(
        _encode_features(case, case.training_table),
        label=_encode_target(case, case.training_table),
        weight=case.training_table.get(WEIGHT_COLUMN),
        enable_categorical=True,
    )
    test_matrix = xgboost.DMatrix(_encode_features(case, case.test_table), enable_categorical=True)
    return xgboost.train(params, training_matrix, PLAIN_ROUND_COUNT).predict(test_matrix)


def compute_metric(metric: str, case: Case, table: pd.DataFrame, predictions: np.ndarray) -> float:
    """Return the weighted `metric` of `predictions` for `table`, which is a table of `case`."""
    row_losses = _compute_row_losses(
        metric,
        _encode_target(case, table),
        predictions.astype(np.float64),
        case.settings.get("params", {}),
    )
    mean_loss = float(np.average(row_losses, weights=table.get(WEIGHT_COLUMN)))
    return mean_loss**0.5 if metric in ("rmse", "rmsle") else mean_loss


def _select_features(table: pd.DataFrame) -> pd.DataFrame:
    return table.drop(columns=[TARGET_COLUMN, WEIGHT_COLUMN], errors="ignore")


def _encode_features(case: Case, table: pd.DataFrame) -> pd.DataFrame:
    """Return the features of `table`, with the date in seconds and unseen categories missing."""
    features = _select_features(table)
    for name in features.columns:
        column = features[name]
        if name == DATE_COLUMN:
            features[name] = (column - pd.Timestamp(0)).dt.total_seconds()
        elif name in case.settings.get("categorical", ()) or pd.api.types.is_string_dtype(column):
            categories = pd.Index(case.training_table[name].unique()).sort_values()
            features[name] = pd.Categorical.from_codes(categories.get_indexer(column), categories)
    return features


def _encode_target(case: Case, table: pd.DataFrame) -> np.ndarray:
    """Return the target of `table` as numbers. A class is its index among the sorted classes."""
    if case.objective == "multi:softprob":
        classes = pd.Index(case.training_table[TARGET_COLUMN].unique()).sort_values()
        return classes.get_indexer(table[TARGET_COLUMN])
    return table[TARGET_COLUMN].to_numpy(np.float64)


def _compute_clipped_log(values: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(values, MIN_PREDICTION))


def _compute_cross_entropy(y_true: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
    return -y_true * _compute_clipped_log(y_pred) - (1 - y_true) * _compute_clipped_log(1 - y_pred)


def _compute_tweedie_loss(y_true: np.ndarray, y_pred: np.ndarray, power: float) -> np.ndarray:
    y_pred = np.maximum(y_pred, MIN_PREDICTION)
    return y_pred ** (2 - power) / (2 - power) - y_true * y_pred ** (1 - power) / (1 - power)


def _compute_row_losses(
    metric: str, y_true: np.ndarray, y_pred: np.ndarray, params: dict[str, Any]
) -> np.ndarray:
    """Return each row's term of `metric`, by XGBoost's definition where it has one."""
    match metric.split("@"):
        case ["rmse"]:
            return (y_true - y_pred) ** 2
        case ["mae"]:
            return np.abs(y_true - y_pred)
        case ["mphe"]:
            slope = params["huber_slope"]
            return slope**2 * (np.hypot(1, (y_true - y_pred) / slope) - 1)
        case ["quantile"]:
            return (y_true - y_pred) * (params["quantile_alpha"] - (y_true < y_pred))
        case ["rmsle"]:
            return (np.log1p(y_true) - _compute_clipped_log(1 + y_pred)) ** 2
        case ["gamma-deviance"]:
            return 2 * (np.log(y_pred / y_true) + y_true / y_pred - 1)
        case ["gamma-nloglik"]:
            return np.log(y_pred) + y_true / y_pred
        case ["tweedie-nloglik", power]:
            return _compute_tweedie_loss(y_true, y_pred, float(power))
        case ["tweedie-deviance", power]:
            saturated_loss = _compute_tweedie_loss(y_true, y_true, float(power))
            return 2 * (_compute_tweedie_loss(y_true, y_pred, float(power)) - saturated_loss)
        case ["poisson-nloglik"]:
            log_factorials = _compute_clipped_log(np.arange(y_true.max() + 1).clip(1)).cumsum()
            log_likelihoods = y_true * _compute_clipped_log(y_pred) - y_pred
            return log_factorials[y_true.astype(int)] - log_likelihoods
        case ["poisson-deviance"]:
            return 2 * (y_true * _compute_clipped_log(y_true / y_pred) - y_true + y_pred)
        case ["logloss"]:
            return _compute_cross_entropy(y_true, y_pred)
        case ["binomial-deviance"]:
            saturated_loss = _compute_cross_entropy(y_true, y_true)
            return 2 * (_compute_cross_entropy(y_true, y_pred) - saturated_loss)
        case ["mlogloss"]:
            return -_compute_clipped_log(y_pred[np.arange(len(y_true)), y_true])
    raise ValueError(f"Metric {metric!r} is not implemented. Add it to `_compute_row_losses`.")
