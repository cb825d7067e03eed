"""The mel filter bank."""

from __future__ import annotations

from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.kernels.base.dtypes import F64
from pliant.kernels.ir.expr import Expr, guard, scalar, select
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size


def _to_mel(hertz: Expr) -> Expr:
    """The mel scale, up to a constant factor, which cancels in a filter bank."""
    return (hertz / 700).apply(Op.LOG1P)


def filter_bank(g: Graph, bands: Size, n: Size, rate: Expr, lowest: Expr, highest: Expr) -> Value:
    """Triangular filters for a DFT of `n` points, as [bin, band]. Frequencies are float64 hertz."""
    low, high = _to_mel(lowest), _to_mel(highest)

    def edge(i: Size) -> Expr:
        hertz = (low + (high - low) * scalar(i, F64) / scalar(bands + 2, F64)).apply(Op.EXPM1) * 700
        return (hertz * scalar(n + 1, F64) / rate).apply(Op.FLOOR)

    edges = g.compute([bands + 2], edge)

    def weight(row: Size, band: Size) -> Expr:
        at, (left, peak, right) = scalar(row, F64), (edges[band + i] for i in range(3))
        foot = select(at < peak, left, right)
        slope = select(at.eq(peak), 1, (at - foot) / (peak - foot))
        return guard(at.eq(peak) | ((at > left) & (at < right)), slope, 0)

    return g.compute((n // 2 + 1, bands), weight)
