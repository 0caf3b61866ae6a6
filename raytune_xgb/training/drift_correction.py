"""A few further rounds for what the refit failed to learn from the latest rows.

Time folds choose the parameters and the rounds without training on the last period. A pattern that
begins there, such as a promotion, can need more rounds or smaller leaves than they chose.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xgboost as xgb

from raytune_xgb.training.block_scores import compare_margins
from raytune_xgb.training.boosting import prepare_params, select_custom_objective
from raytune_xgb.training.comparison import PairedDifference
from raytune_xgb.training.matrices import create_plain_matrix
from raytune_xgb.training.residual_sample import ResidualSample
from raytune_xgb.training.scoring import MarginScorer, Truth

CORRECTION_ROUNDS = 20
_FOLD_COUNT = 2


def measure_drift(
    last_fold: bytes,
    sample: ResidualSample,
    blocks: np.ndarray,
    params: Mapping[str, Any],
    rounds: int,
) -> PairedDifference:
    """Return the score on the last period with further rounds, against that without them.

    The rounds are cross-validated within that period. They start from the last fold's booster,
    because the refit has trained on the held-out rows, which would hide what they add.

    Args:
        last_fold: The booster of the last time fold, which splits on codes.
        sample: Rows of the refit, in the layout of `last_fold`.
        blocks: Each row's block of time. The rows of a block are held out together.
        params: The parameters of the further rounds, in the table's units.
        rounds: Their number.
    """
    assignment, batch = sample.assignment, sample.read_matrix_rows()
    params, objective = prepare_params(assignment, params), select_custom_objective(assignment)
    booster = xgb.Booster(model_file=bytearray(last_fold))
    margins = booster.predict(create_plain_matrix(batch, sample.encoding), output_margin=True)
    is_latest = np.arange(len(margins)) >= sample.training_row_count
    corrected = margins.copy()

    def select_rows(rows: np.ndarray) -> xgb.DMatrix:
        arrays = {name: values[rows] for name, values in (batch | {"base_margin": margins}).items()}
        return create_plain_matrix(arrays, sample.encoding)

    for fold in range(_FOLD_COUNT):
        if (is_held_out := is_latest & (blocks % _FOLD_COUNT == fold)).any():
            trees = xgb.train(params, select_rows(~is_held_out), rounds, obj=objective)
            corrected[is_held_out] = trees.predict(select_rows(is_held_out), output_margin=True)
    truth = Truth(batch["label"], batch["weight"] if sample.encoding.weight else None)
    scorer = MarginScorer(assignment.metrics[:1], params)
    return compare_margins(
        scorer, truth.select_rows(is_latest), corrected[is_latest], margins[is_latest]
    )


def add_rounds(
    booster: bytes, sample: ResidualSample, params: Mapping[str, Any], rounds: int
) -> bytes:
    """Return `booster` with `rounds` more, trained on `sample` with `params`."""
    continued = xgb.train(
        prepare_params(sample.assignment, params),
        create_plain_matrix(sample.read_matrix_rows(), sample.encoding),
        rounds,
        obj=select_custom_objective(sample.assignment),
        xgb_model=bytearray(booster),
    )
    return bytes(continued.save_raw())
