"""The metrics that XGBoost lacks. Each takes labels, predictions and perhaps weights."""

from collections.abc import Callable

import numpy as np

from raytune_xgb.errors import Error

Loss = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
Weights = np.ndarray | None

_QUADRATURE_POINTS = 5


def poisson_deviance(y: np.ndarray, predicted: np.ndarray, sample_weight: Weights = None) -> float:
    y, predicted = y.astype(float), predicted.astype(float).clip(1e-16)
    each = y * np.log(np.where(y > 0, y / predicted, 1)) - y + predicted
    return 2 * float(np.average(each, weights=sample_weight))


def compute_mape(y: np.ndarray, predicted: np.ndarray, sample_weight: Weights = None) -> float:
    """Return XGBoost's `mape` in float64."""
    return float(np.average(np.abs((y - predicted) / y), weights=sample_weight))


def compute_rmsle(y: np.ndarray, predicted: np.ndarray, sample_weight: Weights = None) -> float:
    """Return XGBoost's `rmsle` in float64."""
    squares = (np.log1p(y) - np.log1p(predicted)) ** 2
    return float(np.sqrt(np.average(squares, weights=sample_weight)))


def derivatives(loss: Loss, y: np.ndarray, predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the gradient and the hessian that a user's objective gives, checked."""
    try:
        gradient, hessian = (np.broadcast_to(part, y.shape) for part in loss(y, predicted))
        is_usable = np.isfinite(gradient).all() and np.isfinite(hessian).all() and hessian.max() > 0
    except MemoryError:
        raise
    except Exception as error:
        raise Error(
            f"`params.objective` must return a gradient and a hessian for each row: {error!r}."
        ) from error
    if not is_usable:
        raise Error("`params.objective` must return finite values, and a hessian above 0.")
    return gradient, hessian


def integrated_loss(
    loss: Loss, y: np.ndarray, predicted: np.ndarray, sample_weight: Weights = None
) -> float:
    """Return the mean of a loss that is known by its gradient, and is 0 for a right prediction."""
    nodes, shares = np.polynomial.legendre.leggauss(_QUADRATURE_POINTS)
    errors = predicted.astype(float) - y
    gradients = [derivatives(loss, y, y + errors * (node + 1) / 2)[0] for node in nodes]
    return float(np.average(errors * (shares / 2 @ gradients), weights=sample_weight))


def best_threshold(
    metric: str, y: np.ndarray, chances: np.ndarray, weights: Weights = None
) -> tuple[float, float]:
    """Return the best score of `f1` or `recall@P`, and a threshold that gives it."""
    order = np.argsort(-chances)
    ranked, weights = chances[order], np.ones(len(y)) if weights is None else weights[order]
    ends = np.flatnonzero(np.diff(ranked, append=-1))  # of each run of equal probabilities
    hits, chosen = (np.cumsum(each, dtype=float)[ends] for each in (weights * y[order], weights))
    scores = _decision_score(metric, hits, chosen, hits[-1])
    if not scores[best := scores.argmax()]:
        return 0.0, 1.0
    above, below = np.append(ranked, np.float32(0))[ends[best] : ends[best] + 2]
    middle = np.float32((above + below) / 2)
    return float(scores[best]), float(middle if middle < above else below)


def best_score(
    metric: str, y: np.ndarray, chances: np.ndarray, sample_weight: Weights = None
) -> float:
    return best_threshold(metric, y, chances, sample_weight)[0]


def score_at(
    threshold: float, metric: str, y: np.ndarray, chances: np.ndarray, weights: Weights = None
) -> float:
    """Return `f1`, or for `recall@P` the recall, where rows above `threshold` are positive."""
    weights = np.ones(len(y)) if weights is None else weights.astype(float)
    chosen = weights * (chances > np.float32(threshold))
    metric = metric if metric == "f1" else "recall@0"
    return float(_decision_score(metric, chosen @ y, chosen.sum(), weights @ y))


def _decision_score(
    metric: str, hits: np.ndarray, chosen: np.ndarray | float, positives: float
) -> np.ndarray:
    if metric == "f1":
        return 2 * hits / np.maximum(chosen + positives, 1e-300)
    is_precise = hits >= float(metric.partition("@")[2]) * chosen * (1 - 1e-12)
    return is_precise * hits / np.maximum(positives, 1e-300)
