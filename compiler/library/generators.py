"""Tensors that are made from a few numbers: ranges and one-hot encodings."""

from __future__ import annotations

from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.kernels.base.dtypes import F64, I64, DType
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, maximum, scalar, select
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size


def integer_range(g: Graph, first: Size, end: Size, step: Size, dtype: DType) -> Value:
    """Python's `range`. Its length is a formula in the operands, so it needs no kernel."""
    g.require(sizes.is_zero(sizes.is_zero(step)), "delta must not be 0")
    span = sizes.choose(step >= 0, end - first, first - end)
    count = sizes.maximum(sizes.ceildiv(span, sizes.maximum(step, -step)), 0)
    return g.compute([count], lambda i: scalar(first + i * step, dtype))


def float_range(g: Graph, first: Expr, end: Expr, step: Expr, dtype: DType) -> Value:
    """The elements are computed in the operands' type, and then converted to `dtype`."""
    steps = ((end - first).cast(F64) / step.cast(F64)).apply(Op.CEIL)
    length = g.compute((), lambda: select(abs(steps) < 2.0**62, maximum(steps, 0), -1).cast(I64))
    count = g.dim(g.integer(length), "the range never ends: delta is 0, or a bound is not finite")
    return g.compute([count], lambda i: (first + scalar(i, first.dtype) * step).cast(dtype))


def one_hot(g: Graph, indices: Value, classes: Size, axis: int, off: Expr, on: Expr) -> Value:
    """`axis` is the result's new axis. An index outside [-classes, classes) turns nothing on."""

    def element(*i: Size) -> Expr:
        index = indices[tensors.replaced(i, axis)].cast(I64)
        hot = index.eq(scalar(i[axis])) | index.eq(scalar(i[axis] - classes))
        return select(hot, on, off)

    return g.compute((*indices.shape[:axis], classes, *indices.shape[axis:]), element)
