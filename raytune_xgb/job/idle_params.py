"""Refusing parameters that XGBoost would accept and then ignore."""

from collections.abc import Collection, Mapping
from typing import Any

from raytune_xgb.errors import Error
from raytune_xgb.job.objectives import Metric
from raytune_xgb.job.params import Choice, is_searched

# The objective, and the metric if any, that reads each.
_READERS = {
    "quantile_alpha": ("reg:quantileerror", "quantile"),
    "huber_slope": ("reg:pseudohubererror", "mphe"),
    "tweedie_variance_power": ("reg:tweedie", None),
}


def check_params_apply(params: Mapping[str, Any], metrics: Collection[Metric], trials: int) -> None:
    for name, (objective, metric) in _READERS.items():
        is_read = params.get("objective") == objective or any(m.name == metric for m in metrics)
        if name in params and not is_read:
            raise Error(
                f"`params.{name}` has no effect unless `params.objective` is {objective}. Set "
                "that, or remove it."
            )
    quantiles = params.get("quantile_alpha")
    if isinstance(quantiles, list) and len(quantiles) > 1:
        if params.get("objective") != "reg:quantileerror":
            raise Error("Several `params.quantile_alpha` need the objective reg:quantileerror.")
        for name in (m.name for m in metrics if m.name != "quantile" and not m.function):
            raise Error(f"The metric {name!r} cannot score several quantiles. Use 'quantile'.")
    has_default_space = trials > 0 and not any(map(is_searched, params.values()))
    if has_default_space:  # which searches `subsample`, and `max_leaves` where that is needed
        return
    if may_be(params, "sampling_method", "gradient_based") and params.get("subsample", 1) == 1:
        raise Error("`params.sampling_method` has no effect unless `subsample` is below 1.")
    if may_be(params, "grow_policy", "lossguide") and not params.get("max_leaves"):
        raise Error("`params.grow_policy` lossguide has no effect without `max_leaves`. Give one.")


def may_be(params: Mapping[str, Any], name: str, value: str) -> bool:
    """Whether a parameter is fixed at a value, or has it among its choices."""
    given = params.get(name)
    return value in (given.choices if isinstance(given, Choice) else [given])
