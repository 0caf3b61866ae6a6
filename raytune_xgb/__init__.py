"""Hyperparameter search for XGBoost on Ray Tune and Optuna."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from raytune_xgb.errors import Error

if TYPE_CHECKING:
    from raytune_xgb.api import plan, tune, tune_many
    from raytune_xgb.job import Job
    from raytune_xgb.model import Model
    from raytune_xgb.planning.plan import Plan
    from raytune_xgb.runs.result import Result, load_model, load_result

__all__ = [
    "Error",
    "Job",
    "Model",
    "Plan",
    "Result",
    "load_model",
    "load_result",
    "plan",
    "tune",
    "tune_many",
]

# Every Ray worker imports this package, and prediction must work without Ray, so a name costs
# its imports only when it is used.
_HOMES = {
    "Job": "job",
    "Model": "model",
    "Plan": "planning.plan",
    "Result": "runs.result",
    "load_model": "runs.result",
    "load_result": "runs.result",
    "plan": "api",
    "tune": "api",
    "tune_many": "api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
