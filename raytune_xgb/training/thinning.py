"""Training on every row of the rare classes, and on a weighted share of the common one.

Only lower rungs do. On all rows it costs loss, even if rounds take each share in turn.
"""

from dataclasses import dataclass, replace

import numpy as np

from raytune_xgb.store.blocks import Block

_COMMON_ROWS_PER_RARE = 4  # at least, after thinning
_FACTORS = range(3, 9)  # less saves too little, and more ranks trials badly


def thinning_factor(minority: float) -> int:
    """Return one in how many common rows to keep, given the share of all the other classes."""
    factor = int((1 - minority) / (minority * _COMMON_ROWS_PER_RARE))
    return min(factor, _FACTORS[-1]) if factor >= _FACTORS[0] else 1


@dataclass(frozen=True)
class Thinning:
    common: int  # the class's label
    factor: int

    def apply(self, block: Block, position: int) -> Block:
        """Thin a block whose first row is at `position`. Its rows are in a random order."""
        is_common = block.labels == self.common
        is_kept = ~is_common | (np.arange(position, position + len(block)) % self.factor == 0)
        weights = np.where(is_common, np.float32(self.factor) * is_kept, np.float32(1))
        weights *= block.info.get("weight", 1)
        is_kept[0] = True  # if need be at no weight, since a batch cannot be empty
        return replace(block, info=block.info | {"weight": weights})[np.flatnonzero(is_kept)]
