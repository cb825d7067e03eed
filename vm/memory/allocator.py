"""Allocates a run's storage and outputs, and keeps their total within the memory limit."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from pliant.kernels.base.errors import RunError
from pliant.kernels.base.system.resources import usable_bytes
from pliant.vm.memory.arena import Arena
from pliant.vm.memory.guards import GuardedHeap
from pliant.vm.memory.output_pool import POOLED_BYTES, OutputPool
from pliant.vm.native.layout import LIMIT, LIVE, PEAK
from pliant.vm.program.dtypes import Array, DType

_T = TypeVar("_T")


class Allocator:
    """Storage comes from the arena, or when `checked` from a guarded heap.

    `state[LIMIT]` is what the state and the outputs so far have left of the limit. Unless the
    user has set one, outputs of under `small` bytes are plain arrays that it does not count.
    """

    def __init__(
        self,
        state: memoryview,
        arena: Arena,
        pool: OutputPool,
        limit: int | None,
        checked: bool,
        small: int = POOLED_BYTES,
    ) -> None:
        self._state, self._arena, self._pool = state, arena, pool
        self._limit_is_users = limit is not None and limit <= usable_bytes()
        self._limit = state[LIMIT] = usable_bytes() if limit is None else min(limit, usable_bytes())
        self._heap = GuardedHeap() if checked else None
        self._unaccounted_bytes = 0 if checked or limit is not None else small

    def output(self, name: str, note: str, shape: list[int], dtype: DType) -> Array:
        size = math.prod(shape) * dtype.itemsize
        try:
            if size < self._unaccounted_bytes:
                return np.empty(shape, dtype)
            return self._accounted_output(_output_name(name, note), shape, dtype, size)
        except ValueError:
            raise RunError(f"{_output_name(name, note)} cannot have the shape {shape}") from None

    def grow(self, size: int, note: str) -> None:
        """Enlarge the arena, after the native allocator has found no room for `size` bytes."""
        self.reserve(size, _storage_name(note), lambda: self._arena.grow(size))

    def guarded_storage(self, size: int, note: str) -> int:
        heap, what = self._heap, _storage_name(note)
        assert heap
        return self.counted(size, what, lambda: heap.storage(size, what))

    def counted(self, size: int, what: str, allocate: Callable[[], int]) -> int:
        """Storage from outside the arena, which counts toward the limit until `uncount`."""
        state, address = self._state, self.reserve(size, what, allocate)
        state[LIVE] += size
        state[PEAK] = max(state[PEAK], state[LIVE])
        return address

    def guarded_kill(self, address: int, note: str) -> None:
        assert self._heap
        self.uncount(self._heap.kill(address, _storage_name(note)))

    def uncount(self, size: int) -> None:
        self._state[LIVE] -= size

    def reserve(self, size: int, what: str, allocate: Callable[[], _T]) -> _T:
        """Call `allocate`, if the run may have `size` bytes more."""
        if size < 0:
            raise RunError(f"{what} has a negative or overflowing size ({size} bytes)")
        room = self._state[LIMIT] - self._state[LIVE]
        try:
            if size <= room:
                return allocate()
        except MemoryError:
            raise RunError(f"the system refused {_amount(size)} for {what}") from None
        need, limit = f"{what} needs {_amount(size)}", _amount(self._limit)
        if room < self._limit:
            need += f" on top of the {_amount(self._limit - room)} in use"
        if self._limit_is_users:
            raise RunError(
                f"{need}, but memory_limit is {limit}", "raise it or pass smaller inputs"
            )
        raise RunError(
            f"{need}, but this machine has {limit}", "check the inputs' sizes and values"
        )

    def hold(self, size: int, what: str, allocate: Callable[[], _T]) -> _T:
        """The same for what outlives the run, and so counts until its end."""
        result = self.reserve(size, what, allocate)
        self._state[LIMIT] -= size
        return result

    def holdings(self) -> object:
        """An object that keeps the current storage mapped for as long as it lives."""
        return [*self._heap.live.values()] if self._heap else [*self._arena.chunks]

    def end_run(self) -> None:
        self._state[LIMIT] = self._limit
        if self._heap:
            self._heap.finish()
            self._heap = GuardedHeap()
        if len(self._arena.chunks) > 1:
            self._arena.consolidate()

    def close(self) -> None:
        self._arena.release()
        self._heap = None

    def _accounted_output(self, what: str, shape: list[int], dtype: DType, size: int) -> Array:
        def allocate() -> Array:
            if self._heap:
                return np.ndarray(shape, dtype, self._heap.output(size, what))
            if size < POOLED_BYTES:
                return np.empty(shape, dtype)
            return self._pool.take(shape, dtype, size, self._limit - self._state[LIMIT] + size)

        if min(shape, default=0) < 0:
            raise ValueError
        return self.hold(size, what, allocate)


def _output_name(name: str, note: str) -> str:
    return f"output {name!r} of {note}" if note else f"output {name!r}"


def _storage_name(note: str) -> str:
    return f"the storage for {note or 'intermediate tensors'}"


def _amount(size: int) -> str:
    for unit, scale in (("TB", 10**12), ("GB", 10**9), ("MB", 10**6)):
        if size >= scale:
            return f"{size / scale:,.1f} {unit}"
    return f"{size:,} bytes"
