"""Scans: running sums and products along an axis, which may be negative or symbolic.

An `exclusive` scan leaves each element out of its own result.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.library.activations import softplus
from pliant.compiler.library.axes import checked_axis
from pliant.kernels.base.dtypes import F64, widened
from pliant.kernels.ir import sizes, summation
from pliant.kernels.ir.expr import Expr, Tensor, maximum, select
from pliant.kernels.ir.loops import Store
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size, Sym

_STRIP = 1024


def cumulative_sum(g: Graph, x: Value, axis: Size, exclusive: bool, reverse: bool) -> Value:
    return _scan(g, x, axis, operator.add, 0, exclusive, reverse)


def cumulative_product(g: Graph, x: Value, axis: Size, exclusive: bool, reverse: bool) -> Value:
    return _scan(g, x, axis, operator.mul, 1, exclusive, reverse)


def cumulative_log_sum_exp(g: Graph, x: Value, axis: Size) -> Value:
    def log_add_exp(a: Expr, b: Expr) -> Expr:
        gap = select(a.eq(b), 0, abs(a - b))  # Two equal infinities would give NaN.
        return maximum(a, b) + softplus(-gap)

    return tensors.cast(g, _scan(g, tensors.cast(g, x, F64), axis, log_add_exp, -math.inf), x.dtype)


def _scan(
    g: Graph,
    x: Value,
    axis: Size,
    combine: Callable[[Expr, Expr], Expr],
    initial: float,
    exclusive: bool = False,
    reverse: bool = False,
) -> Value:
    axis = checked_axis(g, axis, x.rank)
    if isinstance(axis, Sym):  # View x as [before the axis, along it, after it].
        grouped = [
            sizes.product(sizes.choose(side(dim, axis), n, 1) for dim, n in enumerate(x.shape))
            for side in (operator.lt, sizes.equal, operator.gt)
        ]
        result = _scan(g, tensors.reshape(g, x, grouped), 1, combine, initial, exclusive, reverse)
        return tensors.reshape(g, result, x.shape)
    size, wide, last = x.shape[axis], widened(x.dtype), x.rank - 1
    # Down an outer axis, a strip of the last one moves together, so that memory is read in order.
    is_outer = axis != last and x.shape[last] != 1
    strip = sizes.minimum(x.shape[last], _STRIP) if is_outer else 1
    over = (*x.shape[:last], sizes.ceildiv(x.shape[last], _STRIP))
    with g.routine([(x.dtype, x.shape)], tensors.replaced(over, axis, 1)) as code:
        first = code.indices[last] * _STRIP
        lanes = sizes.minimum(x.shape[last] - first, _STRIP) if is_outer else 1

        def started(number: float) -> Tensor:
            running = code.scratch(wide, [strip]) if is_outer else code.array(wide, [1])
            with code.loop(lanes) as lane:
                code.set(running[lane], number)
            return running

        def advance(step: Size, running: Tensor, earlier: Tensor | None = None) -> None:
            with code.loop(lanes) as lane:
                place = (*code.indices[:last], first + lane)
                at = tensors.replaced(place, axis, size - 1 - step if reverse else step)
                following = combine(running[lane], x[at].cast(wide))
                result = running[lane] if exclusive else following
                result = result if earlier is None else earlier[lane] + result
                code.emit(
                    Store((code.outputs[0][at], running[lane]), (result.cast(x.dtype), following))
                )

        total = started(initial)
        if combine is operator.add and summation.may_drift(Op.ADD, wide, size):
            # Compensated summation. A carry does not change total + partial, so terms of one sign
            # still give monotone results.
            partial, most = started(0), summation.TERMS_PER_CARRY
            with code.loop(sizes.ceildiv(size, most)) as block:
                with code.loop(sizes.minimum(size - block * most, most)) as step:
                    advance(block * most + step, partial, total)
                with code.loop(lanes) as lane:
                    sums = total[lane], partial[lane]
                    code.emit(Store(sums, summation.carry(*sums)))
        else:
            with code.loop(size) as step:
                advance(step, total)
    return code.outputs[0]
