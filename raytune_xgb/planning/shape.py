"""What a job asks of the hardware, in numbers."""

from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True, eq=False)
class Shape:
    """What one row and one tree cost. The arrays have an entry for each column."""

    bins: np.ndarray
    present: np.ndarray  # the share of cells with a value
    categorical: np.ndarray
    depth: int = 6  # of the deepest tree that a trial may ask for
    outputs: int = 1  # classes, or quantiles
    weighted: bool = False
    has_offset: bool = False
    sorts_residuals: bool = False  # as absolute and quantile losses do, to fit their leaves
    gathers: bool = False  # whether a metric needs every validation prediction in one place
    bundled: int = 0  # the table's columns beyond these, which one-hot bundles stand for
    xgboost: tuple[int, ...] = (3, 5)  # the version, whose memory differs
    cached_nodes: int | None = None  # the user's `max_cached_hist_node`
    thinned_share: float = 1.0  # of its rows, that a lower rung keeps where a class is very common
    leveled: tuple[int, ...] = ()  # columns that may be target-encoded, and then have no hole

    @property
    def columns(self) -> int:
        return len(self.bins)

    @property
    def averages_leaves(self) -> bool:
        """Whether each shard fits the leaves to its own residuals, and XGBoost takes their mean."""
        return self.sorts_residuals and self.xgboost < (3, 4)

    @property
    def has_missing(self) -> bool:
        return bool(self.present.min() < 1)

    @property
    def stored_row_bytes(self) -> int:
        codes = self.columns + self.bundled + int(np.sum(self.bins > 255))
        return codes + 4 * (1 + self.weighted + self.has_offset)

    def on_rung(self, bins: int, is_sample: bool) -> "Shape":
        coarse = np.where(self.categorical, self.bins, self.bins.clip(max=bins))
        return replace(self, bins=coarse, thinned_share=self.thinned_share if is_sample else 1)


@dataclass(frozen=True)
class FoldSize:
    train: int
    valid: int
    description: str = ""


@dataclass(frozen=True)
class Demand:
    shape: Shape
    folds: tuple[FoldSize, ...]
    rows: int  # of `data`
    stored_rows: int  # of all the job's tables
    trials: int
    rounds: int
    refit: bool
    ladder: bool = True
    minority: float = 1.0  # the share of rows outside the largest class
    task_bytes: int = 0  # the most memory that a task needs to read a piece of the tables
    in_time: bool = False  # whether the last fold may stand for the others, being the latest
    own_folds: bool = False  # whether the run chose random folds, of which lower rungs need few
    candidates: int = 1  # for a mix of fold models
    may_cut: bool = False  # whether columns that do not help may be left out
