"""A binary heap in a routine's scratch memory, and the integer keys that it orders by."""

from __future__ import annotations

import numpy as np

from pliant.compiler.ir.builder import RoutineBuilder
from pliant.kernels.base.dtypes import F32, FLOATS, I32, I64, DType, widened
from pliant.kernels.ir.expr import Expr, minimum, scalar, select
from pliant.kernels.ir.loops import Store
from pliant.kernels.ir.sizes import Size


def key_type(dtype: DType) -> DType:
    return (I32 if widened(dtype) == F32 else I64) if dtype in FLOATS else dtype


def sort_key(element: Expr) -> Expr:
    """An integer that sorts as the element does, with both zeros equal and NaN above all."""
    if element.dtype not in FLOATS:
        return element
    number, dtype = element.cast(widened(element.dtype)), key_type(element.dtype)
    magnitude = abs(number).bitcast(dtype)
    return select(number.ne(number), np.iinfo(dtype).max, select(number < 0, -magnitude, magnitude))


class Heap:
    """Pairs of key and index. The best has the largest key, and of those the smallest index.

    The root is the best pair if `best_first`, and otherwise the worst.
    """

    def __init__(
        self, code: RoutineBuilder, dtype: DType, capacity: Size, best_first: bool
    ) -> None:
        self.code = code
        self.best_first = best_first
        self.keys = code.scratch(dtype, [capacity])
        self.indices = code.scratch(I64, [capacity])
        self.size = code.variable(0)

    def pair(self, place: Expr) -> tuple[Expr, Expr]:
        return self.keys[place.as_index()], self.indices[place.as_index()]

    def append(self, key: Expr, index: Size) -> None:
        """Add a pair at the end. Call `heapify` after the last one."""
        self.code.emit(Store(self.pair(self.size), (key, scalar(index))))
        self.code.set(self.size, self.size + 1)

    def heapify(self) -> None:
        parent = self.code.variable(self.size >> 1)
        with self.code.while_(parent > 0):
            self.code.set(parent, parent - 1)
            self._sift_down(parent, self.pair(parent))

    def replace_root(self, key: Expr, index: Size) -> None:
        self._sift_down(scalar(0), (key, scalar(index)))

    def pop(self) -> Size:
        """Remove the root, and give its index."""
        index = self.code.variable(self.indices[0])
        self.code.set(self.size, self.size - 1)
        self._sift_down(scalar(0), self.pair(self.size))
        return index.as_index()

    def _above(self, a: tuple[Expr, ...], b: tuple[Expr, ...]) -> Expr:
        better, worse = (a, b) if self.best_first else (b, a)
        return (better[0] > worse[0]) | (better[0].eq(worse[0]) & (better[1] < worse[1]))

    def _sift_down(self, start: Expr, pair: tuple[Expr, Expr]) -> None:
        """Put `pair` where it belongs, at or below the empty node `start`."""
        code = self.code
        held = tuple(map(code.variable, pair))
        hole, child = code.variable(start), code.variable(start * 2 + 1)
        with code.while_(child < self.size):
            sibling = minimum(child + 1, self.size - 1)
            code.set(
                child, select(self._above(self.pair(sibling), self.pair(child)), sibling, child)
            )
            with code.when(self._above(self.pair(child), held)):
                code.emit(Store(self.pair(hole), self.pair(child)))
                code.set(hole, child)
                code.set(child, child * 2 + 1)
            with code.otherwise():
                code.set(child, self.size)
        code.emit(Store(self.pair(hole), held))
