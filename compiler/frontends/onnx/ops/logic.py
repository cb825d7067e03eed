"""Comparisons, and operations on bools and bits."""

from __future__ import annotations

import math
import operator

from pliant.compiler.frontends.onnx.ops.attributes import look_up
from pliant.compiler.frontends.onnx.ops.pointwise import pointwise
from pliant.compiler.frontends.onnx.ops.registry import op
from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.library import arithmetic
from pliant.kernels.base.dtypes import BOOL
from pliant.kernels.ir.expr import Expr, const, select
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size

pointwise("Equal", Expr.eq)
pointwise("Less", operator.lt)
pointwise("LessOrEqual", operator.le)
pointwise("Greater", operator.gt)
pointwise("GreaterOrEqual", operator.ge)
pointwise("IsNaN", lambda x: x.ne(x))
pointwise("And", operator.and_)
pointwise("Or", operator.or_)
pointwise("Xor", operator.xor)
pointwise("Not", operator.invert)
pointwise("BitwiseAnd", operator.and_)
pointwise("BitwiseOr", operator.or_)
pointwise("BitwiseXor", operator.xor)
pointwise("BitwiseNot", operator.invert)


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
    kind = look_up(g, "direction", direction, {"LEFT": Op.SHL, "RIGHT": Op.SHR})
    return tensors.elementwise(g, lambda a, amount: arithmetic.shift(a, amount, kind), x, amounts)
