"""The negative gradient of each objective, which XGBoost does not expose."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from raytune_xgb.training.scoring import predicted

_DEFAULT_TWEEDIE_POWER = 1.5


def compute_pseudo_residuals(
    params: Mapping[str, Any], labels: np.ndarray, margins: np.ndarray
) -> np.ndarray:
    """Return the negative gradient of `params["objective"]` by row and output, without weights."""
    y_true = labels[:, None]
    y_pred = predicted(margins.reshape(len(labels), -1).astype(float), params)
    errors = y_true - y_pred
    match params["objective"]:
        case "multi:softprob":
            return (y_true == np.arange(y_pred.shape[1])) - y_pred
        case "reg:absoluteerror":
            return np.sign(errors)
        case "reg:quantileerror":
            return np.array(params["quantile_alpha"]) - (errors < 0)
        case "reg:pseudohubererror":
            return errors / np.hypot(1, errors / params.get("huber_slope", 1))
        case "reg:squaredlogerror":
            return np.log1p(y_true) - np.log1p(y_pred.clip(-1 + 1e-6))
        case "reg:gamma":
            return errors / y_pred
        case "reg:tweedie":
            power = params.get("tweedie_variance_power", _DEFAULT_TWEEDIE_POWER)
            return errors * y_pred ** (1 - power)
    return errors
