"""How many bytes a worker needs. `docs/sizing.md` sets these against measured peaks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from raytune_xgb.planning.hardware import Device
from raytune_xgb.planning.shape import FoldSize, Shape

_PROCESS = {"cpu": 200e6, "cuda": 1.2e9}
_BATCH_CELLS = {"cpu": 2**22, "cuda": 2**26}
_HISTOGRAM_CACHE = 256e6
_NODES_AT_ONCE = {"cpu": 512, "cuda": 2048}  # XGBoost builds a wider level in several passes
_PAGES_IN_FLIGHT = 4
_CPU_PAGE_ROWS = 2**15
_CPU_PAGE_SHARE = 0.02  # of the worker's memory
_GPU_PAGE_SHARE = 0.05  # of the card, at most
_GPU_PAGING_SHARE = 0.8  # of what the card has left, for all the pages on it
_PLAIN_VALIDATION = 600e6
_PLAIN_VALIDATION_SHARE = 0.04  # of the worker's memory
_MARGIN = 1.03


@dataclass(frozen=True)
class Footprint:
    """One worker's bytes on its device."""

    matrices: int  # kept for the whole rung, with the batch in flight
    trial: int  # for each trial that is running
    pages: int = 0  # elsewhere: on disk for a CPU, in RAM for a GPU
    batch_rows: int = 0
    plain_validation: bool = False  # whether its rows are in a `DMatrix`, not a quantile one
    page_bytes: int = 0  # into which a GPU joins batches


def process_bytes(device: Device) -> int:
    return int(_PROCESS[device])


def cached_nodes(shape: Shape, device: Device) -> int:
    """Return `max_cached_hist_node`. XGBoost's default can take more than the matrix."""
    affordable = int(_HISTOGRAM_CACHE // _histogram_bytes(shape))
    return shape.cached_nodes or max(affordable, _widest_level(shape, device))


def footprint(
    shape: Shape,
    folds: Sequence[FoldSize],
    device: Device,
    shards: int = 1,
    paged: bool = False,
    cores: int = 1,
    room: int = 0,
) -> Footprint:
    train = sum(math.ceil(fold.train / shards) for fold in folds)
    valid = sum(math.ceil(fold.valid / shards) for fold in folds)
    row = _cpu_row_bytes(shape) if device == "cpu" else _gpu_row_bytes(shape)
    batch = max(256, _BATCH_CELLS[device] // (shape.columns + shape.bundled))
    if paged and device == "cpu":
        # There a batch is a page, and each page has costs of its own.
        batch = max(batch, min(_CPU_PAGE_ROWS, int(_CPU_PAGE_SHARE * room / row)))
    batch = int(min(batch, train))
    # A batch is held as the store's bytes, then as one array, which a GPU also indexes.
    in_flight = batch * (shape.columns + shape.bundled) * (4 if device == "cpu" else 6)
    # A GPU matrix gets weights to carry its complete row. A category that is new counts as missing.
    is_padded = device == "cuda" and (shape.has_missing or bool(shape.categorical.any()))
    labels = 4 * (1 + (shape.weighted or is_padded or shape.thinned_share < 1) + shape.has_offset)
    matrices: float = (train + valid) * labels + in_flight
    # A CPU scores a plain matrix three times as fast, or more. It is larger, and is one batch.
    plain = valid * plain_row_bytes(shape.columns, shape.columns + shape.bundled)
    affordable = min(_PLAIN_VALIDATION, _PLAIN_VALIDATION_SHARE * room)
    is_plain = bool(device == "cpu" and not paged and 0 < plain <= affordable)
    pages = train * row + (plain if is_plain else valid * row)
    if not paged:
        matrices, pages = matrices + pages, 0
    elif device == "cpu":
        matrices += _PAGES_IN_FLIGHT * batch * row

    trial = train * _state_bytes(shape, device) + 2 * valid * 4 * shape.outputs
    if paged and device == "cpu":
        # Every page keeps its own buffers for each node of the widest level.
        per_page = 8192 * _widest_level(shape, device) + 400_000
        trial += math.ceil(train / batch) * per_page
    if shape.gathers:
        trial += sum(fold.valid for fold in folds) * (48 + 16 * shape.outputs)
    nodes = sum(_histograms(shape, fold.train, device, cores) for fold in folds)
    trial += nodes * _histogram_bytes(shape)
    page = 0.0
    if paged and device == "cuda":
        sizes = [rows / shards * row for fold in folds for rows in (fold.train, fold.valid) if rows]
        spare = (room - _PROCESS[device]) / _MARGIN - matrices - trial
        # XGBoost keeps the next two pages of every matrix on the card, besides the one in use.
        largest = min(_GPU_PAGE_SHARE * room, _GPU_PAGING_SHARE * spare / (2 * len(sizes) + 1))
        # A page takes batches until it has passed its size.
        page = max(largest - batch * row, batch * row)
        largest = page + batch * row
        matrices += sum(min(size, 2 * largest) for size in sizes) + min(max(sizes), largest)
    matrices, trial, pages = (int(_MARGIN * size) for size in (matrices, trial, pages))
    return Footprint(matrices, trial, pages, batch, is_plain, int(page))


def plain_row_bytes(columns: int, stored_columns: int) -> int:
    return 8 + 8 * columns + 2 * stored_columns


def _cpu_row_bytes(shape: Shape) -> float:
    """The CPU holds a matrix twice: by row for histograms, and by column for splitting rows."""
    width = 1 if shape.bins.max() <= 256 else 2

    def row_bytes(present: np.ndarray) -> float:
        # One missing value anywhere makes every cell of the first a 4-byte index.
        by_row = 4 * present.sum() if present.min() < 1 else width * shape.columns
        # A column under a fifth full lists its rows, and then every column gets 8 bytes a cell.
        is_sparse = present < 0.2
        by_column = np.where(is_sparse, present, 1).sum() * (width + 8 * is_sparse.any())
        return 8 + by_row + by_column + shape.columns / 8

    filled = shape.present.copy()
    filled[list(shape.leveled)] = 1
    return max(row_bytes(shape.present), row_bytes(filled))


def _gpu_row_bytes(shape: Shape) -> float:
    bits = math.ceil(math.log2(shape.bins.max() + 1))
    return 5 + shape.columns * bits / 8


def _state_bytes(shape: Shape, device: Device) -> float:
    """Gradients, predictions and the partition into leaves, for one training row."""
    if device == "cuda":
        return 26 + 22 * shape.outputs + 22 * shape.sorts_residuals
    # Measured with 3.2 and 3.5. The versions between are given the larger of each.
    per_output = 14 if shape.xgboost <= (3, 2) else 18
    sorting = 21 if shape.xgboost < (3, 5) else 4
    return 24 + per_output * shape.outputs + sorting * shape.sorts_residuals


def _histogram_bytes(shape: Shape) -> int:
    return 16 * int(shape.bins.sum())


def _histograms(shape: Shape, rows: int, device: Device, cores: int) -> float:
    """Return the most histograms that one booster holds. Each node above the leaves has one."""
    nodes, level = min(2**shape.depth, 2 * rows), min(_widest_level(shape, device), rows)
    cached = max(cached_nodes(shape, device), level)
    if device == "cpu":
        # Past the cache, only one level's stay. Each thread also sums into its own.
        return min(nodes, cached) + 2 * cores
    # A GPU checks its cache before doubling it, and holds the old half while it copies.
    grown = min(nodes, 2 * cached)
    overflow = level if nodes > grown else 0
    # To split categories into groups, it sorts every bin of a level.
    sorting = 1.5 * level if shape.categorical.any() and not shape.bundled else 0
    return 1.5 * grown + overflow + sorting


def _widest_level(shape: Shape, device: Device) -> int:
    return min(2 ** (shape.depth - 1), _NODES_AT_ONCE[device])
