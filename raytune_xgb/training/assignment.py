"""The rows that a worker is given for one rung, and how it is to hold them."""

from dataclasses import dataclass, field

import numpy as np

from raytune_xgb.job.formulas import Loss
from raytune_xgb.job.objectives import Metric
from raytune_xgb.store.encoding import Encoding
from raytune_xgb.store.store import Slice
from raytune_xgb.training.scale import Scale
from raytune_xgb.training.target_encoding import Levels
from raytune_xgb.training.thinning import Thinning


@dataclass(frozen=True)
class FoldRows:
    train: list[Slice]
    valid: list[Slice]
    untrained: dict[int, np.ndarray] = field(default_factory=dict)  # codes, by column
    levels: Levels = field(default_factory=dict)


@dataclass(frozen=True)
class Assignment:
    """One worker's rows for one rung."""

    encoding: Encoding
    metrics: tuple[Metric, ...]
    folds: list[FoldRows]
    bins: int
    batch_rows: int
    plain_validation: bool = False
    batches_ahead: int = 0  # that are assembled on other threads
    paged: bool = False
    page_bytes: int | None = None  # into which a GPU joins batches
    complete_row: bool = False  # whether each matrix gets a row with no missing value
    shared: bool = False  # whether several trials may use the matrices at once
    checkpoint: bytes | None = None  # a booster to go on from
    scale: Scale = field(default_factory=Scale)
    thinning: Thinning | None = None
    loss: Loss | None = None  # the user's own objective
    # What XGBoost must be told of how the rows are held. None of it changes a model.
    params: dict[str, int] = field(default_factory=dict)
