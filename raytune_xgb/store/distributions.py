"""Small, mergeable descriptions of one column."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raytune_xgb.columns.arrays import to_float32

POINTS = 8192  # kept per column, over all pieces
_SAMPLED_FOR_A_POINT = 16  # rows, which gives each of 255 bins its share to within about 5%
_COUNTED = 200_000  # most frequent values kept per column
TEXT_BYTES = 2**24  # of those values, so that free text cannot fill the memory


@dataclass(frozen=True)
class Distribution:
    """Sorted values, each standing for a number of rows. Exact while the values are few."""

    values: np.ndarray
    weights: np.ndarray
    repeats: bool  # whether any piece, or its sample, held a value twice

    @classmethod
    def of(cls, values: np.ndarray, exact: int, points: int, phase: float) -> "Distribution":
        """Keep every value if there are at most `exact`, or else about `points` of them."""
        return cls._of_sorted(_sorted(values), exact, points, phase)

    @classmethod
    def _of_sorted(
        cls, ordered: np.ndarray, exact: int, points: int, phase: float
    ) -> "Distribution":
        is_new = np.ones(len(ordered), bool)
        np.not_equal(ordered[1:], ordered[:-1], out=is_new[1:])
        distinct = int(np.count_nonzero(is_new))
        if distinct <= max(exact, points):
            starts = np.flatnonzero(is_new)
            counts = np.diff(starts, append=len(ordered))
            return cls(ordered[starts], counts.astype(np.float64), distinct < len(ordered))
        # Each piece starts at its own phase, or all of them would pick the same quantiles.
        picks = ordered[((np.arange(points) + phase) * len(ordered) / points).astype(int)]
        weights = np.full(points, len(ordered) / points)
        return cls._tally(picks, weights, distinct < len(ordered))

    @classmethod
    def from_sample(
        cls, values: np.ndarray, exact: int, points: int, phase: float
    ) -> "Distribution":
        """As `of`, but sorting only a sample if that alone has too many values to keep."""
        step = len(values) // (_SAMPLED_FOR_A_POINT * max(exact, points))
        if step < 2 or _is_countable(values):
            return cls.of(values, exact, points, phase)
        # One random row of each stretch: a fixed stride could fall in step with a column's period.
        starts = np.arange(0, len(values) - step + 1, step)
        jitter = np.random.default_rng(int(phase * 2**32)).integers(step, size=len(starts))
        ordered = _sorted(values[starts + jitter])
        if np.count_nonzero(ordered[1:] != ordered[:-1]) < max(exact, points):
            return cls.of(values, exact, points, phase)
        found = cls._of_sorted(ordered, exact, points, phase)
        rows = len(values) - np.count_nonzero(np.isnan(values))
        return replace(found, weights=found.weights * (rows / len(ordered)))

    @classmethod
    def merge(cls, parts: Sequence["Distribution"]) -> "Distribution":
        # A piece with no value has no true type, and must not turn integers into floats.
        parts = [part for part in parts if len(part.values)] or parts
        values = np.concatenate([part.values for part in parts])
        weights = np.concatenate([part.weights for part in parts])
        merged = cls._tally(values, weights, any(part.repeats for part in parts))
        if len(merged.values) <= 4 * POINTS:
            return merged
        picks = merged.quantiles((np.arange(POINTS) + 0.5) / POINTS)
        return cls._tally(picks, np.full(POINTS, merged.rows / POINTS), merged.repeats)

    @classmethod
    def _tally(cls, values: np.ndarray, weights: np.ndarray, repeats: bool) -> "Distribution":
        distinct, index = np.unique(values, return_inverse=True)
        return cls(distinct, np.bincount(index, weights, len(distinct)), repeats)

    @property
    def rows(self) -> int:
        return round(self.weights.sum())

    def in_float32(self) -> "Distribution":
        """Return the distribution of the values as XGBoost sees them."""
        return self._tally(to_float32(self.values), self.weights, self.repeats)

    def select_range(self, bounds: tuple[float, float] | None) -> "Distribution":
        """Return the part between `bounds`, or the whole without any."""
        if bounds is None:
            return self
        is_inside = (self.values >= bounds[0]) & (self.values <= bounds[1])
        return replace(self, values=self.values[is_inside], weights=self.weights[is_inside])

    def rows_below(self, value: float) -> int:
        return round(self.weights[: np.searchsorted(self.values, value)].sum())

    def quantiles(self, shares: np.ndarray) -> np.ndarray:
        totals = np.cumsum(self.weights)
        at = np.searchsorted(totals, shares * totals[-1] + 1e-6)
        return self.values[np.minimum(at, len(totals) - 1)]

    def edges(self, bins: int) -> np.ndarray:
        """Return the lower edge of every bin but the first. Few values get a bin each."""
        if len(self.values) <= bins:
            return self.values[1:]
        # A value that fills many bins' worth of rows still needs only one.
        weights = self.weights
        for _ in range(16):
            if weights.max() <= 1.02 * weights.sum() / bins:
                break
            weights = np.minimum(weights, weights.sum() / bins)
        starts = np.cumsum(weights) - weights
        bin_of = np.minimum(starts * bins / weights.sum() + 1e-6, bins - 1).astype(int)
        return self.values[1:][np.diff(bin_of) > 0]


def _sorted(values: np.ndarray) -> np.ndarray:
    """Return the values in order, without NaN."""
    if _is_countable(values):
        low = values.min()
        counts = np.bincount((values - low).astype(np.intp))
        return np.repeat(low + np.arange(len(counts), dtype=values.dtype), counts)
    ordered = np.sort(values)
    if ordered.dtype.kind == "f":
        return ordered[: np.searchsorted(ordered, ordered.dtype.type("nan"))]
    return ordered


def _is_countable(values: np.ndarray) -> bool:
    """Whether these are integers in so narrow a range that counting beats sorting."""
    if values.dtype.kind not in "iu" or not len(values):
        return False
    return int(values.max()) - int(values.min()) < min(len(values), np.iinfo(values.dtype).max)


@dataclass(frozen=True)
class Frequencies:
    """How often each value occurs, as text, most frequent first."""

    table: pa.Table  # value, rows
    rows: int  # with any value, listed or not
    most_bytes: float = TEXT_BYTES  # of the values that are listed

    @classmethod
    def of(
        cls, values: pa.Array, counts: np.ndarray, most_bytes: float = TEXT_BYTES
    ) -> "Frequencies":
        """Describe a piece from its distinct values, and the rows of each."""
        return cls._top(values, counts, int(counts.sum()), most_bytes)

    @classmethod
    def merge(cls, parts: Sequence["Frequencies"]) -> "Frequencies":
        table = pa.concat_tables(part.table for part in parts)
        encoded = table["value"].combine_chunks().dictionary_encode()
        counts = np.bincount(encoded.indices.to_numpy(), table["rows"].to_numpy())
        rows = sum(part.rows for part in parts)
        return cls._top(encoded.dictionary, counts, rows, parts[0].most_bytes)

    @classmethod
    def _top(
        cls, values: pa.Array, counts: np.ndarray, rows: int, most_bytes: float
    ) -> "Frequencies":
        table = pa.table({"value": values, "rows": counts.astype(np.int64)})
        order = pc.sort_indices(table, [("rows", "descending"), ("value", "ascending")])
        sizes = pc.binary_length(values).take(order[:_COUNTED]).to_numpy()
        kept = np.count_nonzero(np.cumsum(sizes) - sizes < most_bytes)
        return cls(table.take(order[:kept]), rows, most_bytes)

    @property
    def counts(self) -> np.ndarray:
        return self.table["rows"].to_numpy()

    def __len__(self) -> int:
        return self.table.num_rows

    def top(self, count: int) -> list[str]:
        return self.table["value"][:count].to_pylist()
