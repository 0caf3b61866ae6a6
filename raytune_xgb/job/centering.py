"""Metrics and objectives for labels and margins from which a constant has been subtracted."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import wraps
from typing import Any

import numpy as np

from raytune_xgb.job import formulas
from raytune_xgb.job.objectives import Metric, Objective

_SHIFT_EQUIVARIANT_OBJECTIVES = (
    "reg:squarederror",
    "reg:absoluteerror",
    "reg:pseudohubererror",
    "reg:quantileerror",
)
_SHIFT_INVARIANT_METRICS = ("rmse", "mae", "mphe", "quantile")
_RELATIVE_METRICS = {"mape": formulas.compute_mape, "rmsle": formulas.compute_rmsle}


def supports_centering(objective: Objective, metrics: Sequence[Metric]) -> bool:
    """Return whether `objective` and every one of `metrics` can be computed on centered labels."""
    supported = (*_SHIFT_INVARIANT_METRICS, *_RELATIVE_METRICS)
    return objective.name in _SHIFT_EQUIVARIANT_OBJECTIVES and all(
        metric.function or metric.name in supported for metric in metrics
    )


def center_objective(objective: Objective, center: float) -> Objective:
    """Return `objective` for labels and margins that lack `center`."""
    return replace(objective, function=objective.function and _shift(objective.function, center))


def center_metric(metric: Metric, center: float) -> Metric:
    """Return a metric that gives the score of `metric` for labels and margins without `center`."""
    if metric.function:
        return replace(metric, function=_shift(metric.function, center))
    if formula := _RELATIVE_METRICS.get(metric.name):
        return replace(metric, function=_shift(formula, center), is_ours=True)
    return metric


def _shift(function: Callable[..., Any], center: float) -> Callable[..., Any]:
    @wraps(function)
    def call_with_center(y_true: np.ndarray, y_pred: np.ndarray, **options: Any) -> Any:
        return function(y_true.astype(float) + center, y_pred.astype(float) + center, **options)

    return call_with_center
