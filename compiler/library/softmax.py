"""Softmax, its logarithm, and hardmax."""

from __future__ import annotations

import operator
from collections.abc import Sequence

from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.ir.tensors import elementwise
from pliant.compiler.library.reductions import arg_extremum, reduce_over
from pliant.kernels.ir.expr import scalar, select
from pliant.kernels.ir.maths import exp_flush
from pliant.kernels.ir.operators import Op


def softmax(g: Graph, x: Value, axes: Sequence[int]) -> Value:
    wide = tensors.widen(g, x)
    peak = reduce_over(g, Op.MAX, wide, axes)
    powers = elementwise(g, lambda a, b: exp_flush(a - b), wide, peak)
    # The sum is at least 1, so its reciprocal is safe, and multiplying is far cheaper.
    scale = elementwise(g, lambda total: 1 / total, reduce_over(g, Op.ADD, powers, axes))
    return tensors.cast(g, elementwise(g, lambda a, b: a * b, powers, scale), x.dtype)


def log_softmax(g: Graph, x: Value, axes: Sequence[int]) -> Value:
    wide = tensors.widen(g, x)
    shifted = elementwise(g, operator.sub, wide, reduce_over(g, Op.MAX, wide, axes))
    # Each maximum adds exp(0) = 1 to the sum, and small terms would round away beside that. So the
    # maxima are counted apart from the rest, and log1p takes the sum less 1.
    peaks, rest = (
        reduce_over(g, Op.ADD, elementwise(g, part, shifted), axes)
        for part in (lambda v: v.eq(0).cast(v.dtype), lambda v: select(v.eq(0), 0, v.apply(Op.EXP)))
    )
    logarithm = elementwise(g, lambda count, r: (count - 1 + r).apply(Op.LOG1P), peaks, rest)
    return tensors.cast(g, elementwise(g, operator.sub, shifted, logarithm), x.dtype)


def hardmax(g: Graph, x: Value, axis: int) -> Value:
    """1 at the first maximum along `axis`, and 0 elsewhere."""
    winners = arg_extremum(g, Op.MAX, x, axis, keep=True)
    return g.compute(x.shape, lambda *i: winners[i].eq(scalar(i[axis])).cast(x.dtype))
