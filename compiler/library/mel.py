"""The mel filter bank."""

from __future__ import annotations

from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.kernels.base.dtypes import F64, I64, DType
from pliant.kernels.ir.expr import Expr, scalar, select
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size


def _to_mel(hertz: Expr) -> Expr:
    """The mel scale, up to a constant factor, which cancels in a filter bank."""
    return (hertz / 700).apply(Op.LOG1P)


def filter_bank(
    g: Graph, bands: Size, n: Size, rate: Expr, lowest: Expr, highest: Expr, dtype: DType
) -> Value:
    """Triangular filters for a DFT of `n` points, as [bin, band]. Frequencies are float64 hertz."""
    low, high = _to_mel(lowest), _to_mel(highest)

    def edge(i: Size) -> Expr:
        hertz = (low + (high - low) * scalar(i, F64) / scalar(bands + 2, F64)).apply(Op.EXPM1) * 700
        return (hertz * scalar(n + 1, F64) / rate).apply(Op.FLOOR)

    edges = g.compute([bands + 2], edge)

    shape = n // 2 + 1, bands
    with g.routine([(dtype, shape)], [bands], updates=tensors.full(g, shape, 0, dtype)) as code:
        (band,) = code.indices
        left, peak, right = (code.variable(edges[band + i]) for i in range(3))
        # Edges that fall instead of rising leave only the peak.
        first, stop = (
            code.variable(row.cast(I64).apply(Op.MAX, 0).apply(Op.MIN, scalar(shape[0]))).as_index()
            for row in (select(left < peak, left, peak), select(right > peak, right, peak) + 1)
        )
        with code.loop(stop - first) as step:
            at = scalar(first + step, F64)
            foot = select(at < peak, left, right)
            slope = select(at.eq(peak), 1, (at - foot) / (peak - foot))
            with code.when(at.eq(peak) | ((at > left) & (at < right))):
                code.set(code.outputs[0][first + step, band], slope.cast(dtype))
    return code.outputs[0]
