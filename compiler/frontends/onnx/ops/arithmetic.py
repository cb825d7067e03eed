"""Elementwise arithmetic."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable

import numpy as np

from pliant.compiler.frontends.onnx.ops.operands import one_of, only_element
from pliant.compiler.frontends.onnx.ops.registry import op
from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.ir.tensors import elementwise
from pliant.kernels.base.dtypes import F32, F64, FLOATS, I64, INTEGERS, is_signed, widened
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, const, fail, guard, maximum, minimum, select
from pliant.kernels.ir.operators import Op

_DIVISION_BY_ZERO = "an integer is divided by zero"
_MAX_PRODUCT_EXPONENT = 4  # Each product adds half an ulp.


def pointwise(name: str, function: Callable[..., Expr]) -> None:
    """Define an op that has no attributes by what it does to one element of each operand."""

    @op(name)
    def define(g: Graph, *operands: Value) -> Value:
        return elementwise(g, function, *operands)


def _variadic(g: Graph, combine: Callable[..., Expr], operands: tuple[Value, ...]) -> Value:
    """A chain of binary nodes, so that fusion may cut it anywhere. The result is still widened."""
    wide = (tensors.widen(g, x) for x in operands)
    return functools.reduce(lambda a, b: elementwise(g, combine, a, b), wide)


def _sign(x: Expr) -> Expr:
    return select(x > 0, 1, select(x < 0, const(-1, x.dtype), x))


def _real(function: Op, x: Expr) -> Expr:
    """Old opsets allow integers in a few functions of real numbers."""
    return x.apply(function) if x.dtype in FLOATS else x.cast(F64).apply(function).cast(x.dtype)


def _rounded(direction: Op, x: Expr) -> Expr:
    return x.apply(direction) if x.dtype in FLOATS else x


for _name in (
    *("Sqrt", "Exp", "Expm1", "Log", "Log1p", "Erf"),
    *("Sin", "Cos", "Tan", "Asin", "Acos", "Atan"),
    *("Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh"),
):
    pointwise(_name, functools.partial(_real, Op(_name.lower())))
for _name, _direction in ("Floor", Op.FLOOR), ("Ceil", Op.CEIL), ("Round", Op.RINT):
    pointwise(_name, functools.partial(_rounded, _direction))
pointwise("Add", operator.add)
pointwise("Sub", operator.sub)
pointwise("Mul", operator.mul)
pointwise("Neg", operator.neg)
pointwise("Abs", lambda x: x if x.dtype.kind == "u" else abs(x))
pointwise("Sign", _sign)
pointwise("Reciprocal", lambda x: 1 / x)


@op("Sum")
def sum_(g: Graph, *operands: Value) -> Value:
    return tensors.cast(g, _variadic(g, operator.add, operands), operands[0].dtype)


@op("Mean")
def mean(g: Graph, *operands: Value) -> Value:
    total = _variadic(g, operator.add, operands)
    return tensors.cast(g, elementwise(g, lambda x: x / len(operands), total), operands[0].dtype)


@op("Max")
def max_(g: Graph, *operands: Value) -> Value:
    return tensors.cast(g, _variadic(g, maximum, operands), operands[0].dtype)


@op("Min")
def min_(g: Graph, *operands: Value) -> Value:
    return tensors.cast(g, _variadic(g, minimum, operands), operands[0].dtype)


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
    if a.dtype in FLOATS:
        return elementwise(g, operator.truediv, a, b)
    b = g.unwrapped(b)
    if (positive := _positive_divisor(g, b)) is None:
        return elementwise(g, lambda x, y: _checked(g, y, x / _harmless(y), -x), a, b)
    a = g.unwrapped(a) if b.elements else a
    if a.elements and b.elements and a.size == b.size == 1 and sizes.bounds(a.elements[0])[0] >= 0:
        quotient = a.elements[0] // b.elements[0]  # As sizes, so that (n * m) / m is n again.
        return g.from_sizes([quotient], (1,) * max(a.rank, b.rank), a.dtype)
    return elementwise(g, operator.truediv, a, positive)


@op("Mod")
def mod(g: Graph, a: Value, b: Value, *, fmod: int = 0) -> Value:
    one_of(g, "fmod", fmod, 0, 1)
    if a.dtype in FLOATS:
        return elementwise(g, operator.mod if fmod else _floored_float_remainder, a, b)
    truncates = fmod or not is_signed(a.dtype)
    if (positive := _positive_divisor(g, g.unwrapped(b))) is not None:
        return elementwise(
            g, lambda x, y: x % y if truncates else select(x % y < 0, x % y + y, x % y), a, positive
        )

    def remainder(x: Expr, y: Expr) -> Expr:
        rest = x % _harmless(y)
        return _checked(g, y, rest if truncates else _with_divisor_sign(rest, y), rest)

    return elementwise(g, remainder, a, b)


def _positive_divisor(g: Graph, divisor: Value) -> Value | None:
    """The divisor, if it needs no check in a kernel. Shape arithmetic then stays symbolic."""
    if (data := g.data(divisor)) is not None:
        return divisor if (data > 0).all() else None
    if not divisor.elements or not all(map(sizes.proves_non_negative, divisor.elements)):
        return None
    for size in divisor.elements:
        g.require(size > 0, _DIVISION_BY_ZERO)
    return elementwise(g, lambda y: maximum(y, 1), divisor)


def _harmless(divisor: Expr) -> Expr:
    """1 in place of the divisors on which the machine may trap."""
    traps = divisor.eq(0) | divisor.eq(-1) if is_signed(divisor.dtype) else divisor.eq(0)
    return select(traps, 1, divisor)


def _checked(g: Graph, divisor: Expr, result: Expr, by_minus_one: Expr) -> Expr:
    if is_signed(divisor.dtype):
        result = select(divisor.eq(-1), by_minus_one, result)
    return guard(divisor.ne(0), result, fail(result.dtype, g.message(_DIVISION_BY_ZERO)))


def _with_divisor_sign(remainder: Expr, divisor: Expr) -> Expr:
    opposed = remainder.ne(0) & ((remainder < 0) ^ (divisor < 0))
    return select(opposed, remainder + divisor, remainder)


def _floored_float_remainder(x: Expr, y: Expr) -> Expr:
    signed_zero = select(y < 0, -0.0, const(0, y.dtype))
    return select((x % y).eq(0), signed_zero, _with_divisor_sign(x % y, y))


@op("Pow")
def pow_(g: Graph, base: Value, exponent: Value) -> Value:
    wide = widened(base.dtype)
    known = (
        float(exponent.data.flat[0]) if exponent.data is not None and exponent.size == 1 else None
    )

    def power(x: Expr, y: Expr) -> Expr:
        if known is not None and (simple := _simple_power(x, known)) is not None:
            return simple
        if x.dtype in INTEGERS and y.dtype in INTEGERS:
            return _integer_power(x, y)
        common = wide if wide == y.dtype else F64
        return x.cast(common).apply(Op.POW, y.cast(common)).cast(wide)

    result = elementwise(g, power, tensors.widen(g, base), tensors.widen(g, exponent))
    return tensors.cast(g, result, base.dtype)


def _simple_power(x: Expr, exponent: float) -> Expr | None:
    if exponent in range(_MAX_PRODUCT_EXPONENT + 1):
        return (
            functools.reduce(operator.mul, [x] * int(exponent)) if exponent else const(1, x.dtype)
        )
    if x.dtype not in FLOATS:
        return None
    root = select(x.eq(-math.inf), math.inf, abs(x.apply(Op.SQRT)))
    return {0.5: root, -0.5: 1 / root, -1: 1 / x}.get(exponent)


def _integer_power(x: Expr, exponent: Expr) -> Expr:
    """By squaring. From 64 up, only -1, 0 and 1 do not overflow, and they need only the parity."""
    small = (exponent >= 0) & (exponent < 64)
    bits = select(small, exponent, (exponent & 1) | 62).cast(I64)
    result, square = const(1, x.dtype), x
    for bit in range(6):
        result = select((bits & (1 << bit)).ne(0), square * result, result)
        square *= square
    return select((exponent < 0) & abs(x).ne(1), 0, result)
