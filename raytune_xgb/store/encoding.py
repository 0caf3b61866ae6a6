"""Each cell as the number of its bin or category."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from raytune_xgb.columns import Feature, Target
from raytune_xgb.columns.calendar import RANGES
from raytune_xgb.columns.conversion import ColumnType
from raytune_xgb.store.distributions import Distribution, Frequencies
from raytune_xgb.store.precision import exact_cuts

NARROW_BINS = 255  # the last value of a byte means missing
_FEW_CATEGORIES = 64  # which XGBoost splits well by itself, and so are never target-encoded
_FEWEST_TO_LOOK_UP = 4000  # values, for a table of their bins to be worth making


@dataclass(frozen=True)
class Column:
    feature: Feature
    edges: np.ndarray | None = None  # the lower edge of every bin but the first

    @property
    def bins(self) -> int:
        if self.edges is not None:
            return len(self.edges) + 1
        return max(1, len(self.feature.categories or ()) + self.feature.pooled)

    @property
    def dtype(self) -> type[np.unsignedinteger]:
        return np.uint8 if self.bins <= NARROW_BINS else np.uint16

    def encode(self, column: pa.ChunkedArray) -> np.ndarray:
        return self.codes(self.feature.values(column))

    def codes(self, values: np.ndarray) -> np.ndarray:
        """Return the codes of what `Feature.values` gives."""
        codes = values if self.edges is None else bin_numbers(self.edges, values)
        if (missing := np.isnan(values)).any():
            codes = np.where(missing, np.iinfo(self.dtype).max, codes)
        return codes.astype(self.dtype, copy=False)


@dataclass(frozen=True)
class Encoding:
    columns: tuple[Column, ...]
    target: Target
    weight: str | None
    max_bin: int
    bundles: tuple[range, ...] = ()  # runs of one-hot columns that are trained on as one
    kept: tuple[int, ...] | None = None  # of the matrix's columns, if some are left out
    dense: bool = False  # whether XGBoost is given missing values as a bin of their own
    target_encoded: bool = False  # whether it is given many categories as levels of their target

    @cached_property
    def bins(self) -> np.ndarray:
        return np.array([column.bins for column in self.columns])

    @cached_property
    def wide(self) -> np.ndarray:
        """Which columns take two bytes."""
        return self.bins > NARROW_BINS

    @cached_property
    def categorical(self) -> np.ndarray:
        return np.array([column.edges is None for column in self.columns])

    @cached_property
    def many_categories(self) -> list[int]:
        """The columns that gain by target encoding."""
        return np.flatnonzero(self.categorical & (self.bins > _FEW_CATEGORIES)).tolist()

    @property
    def leveled(self) -> list[int]:
        """The columns that are target-encoded."""
        return self.many_categories if self.target_encoded else []

    def levels(self, column: int) -> int:
        return min(int(self.bins[column]), self.max_bin, NARROW_BINS)

    @cached_property
    def unbundled(self) -> np.ndarray:
        """The columns that XGBoost is given as they are. The bundles follow them."""
        return np.delete(np.arange(len(self.columns)), [j for run in self.bundles for j in run])

    @cached_property
    def matrix_columns(self) -> list[range]:
        """The features that each of XGBoost's columns stands for."""
        columns = [*(range(j, j + 1) for j in self.unbundled), *self.bundles]
        return columns if self.kept is None else [columns[i] for i in self.kept]

    @cached_property
    def used(self) -> list[int]:
        """The features that any of XGBoost's columns stands for, in order."""
        return sorted(j for run in self.matrix_columns for j in run)

    @cached_property
    def used_by_width(self) -> tuple[np.ndarray, np.ndarray]:
        """Which of a block's narrow columns are `used`, and which of its wide ones."""
        is_used = np.isin(np.arange(len(self.columns)), self.used)
        return is_used[~self.wide], is_used[self.wide]

    @cached_property
    def matrix_bins(self) -> np.ndarray:
        bins = self.bins.copy()
        bins[self.leveled] = list(map(self.levels, self.leveled))
        return np.array([bins[c[0]] if len(c) == 1 else len(c) for c in self.matrix_columns])

    @cached_property
    def matrix_categorical(self) -> np.ndarray:
        categorical = self.categorical.copy()
        categorical[self.leveled] = False
        return np.array([len(c) > 1 or categorical[c[0]] for c in self.matrix_columns])

    def to_matrix(self, codes: np.ndarray) -> np.ndarray:
        """Turn the `used` features' codes into those of XGBoost's columns."""
        if not self.bundles:
            return codes
        starts = np.searchsorted(self.used, [run.start for run in self.matrix_columns])
        matrix = codes[starts]
        for levels, start, run in zip(matrix, starts, self.matrix_columns, strict=True):
            if len(run) > 1:
                places = np.arange(len(run), dtype=codes.dtype)
                np.einsum("j,ji->i", places, codes[start : start + len(run)], out=levels)
        return matrix

    @property
    def names(self) -> list[str]:
        """The table's column behind each of `columns`. A date's parts come last, under its name."""
        return [column.feature.name for column in self.columns]


def make_column(
    name: str,
    summary: Distribution | Frequencies,
    max_bin: int,
    max_categories: int,
    kind: ColumnType | None = None,
) -> Column:
    """Choose a column's bins or categories. With no `kind`, they are those that 0.3.0 chose."""
    if isinstance(summary, Distribution):
        if kind and (cuts := exact_cuts(summary, max_bin, kind)):
            edges = np.arange(1, len(cuts) + 1, dtype=np.float32)
            return Column(Feature(name, type=kind, cuts=cuts), edges)
        return Column(Feature(name, type=kind), summary.in_float32().edges(max_bin))
    kept, recurring = len(summary), int(np.count_nonzero(summary.counts > 1))
    # Free text with a few stock phrases: only those can occur again.
    if kind and 0 < recurring < 0.01 * kept:
        kept = recurring
    pooled = kept > max_categories or bool(summary.counts[:kept].sum() < summary.rows)
    categories = tuple(summary.top(min(kept, max_categories - pooled)))
    return Column(Feature(name, categories, pooled, type=kind))


def calendar_columns(
    date: Feature, has_hours: bool, zone: str | None, max_bin: int
) -> list[Column]:
    """Return a date's parts, whose values are known without reading it."""
    return [
        Column(
            Feature(date.name, type=date.type, part=part, zone=zone, notation=date.notation),
            np.array(values[:: math.ceil(len(values) / max_bin)][1:], np.float32),
        )
        for part, values in RANGES.items()
        if has_hours or part != "hour"
    ]


def bin_numbers(edges: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return `np.searchsorted(edges, values, "right")`, several times sooner.

    A binary search mispredicts a branch at every step. Here the floats that share their first 16
    bits form a run. A table has the bin where each run begins, and one comparison settles the rest.
    """
    if len(edges) <= 4:
        return sum((values >= edge for edge in edges), np.zeros(len(values), np.uint8))
    if len(values) < _FEWEST_TO_LOOK_UP:
        return np.searchsorted(edges, values, "right")
    half = 2**15  # of the runs, which are numbered from the most negative
    # An edge at zero counts as negative, since -0.0 reaches it too.
    prefixes = _prefixes(np.where(edges == 0, np.float32(-0.0), edges))
    runs = np.where(prefixes < half, half + prefixes, 2 * half - 1 - prefixes)
    lengths = np.diff(runs, prepend=-1, append=2 * half - 1)
    first_bins = np.repeat(np.arange(len(edges) + 1, dtype=np.uint16), lengths)
    first_bins[runs[lengths[:-1] == 0]] = len(edges) + 1  # marks a run with several edges
    by_prefix = np.concatenate([first_bins[half:], first_bins[:half][::-1]])
    codes = by_prefix.take(_prefixes(values), mode="wrap")
    codes += values >= np.pad(edges, (0, 2), constant_values=np.inf).take(codes, mode="wrap")
    crowded = np.flatnonzero(codes > len(edges))
    codes[crowded] = np.searchsorted(edges, values[crowded], "right")
    return codes


def _prefixes(values: np.ndarray) -> np.ndarray:
    return (values.view(np.uint32) >> 16).astype(np.intp)
