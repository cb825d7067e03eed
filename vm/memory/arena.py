"""The chunks of memory from which the native allocator serves one run at a time."""

from __future__ import annotations

import contextlib
import mmap
from collections.abc import Callable, Iterator
from ctypes import c_int64

import numpy as np

from pliant.kernels.base.abi import ALIGNMENT
from pliant.kernels.base.system import host
from pliant.vm.memory.raw import address_of, map_pages
from pliant.vm.native.layout import BLOCK_HEADER, BLOCK_NEXT, BLOCK_SIZE, CHUNK, CHUNK_BYTES, FREE
from pliant.vm.program.dtypes import U8

_SMALLEST_CHUNK = 256 << 10


class Arena:
    """First fit prefers low addresses, so a chunk's spare pages are never touched or resident."""

    def __init__(self, state: memoryview, donate: Callable[[int, int], object]) -> None:
        self.chunks: list[mmap.mmap] = []
        self._state = state
        self._donate = donate

    def grow(self, size: int) -> None:
        """Make room for one more storage of `size` bytes."""
        # What is free has proved too small. Its pages should not stay beside the new chunk's.
        free = list(self._free_blocks())
        if sum(length for _, length in free) == self._total():
            self.release()
        else:
            self._drop_pages(free)
        needed = size + BLOCK_HEADER + -size % ALIGNMENT
        try:
            # The spare half lets a size that creeps up, as a KV cache's does, keep its pages.
            chunk = self._add(max(needed + needed // 2, self._total(), _SMALLEST_CHUNK))
        except MemoryError:
            chunk = self._add(needed)
        self._donate(_start(chunk), len(chunk))

    def consolidate(self) -> None:
        """Between runs, exchange all the chunks for one."""
        total = self._total()
        self.release()
        with contextlib.suppress(MemoryError):  # The next run will ask for what it needs.
            self._add(total)

    def release(self) -> None:
        self._state[CHUNK] = self._state[FREE] = 0
        self.chunks = []

    def _add(self, size: int) -> mmap.mmap:
        chunk = map_pages(size + -size % ALIGNMENT)
        if not self.chunks:
            self._state[CHUNK], self._state[CHUNK_BYTES] = _start(chunk), len(chunk)
        self.chunks.append(chunk)
        return chunk

    def _total(self) -> int:
        return sum(map(len, self.chunks))

    def _free_blocks(self) -> Iterator[tuple[int, int]]:
        address = self._state[FREE]
        while address:
            header = (c_int64 * (BLOCK_HEADER // 8)).from_address(address)
            yield address, header[BLOCK_SIZE]
            address = header[BLOCK_NEXT]

    def _drop_pages(self, free: list[tuple[int, int]]) -> None:
        for chunk in self.chunks:
            base = _start(chunk)
            for address, length in free:
                first = max(address + BLOCK_HEADER - base, 0)
                first += -first % mmap.PAGESIZE
                last = min(address + length - base, len(chunk)) & -mmap.PAGESIZE
                if first < last:
                    host.advise(chunk, "DONTNEED", first, last - first)


def _start(chunk: mmap.mmap) -> int:
    return address_of(np.frombuffer(chunk, U8))
