"""Memory for large outputs, which is used again once the caller's array has died.

Fresh pages cost a fault each, which for a decoder's KV cache can outweigh the model itself.
"""

from __future__ import annotations

import mmap
import threading
import weakref
from collections.abc import Sequence

import numpy as np

from pliant.kernels.base.process import free_in_children
from pliant.vm.memory.raw import map_pages
from pliant.vm.program.dtypes import Array, DType

POOLED_BYTES = 32 << 10  # Under this, malloc's own free lists do as well.


class OutputPool:
    """Blocks come in powers of two. Their untouched ends take up no memory.

    The pool knows the blocks that it lent last, and one is idle once its array is dead. The others
    die with their arrays. So no Python code runs at an array's death, where Ctrl-C would be lost.
    """

    _lock = threading.Lock()  # Held for microseconds, so all pools share it.
    free_in_children(_lock)

    def __init__(self) -> None:
        self._blocks: dict[mmap.mmap, weakref.ref[Array]] = {}  # Least recently lent first.
        self._bound = 0

    def take(self, shape: Sequence[int], dtype: DType, size: int, run_total: int) -> Array:
        """An array of `size` bytes, which brings its run's outputs to `run_total` bytes."""
        # Enough for two runs' worth, after rounding up.
        self._bound = max(self._bound, 4 * run_total)
        capacity, blocks = 1 << (size - 1).bit_length(), self._blocks
        if self._lock.locked():  # Perhaps by this very thread, if this is a signal handler's run.
            return np.empty(shape, dtype)
        with self._lock:
            block = _reuse(blocks, capacity)
            if block is None:
                _forget_oldest(blocks, self._bound - capacity)
        try:
            block = block or map_pages(capacity)
        except MemoryError:
            return np.empty(shape, dtype)
        # Its base is no array, so every view of it keeps this very array alive.
        array: Array = np.ndarray(shape, dtype, block)
        with self._lock:
            blocks[block] = weakref.ref(array)
        return array

    def release(self) -> None:
        """Unmap the idle blocks now, and the lent ones when their arrays die."""
        self._blocks, self._bound = {}, 0


def _reuse(blocks: dict[mmap.mmap, weakref.ref[Array]], capacity: int) -> mmap.mmap | None:
    idle = {}
    for block, array in blocks.items():
        if array() is None:
            idle[len(block)] = block
            if len(block) == capacity:
                break
    for size in (capacity, 2 * capacity):
        if size in idle:
            del blocks[idle[size]]
            return idle[size]
    if capacity // 2 in idle:
        del blocks[idle[capacity // 2]]  # The new block will serve in its place.
    return None


def _forget_oldest(blocks: dict[mmap.mmap, weakref.ref[Array]], room: int) -> None:
    held = sum(map(len, blocks))
    while held > room and blocks:
        del blocks[oldest := next(iter(blocks))]
        held -= len(oldest)
