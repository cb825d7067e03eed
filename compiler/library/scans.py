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
from pliant.kernels.ir.expr import Expr, const, maximum, select
from pliant.kernels.ir.loops import Store
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size, Sym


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
    size, wide = x.shape[axis], widened(x.dtype)
    with g.routine([(x.dtype, x.shape)], tensors.replaced(x.shape, axis, 1)) as code:

        def advance(step: Size, running: Expr, result_of: Callable[[Expr], Expr]) -> None:
            at = tensors.replaced(code.indices, axis, size - 1 - step if reverse else step)
            following = combine(running, x[at].cast(wide))
            result = result_of(running if exclusive else following)
            code.set(code.outputs[0][at], result.cast(x.dtype))
            code.set(running, following)

        total = code.variable(const(initial, wide))
        if combine is operator.add and summation.may_drift(Op.ADD, wide, size):
            # Compensated summation. A carry does not change total + partial, so terms of one sign
            # still give monotone results.
            partial, most = code.variable(const(0, wide)), summation.TERMS_PER_CARRY
            with code.loop(sizes.ceildiv(size, most)) as block:
                with code.loop(sizes.minimum(size - block * most, most)) as step:
                    advance(block * most + step, partial, lambda recent: total + recent)
                code.emit(Store((total, partial), summation.carry(total, partial)))
        else:
            with code.loop(size) as step:
                advance(step, total, lambda whole: whole)
    return code.outputs[0]
