"""Everything that a worker asks of CuPy.

CuPy only copies arrays to the card and calls CUDA's runtime, which its wheel contains. Any
arithmetic would need a compiler, and so a toolkit that users may not have.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np


def to_card(array: np.ndarray) -> Any:
    import cupy

    return cupy.asarray(array)


def free_bytes() -> int:
    import cupy

    return cupy.cuda.runtime.memGetInfo()[0]


@contextmanager
def pooled_memory() -> Iterator[None]:
    """Let CUDA's async pool keep what is freed inside the block.

    By default it hands everything back to the driver after each page of a paged matrix.
    """
    import cupy

    runtime = cupy.cuda.runtime
    pool = runtime.deviceGetMemPool(runtime.getDevice())
    runtime.memPoolSetAttribute(pool, runtime.cudaMemPoolAttrReleaseThreshold, 2**63 - 1)
    try:
        yield
    finally:
        runtime.memPoolSetAttribute(pool, runtime.cudaMemPoolAttrReleaseThreshold, 0)
        runtime.memPoolTrimTo(pool, 0)


def free_cached_batches() -> None:
    import cupy

    cupy.get_default_memory_pool().free_all_blocks()
