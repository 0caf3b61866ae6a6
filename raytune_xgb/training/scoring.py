"""Scores over all of a fold's validation rows, on however many workers they lie."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import xgboost as xgb
from xgboost import collective

from raytune_xgb.errors import Error
from raytune_xgb.job.formulas import best_threshold
from raytune_xgb.job.objectives import Metric, find_objective

# The parameters that turn margins into predictions, or that a metric reads.
_LOSS_PARAMS = ("objective", "num_class", "quantile_alpha", "huber_slope")


@dataclass(frozen=True)
class Truth:
    labels: np.ndarray
    weights: np.ndarray | None

    def score(
        self, metrics: Sequence[Metric], margins: np.ndarray, params: Mapping[str, Any]
    ) -> dict[str, float]:
        """Score margins, with XGBoost's own metrics where it has them."""
        return MarginScorer(metrics, params).score(self, margins)

    def select_rows(self, rows: np.ndarray) -> "Truth":
        return Truth(self.labels[rows], None if self.weights is None else self.weights[rows])


class MarginScorer:
    """Scores margins outside the booster that predicted them."""

    def __init__(self, metrics: Sequence[Metric], params: Mapping[str, Any]) -> None:
        self.metrics, self._params = metrics, params
        self._named = [metric for metric in metrics if metric.function is None]
        self._booster: xgb.Booster | None = None  # that adds nothing to a margin

    def score(self, truth: Truth, margins: np.ndarray) -> dict[str, float]:
        scores = self._score_named_metrics(truth, margins) if self._named else {}
        weights = {} if truth.weights is None else {"sample_weight": truth.weights}
        for metric in self.metrics:
            if metric.function:
                predictions = predicted(margins, self._params)
                try:
                    scores[metric.name] = float(
                        metric.function(truth.labels, predictions, **weights)
                    )
                except MemoryError:
                    raise
                except Exception as error:
                    raise Error(f"The metric {metric.name!r} raised {error!r}.") from error
        return {metric.name: scores[metric.name] for metric in self.metrics}

    def _score_named_metrics(self, truth: Truth, margins: np.ndarray) -> dict[str, float]:
        rows = np.zeros((len(margins), 1), np.float32)
        if self._booster is None:
            loss = {name: self._params[name] for name in _LOSS_PARAMS if name in self._params}
            idle = loss | metric_params(self._named) | {"eta": 0, "base_score": 0.5, "nthread": 1}
            self._booster = xgb.train(idle, xgb.DMatrix(rows[:1], truth.labels[:1]), 1)
        matrix = xgb.DMatrix(
            rows, truth.labels, weight=truth.weights, base_margin=margins, nthread=1
        )
        return evaluate(self._booster, matrix, self._named)


def predicted(margins: np.ndarray, params: Mapping[str, Any]) -> np.ndarray:
    """Turn margins into predictions, as their objective does."""
    objective = find_objective(params.get("objective", "reg:squarederror"))
    if objective.task == "multiclass":
        odds = np.exp(margins - margins.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)
    if objective.name == "reg:quantileerror" and margins.ndim > 1:
        return np.sort(margins, axis=1)  # as `Model` gives them
    with np.errstate(over="ignore"):
        if objective.link == "logit":
            return 1 / (1 + np.exp(-margins))
        return np.exp(margins) if objective.link == "log" else margins


def pooled_scores(
    metrics: Sequence[Metric], folds: Sequence[tuple[Truth, np.ndarray]], params: Mapping[str, Any]
) -> tuple[dict[str, float], float | None]:
    """Score the metrics that pick a threshold on all folds' margins together. A model has one.

    Returns those scores, and the first one's threshold.
    """
    if not (names := [metric.name for metric in metrics if metric.picks_threshold]):
        return {}, None
    labels = np.concatenate([truth.labels for truth, _ in folds])
    weights = [truth.weights for truth, _ in folds if truth.weights is not None]
    chances = predicted(np.concatenate([margins for _, margins in folds]), params)
    rows = labels, chances, np.concatenate(weights) if weights else None
    found = {name: best_threshold(name, *rows) for name in names}
    return {name: score for name, (score, _) in found.items()}, found[names[0]][1]


class Scorer:
    """Scores one fold: by XGBoost for the `native` metrics, and else on gathered predictions."""

    def __init__(
        self,
        matrix: xgb.DMatrix,
        truth: Truth | None,
        native: Sequence[Metric],
        params: Mapping[str, Any],
    ) -> None:
        self._matrix, self._native, self._params = matrix, native, params
        self._own_rows = len(truth.labels) if truth else 0
        self._truth = truth and Truth(
            gather_values(truth.labels),
            None if truth.weights is None else gather_values(truth.weights),
        )

    @property
    def gathered_rows(self) -> int:
        return len(self._truth.labels) if self._truth else 0

    def score(self, booster: xgb.Booster, metrics: Sequence[Metric]) -> dict[str, float]:
        """`metrics` holds all the native ones, which the booster has been given, or none."""
        scores = evaluate(booster, self._matrix, [m for m in self._native if m in metrics])
        if self._truth and (rest := [m for m in metrics if m not in self._native]):
            truth, margins = self.gathered(booster)
            scores |= truth.score(rest, margins, self._params)
        return scores

    def gathered(self, booster: xgb.Booster) -> tuple[Truth, np.ndarray]:
        """Return the labels and the margins of every worker's rows."""
        margins = booster.predict(self._matrix, output_margin=True)[: self._own_rows]
        return cast(Truth, self._truth), gather_values(margins)


def gather_values(values: np.ndarray) -> np.ndarray:
    """Return all workers' values, in rank order."""
    if not collective.is_distributed():
        return values
    rank, sizes = collective.get_rank(), np.zeros(collective.get_world_size(), np.int64)
    sizes[rank] = len(values)
    ends = np.cumsum(collective.allreduce(sizes, collective.Op.SUM))
    everyone = np.zeros((ends[-1], *values.shape[1:]), values.dtype)
    everyone[ends[rank] - len(values) : ends[rank]] = values
    return collective.allreduce(everyone, collective.Op.SUM).reshape(everyone.shape)


def metric_params(metrics: Sequence[Metric]) -> dict[str, Any]:
    return {"eval_metric": [metric.name for metric in metrics], "disable_default_eval_metric": 1}


def evaluate(
    booster: xgb.Booster, matrix: xgb.DMatrix, metrics: Sequence[Metric]
) -> dict[str, float]:
    if not metrics:
        return {}
    fields = booster.eval_set([(matrix, "valid")]).split("\t")[1:]
    values = [float(field.rpartition(":")[2]) for field in fields]
    return {metric.name: value for metric, value in zip(metrics, values, strict=True)}
