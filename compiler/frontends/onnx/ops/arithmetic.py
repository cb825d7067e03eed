"""Elementwise arithmetic."""

from __future__ import annotations

import operator
from functools import partial

import numpy as np

from pliant.compiler.frontends.onnx.ops.attributes import one_of
from pliant.compiler.frontends.onnx.ops.pointwise import pointwise
from pliant.compiler.frontends.onnx.ops.registry import op
from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.ir.tensors import elementwise
from pliant.compiler.library.arithmetic import (
    combine_all,
    divide,
    modulo,
    power,
    real_function,
    round_to_whole,
    sign,
)
from pliant.compiler.library.checks import only_element
from pliant.kernels.base.dtypes import F32
from pliant.kernels.ir.expr import Expr, maximum, minimum
from pliant.kernels.ir.operators import Op

pointwise("Add", operator.add)
pointwise("Sub", operator.sub)
pointwise("Mul", operator.mul)
pointwise("Neg", operator.neg)
pointwise("Abs", lambda x: x if x.dtype.kind == "u" else abs(x))
pointwise("Sign", sign)
pointwise("Reciprocal", lambda x: 1 / x)
pointwise("Floor", partial(round_to_whole, Op.FLOOR))
pointwise("Ceil", partial(round_to_whole, Op.CEIL))
pointwise("Round", partial(round_to_whole, Op.RINT))
# Old opsets allow integers in a few of these.
pointwise("Sqrt", partial(real_function, Op.SQRT))
pointwise("Exp", partial(real_function, Op.EXP))
pointwise("Expm1", partial(real_function, Op.EXPM1))
pointwise("Log", partial(real_function, Op.LOG))
pointwise("Log1p", partial(real_function, Op.LOG1P))
pointwise("Erf", partial(real_function, Op.ERF))
pointwise("Sin", partial(real_function, Op.SIN))
pointwise("Cos", partial(real_function, Op.COS))
pointwise("Tan", partial(real_function, Op.TAN))
pointwise("Asin", partial(real_function, Op.ASIN))
pointwise("Acos", partial(real_function, Op.ACOS))
pointwise("Atan", partial(real_function, Op.ATAN))
pointwise("Sinh", partial(real_function, Op.SINH))
pointwise("Cosh", partial(real_function, Op.COSH))
pointwise("Tanh", partial(real_function, Op.TANH))
pointwise("Asinh", partial(real_function, Op.ASINH))
pointwise("Acosh", partial(real_function, Op.ACOSH))
pointwise("Atanh", partial(real_function, Op.ATANH))


@op("Sum")
def sum_(g: Graph, *operands: Value) -> Value:
    return tensors.cast(g, combine_all(g, operator.add, operands), operands[0].dtype)


@op("Mean")
def mean(g: Graph, *operands: Value) -> Value:
    total = combine_all(g, operator.add, operands)
    return tensors.cast(g, elementwise(g, lambda x: x / len(operands), total), operands[0].dtype)


@op("Max")
def max_(g: Graph, *operands: Value) -> Value:
    return tensors.cast(g, combine_all(g, maximum, operands), operands[0].dtype)


@op("Min")
def min_(g: Graph, *operands: Value) -> Value:
    return tensors.cast(g, combine_all(g, minimum, operands), operands[0].dtype)


@op("Clip")
def clip_by_attributes(
    g: Graph,
    x: Value,
    *,
    min: float = float(np.finfo(F32).min),
    max: float = float(np.finfo(F32).max),
) -> Value:
    return elementwise(g, lambda a: minimum(maximum(a, min), max), x)


@op("Clip", since=11)
def clip(g: Graph, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    def clipped(a: Expr) -> Expr:
        if low is not None:
            a = maximum(a, only_element(g, low, "min").cast(a.dtype))
        return a if high is None else minimum(a, only_element(g, high, "max").cast(a.dtype))

    return elementwise(g, clipped, x)


@op("Div")
def div(g: Graph, a: Value, b: Value) -> Value:
    return divide(g, a, b)


@op("Mod")
def mod(g: Graph, a: Value, b: Value, *, fmod: int = 0) -> Value:
    one_of(g, "fmod", fmod, 0, 1)
    return modulo(g, a, b, truncates=bool(fmod))


@op("Pow")
def pow_(g: Graph, base: Value, exponent: Value) -> Value:
    return power(g, base, exponent)
