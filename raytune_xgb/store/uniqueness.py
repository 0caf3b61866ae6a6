"""How many rows have a value that no other row has, however the table is cut into pieces."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from raytune_xgb.columns import is_text

_SAMPLED = 4096
_NEARLY_ALL = 0.99


@dataclass(frozen=True)
class Uniqueness:
    """The distinct values with the lowest hashes, and the rows of each: a bottom-k sketch.

    Every piece picks by the same hash, so a value that stays in the sample is counted in all.
    """

    hashes: np.ndarray
    counts: np.ndarray
    rows: int
    repeated: int  # rows whose value occurs again in their own piece

    @classmethod
    def of(cls, values: pa.Array, counts: np.ndarray) -> "Uniqueness":
        """Describe a piece from its distinct integers or texts, and the rows of each."""
        from pandas.util import hash_array

        keys = values if is_text(values.type) else values.cast(pa.int64(), safe=False)
        hashes = hash_array(keys.to_numpy(zero_copy_only=False), categorize=False)
        lowest = np.argsort(hashes)[:_SAMPLED]
        return cls(hashes[lowest], counts[lowest], int(counts.sum()), int(counts[counts > 1].sum()))

    @classmethod
    def merge(cls, parts: Sequence["Uniqueness"]) -> "Uniqueness":
        hashes, index = np.unique(np.concatenate([p.hashes for p in parts]), return_inverse=True)
        counts = np.bincount(index, np.concatenate([p.counts for p in parts]), len(hashes))
        rows, repeated = sum(p.rows for p in parts), sum(p.repeated for p in parts)
        return cls(hashes[:_SAMPLED], counts[:_SAMPLED], rows, repeated)

    @property
    def is_unique(self) -> bool:
        """Whether nearly every row that has a value has its own."""
        # The sample sees values that recur in other pieces; `repeated` sees a few common ones.
        in_sample = np.sum(self.counts == 1) > _NEARLY_ALL * self.counts.sum()
        return bool(in_sample) and self.repeated < (1 - _NEARLY_ALL) * self.rows
