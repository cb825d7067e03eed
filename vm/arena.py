"""The chunks of memory from which the native allocator serves one run at a time."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from pliant._dtypes import U8, Array
from pliant.kernels.abi import ALIGNMENT
from pliant.vm.layout import BLOCK_HEADER, BLOCK_SIZE, CHUNK, CHUNK_BYTES, FREE
from pliant.vm.memory import address_of, map_pages

_SMALLEST_CHUNK = 256 << 10


class Arena:
    """First fit prefers low addresses, so a chunk's spare room stays untouched and costs nothing."""

    def __init__(self, state: memoryview, donate: Callable[[int, int], object]) -> None:
        self.chunks: list[Array] = []
        self._state = state
        self._donate = donate

    def grow(self, size: int) -> None:
        """Make room for one more storage of `size` bytes."""
        if self._is_unused():
            self.release()  # Or the old chunk's pages would stay beside the new one's.
        needed = size + BLOCK_HEADER + -size % ALIGNMENT
        try:
            # The spare half lets a size that creeps up, as a KV cache's does, keep its pages.
            chunk = self._add(max(needed + needed // 2, self._total(), _SMALLEST_CHUNK))
        except MemoryError:
            chunk = self._add(needed)
        self._donate(address_of(chunk), chunk.nbytes)

    def consolidate(self) -> None:
        """Between runs, exchange all the chunks for one."""
        total = self._total()
        self.release()
        try:
            self._add(total)
        except MemoryError:
            return  # The next run will ask for what it needs.

    def release(self) -> None:
        self._state[CHUNK] = self._state[FREE] = 0
        self.chunks = []

    def _add(self, size: int) -> Array:
        chunk = np.frombuffer(map_pages(size + -size % ALIGNMENT), U8)
        if not self.chunks:
            self._state[CHUNK], self._state[CHUNK_BYTES] = address_of(chunk), chunk.nbytes
        self.chunks.append(chunk)
        return chunk

    def _total(self) -> int:
        return sum(chunk.nbytes for chunk in self.chunks)

    def _is_unused(self) -> bool:
        """Whether there is one chunk, and it is one free block."""
        if len(self.chunks) != 1 or self._state[FREE] != self._state[CHUNK]:
            return False
        return bool(self.chunks[0].view(np.int64)[BLOCK_SIZE] == self._state[CHUNK_BYTES])
