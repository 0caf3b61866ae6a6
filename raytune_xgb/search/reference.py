"""The reference fit: plain XGBoost on every feature, which a search must not lose to."""

from raytune_xgb.planning.duration import build_seconds, round_seconds
from raytune_xgb.planning.plan import Plan
from raytune_xgb.planning.shape import Shape
from raytune_xgb.runs.records import TrialRecord
from raytune_xgb.search.space import Params, Space
from raytune_xgb.search.spec import SearchSpec
from raytune_xgb.training.comparison import PairedDifference
from raytune_xgb.training.messages import DateForms, Layout

REFERENCE_PARAMS = {"eta": 0.1, "max_depth": 5}
REFERENCE_ROUNDS = 100
_XGBOOST_DEFAULTS = {
    **dict.fromkeys(("subsample", "colsample_bytree", "colsample_bylevel", "colsample_bynode"), 1),
    **dict.fromkeys(("lambda", "min_child_weight", "scale_pos_weight"), 1),
    **dict.fromkeys(("alpha", "gamma", "max_delta_step"), 0),
    "max_leaves": 2 ** int(REFERENCE_PARAMS["max_depth"]),
    "max_cat_threshold": 64,
}
_BUDGET_FRACTION = 0.05  # of the planned training time
_MIN_BUDGET_SECONDS = 1.5  # so that a small table's reference has all of its rows


def choose_reference_rung(plan: Plan, shape: Shape, available_seconds: float) -> int:
    """Return the highest rung on which the reference fit is affordable, or else the lowest."""
    budget = max(_BUDGET_FRACTION * plan.seconds, _MIN_BUDGET_SECONDS)
    budget = min(budget, _BUDGET_FRACTION * available_seconds)
    for number, rung in reversed(list(enumerate(plan.ladder))):
        placement, depth = rung.options[0], int(REFERENCE_PARAMS["max_depth"])
        rung_shape = shape.on_rung(rung.bins, is_sample=number < len(plan.ladder) - 1)
        sizes = rung_shape, rung.folds, placement.device, placement.cores
        training = REFERENCE_ROUNDS * round_seconds(*sizes, depth, placement.kind == "paged")
        if (build_seconds(*sizes) + training) / placement.shards <= budget:
            return number
    return 0


def create_reference_layout(column_count: int, date_forms: DateForms | None) -> Layout:
    """Return the layout with every column but the month and the day that the time column adds.

    Plain XGBoost lacks those two, and they can take the credit for a recent change of level.
    """
    if date_forms is None:
        return Layout()
    return Layout(tuple(c for c in range(column_count) if c not in date_forms.parts))


def project_reference_params(space: Space) -> Params:
    """Return the reference fit's value of each searched parameter, moved into its range."""
    defaults = {name: space.scale.in_units(name, v) for name, v in _XGBOOST_DEFAULTS.items()}
    return space.nearest(defaults | REFERENCE_PARAMS)


def propose_from_reference(
    spec: SearchSpec, reference: TrialRecord, best: TrialRecord
) -> tuple[Params, Layout] | None:
    """Return the trial to run if `reference` beats `best`, the best trial on the same rung.

    Its parameters are the reference's, moved into the search space. It gives up the search's
    layout only if the reference is better beyond noise, since that makes later fits slower.
    """
    if reference.outcome.state != "complete":
        return None
    difference = PairedDifference.from_outcomes(spec.metrics[0], best.outcome, reference.outcome)
    if difference.loss_increase <= 0:
        return None
    params = best.config.params | project_reference_params(spec.space)
    layout = reference.layout if difference.is_worse else best.layout
    return None if (params, layout) == (best.config.params, best.layout) else (params, layout)
