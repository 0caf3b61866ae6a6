"""Making training independent of the units of the target and the weights.

XGBoost's penalties are in units of the loss's gradient and hessian, and its defaults and its
cut-offs for "no gain" assume that both are near 1. Parameters stay in the table's own units
everywhere that a user sees them, so they mean the same in `xgboost.train`.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import xgboost as xgb

from raytune_xgb.job.formulas import Loss, derivatives
from raytune_xgb.job.objectives import Objective
from raytune_xgb.job.params import canonical
from raytune_xgb.store.piece_profile import Labels

XGBOOST_VERSION = tuple(int(part) for part in xgb.__version__.split(".")[:2])

_PENALTIES = {"min_child_weight": 1, "lambda": 1, "alpha": 0, "gamma": 0}  # XGBoost's defaults
_SMALL_GAIN = 1e-2
_HUGE_GAIN = 1e20


@dataclass(frozen=True)
class Scale:
    hessian: float = 1.0  # of a typical row, with its weight
    gradient: float = 1.0
    weight_factor: float = 1.0  # by which the training weights and the penalties are multiplied
    log_link: bool = False  # whether `squared_log_error` stands in for XGBoost's objective
    loss_params: dict[str, float] = field(default_factory=dict)  # defaults that follow the target
    intercept: float = 0.0  # beside an offset, where XGBoost has none of its own
    center: float = 0.0  # that the labels lack, and `base_score` includes

    @classmethod
    def of(
        cls, loss: Objective, params: Mapping[str, Any], labels: Labels, center: float = 0.0
    ) -> "Scale":
        """Measure a table by its target's robust statistics, rounded down to a power of ten."""
        objective, weight = loss.name, _rounded(labels.weight / labels.rows)
        if loss.task != "regression":
            return cls._with_units(1.0, 1.0, weight)
        sketch = labels.sketch
        size, spread = _decade(sketch.mean), _decade(sketch.spread)
        base_score = center + _rounded(sketch.mean - center)
        hessian = gradient = 1.0
        loss_params: dict[str, float] = {}
        log_link = objective == "reg:squaredlogerror" and labels.low >= 0
        match objective:
            case "reg:squarederror":
                gradient = spread
                loss_params = {"base_score": base_score} if loss.function else {}
            case "reg:absoluteerror" | "reg:quantileerror" if XGBOOST_VERSION >= (3, 4):
                gradient = spread  # before that, it is only a sign
            case "reg:pseudohubererror":
                # XGBoost's own intercept is one Newton step from 0, which overshoots by far.
                loss_params = {"huber_slope": spread, "base_score": base_score}
                gradient = min(spread, params.get("huber_slope", spread))
            case "count:poisson":
                hessian = gradient = size
            case "reg:logistic":
                hessian = gradient = min(1, 10 * size)
            case "reg:tweedie":
                power = params.get("tweedie_variance_power")
                hessian = gradient = size ** (2 - (power if isinstance(power, float) else 1.5))
            case "reg:squaredlogerror" if log_link:
                typical = math.expm1(sketch.mean_log)
                hessian = gradient = min(1, _decade(typical)) ** 2
                loss_params = {"base_score": _rounded(typical)}
        scale = cls._with_units(hessian, gradient, weight)
        return replace(scale, log_link=log_link, loss_params=loss_params, center=center)

    @classmethod
    def _with_units(cls, hessian: float, gradient: float, weight: float) -> "Scale":
        """Return the scale of a typical row's `hessian` and `gradient`, and the mean `weight`."""
        gain = gradient**2 / hessian
        factor = 1 / (weight * (1 if _SMALL_GAIN <= gain <= _HUGE_GAIN else gain))
        # A power of two changes no sum's digits.
        factor = 1.0 if 1 / 16 < factor < 16 else 2.0 ** round(math.log2(factor))
        return cls(_rounded(hessian * weight), _rounded(gradient * weight), factor)

    def beside_offset(self, loss: Objective, mean: float, mean_offset: float) -> "Scale":
        """Start from about the target's `mean`, with a `base_score` whose margin is 0."""
        margin, neutral = mean - self.center, self.center
        if self.log_link or loss.link == "log":
            margin, neutral = math.log(mean), 1.0
        elif loss.link == "logit":
            margin, neutral = math.log(mean / (1 - mean)), 0.5
        loss_params = self.loss_params | {"base_score": neutral}
        return replace(self, loss_params=loss_params, intercept=_rounded(margin - mean_offset))

    def unit(self, name: str) -> float:
        """Return what 1 of a parameter becomes on this table."""
        units = {"min_child_weight": self.hessian, "lambda": self.hessian, "alpha": self.gradient}
        return units.get(canonical(name), 1)

    def in_units(self, name: str, value: Any) -> Any:
        return value if self.unit(name) == 1 else _rounded(value * self.unit(name))

    @property
    def defaults(self) -> dict[str, float]:
        """The values that stand in for XGBoost's own defaults."""
        penalties = {n: self.unit(n) for n, v in _PENALTIES.items() if v and self.unit(n) != 1}
        return self.loss_params | penalties

    def for_training(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """Return the parameters for a booster whose weights are multiplied by `weight_factor`."""
        given = {canonical(name): value for name, value in params.items()}
        penalties = {n: given.get(n, v) * self.weight_factor for n, v in _PENALTIES.items()}
        if "base_score" in given:
            given["base_score"] -= self.center
        # Only its link is used, so that the saved booster predicts as the trained one.
        return given | penalties | ({"objective": "count:poisson"} if self.log_link else {})


def squared_log_error(margins: np.ndarray, matrix: xgb.DMatrix) -> tuple[np.ndarray, np.ndarray]:
    """Return the gradient and hessian of the squared log error, where predictions are exp(margin).

    XGBoost's own adds trees to the prediction itself, with a floor on the hessian that stops it
    from learning any target above a thousand.
    """
    log_prediction = np.logaddexp(0, margins)
    slope, weights = np.exp(margins - log_prediction), matrix.get_weight()
    weighted = slope * weights if len(weights) else slope
    return (log_prediction - np.log1p(matrix.get_label())) * weighted, slope * weighted


def own_loss(loss: Loss, margins: np.ndarray, matrix: xgb.DMatrix) -> tuple[np.ndarray, np.ndarray]:
    """Return the gradient and hessian of a user's objective, with the rows' weights."""
    gradient, hessian = derivatives(loss, matrix.get_label(), margins)
    weights = matrix.get_weight() if len(matrix.get_weight()) else 1
    return gradient * weights, hessian * weights


def _decade(size: float) -> float:
    return 10.0 ** math.floor(math.log10(size)) if size > 0 else 1.0


def _rounded(value: float) -> float:
    return float(f"{value:.6g}")
