"""Reductions and running totals."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace

from pliant.compiler.frontends.onnx.ops.activations import softplus
from pliant.compiler.frontends.onnx.ops.operands import axis_flags, checked_axis, without_axes
from pliant.compiler.frontends.onnx.ops.registry import op
from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.ir.tensors import elementwise
from pliant.kernels.base.dtypes import F64, FLOATS, I64, widened
from pliant.kernels.ir import sizes, summation
from pliant.kernels.ir.expr import Expr, const, maximum, reduce, scalar, select
from pliant.kernels.ir.loops import Store
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size, Sym


@dataclass(frozen=True)
class _Axes:
    """What a node reduces over: a flag for each dim, and the rank of the result."""

    g: Graph
    flags: list[Size]
    rank: int

    def extents(self, x: Value) -> list[Size]:
        return [sizes.choose(flag, size, 1) for flag, size in zip(self.flags, x.shape)]

    def reduce(self, kind: Op, x: Value) -> Value:
        keep = self.rank == x.rank
        if not any(isinstance(flag, Sym) for flag in self.flags):
            dims = [dim for dim, flag in enumerate(self.flags) if flag]
            return tensors.reduce_over(self.g, kind, x, dims, keep)

        def element(*i: Size) -> Expr:
            # On each dim, one of the two indices is always 0.
            return reduce(kind, self.extents(x), lambda *k: x[list(map(operator.add, i, k))])

        shape = [sizes.choose(flag, 1, size) for flag, size in zip(self.flags, x.shape)]
        kept = self.g.compute(shape, element)
        return kept if keep else self.drop(kept)

    def drop(self, kept: Value) -> Value:
        if self.rank == kept.rank:
            return kept
        return without_axes(self.g, kept, self.flags, self.rank)


_Reduction = Callable[[Graph, _Axes, Value], Value]


def _reduction(name: str) -> Callable[[_Reduction], _Reduction]:
    def register(rule: _Reduction) -> _Reduction:
        @op(name)
        def define(
            g: Graph,
            x: Value,
            axes: Value | None = None,
            *,
            keepdims: int = 1,
            noop_with_empty_axes: int = 0,
        ) -> Value:
            named = [] if axes is None else g.integers(axes)
            if not named and not noop_with_empty_axes:
                named = list(range(x.rank))
            constant = not any(isinstance(axis, Sym) for axis in named)
            flags = axis_flags(g, named, x.rank, repeats=constant or bool(keepdims))
            rank = x.rank if keepdims else flags.count(0) if constant else x.rank - len(named)
            return tensors.cast(g, rule(g, _Axes(g, flags, rank), tensors.widen(g, x)), x.dtype)

        return rule

    return register


def _real(g: Graph, x: Value) -> Value:
    return x if x.dtype in FLOATS else tensors.cast(g, x, F64)


_reduction("ReduceSum")(lambda g, axes, x: axes.reduce(Op.ADD, x))
_reduction("ReduceProd")(lambda g, axes, x: axes.reduce(Op.MUL, x))
_reduction("ReduceMax")(lambda g, axes, x: axes.reduce(Op.MAX, x))
_reduction("ReduceMin")(lambda g, axes, x: axes.reduce(Op.MIN, x))


@_reduction("ReduceL1")
def _l1(g: Graph, axes: _Axes, x: Value) -> Value:
    return axes.reduce(Op.ADD, x if x.dtype.kind == "u" else elementwise(g, abs, x))


@_reduction("ReduceSumSquare")
def _sum_square(g: Graph, axes: _Axes, x: Value) -> Value:
    return axes.reduce(Op.ADD, elementwise(g, lambda a: a * a, x))


@_reduction("ReduceL2")
def _l2(g: Graph, axes: _Axes, x: Value) -> Value:
    return elementwise(g, lambda total: total.apply(Op.SQRT), _sum_square(g, axes, _real(g, x)))


@_reduction("ReduceLogSum")
def _log_sum(g: Graph, axes: _Axes, x: Value) -> Value:
    return elementwise(g, lambda total: total.apply(Op.LOG), axes.reduce(Op.ADD, _real(g, x)))


@_reduction("ReduceMean")
def _mean(g: Graph, axes: _Axes, x: Value) -> Value:
    count = sizes.product(axes.extents(x))
    if x.dtype not in FLOATS:
        count = sizes.maximum(count, 1)
        x = tensors.cast(g, x, I64) if x.dtype.itemsize < 8 else x
    return elementwise(g, lambda total: total / scalar(count, x.dtype), axes.reduce(Op.ADD, x))


@_reduction("ReduceLogSumExp")
def _log_sum_exp(g: Graph, axes: _Axes, x: Value) -> Value:
    x = _real(g, x)
    peak = replace(axes, rank=x.rank).reduce(Op.MAX, x)
    shift = elementwise(g, lambda a: select(abs(a) < math.inf, a, 0), peak)
    powers = elementwise(g, lambda a, b: (a - b).apply(Op.EXP), x, shift)
    return elementwise(g, operator.add, _log_sum(g, axes, powers), axes.drop(shift))


def best_index(g: Graph, kind: Op, x: Value, axis: int, keep: bool, last: bool = False) -> Value:
    """Where the "max" or "min" is, in two reductions that both vectorise. A NaN wins."""
    x, size = tensors.widen(g, x), x.shape[axis]
    best = tensors.reduce_over(g, kind, x, [axis])

    def candidate(*i: Size) -> Expr:
        wins = x[i].eq(best[i])
        wins = wins | x[i].ne(x[i]) if x.dtype in FLOATS else wins
        return select(wins, scalar(i[axis]), scalar(0 if last else size - 1))

    candidates = g.compute(x.shape, candidate)
    return tensors.reduce_over(g, Op.MAX if last else Op.MIN, candidates, [axis], keep)


def _arg_op(name: str, kind: Op) -> None:
    @op(name)
    def define(
        g: Graph, x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
    ) -> Value:
        axis = tensors.normal_axis(g, axis, x.rank)
        results = sizes.product(tensors.replaced(x.shape, axis))
        g.require((x.shape[axis] > 0) | sizes.is_zero(results), f"axis {axis} is empty")
        return best_index(g, kind, x, axis, bool(keepdims), bool(select_last_index))


_arg_op("ArgMax", Op.MAX)
_arg_op("ArgMin", Op.MIN)


@op("Hardmax")
def flattened_hardmax(g: Graph, x: Value, *, axis: int = 1) -> Value:
    axis = tensors.normal_axis(g, axis, x.rank)
    rows = tensors.reshape(g, x, [*x.shape[:axis], sizes.product(x.shape[axis:])])
    return tensors.reshape(g, hardmax(g, rows), x.shape)


@op("Hardmax", since=13)
def hardmax(g: Graph, x: Value, *, axis: int = -1) -> Value:
    axis = tensors.normal_axis(g, axis, x.rank)
    winners = best_index(g, Op.MAX, x, axis, keep=True)
    return g.compute(x.shape, lambda *i: winners[i].eq(scalar(i[axis])).cast(x.dtype))


@op("CumSum")
def cum_sum(g: Graph, x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
    return _running(g, x, g.integer(axis), operator.add, 0, exclusive, reverse)


@op("CumProd")
def cum_prod(g: Graph, x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
    return _running(g, x, g.integer(axis), operator.mul, 1, exclusive, reverse)


@op("LogCumSumExp")
def log_cum_sum_exp(g: Graph, x: Value, *, axis: int = 0) -> Value:
    def log_add_exp(a: Expr, b: Expr) -> Expr:
        gap = select(a.eq(b), 0, abs(a - b))  # Two equal infinities would give NaN.
        return maximum(a, b) + softplus(-gap)

    return tensors.cast(
        g, _running(g, tensors.cast(g, x, F64), axis, log_add_exp, -math.inf), x.dtype
    )


def _running(
    g: Graph,
    x: Value,
    axis: Size,
    combine: Callable[[Expr, Expr], Expr],
    initial: float,
    exclusive: int = 0,
    reverse: int = 0,
) -> Value:
    axis = checked_axis(g, axis, x.rank)
    if isinstance(axis, Sym):
        grouped = [
            sizes.product(sizes.choose(side(dim, axis), n, 1) for dim, n in enumerate(x.shape))
            for side in (operator.lt, sizes.equal, operator.gt)
        ]
        result = _running(
            g, tensors.reshape(g, x, grouped), 1, combine, initial, exclusive, reverse
        )
        return tensors.reshape(g, result, x.shape)
    size, wide = x.shape[axis], widened(x.dtype)
    with g.routine([(x.dtype, x.shape)], tensors.replaced(x.shape, axis, 1)) as code:

        def advance(step: Size, running: Expr, shown: Callable[[Expr], Expr]) -> None:
            at = tensors.replaced(code.indices, axis, size - 1 - step if reverse else step)
            following = combine(running, x[at].cast(wide))
            result = shown(running if exclusive else following)
            code.set(code.outputs[0][at], result.cast(x.dtype))
            code.set(running, following)

        total = code.variable(const(initial, wide))
        if combine is operator.add and summation.may_drift(Op.ADD, wide, size):
            # A carry leaves total + partial as it is, so terms of one sign give monotone results.
            partial, most = code.variable(const(0, wide)), summation.TERMS_PER_CARRY
            with code.loop(sizes.ceildiv(size, most)) as block:
                with code.loop(sizes.minimum(size - block * most, most)) as step:
                    advance(block * most + step, partial, lambda recent: total + recent)
                code.emit(Store((total, partial), summation.carry(total, partial)))
        else:
            with code.loop(size) as step:
                advance(step, total, lambda whole: whole)
    return code.outputs[0]
