"""A tiny fit whose result is known from the CPU, to check GPUs before a search relies on them.

It goes through the same matrices and boosting loop as a trial, with the things that a GPU treats
in its own way: a category of two bytes, fine numeric bins, weights and no complete row.
"""

import itertools
import math
import time
from collections.abc import Sequence

import numpy as np
import ray

from raytune_xgb.columns import Feature, Target
from raytune_xgb.job.objectives import Metric
from raytune_xgb.store.blocks import Block
from raytune_xgb.store.encoding import Column, Encoding
from raytune_xgb.store.store import Slice
from raytune_xgb.training.assignment import Assignment, FoldRows
from raytune_xgb.training.boosting import Boosting
from raytune_xgb.training.matrices import build_matrices
from raytune_xgb.training.messages import Fit, Outcome, Progress, WorkerFailure, describe_error
from raytune_xgb.training.shards import Shards

PROBE = Fit("probe", "probe", {"max_depth": 4, "max_bin": 255, "max_cat_to_onehot": 1000}, 10)
_ROWS, _BINS, _CATEGORIES = 4096, 255, 600
_TOLERANCE = 0.05  # ties between splits may fall either way on a GPU
_SECONDS_TO_CONNECT = 90
_INSTALL = (
    'Install the extra for the CUDA version that `nvidia-smi` shows: `pip install ".[cuda12]"` or '
    '`pip install ".[cuda13]"`.'
)


def probe_shards(count: int) -> list[Assignment]:
    """Return the probe's rows, dealt to `count` workers."""
    rng = np.random.default_rng(0)
    narrow = rng.integers(0, _BINS, (3, 2 * _ROWS), np.uint8)
    labels = 5 + 3 * (narrow[0] > 101) + narrow[1] / _BINS + rng.normal(0, 0.3, 2 * _ROWS)
    narrow[rng.integers(1, 3, 2 * _ROWS), np.arange(2 * _ROWS)] = 255
    wide = rng.integers(0, _CATEGORIES, (1, 2 * _ROWS), np.uint16)
    weights = rng.uniform(0.5, 1.5, 2 * _ROWS)
    info = {"label": labels.astype(np.float32), "weight": weights.astype(np.float32)}
    block = ray.put(Block(narrow, wide, info))
    numbers = [Column(Feature(name), np.arange(1.0, _BINS)) for name in "abc"]
    category = Column(Feature("d", tuple(map(str, range(_CATEGORIES)))))
    encoding = Encoding((*numbers, category), Target("y"), "weight", _BINS)
    folds = [
        FoldRows([Slice(block, start, stop)], [Slice(block, _ROWS + start, _ROWS + stop)])
        for start, stop in itertools.pairwise(_ROWS * i // count for i in range(count + 1))
    ]
    return [
        Assignment(encoding, (Metric("rmse"),), [fold], _BINS, _ROWS // 2, complete_row=True)
        for fold in folds
    ]


def card_problem() -> str | None:
    """Say why this process's GPU cannot be trusted, if it cannot."""
    try:
        boosting = _train("cuda")
    except Exception as error:  # CuPy's errors share no other base
        return f"{describe_error(error).rstrip('.')}. {_INSTALL}"
    # XGBoost falls back to the CPU with only a warning.
    if boosting.device == "cpu":
        return f"This build of XGBoost trained on the CPU instead. {_INSTALL}"
    return _disagreement(boosting.outcome())


def sharding_problem(workers: Sequence[str]) -> str | None:
    """Say why workers that hold the probe's shards cannot train one model, if they cannot."""
    shards, deadline = Shards(PROBE, workers), time.monotonic() + _SECONDS_TO_CONNECT
    while isinstance(answer := shards.poll(), Progress):
        if time.monotonic() > deadline:
            return f"A tiny fit across them had not ended after {_SECONDS_TO_CONNECT} s."
    return answer.cause if isinstance(answer, WorkerFailure) else _disagreement(answer)


def _train(device: str) -> Boosting:
    (assignment,) = probe_shards(1)
    matrices = build_matrices(assignment, device, 1)
    boosting = Boosting(PROBE, assignment, matrices, PROBE.params | {"device": device})
    for _ in boosting.run(itertools.repeat(1)):
        pass
    return boosting


def _disagreement(outcome: Outcome) -> str | None:
    found, expected = outcome.scores.get("rmse", math.nan), _train("cpu").outcome().scores["rmse"]
    if math.isclose(found, expected, rel_tol=_TOLERANCE):
        return None
    return f"A tiny fit scored an rmse of {found:.3g}, where the CPU's scored {expected:.3g}."
