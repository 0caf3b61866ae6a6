"""One table's search, as far as its decisions depend on the job."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from raytune_xgb.job.objectives import Metric
from raytune_xgb.runs.records import LayoutDecision, TrialRecord
from raytune_xgb.search.space import Params, Space


@dataclass(frozen=True)
class SearchSpec:
    space: Space
    metrics: Sequence[Metric]
    trials: int
    rounds: int
    patience: int | None = None
    seed: int = 0
    is_plain: bool = False  # as `fidelity: full` is: the whole space, and no pruning
    fixed_params: Params = field(default_factory=dict)
    reference_params: Params | None = None  # of the reference fit, if the job has one
    hints: Sequence[Params] = ()  # to be tried first
    has_test: bool = False
    time_limit: float | None = None
    dense: bool = False  # whether missing values may be given a bin of their own
    target_encoded: bool = False  # whether columns of many categories may be
    candidates: int = 1  # the top rung's best trials, whose boosters are kept for a mix
    sampler: Any = "tpe"
    constrained: frozenset[int] = frozenset()  # columns, which are never left out
    reference: TrialRecord | None = None  # of an earlier attempt
    layout_decision: LayoutDecision | None = None  # of an earlier attempt
    column_checks: Sequence[TrialRecord] = ()  # of earlier attempts
    records: Sequence[TrialRecord] = ()  # of earlier attempts
    was_finished: bool = False  # whether one of those saved a model
