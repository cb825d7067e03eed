"""Comparisons, and operations on bools and bits."""

from __future__ import annotations

import math
import operator

from pliant.compiler.frontends.onnx.ops.arithmetic import pointwise
from pliant.compiler.frontends.onnx.ops.operands import one_of
from pliant.compiler.frontends.onnx.ops.registry import op
from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.kernels.base.dtypes import BOOL, bits_type, is_signed
from pliant.kernels.ir.expr import Expr, const, select
from pliant.kernels.ir.sizes import Size

pointwise("Equal", Expr.eq)
pointwise("Less", operator.lt)
pointwise("LessOrEqual", operator.le)
pointwise("Greater", operator.gt)
pointwise("GreaterOrEqual", operator.ge)
pointwise("IsNaN", lambda x: x.ne(x))
for _prefix in "", "Bitwise":
    pointwise(f"{_prefix}And", operator.and_)
    pointwise(f"{_prefix}Or", operator.or_)
    pointwise(f"{_prefix}Xor", operator.xor)
    pointwise(f"{_prefix}Not", operator.invert)


@op("IsInf")
def is_inf(g: Graph, x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    def test(a: Expr) -> Expr:
        if detect_negative:
            return (abs(a) if detect_positive else -a).eq(math.inf)
        return a.eq(math.inf) if detect_positive else const(False, BOOL)

    return tensors.elementwise(g, test, x)


@op("Where")
def where(g: Graph, condition: Value, then: Value, otherwise: Value) -> Value:
    operands = condition, then, otherwise
    shape = tensors.broadcast_shape(g, *(x.shape for x in operands))

    def element(*i: Size) -> Expr:
        return select(*(tensors.broadcast_element(x, shape, i) for x in operands))

    return g.compute(shape, element)


@op("BitShift")
def bit_shift(g: Graph, x: Value, amounts: Value, *, direction: str) -> Value:
    one_of(g, "direction", direction, "LEFT", "RIGHT")

    def shifted(a: Expr, amount: Expr) -> Expr:
        width = 8 * a.dtype.itemsize
        fits = amount.bitcast(bits_type(a.dtype)) < width
        by = select(fits, amount, width - 1)
        if direction == "RIGHT" and is_signed(a.dtype):
            return a >> by
        return select(fits, a << by if direction == "LEFT" else a >> by, 0)

    return tensors.elementwise(g, shifted, x, amounts)
