"""Reductions over axes."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace

from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.ir.tensors import elementwise
from pliant.compiler.library.axes import axis_flags, without_axes
from pliant.kernels.base.dtypes import F64, FLOATS, I64
from pliant.kernels.ir import sizes
from pliant.kernels.ir.estimates import estimate
from pliant.kernels.ir.expr import Expr, reduce, scalar, select
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size, Sym

# Above this many elements, a reduction over all axes is split in two so that threads can share it.
_LONGEST_SERIAL_REDUCTION = 1 << 16


def reduce_over(g: Graph, kind: Op, x: Value, axes: Sequence[int], keep: bool = True) -> Value:
    """Combine a tensor that is not narrow over `axes`, which must be in [0, rank)."""
    dims = sorted(set(axes))
    if 1 < len(dims) == x.rank and estimate(x.size) > _LONGEST_SERIAL_REDUCTION:
        x = reduce_over(g, kind, x, dims[-1:])  # Rows first, which threads can share.
    kept = [dim for dim in range(x.rank) if keep or dim not in dims]

    def element(*outer: Size) -> Expr:
        def at(*inner: Size) -> Expr:
            index = dict(zip(kept, outer)) | dict(zip(dims, inner))
            return x[[index[dim] for dim in range(x.rank)]]

        return reduce(kind, [x.shape[dim] for dim in dims], at)

    return g.compute([1 if dim in dims else x.shape[dim] for dim in kept], element)


def mean_over(g: Graph, x: Value, axes: Sequence[int]) -> Value:
    count = scalar(sizes.product(x.shape[axis] for axis in axes), x.dtype)
    return elementwise(g, lambda total: total / count, reduce_over(g, Op.ADD, x, axes))


@dataclass(frozen=True)
class ReducedAxes:
    """The axes to reduce over, which may be known only at run time.

    `flags` says for each dim whether it is among them, and `rank` is the rank of the result.
    """

    g: Graph
    flags: list[Size]
    rank: int

    def extents(self, x: Value) -> list[Size]:
        return [sizes.choose(flag, size, 1) for flag, size in zip(self.flags, x.shape)]

    def reduce(self, kind: Op, x: Value) -> Value:
        keep = self.rank == x.rank
        if not any(isinstance(flag, Sym) for flag in self.flags):
            dims = [dim for dim, flag in enumerate(self.flags) if flag]
            return reduce_over(self.g, kind, x, dims, keep)

        def element(*i: Size) -> Expr:
            # A dim is either kept or reduced, so one of its two indices is always 0.
            return reduce(kind, self.extents(x), lambda *k: x[list(map(operator.add, i, k))])

        shape = [sizes.choose(flag, 1, size) for flag, size in zip(self.flags, x.shape)]
        kept = self.g.compute(shape, element)
        return kept if keep else self.drop(kept)

    def drop(self, kept: Value) -> Value:
        """Remove the reduced axes, which have size 1 in `kept`, unless the result keeps them."""
        if self.rank == kept.rank:
            return kept
        return without_axes(self.g, kept, self.flags, self.rank)


def reduced_axes(g: Graph, axes: Sequence[Size], rank: int, keep: bool) -> ReducedAxes:
    """`axes` may count from the end. With `keep` they stay in the result, with size 1."""
    is_static = not any(isinstance(axis, Sym) for axis in axes)
    flags = axis_flags(g, axes, rank, repeats=is_static or keep)
    if keep:
        return ReducedAxes(g, flags, rank)
    return ReducedAxes(g, flags, flags.count(0) if is_static else rank - len(axes))


def l1_norm(g: Graph, axes: ReducedAxes, x: Value) -> Value:
    return axes.reduce(Op.ADD, x if x.dtype.kind == "u" else elementwise(g, abs, x))


def sum_of_squares(g: Graph, axes: ReducedAxes, x: Value) -> Value:
    return axes.reduce(Op.ADD, elementwise(g, lambda a: a * a, x))


def l2_norm(g: Graph, axes: ReducedAxes, x: Value) -> Value:
    return elementwise(
        g, lambda total: total.apply(Op.SQRT), sum_of_squares(g, axes, _as_float(g, x))
    )


def log_sum(g: Graph, axes: ReducedAxes, x: Value) -> Value:
    return elementwise(g, lambda total: total.apply(Op.LOG), axes.reduce(Op.ADD, _as_float(g, x)))


def mean(g: Graph, axes: ReducedAxes, x: Value) -> Value:
    count = sizes.product(axes.extents(x))
    if x.dtype not in FLOATS:
        count = sizes.maximum(count, 1)
        x = tensors.cast(g, x, I64) if x.dtype.itemsize < 8 else x
    return elementwise(g, lambda total: total / scalar(count, x.dtype), axes.reduce(Op.ADD, x))


def log_sum_exp(g: Graph, axes: ReducedAxes, x: Value) -> Value:
    x = _as_float(g, x)
    peak = replace(axes, rank=x.rank).reduce(Op.MAX, x)
    shift = elementwise(g, lambda a: select(abs(a) < math.inf, a, 0), peak)
    powers = elementwise(g, lambda a, b: (a - b).apply(Op.EXP), x, shift)
    return elementwise(g, operator.add, log_sum(g, axes, powers), axes.drop(shift))


def arg_extremum(g: Graph, kind: Op, x: Value, axis: int, keep: bool, last: bool = False) -> Value:
    """Argmax or argmin, for the `kind` MAX or MIN, as two reductions that both vectorise.

    A NaN counts as the extremum. Among equal elements the first is taken, or else the `last`.
    """
    x, size = tensors.widen(g, x), x.shape[axis]
    best = reduce_over(g, kind, x, [axis])

    def candidate(*i: Size) -> Expr:
        wins = x[i].eq(best[i])
        wins = wins | x[i].ne(x[i]) if x.dtype in FLOATS else wins
        return select(wins, scalar(i[axis]), scalar(0 if last else size - 1))

    candidates = g.compute(x.shape, candidate)
    return reduce_over(g, Op.MAX if last else Op.MIN, candidates, [axis], keep)


def _as_float(g: Graph, x: Value) -> Value:
    return x if x.dtype in FLOATS else tensors.cast(g, x, F64)
