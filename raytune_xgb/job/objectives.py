"""The objectives and metrics that a search can use."""

import inspect
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pkgutil import resolve_name
from typing import Any, Literal

from raytune_xgb.errors import Error, listing, unknown
from raytune_xgb.job import formulas

Task = Literal["regression", "binary", "multiclass"]


@dataclass(frozen=True)
class Objective:
    name: str
    metric: str
    task: Task = "regression"
    lowest: float = -math.inf  # of the target
    highest: float = math.inf
    link: Literal["identity", "log", "logit"] = "identity"  # from a prediction to its margin
    function: formulas.Loss | None = None  # the user's own, which is trained under this name

    @property
    def default_metric(self) -> "Metric":
        if self.function is None:
            return parse_metric(self.metric)
        return Metric("loss", False, partial(formulas.integrated_loss, self.function), True)


_TINY = 1e-38
_OBJECTIVES = {
    objective.name: objective
    for objective in (
        Objective("reg:squarederror", "rmse"),
        Objective("reg:absoluteerror", "mae"),
        Objective("reg:pseudohubererror", "mphe"),
        Objective("reg:quantileerror", "quantile"),
        Objective("reg:squaredlogerror", "rmsle", lowest=-1 + 1e-7),
        Objective("reg:logistic", "rmse", lowest=0, highest=1, link="logit"),
        Objective("reg:gamma", "gamma-deviance", lowest=_TINY, link="log"),
        Objective("reg:tweedie", "tweedie-nloglik@1.5", lowest=0, link="log"),
        Objective("count:poisson", "poisson-nloglik", lowest=0, link="log"),
        Objective("binary:logistic", "logloss", "binary", link="logit"),
        Objective("multi:softprob", "mlogloss", "multiclass"),
    )
}
_ERRORS = ("rmse", "rmsle", "mae", "mape", "mphe")
_LIKELIHOODS = ("poisson-nloglik", "gamma-nloglik", "gamma-deviance", "tweedie-nloglik")
_METRICS: dict[Task, tuple[str, ...]] = {
    "regression": (*_ERRORS, *_LIKELIHOODS, "poisson-deviance", "quantile", "logloss"),
    "binary": ("logloss", "error", "auc", "aucpr", "f1", "recall", "rmse", "mae"),
    "multiclass": ("mlogloss", "merror", "auc", "aucpr"),
}
_AREAS = ("auc", "aucpr")


def find_objective(name: str | formulas.Loss) -> Objective:
    if callable(name):
        return replace(_OBJECTIVES["reg:squarederror"], function=name)
    # A model gives labels and probabilities either way.
    name = "multi:softprob" if name == "multi:softmax" else name
    if name not in _OBJECTIVES:
        raise Error(
            f"The objective {name!r} is not supported. Choose from {listing(_OBJECTIVES, 20)}."
        )
    return _OBJECTIVES[name]


@dataclass(frozen=True)
class Metric:
    name: str
    maximize: bool = False
    function: Callable[..., float] | None = None  # where XGBoost has none
    is_ours: bool = False  # whether that function is from `formulas`, and not the user's

    @property
    def additive(self) -> bool:
        """Whether it is a sum over rows, which XGBoost adds up exactly across workers."""
        return self.function is None and self.name not in _AREAS

    @property
    def is_smooth(self) -> bool:
        """Whether it moves a little with every round, and not in steps."""
        return self._family != "" and not self._family.endswith(("error", "f1", "recall"))

    @property
    def picks_threshold(self) -> bool:
        return self._family in ("f1", "recall")

    @property
    def depends_on_positive(self) -> bool:
        """Whether it would differ if two classes changed places."""
        return self._family in ("aucpr", "f1", "recall") or self.name.startswith("error@")

    @property
    def _family(self) -> str:
        return self.name.partition("@")[0] if self.function is None or self.is_ours else ""

    def loss(self, score: Any) -> Any:
        """Turn a score so that less is better."""
        return -score if self.maximize else score

    def is_within(self, share: float, score: float, standard: float) -> bool:
        """Whether a score is worse than a standard by at most a share of that one's shortfall.

        That is from 0, or for a metric like AUC from 1: 0.998 is twice as bad as 0.999.
        """
        shortfall = min(abs(standard), abs(1 - standard)) if self.maximize else abs(standard)
        return self.loss(score) <= self.loss(standard) + share * shortfall

    @property
    def takes_weights(self) -> bool:
        if self.function is None:
            return True
        parameters = inspect.signature(self.function).parameters.values()
        return any(p.name == "sample_weight" or p.kind is p.VAR_KEYWORD for p in parameters)

    def check_weighted(self) -> None:
        if not self.takes_weights:
            raise Error(
                f"The rows have weights, so the metric {self.name!r} needs a `sample_weight` "
                "parameter: (y_true, y_pred, sample_weight)."
            )

    def check_task(self, objective: Objective) -> None:
        allowed = _METRICS[objective.task]
        if self._family not in ("", "loss", *allowed):
            raise Error(
                f"The metric {self.name!r} does not suit the objective {objective.name}. "
                f"Choose from {listing(allowed, 20)}, or set `params.objective`."
            )


def parse_metric(given: Any) -> Metric:
    """Read an XGBoost name, a (function, direction) pair, or a mapping with those keys."""
    match given:
        case Metric():
            return given
        case str():
            return _named_metric(given)
        case (function, direction):
            return parse_metric({"function": function, "direction": direction})
        case {"function": _, "direction": "min" | "max" | "minimize" | "maximize"}:
            return _function_metric(given)
    raise Error(
        f"`metrics` cannot hold {given!r}. Give an XGBoost metric's name, or a function with its "
        'direction: (function, "min") or (function, "max").'
    )


def _named_metric(name: str) -> Metric:
    family, at, argument = name.partition("@")
    known = {metric for names in _METRICS.values() for metric in names}
    if family not in known:
        raise unknown("metric", name, sorted(known))
    if name == "poisson-deviance":
        return Metric(name, False, formulas.poisson_deviance, True)
    if name == "f1" or (family == "recall" and re.fullmatch(r"0?\.\d+|1(\.0*)?", argument)):
        return Metric(name, True, partial(formulas.best_score, name), True)
    if family == "recall":
        raise Error(f"The metric {name!r} needs a precision of at most 1, as in recall@0.9.")
    if not at:
        return Metric(f"{name}@1.5" if family == "tweedie-nloglik" else name, name in _AREAS)
    if family not in ("error", "tweedie-nloglik") or not argument.replace(".", "", 1).isdigit():
        raise Error(f"The metric {name!r} is malformed. Write it like error@0.7.")
    return Metric(name)


def _function_metric(given: Mapping[str, Any]) -> Metric:
    function = find_function("metric", given["function"])
    name = given.get("name") or getattr(function, "__name__", "metric").strip("<>")
    return Metric(name, given["direction"].startswith("max"), function)


def find_function(kind: str, given: Any) -> Callable[..., Any]:
    """Return a function, or the one that a job file names as `module:name`."""
    try:
        function = resolve_name(given) if isinstance(given, str) else given
    except (ImportError, AttributeError, ValueError) as error:
        raise Error(f"Cannot import the {kind} {given!r}: {error}.") from error
    if not callable(function):
        raise Error(f"The {kind} {function!r} is not a function of (y_true, y_pred).")
    return function
