"""Which rows a sample takes, and which classes and categories it has, known without a scan.

A block's rows are in a random order within each segment, and a sample takes the first of each. So
every row has a threshold: the least share at which it is taken.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from raytune_xgb.store.encoding import Encoding

PINNED = 8  # every sample of a segment has this many rows of each class, or all that there are
_HEAD = 2048  # rows, which mostly show every category of a column that has few


def phases(blocks: np.ndarray | int, segments: int) -> np.ndarray:
    """Return where each segment of each block rounds, so that samples are exact on average."""
    return (np.add.outer(blocks * segments, np.arange(segments)) + 1) * 0.6180339887498949 % 1


@dataclass(frozen=True)
class Firsts:
    """The rows that are the first to enter a sample, of each class and of each category."""

    # For each categorical column, by segment and code: the least threshold, or infinity.
    categories: list[np.ndarray]
    # For the pinned rows, which are the first of their class in their segment:
    keys: np.ndarray  # the segment times the number of classes, plus the class
    thresholds: np.ndarray
    places: np.ndarray  # (rows, 3): the block, the segment and the row in the block
    codes: np.ndarray  # (rows, categorical columns)

    @classmethod
    def of(
        cls,
        number: int,
        columns: Sequence[np.ndarray],
        labels: np.ndarray,
        sizes: np.ndarray,
        encoding: Encoding,
    ) -> "Firsts":
        """Describe the block `number`, whose segments have `sizes` rows."""
        starts, phase = np.cumsum(sizes) - sizes, phases(number, len(sizes))
        categorical = np.flatnonzero(encoding.categorical).tolist()
        categories = [np.full((len(sizes), encoding.bins[j]), np.inf) for j in categorical]
        for s in np.flatnonzero(sizes):
            for j, found in zip(categorical, categories, strict=True):
                first = _first_places(columns[j][starts[s] : starts[s] + sizes[s]], found.shape[1])
                found[s] = (first + 1 - phase[s]) / sizes[s]
        rows = segments = keys = np.empty(0, int)
        if classes := len(encoding.target.classes or ()):
            segments = np.repeat(np.arange(len(sizes)), sizes)
            keys = (segments * classes + labels).astype(np.min_scalar_type(len(sizes) * classes))
            rows = _leading(keys, np.argsort(keys, kind="stable"))
            segments, keys = segments[rows], keys[rows].astype(int)
        thresholds = (rows - starts[segments] + 1 - phase[segments]) / sizes[segments]
        places = np.column_stack([np.full(len(rows), number), segments, rows])
        codes = np.array([columns[j][rows] for j in categorical], np.uint16)
        return cls(
            categories, keys, thresholds, places, codes.reshape(len(categorical), len(rows)).T
        )

    def __add__(self, other: "Firsts") -> "Firsts":
        names = ("keys", "thresholds", "places", "codes")
        joined = [np.concatenate([getattr(self, n), getattr(other, n)]) for n in names]
        kept = _leading(joined[0], np.lexsort((joined[1], joined[0])))
        categories = list(map(np.minimum, self.categories, other.categories))
        return Firsts(categories, *(values[kept] for values in joined))

    def pinned(self, segments: Sequence[int]) -> np.ndarray:
        """Return which of the pinned rows are in these segments."""
        return np.isin(self.places[:, 1], segments)

    def absent(self, segments: Sequence[int], share: float) -> list[np.ndarray]:
        """Return, for each categorical column, a mask of the codes that a sample lacks."""
        masks = [found[list(segments)].min(axis=0) > share for found in self.categories]
        for mask, codes in zip(masks, self.codes[self.pinned(segments)].T, strict=True):
            mask[codes[codes < len(mask)]] = False
        return masks


def _leading(keys: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Return the first few entries of `order`, which sorts `keys`, for each key."""
    ordered = keys[order]
    is_leading = np.ones(len(order), bool)
    is_leading[PINNED:] = ordered[PINNED:] != ordered[:-PINNED]
    return order[is_leading]


def _first_places(codes: np.ndarray, bins: int) -> np.ndarray:
    """Return where each code first occurs, or infinity."""
    first = np.full(np.iinfo(codes.dtype).max + 1, np.inf)
    for stop in (min(_HEAD, len(codes)), len(codes)):
        np.minimum.at(first, codes[:stop], np.arange(stop, dtype=float))
        if first[:bins].max() < np.inf:
            break
    return first[:bins]
