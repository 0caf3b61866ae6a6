"""The searched parameters: where the winner lies in each range, and which of them mattered."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from raytune_xgb.job.objectives import Metric
from raytune_xgb.job.params import SEARCHABLE, Choice, Range, canonical
from raytune_xgb.runs.records import Manifest, TrialRecord

_EDGE = 0.02  # of a range's width
_NEGLIGIBLE_PENALTY = 0.01  # of the highest
_FEWEST_TO_RATE = 20  # PED-ANOVA looks at the best tenth, which must be more than one trial
_MOST_TO_RATE = 500


@dataclass(frozen=True)
class Parameter:
    name: str
    domain: Range | Choice
    value: Any  # the winner's
    tried: Sequence[Any] = ()

    @property
    def ends(self) -> tuple[Any, Any]:
        if isinstance(self.domain, Choice):
            return min(self.domain.choices), max(self.domain.choices)
        return self.domain.nearest(self.domain.low), self.domain.nearest(self.domain.high)

    def position(self, value: Any) -> float:
        """Return where a value lies, from 0 to 1, on the scale on which it was searched."""
        low, high = self.ends
        if low == high:
            return 0.5
        if isinstance(self.domain, Choice):
            return sorted(self.domain.choices).index(value) / (len(self.domain.choices) - 1)
        scale = math.log if self.domain.log else float
        return min(max((scale(value) - scale(low)) / (scale(high) - scale(low)), 0), 1)

    @property
    def marks(self) -> list[float]:
        """The positions that were tried, as finely as a page can show them."""
        return sorted({round(self.position(value), 2) for value in set(self.tried)})

    @property
    def edge(self) -> str | None:
        """The end that the winner sits on. Words have no order, and of two values both are ends."""
        if isinstance(self.domain, Choice) and len(self.domain.choices) < 3:
            return None
        position = self.position(self.value)
        return "low" if position <= _EDGE else "high" if position >= 1 - _EDGE else None

    @property
    def is_cramped(self) -> bool:
        """Whether the winner sits on an edge with something worth trying beyond it."""
        name, (low, high) = canonical(self.name), self.ends
        allowed = SEARCHABLE[name]
        if not self.edge or isinstance(allowed, Choice):
            return False
        if self.edge == "high":
            return high < allowed.high
        is_penalty = name in ("alpha", "lambda", "gamma", "min_child_weight")
        return low > (_NEGLIGIBLE_PENALTY * high if is_penalty else allowed.low)


def parameters(
    manifest: Manifest, records: Sequence[TrialRecord], winner: TrialRecord
) -> list[Parameter]:
    return [
        Parameter(
            name,
            domain,
            winner.config.params[name],
            [r.config.params[name] for r in records if name in r.config.params],
        )
        for name, domain in manifest.domains.items()
        if name in winner.config.params
    ]


def importances(
    searched: Sequence[Parameter], records: Sequence[TrialRecord], metric: Metric
) -> dict[str, float]:
    """Return each parameter's share in what sets a rung's best trials apart, given enough."""
    # A trial with a parent is a copy of a good one at a lower learning rate, and would count twice.
    explored = [r for r in records if r.config.parent is None and metric.name in r.outcome.scores]
    losses = {metric.loss(record.outcome.scores[metric.name]) for record in explored}
    if len(explored) < _FEWEST_TO_RATE or len(losses) < 2 or len(searched) < 2:
        return {}
    import optuna

    unit: dict[str, Any] = {p.name: optuna.distributions.FloatDistribution(0, 1) for p in searched}
    study = optuna.create_study()
    study.add_trials(
        optuna.trial.create_trial(
            params={p.name: p.position(record.config.params[p.name]) for p in searched},
            distributions=unit,
            value=metric.loss(record.outcome.scores[metric.name]),
        )
        for record in explored[:: math.ceil(len(explored) / _MOST_TO_RATE)]
    )
    # Optuna warns of ties, which a reader can see as equal shares.
    with warnings.catch_warnings(action="ignore"):
        evaluator = optuna.importance.PedAnovaImportanceEvaluator()
        return optuna.importance.get_param_importances(study, evaluator=evaluator)
