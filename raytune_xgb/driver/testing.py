"""Scoring the saved model on the test table, as prediction would."""

from typing import Any

import numpy as np
import pyarrow as pa
import ray

from raytune_xgb.driver.problem import Problem
from raytune_xgb.job.formulas import score_at
from raytune_xgb.job.objectives import Metric
from raytune_xgb.model import Model
from raytune_xgb.sources.source import Piece
from raytune_xgb.store.piece_profile import read_weights
from raytune_xgb.store.scanning import gather
from raytune_xgb.store.selection import Reader, Selection
from raytune_xgb.training.scoring import Truth, predicted

Predicted = tuple[np.ndarray, np.ndarray, np.ndarray | None]  # margins, labels, weights


def score_test_table(model: Model, problem: Problem) -> dict[str, float] | None:
    if (test := problem.profile.test) is None:
        return None
    shared, params = ray.put(model), problem.space.scale.for_training(problem.fixed_params)
    chosen = {i: (shared, problem.job.weight) for i, each in enumerate(test.labels) if each.rows}
    parts = [ref for _, (ref,) in test.map(_predict, chosen, outputs=2)]
    return gather(_score.remote(problem.profile.metrics, params, model.threshold, *parts))


@ray.remote
def _predict(
    piece: Piece, selection: Selection, model: Model, weight: str | None
) -> tuple[None, Predicted]:
    """The first result tells the driver that it is done, and the second stays in Ray's store."""
    reader = Reader(piece, selection)
    table = pa.table(list(reader.columns(model.columns)), names=model.columns)
    labels = model.target.values(reader.target)
    margins = model.margins(table) - model.target.center  # as the labels are
    return None, (margins, labels, read_weights(reader, weight))


@ray.remote
def _score(
    metrics: tuple[Metric, ...], params: dict[str, Any], threshold: float, *parts: Predicted
) -> dict[str, float]:
    margins, labels, weights = zip(*parts, strict=True)
    truth = Truth(np.concatenate(labels), None if weights[0] is None else np.concatenate(weights))
    scores = truth.score(metrics, joined := np.concatenate(margins), params)
    # The test rows must not choose a threshold of their own.
    for name in (metric.name for metric in metrics if metric.picks_threshold):
        chances = predicted(joined, params)
        scores[name] = score_at(threshold, name, truth.labels, chances, truth.weights)
    return scores
