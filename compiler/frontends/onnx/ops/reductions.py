"""Reductions and running totals."""

from __future__ import annotations

from collections.abc import Callable

from pliant.compiler.frontends.onnx.ops.registry import op
from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.library import reductions, scans
from pliant.kernels.ir import sizes
from pliant.kernels.ir.operators import Op


def _reduction(name: str, rule: Callable[[Graph, reductions.ReducedAxes, Value], Value]) -> None:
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
        reduced = reductions.reduced_axes(g, named, x.rank, bool(keepdims))
        return tensors.cast(g, rule(g, reduced, tensors.widen(g, x)), x.dtype)


_reduction("ReduceSum", lambda g, axes, x: axes.reduce(Op.ADD, x))
_reduction("ReduceProd", lambda g, axes, x: axes.reduce(Op.MUL, x))
_reduction("ReduceMax", lambda g, axes, x: axes.reduce(Op.MAX, x))
_reduction("ReduceMin", lambda g, axes, x: axes.reduce(Op.MIN, x))
_reduction("ReduceMean", reductions.mean)
_reduction("ReduceL1", reductions.l1_norm)
_reduction("ReduceL2", reductions.l2_norm)
_reduction("ReduceSumSquare", reductions.sum_of_squares)
_reduction("ReduceLogSum", reductions.log_sum)
_reduction("ReduceLogSumExp", reductions.log_sum_exp)


def _arg_op(name: str, kind: Op) -> None:
    @op(name)
    def define(
        g: Graph, x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
    ) -> Value:
        axis = tensors.normal_axis(g, axis, x.rank)
        results = sizes.product(tensors.replaced(x.shape, axis))
        g.require((x.shape[axis] > 0) | sizes.is_zero(results), f"axis {axis} is empty")
        return reductions.arg_extremum(g, kind, x, axis, bool(keepdims), bool(select_last_index))


_arg_op("ArgMax", Op.MAX)
_arg_op("ArgMin", Op.MIN)


@op("CumSum")
def cum_sum(g: Graph, x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
    return scans.cumulative_sum(g, x, g.integer(axis), bool(exclusive), bool(reverse))


@op("CumProd")
def cum_prod(g: Graph, x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
    return scans.cumulative_product(g, x, g.integer(axis), bool(exclusive), bool(reverse))


@op("LogCumSumExp")
def log_cum_sum_exp(g: Graph, x: Value, *, axis: int = 0) -> Value:
    return scans.cumulative_log_sum_exp(g, x, axis)
