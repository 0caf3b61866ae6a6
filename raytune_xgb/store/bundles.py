"""Finding runs of one-hot columns, which XGBoost can train on as one column of categories.

A split of one category from the rest is the split on that category's own column, so the trees are
the same, but a round costs what the fewer columns do.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

LARGEST_BUNDLE = 255


@dataclass(frozen=True)
class Flags:
    """What some rows show of each column, taken as a flag."""

    rows: int
    raised: np.ndarray  # the rows in which it is 1
    clashes: np.ndarray  # the last column up to it that it cannot share a bundle with, or -1

    @classmethod
    def of(cls, columns: Sequence[np.ndarray]) -> "Flags":
        rows = len(columns[0])
        raised, clashes = np.zeros(len(columns), int), np.arange(len(columns))
        last_raised = np.full(rows, -1, np.int16)
        for j, codes in enumerate(columns):
            if codes.max() <= 1:
                ones = np.flatnonzero(codes)
                raised[j], clashes[j] = len(ones), last_raised[ones].max(initial=-1)
                last_raised[ones] = j
        return cls(rows, raised, clashes)

    def __add__(self, other: "Flags") -> "Flags":
        clashes = np.maximum(self.clashes, other.clashes)
        return Flags(self.rows + other.rows, self.raised + other.raised, clashes)

    def bundles(self) -> tuple[range, ...]:
        """Return the runs of columns of which exactly one is 1 in every row."""
        found, start = [], 0
        while start < len(self.raised):
            stop, covered = start, 0
            limit = min(len(self.raised), start + LARGEST_BUNDLE)
            while stop < limit and covered < self.rows and self.clashes[stop] < start:
                covered, stop = covered + self.raised[stop], stop + 1
            if covered == self.rows and stop - start > 1:
                found.append(range(start, stop))
                start = stop
            else:
                start += 1
        return tuple(found)
