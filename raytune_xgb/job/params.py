"""XGBoost's parameters as users give them: constants, ranges and choices."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter, ValidationError

from raytune_xgb.errors import Error, listing, unknown
from raytune_xgb.job.objectives import find_function, find_objective

MOST_BINS = 4096
# Unlike 3.2, XGBoost 3.5 splits off one category at a time unless it is told otherwise.
CATEGORY_GROUP_PARAMS = {"max_cat_to_onehot": 4}


@dataclass(frozen=True)
class Range:
    """Both ends are included."""

    low: float
    high: float
    log: bool = False
    integer: bool = False
    step: float | None = None

    def nearest(self, value: float) -> float:
        value = min(max(value, self.low), self.high)
        if step := self.step or (1 if self.integer else None):
            steps = min(round((value - self.low) / step), int((self.high - self.low) / step + 1e-9))
            value = self.low + steps * step
        return int(value) if self.integer else float(value)

    def __str__(self) -> str:
        return f"{self.low:g} to {self.high:g}" + (" (log)" if self.log else "")


@dataclass(frozen=True)
class Choice:
    choices: tuple[Any, ...]

    def nearest(self, value: Any) -> Any:
        if isinstance(value, str):
            return value if value in self.choices else self.choices[0]
        return min(self.choices, key=lambda choice: abs(choice - value))

    def __str__(self) -> str:
        return listing(self.choices)


_SHARE = Range(1e-9, 1)
_AMOUNT = Range(0, math.inf)
SEARCHABLE: dict[str, Range | Choice] = {
    "eta": _SHARE,
    "subsample": _SHARE,
    "colsample_bytree": _SHARE,
    "colsample_bylevel": _SHARE,
    "colsample_bynode": _SHARE,
    "gamma": _AMOUNT,
    "alpha": _AMOUNT,
    "lambda": _AMOUNT,
    "min_child_weight": _AMOUNT,
    "max_delta_step": _AMOUNT,
    "scale_pos_weight": _AMOUNT,
    "tweedie_variance_power": Range(1, 1.999),
    "max_depth": Range(0, 31, integer=True),
    "max_leaves": Range(0, 2**20, integer=True),
    "max_cat_to_onehot": Range(1, 2**31 - 1, integer=True),
    "max_cat_threshold": Range(1, 2**31 - 1, integer=True),
    "grow_policy": Choice(("depthwise", "lossguide")),
    "sampling_method": Choice(("uniform", "gradient_based")),
}
# These define the loss or the matrix, so trials that differed in them could not be compared.
_FIXED: dict[str, Range | Choice | None] = {
    "objective": None,
    "quantile_alpha": None,
    "interaction_constraints": None,
    "huber_slope": _AMOUNT,
    "base_score": Range(-math.inf, math.inf),
    "num_class": Range(2, math.inf, integer=True),
    "num_parallel_tree": Range(1, 10_000, integer=True),
    "max_bin": Range(2, MOST_BINS, integer=True),
    "max_cached_hist_node": Range(1, 2**31 - 1, integer=True),
    "verbosity": Range(0, 3, integer=True),
    "tree_method": Choice(("hist", "auto")),
    "booster": Choice(("gbtree",)),
}
_ALIASES = {
    "learning_rate": "eta",
    "min_split_loss": "gamma",
    "reg_alpha": "alpha",
    "reg_lambda": "lambda",
}
# Keys of a pasted XGBoost or Ray Tune dictionary that are settings of the job.
AS_SETTINGS = {
    "device": "cluster.device",
    "eval_metric": "metrics",
    "num_boost_round": "rounds",
    "n_estimators": "rounds",
    "early_stopping_rounds": "patience",
    "monotone_constraints": "monotone",
    "seed": "seed",
    "random_state": "seed",
}


def canonical(name: str) -> str:
    return _ALIASES.get(name, name)


def is_searched(value: Any) -> bool:
    """Whether a value, as the user gave it, is a range or a choice."""
    if isinstance(value, Mapping):
        return bool(value.keys() & {"low", "high", "choices", "grid_search"})
    return isinstance(value, Range | Choice) or type(value).__module__.startswith("ray.tune")


def parse_params(given: Mapping[str, Any]) -> dict[str, Any]:
    """Check every parameter. Names keep the user's spelling."""
    spellings: dict[str, str] = {}
    for name in given:
        if name in ("nthread", "n_jobs"):
            raise Error(f"Remove {name!r} from `params`: trials share out all the cores.")
        if canonical(name) not in SEARCHABLE | _FIXED:
            raise unknown("parameter", name, [*SEARCHABLE, *_FIXED, *_ALIASES, *AS_SETTINGS])
        if (other := spellings.setdefault(canonical(name), name)) != name:
            raise Error(f"`params` has both {other!r} and {name!r}, which are the same. Keep one.")
    params = {
        name: _domain(name, value) if is_searched(value) else _constant(name, value)
        for name, value in given.items()
    }
    if params.get("objective") == "reg:quantileerror" and "quantile_alpha" not in params:
        raise Error("reg:quantileerror needs `params.quantile_alpha`, such as 0.9.")
    return params


def _constant(name: str, value: Any) -> Any:
    allowed = (SEARCHABLE | _FIXED)[canonical(name)]
    if name == "objective" and (callable(value) or isinstance(value, Mapping)):
        return find_function(name, value.get("function") if isinstance(value, Mapping) else value)
    if name == "objective":
        return find_objective(str(value)).name
    if name == "quantile_alpha":
        if isinstance(value, list | tuple):
            shares = [_number(name, share, _SHARE) for share in value]
            if not shares or shares != sorted(set(shares)):
                raise Error(f"`params.{name}` cannot be {value!r}. List quantiles in rising order.")
            return shares
        return _number(name, value, _SHARE)
    if isinstance(allowed, Choice) and value not in allowed.choices:
        raise Error(f"`params.{name}` cannot be {value!r}. Choose from {allowed}.")
    return _number(name, value, allowed) if isinstance(allowed, Range) else value


def _number(name: str, value: Any, allowed: Range) -> float:
    try:
        number = float(value)  # YAML reads 1e-3 as text
    except (TypeError, ValueError):
        raise Error(
            f"`params.{name}` cannot be {value!r}. Give a number, a range such as "
            '{"low": 3, "high": 9}, or {"choices": [3, 6, 9]}.'
        ) from None
    inside = allowed.low <= number <= allowed.high and math.isfinite(number)
    if not inside or (allowed.integer and not number.is_integer()):
        kind = "whole numbers" if allowed.integer else "numbers"
        raise Error(f"`params.{name}` cannot be {value!r}: it takes {kind} from {allowed}.")
    return int(number) if allowed.integer else number


def _domain(name: str, value: Any) -> Range | Choice:
    if canonical(name) in _FIXED:
        raise Error(f"`params.{name}` cannot be searched. Give it one value.")
    if not isinstance(value, Mapping):
        value = vars(value) if isinstance(value, Range | Choice) else _from_tune(name, value)
    for key in value.keys() - {"choices", "grid_search", "low", "high", "log", "integer", "step"}:
        raise unknown(f"key in `params.{name}`", str(key), ["low", "high", "log", "choices"])
    choices = value.get("choices", value.get("grid_search"))
    if len(value) == 1 and isinstance(choices, list | tuple | range) and choices:
        return Choice(tuple(_constant(name, choice) for choice in choices))
    allowed = SEARCHABLE[canonical(name)]
    if choices is not None or not {"low", "high"} <= value.keys() or isinstance(allowed, Choice):
        raise Error(f"`params.{name}` needs `low` and `high`, or else a list of `choices`.")
    if (integer := _parse_switch(name, value, "integer")) and allowed.high < 2:
        raise Error(f"`params.{name}` is a fraction, so it cannot have a range of integers.")
    low, high = (_number(name, value[end], allowed) for end in ("low", "high"))
    log, step = _parse_switch(name, value, "log"), value.get("step")
    step = _number(f"{name}.step", step, _AMOUNT) if step else None
    if low > high:
        raise Error(f"`params.{name}` has `low` {low:g} above `high` {high:g}. Swap them.")
    if log and (low <= 0 or step):
        raise Error(f"`params.{name}` is on a log scale, so it needs `low` above 0 and no step.")
    return Range(low, high, log, allowed.integer or integer, step)


def _parse_switch(name: str, domain: Mapping[str, Any], key: str) -> bool:
    try:
        return TypeAdapter(bool).validate_python(domain.get(key) or False)
    except ValidationError:
        raise Error(
            f"`params.{name}.{key}` cannot be {domain[key]!r}. Give true or false."
        ) from None


def _from_tune(name: str, domain: Any) -> dict[str, Any]:
    """Read a `ray.tune` domain by its attributes, so that checking a job does not import Ray."""
    if hasattr(domain, "categories"):
        return {"choices": list(domain.categories)}
    if getattr(domain, "lower", None) is None:
        raise Error(f"`params.{name}` has no bounds. Use uniform, loguniform, randint or choice.")
    sampler = domain.get_sampler()
    step = getattr(sampler, "q", None)
    log = "LogUniform" in str(getattr(sampler, "sampler", sampler))
    integer = type(domain).__name__ == "Integer"
    # Tune leaves out an integer range's upper end, unless the range has a step above 1.
    high = domain.upper - 1 if integer and step in (None, 1) else domain.upper
    step = None if log else step
    return {"low": domain.lower, "high": high, "log": log, "integer": integer, "step": step}
