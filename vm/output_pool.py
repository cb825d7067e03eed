"""Memory for large outputs, which comes back when the caller's array dies.

Fresh pages cost a fault each, which for a decoder's KV cache can outweigh the model itself.
"""

from __future__ import annotations

import mmap
import threading
import weakref
from collections.abc import Sequence

import numpy as np

from pliant.vm.dtypes import Array, DType
from pliant.vm.memory import map_pages

POOLED_BYTES = 32 << 10  # Under this, malloc's own free lists do as well.


class OutputPool:
    """Blocks come in powers of two. Their untouched ends take up no memory.

    The lock is never waited for, since an array may die in any thread at any moment, even while
    that thread holds it. Whoever finds it taken does without the pool.
    """

    def __init__(self) -> None:
        self.idle_bytes = 0
        self._idle: dict[int, list[mmap.mmap]] = {}  # By size, least recently used first.
        self._lent: dict[int, tuple[weakref.ref[Array], mmap.mmap]] = {}
        self._bound = 0
        self._lock = threading.Lock()

    def take(self, shape: Sequence[int], dtype: DType, size: int, run_total: int) -> Array:
        """An array of `size` bytes, which brings its run's outputs to `run_total` bytes."""
        # Enough for two runs' worth, after rounding up.
        self._bound = max(self._bound, 4 * run_total)
        capacity = 1 << (size - 1).bit_length()
        block = self._reuse(capacity)
        if block is None:
            try:
                block = map_pages(capacity)
            except MemoryError:
                return np.empty(shape, dtype)
        # Its base is no array, so every view of it keeps this very array alive.
        array: Array = np.ndarray(shape, dtype, block)
        watch = weakref.ref(array, self._reclaim)
        self._lent[id(watch)] = watch, block
        return array

    def release(self) -> None:
        """Unmap the idle blocks now, and the lent ones when their arrays die."""
        self._bound = 0
        if self._lock.acquire(blocking=False):
            try:
                self._trim()
            finally:
                self._lock.release()

    def _reuse(self, capacity: int) -> mmap.mmap | None:
        if not self._lock.acquire(blocking=False):
            return None
        try:
            for size in (capacity, 2 * capacity):
                if size in self._idle:
                    return self._pop(size)
            if capacity // 2 in self._idle:
                self._pop(capacity // 2)  # The new block will serve in its place.
            return None
        finally:
            self._lock.release()

    def _reclaim(self, watch: weakref.ref[Array]) -> None:
        _, block = self._lent.pop(id(watch))
        if self._lock.acquire(blocking=False):
            try:
                self._idle[len(block)] = blocks = self._idle.pop(len(block), [])
                blocks.append(block)
                self.idle_bytes += len(block)
                self._trim()
            finally:
                self._lock.release()

    def _trim(self) -> None:
        while self.idle_bytes > self._bound and self._idle:
            self._pop(next(iter(self._idle)))

    def _pop(self, size: int) -> mmap.mmap:
        blocks = self._idle[size]
        if len(blocks) == 1:
            del self._idle[size]
        self.idle_bytes -= size
        return blocks.pop()
