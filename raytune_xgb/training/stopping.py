"""When a trial has nothing more to give. `docs/search.md` says how the rule was chosen."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

_XGBOOST_ETA = 0.3
_WINDOW = 5
_BENEFIT_OF_THE_DOUBT = 1.2


def learning_rate(params: Mapping[str, Any]) -> float:
    return params.get("eta", params.get("learning_rate", _XGBOOST_ETA))


def usable_rounds(params: Mapping[str, Any]) -> int:
    """Return the rounds after which a model has gone about 95% of the way from its intercept."""
    return math.ceil(3 / learning_rate(params))


def should_prune(
    losses: np.ndarray, eta: float, rounds: int, incumbent: np.ndarray, incumbent_eta: float
) -> bool:
    """Whether a loss curve stays above the incumbent's by the kinder of two forecasts.

    Both measure progress in rounds times the learning rate, so neither punishes a low one.
    """
    done = len(losses)
    if done <= _WINDOW:
        return False
    best = losses.min()
    # It keeps falling as it does now, for as long as progress can last.
    window = max(_WINDOW, done // 3)
    by_slope = (losses[:-window].min() - best) / window * min(rounds - done, done + 1 / eta)
    # Or it gains what the incumbent still gained from the same point on.
    now, end = (
        incumbent[: max(1, int(count * eta / incumbent_eta))].min() for count in (done, rounds)
    )
    return bool(best - max(by_slope, _BENEFIT_OF_THE_DOUBT * (now - end)) > incumbent.min())
