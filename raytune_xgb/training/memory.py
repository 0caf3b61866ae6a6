"""What a worker really uses, to set beside the estimate."""

import ctypes
import sys
import threading
import time
from contextlib import suppress

import psutil

from raytune_xgb.training import cuda


class Gauge:
    """Tracks the peak of this process's own RAM, or of what it has added to its card."""

    def __init__(self, device: str) -> None:
        self._process, self._device = psutil.Process(), device
        self._free_at_first = cuda.free_bytes() if device == "cuda" else 0
        self.peak = 0
        threading.Thread(target=self._watch, daemon=True).start()

    def used(self) -> int:
        if self._device == "cuda":
            return self._free_at_first - cuda.free_bytes()
        # The store's blocks and paged matrices are mapped files, which are budgeted per node.
        memory = self._process.memory_info()
        return memory.rss - getattr(memory, "shared", 0)

    def sample(self) -> None:
        self.peak = max(self.peak, self.used())

    def give_back(self) -> None:
        """Return freed memory to the system."""
        if self._device == "cuda":
            cuda.free_cached_batches()
        elif sys.platform == "linux":
            ctypes.CDLL(None).malloc_trim(0)

    def _watch(self) -> None:
        # After a CUDA error every call fails. The fit reports it, and the worker is replaced.
        with suppress(RuntimeError):
            while True:
                self.sample()
                time.sleep(0.05)
