"""Which columns to drop, and which of those the residual test restores."""

from collections.abc import Generator, Mapping
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from raytune_xgb.job.objectives import Metric
from raytune_xgb.training.comparison import PairedDifference
from raytune_xgb.training.messages import Layout, Outcome

MAX_SELECTED_FRACTION = 0.8  # of the columns; dropping fewer saves too little to be worth the risk
_MIN_SELECTED_COUNT = 8
# The expected fraction of restored columns that are useless, which costs only time.
_FALSE_DISCOVERY_RATE = 0.2


@dataclass(frozen=True)
class SelectedFeatures:
    columns: tuple[int, ...]
    outcome: Outcome  # of the fit on `columns`
    evidence: PairedDifference  # that fit against the one on all columns


def select_features(
    layout: Layout, column_count: int, metric: Metric, protected: frozenset[int]
) -> Generator[Layout, Outcome, tuple[Outcome, SelectedFeatures | None]]:
    """Halve the columns by gain until the loss rises beyond noise, and then go back one step.

    Few rows do best with fewer columns than many rows will. The generator yields each layout to
    train and is sent its outcome. It returns the outcome on all columns, and any selection.
    """
    full = best = yield layout
    gains = np.array([full.gains.get(column, 0.0) for column in range(column_count)])
    order = np.argsort(-gains, kind="stable").tolist()
    accepted: list[SelectedFeatures] = []
    size = column_count // 2
    while size >= _MIN_SELECTED_COUNT and is_conclusive(full):
        columns = tuple(sorted(protected.union(order[:size])))
        if len(columns) > MAX_SELECTED_FRACTION * column_count:
            break
        # Dropping only columns that no tree used needs no fit.
        outcome = full if size >= len(full.gains) else (yield layout._replace(columns=columns))
        if not is_conclusive(outcome):
            break
        against_best = PairedDifference.from_outcomes(metric, outcome, best)
        against_full = PairedDifference.from_outcomes(metric, outcome, full)
        if against_best.is_worse or against_full.is_worse:
            break
        accepted.append(SelectedFeatures(columns, outcome, against_full))
        best, size = outcome if against_best.loss_increase < 0 else best, size // 2
    return full, accepted[-2:][0] if accepted else None


def find_informative_columns(z_scores: Mapping[int, float]) -> list[int]:
    """Return the columns with significant `z_scores`, highest first, by Benjamini and Hochberg."""
    ranked = sorted(z_scores, key=lambda column: -z_scores[column])
    significant_ranks = [
        rank
        for rank, column in enumerate(ranked, 1)
        if NormalDist().cdf(-z_scores[column]) <= _FALSE_DISCOVERY_RATE * rank / len(ranked)
    ]
    return ranked[: max(significant_ranks, default=0)]


def is_conclusive(outcome: Outcome) -> bool:
    """Return whether a fit is evidence: it did not fail, and the time limit did not stop it."""
    return outcome.state == "complete" and outcome.stopped_by != "time_limit"
