"""The memory of one group of state tensors. Its first axis counts the tensors."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pliant.kernels.base.errors import RunError
from pliant.vm.memory.output_pool import POOLED_BYTES
from pliant.vm.memory.raw import aligned_bytes, map_pages, prefer_small_pages
from pliant.vm.program.dtypes import Array, DType


class Buffer(ABC):
    def __init__(self, dtype: DType, shape: Sequence[int]) -> None:
        self.dtype, self.shape = dtype, tuple(shape)
        self.nbytes = math.prod(shape) * dtype.itemsize

    @abstractmethod
    def like(self, shape: Sequence[int]) -> Buffer:
        """A new one in the same place, whose content is undefined."""

    @abstractmethod
    def read(self, dims: Sequence[int]) -> Array:
        """A copy of the corner that has `dims`."""

    @abstractmethod
    def write(self, array: Array) -> None:
        """Fills all of it."""

    @abstractmethod
    def copy_from(self, source: Buffer, dims: Sequence[int], axis: int, to: int, at: int) -> None:
        """Copies a box of `dims` from `at` along `axis` to `to`. Their other axes are equal."""


class HostBuffer(Buffer):
    def __init__(self, array: Array) -> None:
        super().__init__(array.dtype, array.shape)
        self.array = array

    @staticmethod
    def empty(dtype: DType, shape: Sequence[int]) -> HostBuffer:
        size = math.prod(shape) * dtype.itemsize
        if size < POOLED_BYTES:
            return HostBuffer(aligned_bytes(size).view(dtype).reshape(shape))
        try:
            pages = map_pages(size)
        except MemoryError:
            raise RunError(f"the system refused {size:,} bytes for a state") from None
        array: Array = np.ndarray(shape, dtype, pages)
        prefer_small_pages(pages, array)  # So that the room to spare takes up no memory.
        return HostBuffer(array)

    def like(self, shape: Sequence[int]) -> Buffer:
        return HostBuffer.empty(self.dtype, shape)

    def read(self, dims: Sequence[int]) -> Array:
        return self._box(dims).copy()

    def write(self, array: Array) -> None:
        self.array[...] = array

    def copy_from(self, source: Buffer, dims: Sequence[int], axis: int, to: int, at: int) -> None:
        assert isinstance(source, HostBuffer)
        self._box(dims, axis, to)[...] = source._box(dims, axis, at)

    def _box(self, dims: Sequence[int], axis: int = 0, start: int = 0) -> Array:
        slices = [slice(size) for size in dims]
        slices[axis] = slice(start, start + dims[axis])
        return self.array[tuple(slices)]


class Held(NamedTuple):
    """The tensors fill the corner of `buffer` that has `dims`. The rest is room to grow."""

    buffer: Buffer
    dims: tuple[int, ...]
