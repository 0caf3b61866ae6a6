"""Weighted statistics of the target that outliers do not move, mergeable across partitions."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

_BUCKET_COUNT = 128
# In median absolute deviations. It is 6.7 standard deviations of a normal distribution.
_WINSORIZATION_LIMIT = 10
# From this ratio of median to spread, float32 rounding is over 1e-4 of the spread for each tree.
_MAX_UNCENTERED_RATIO = 1024


@dataclass(frozen=True, eq=False)
class TargetSketch:
    """The target's mean and total weight in each of a few quantile buckets, in rising order."""

    values: np.ndarray
    weights: np.ndarray

    @classmethod
    def from_values(cls, values: np.ndarray, weights: np.ndarray | None = None) -> "TargetSketch":
        """Summarize `values`. Those with a weight of 0 are ignored."""
        if weights is None:
            values, weights = np.sort(values), np.ones(len(values))
        else:
            order = np.argsort(values)
            order = order[weights[order] > 0]
            values, weights = values[order], weights[order].astype(float)
        if len(values) <= _BUCKET_COUNT:
            return cls(values, weights)
        weight_below = np.cumsum(weights) - weights
        buckets = (weight_below * _BUCKET_COUNT / weights.sum()).astype(int)
        starts = np.flatnonzero(np.diff(buckets, prepend=-1))
        totals = np.add.reduceat(weights, starts)
        means = np.add.reduceat(weights * values, starts) / totals
        # Clipping removes the rounding error from a bucket of equal values.
        return cls(means.clip(values[starts], np.maximum.reduceat(values, starts)), totals)

    @classmethod
    def merge(cls, parts: Sequence["TargetSketch"]) -> "TargetSketch":
        values = np.concatenate([[], *(part.values for part in parts)])
        return cls.from_values(values, np.concatenate([[], *(part.weights for part in parts)]))

    @cached_property
    def median(self) -> float:
        return _compute_median(self.values, self.weights)

    @property
    def mean(self) -> float:
        """The winsorized mean."""
        return float(np.average(self._winsorized_values, weights=self.weights))

    @property
    def mean_log(self) -> float:
        """The winsorized mean of `log(1 + target)`, where a negative target counts as 0."""
        return float(np.average(np.log1p(self._winsorized_values.clip(0)), weights=self.weights))

    @property
    def spread(self) -> float:
        """The winsorized standard deviation."""
        squares = (self._winsorized_values - self.mean) ** 2
        return float(np.sqrt(np.average(squares, weights=self.weights)))

    @property
    def center(self) -> float:
        """The constant to subtract so that float32 resolves the target, or 0 if it already does."""
        is_distant = abs(self.median) > _MAX_UNCENTERED_RATIO * self.spread
        return float(np.float32(self.median)) if is_distant else 0.0

    @cached_property
    def _winsorized_values(self) -> np.ndarray:
        deviations = np.abs(self.values - self.median)
        # Values at the median are excluded, or a target that is mostly 0 would have no spread.
        is_off_median = deviations > 0
        if not is_off_median.any():
            return self.values
        typical = _compute_median(deviations[is_off_median], self.weights[is_off_median])
        limit = _WINSORIZATION_LIMIT * typical
        return self.values.clip(self.median - limit, self.median + limit)


def _compute_median(values: np.ndarray, weights: np.ndarray) -> float:
    order = np.argsort(values)
    totals = np.cumsum(weights[order])
    return float(values[order][np.searchsorted(totals, totals[-1] / 2)])
