"""Roughly how long training takes. A run corrects these by what it measures."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from raytune_xgb.planning.hardware import Device
from raytune_xgb.planning.shape import FoldSize, Shape

TYPICAL_DEPTH = 7
TYPICAL_ROUNDS = 300
_KEPT_POWER = 0.8  # of the number of columns: wider tables have more that do not help
_CARD_IN_CORES = 110  # between a T4 and an H100
_CPU_PAGING_SLOWDOWN = 1.2
_BYTES_A_SECOND_TO_A_CARD = 12e9  # PCIe 3, as a T4 has


def typical_cut(shape: Shape) -> Shape:
    """Return the shape to time a search by, before it is known which columns will be left out."""
    kept = np.linspace(0, shape.columns - 1, round(shape.columns**_KEPT_POWER)).astype(int)
    columns = {name: getattr(shape, name)[kept] for name in ("bins", "present", "categorical")}
    return replace(shape, **columns)


def build_seconds(shape: Shape, folds: Sequence[FoldSize], device: Device, cores: int) -> float:
    cells = sum(fold.train + fold.valid for fold in folds) * shape.present.sum()
    each = 120e-9 if device == "cpu" and shape.has_missing else 40e-9  # its sparse layout is slow
    return cells * shape.thinned_share * each / (_CARD_IN_CORES if device == "cuda" else cores)


def round_seconds(
    shape: Shape,
    folds: Sequence[FoldSize],
    device: Device,
    cores: float,
    depth: int = TYPICAL_DEPTH,
    paged: bool = False,
) -> float:
    """Return the time of one round over all folds."""
    depth = min(depth, shape.depth)
    per_row = depth * (18e-9 + 0.7e-9 * shape.present.sum()) + 1.5e-6 * shape.sorts_residuals
    seconds = 0.0
    for fold in folds:
        train, valid = (rows * shape.thinned_share for rows in (fold.train, fold.valid))
        splits = min(2**depth, train / 20) * shape.bins.sum() * 7e-9
        # A row costs a core more as the matrix outgrows its caches.
        distance = min((fold.train / 1e6) ** 0.15, 1.5) if device == "cpu" else 1
        work = (train + valid / 4) * per_row * distance + splits
        if device == "cpu":
            seconds += 5e-4 + work / cores * (_CPU_PAGING_SLOWDOWN if paged else 1)
        else:
            # Every page crosses to the card for each level of a tree, and once more to predict.
            moved = paged * (fold.train * (depth + 1) + fold.valid) * shape.columns
            seconds += 2e-3 + work / _CARD_IN_CORES + moved / _BYTES_A_SECOND_TO_A_CARD
    return seconds * shape.outputs
