"""What is searched, what is fixed, and where to look first."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from raytune_xgb.job.idle_params import may_be
from raytune_xgb.job.params import CATEGORY_GROUP_PARAMS, Choice, Range, canonical, is_searched
from raytune_xgb.training.scale import Scale

Params = dict[str, Any]

# Penalties are for a target and weights near 1. `Scale` converts them.
DEFAULT_SPACE = {
    "eta": Range(0.01, 0.3, log=True),
    "max_depth": Range(2, 10, integer=True),
    "min_child_weight": Range(0.5, 200, log=True),
    "subsample": Range(0.6, 1),
    "colsample_bynode": Range(0.2, 1),
    "lambda": Range(0.1, 300, log=True),
    "alpha": Range(0.01, 30, log=True),
}
# At a threshold of 1, XGBoost makes no split on a column of over 3 categories.
CATEGORY_SPACE = {"max_cat_threshold": Range(2, 64, log=True, integer=True)}
LEAF_SPACE = {"max_leaves": Range(4, 512, log=True, integer=True)}

XGBOOST_DEPTH = 6
_SHARED = {"eta": 0.15, "gamma": 0, "alpha": 0, "scale_pos_weight": 1, "max_delta_step": 0}
_FIRST_TRIALS = (
    # Holzmüller et al., 2024, "Better by default", at a learning rate that suits a search.
    {"max_depth": 6, "min_child_weight": 2, "subsample": 0.8, "lambda": 3, "max_cat_threshold": 16},
    {"max_depth": 4, "min_child_weight": 8, "subsample": 0.9, "lambda": 30, "max_cat_threshold": 4},
    {"max_depth": 8, "min_child_weight": 4, "subsample": 0.9, "lambda": 90, "max_cat_threshold": 8},
)
_FIRST_COLUMN_SHARES = (1.0, 0.5, 0.5)


@dataclass(frozen=True)
class Space:
    """Names are spelled as the user spelled them."""

    fixed: Params
    searched: dict[str, Range | Choice]
    scale: Scale = field(default_factory=Scale)

    @classmethod
    def of(
        cls,
        given: Mapping[str, Any],
        is_search: bool,
        has_categories: bool,
        scale: Scale,
        row_count: float = math.inf,
    ) -> "Space":
        searched = {name: value for name, value in given.items() if is_searched(value)}
        fixed = {name: value for name, value in given.items() if name not in searched}
        default = DEFAULT_SPACE | (CATEGORY_SPACE if has_categories else {})
        # Few rows cannot fill a deep tree, but a wide table's memory must be planned for one.
        depths = default["max_depth"]
        max_depth = min(max(math.log2(row_count / 2), XGBOOST_DEPTH), depths.high)
        default["max_depth"] = replace(depths, high=int(max_depth))
        if is_search and not searched and may_be(given, "grow_policy", "lossguide"):
            default = default | LEAF_SPACE
        # XGBoost's default depth of 6 would cap the leaves at 64.
        leaves = given.get("max_leaves", default.get("max_leaves", 0))
        if "max_depth" not in given and min(_extremes(leaves)) > 0:
            fixed["max_depth"] = 0
        if is_search and not searched:
            searched = {
                name: replace(r, low=scale.in_units(name, r.low), high=scale.in_units(name, r.high))
                for name, r in default.items()
                if name not in map(canonical, fixed)
            }
        if has_categories and "max_cat_to_onehot" not in given:
            fixed |= CATEGORY_GROUP_PARAMS
        taken = set(map(canonical, searched | fixed))
        fixed |= {name: value for name, value in scale.defaults.items() if name not in taken}
        return cls(fixed, searched, scale)

    def spelling(self, name: str) -> str | None:
        """Return the name under which a parameter is searched, if it is."""
        return next((given for given in self.searched if canonical(given) == name), None)

    def nearest(self, params: Mapping[str, Any]) -> Params:
        """Return the searched ones of `params`, each moved inside its range."""
        values = {canonical(name): value for name, value in params.items()}
        return {
            name: domain.nearest(values[canonical(name)])
            for name, domain in self.searched.items()
            if canonical(name) in values
        }

    def first_trials(self) -> list[Params]:
        shares = ("colsample_bytree", "colsample_bynode", "colsample_bylevel")
        sampled = next((name for name in shares if self.spelling(name)), shares[0])
        trials = [
            _SHARED | dict.fromkeys(shares, 1) | {sampled: share} | trial
            for trial, share in zip(_FIRST_TRIALS, _FIRST_COLUMN_SHARES, strict=True)
        ]
        return [self.nearest({n: self.scale.in_units(n, v) for n, v in t.items()}) for t in trials]

    def deepest(self) -> int:
        """Return the depth of a full tree as large as any trial's can be."""
        params = self.fixed | self.searched
        depths = _extremes(params.get("max_depth", XGBOOST_DEPTH))
        leaves = _extremes(params.get("max_leaves", 0))
        by_depth = 31 if 0 in depths else max(depths)
        return int(by_depth if 0 in leaves else min(by_depth, math.log2(max(leaves)) + 2))


def _extremes(given: Any) -> tuple[float, ...]:
    if isinstance(given, Range):
        return given.low, given.high
    return given.choices if isinstance(given, Choice) else (given,)
