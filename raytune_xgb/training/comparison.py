"""Whether two fits on the same validation rows differ by more than noise."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import stdev

from raytune_xgb.job.objectives import Metric
from raytune_xgb.training.messages import Outcome


@dataclass(frozen=True)
class PairedDifference:
    """A fit's `score` against a `control_score`, and the standard error of their difference."""

    metric: Metric
    score: float
    control_score: float
    standard_error: float

    @classmethod
    def from_outcomes(cls, metric: Metric, fit: Outcome, control: Outcome) -> "PairedDifference":
        """Compare two outcomes. Without `block_scores` in both, the standard error is 0."""
        blocks = (outcome.block_scores.get(metric.name, ()) for outcome in (fit, control))
        pairs = [pair for pair in zip(*blocks, strict=False) if None not in pair]
        error = compute_standard_error(pairs)
        return cls(metric, fit.scores[metric.name], control.scores[metric.name], error)

    @property
    def loss_increase(self) -> float:
        return self.metric.loss(self.score) - self.metric.loss(self.control_score)

    @property
    def is_worse(self) -> bool:
        return self.loss_increase > self.standard_error

    @property
    def is_better(self) -> bool:
        return self.loss_increase < -self.standard_error

    @property
    def relative_gain(self) -> float:
        """The fraction by which the fit is better than the control. Negative if it is worse."""
        return -self.loss_increase / (abs(self.control_score) or abs(self.score) or 1)

    def describe(self, fit_label: str, control_label: str) -> str:
        """Return a clause such as "rmse is 1.41 without it and 1.52 with it (...)"."""
        return (
            f"{self.metric.name} is {self.score:.5g} {fit_label} and {self.control_score:.5g} "
            f"{control_label} (standard error of the difference {self.standard_error:.2g})"
        )


def compute_standard_error(pairs: Iterable[tuple[float, ...]]) -> float:
    """Return the standard error of the mean difference within `pairs`, or 0 for under two."""
    differences = [first - second for first, second in pairs]
    return stdev(differences) / math.sqrt(len(differences)) if len(differences) > 1 else 0.0
