"""A fit's scores on disjoint blocks of its validation rows, for paired comparisons."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import xgboost as xgb
from xgboost import collective

from raytune_xgb.errors import Error
from raytune_xgb.job.objectives import Metric
from raytune_xgb.training.comparison import PairedDifference
from raytune_xgb.training.messages import Outcome
from raytune_xgb.training.scoring import MarginScorer, Truth, gather_values

_BLOCK_COUNT = 16
_MAX_GATHERED_ROWS = 250_000


def score_blocks(
    boosters: Sequence[xgb.Booster],
    matrices: Sequence[xgb.DMatrix],
    metrics: Sequence[Metric],
    params: Mapping[str, Any],
    padding_rows: int,
) -> dict[str, list[float | None]]:
    """Return each metric on each block, averaged over the folds. None marks an undefined score.

    There is one of `boosters` and `matrices` for each fold, and a matrix ends in `padding_rows`.
    """
    scorer = MarginScorer(metrics, params)
    by_fold = [
        _score_fold(booster, matrix, matrix.num_row() - padding_rows, scorer)
        for booster, matrix in zip(boosters, matrices, strict=True)
    ]
    return _name_scores(np.mean(by_fold, axis=0), metrics)


def compare_margins(
    scorer: MarginScorer, truth: Truth, margins: np.ndarray, control_margins: np.ndarray
) -> PairedDifference:
    """Compare two sets of margins for the same rows, by the first metric of `scorer`."""
    outcomes = (
        Outcome(
            "complete",
            scorer.score(truth, values),
            block_scores=_name_scores(_score_each_block(scorer, truth, values), scorer.metrics),
        )
        for values in (margins, control_margins)
    )
    return PairedDifference.from_outcomes(scorer.metrics[0], *outcomes)


def _score_fold(
    booster: xgb.Booster, matrix: xgb.DMatrix, row_count: int, scorer: MarginScorer
) -> np.ndarray:
    """Return scores by block and metric."""
    total = np.array([row_count])
    if collective.is_distributed():
        total = collective.allreduce(total, collective.Op.SUM)
    stride = math.ceil(total[0] / _MAX_GATHERED_ROWS)

    def gather_sample(values: np.ndarray) -> np.ndarray:
        return gather_values(values[:row_count:stride])

    labels, weights = gather_sample(matrix.get_label()), matrix.get_weight()
    is_weighted = len(weights) and all(metric.takes_weights for metric in scorer.metrics)
    truth = Truth(labels, gather_sample(weights) if is_weighted else None)
    margins = gather_sample(booster.predict(matrix, output_margin=True))
    scores = _score_each_block(scorer, truth, margins)
    # Scores on a sample of each block vary more than those on all of its rows would.
    return scores if stride == 1 else _shrink_deviations(scores, math.sqrt(stride))


def _shrink_deviations(scores: np.ndarray, divisor: float) -> np.ndarray:
    means = np.ma.masked_invalid(scores).mean(axis=0).filled(np.nan)
    return means + (scores - means) / divisor


def _score_each_block(scorer: MarginScorer, truth: Truth, margins: np.ndarray) -> np.ndarray:
    scores = np.full((_BLOCK_COUNT, len(scorer.metrics)), np.nan)
    for block in range(min(_BLOCK_COUNT, len(margins))):
        rows = np.arange(block, len(margins), _BLOCK_COUNT)
        # A block may lack a class, of which AUC warns and for which a Python metric may raise.
        with xgb.config_context(verbosity=0), suppress(Error):
            scores[block] = list(scorer.score(truth.select_rows(rows), margins[rows]).values())
    return scores


def _name_scores(scores: np.ndarray, metrics: Sequence[Metric]) -> dict[str, list[float | None]]:
    return {
        metric.name: [float(score) if math.isfinite(score) else None for score in column]
        for metric, column in zip(metrics, scores.T, strict=True)
    }
