"""Elementwise arithmetic that takes more than one operator of the expression IR."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence

from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.ir.tensors import elementwise
from pliant.kernels.base.dtypes import F64, FLOATS, I64, INTEGERS, bits_type, is_signed, widened
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, const, fail, guard, maximum, select
from pliant.kernels.ir.operators import Op

_DIVISION_BY_ZERO = "an integer is divided by zero"
_MAX_PRODUCT_EXPONENT = 4  # Each product adds half an ulp.


def combine_all(g: Graph, combine: Callable[..., Expr], operands: Sequence[Value]) -> Value:
    """Combine the operands in a chain of binary nodes, which fusion may cut anywhere.

    The result has the widened type.
    """
    wide = (tensors.widen(g, x) for x in operands)
    return functools.reduce(lambda a, b: elementwise(g, combine, a, b), wide)


def sign(x: Expr) -> Expr:
    return select(x > 0, 1, select(x < 0, const(-1, x.dtype), x))


def real_function(function: Op, x: Expr) -> Expr:
    """Apply a function of real numbers. An integer goes through float64, and is truncated."""
    return x.apply(function) if x.dtype in FLOATS else x.cast(F64).apply(function).cast(x.dtype)


def round_to_whole(direction: Op, x: Expr) -> Expr:
    return x.apply(direction) if x.dtype in FLOATS else x


def shift(x: Expr, amount: Expr, direction: Op) -> Expr:
    """`direction` is SHL or SHR. An amount outside [0, width) shifts all the bits out."""
    width = 8 * x.dtype.itemsize
    fits = amount.bitcast(bits_type(x.dtype)) < width
    shifted = x.apply(direction, select(fits, amount, width - 1))
    return shifted if direction is Op.SHR and is_signed(x.dtype) else select(fits, shifted, 0)


def divide(g: Graph, a: Value, b: Value) -> Value:
    """Integer quotients round toward zero, and an integer divisor of 0 makes the run fail."""
    if a.dtype in FLOATS:
        return elementwise(g, operator.truediv, a, b)
    b = g.unwrapped(b)
    if (positive := _positive_divisor(g, b)) is None:
        return elementwise(
            g, lambda x, y: _with_special_divisors(g, y, x / _non_trapping(y), -x), a, b
        )
    a = g.unwrapped(a) if b.elements else a
    if a.elements and b.elements and a.size == b.size == 1 and sizes.bounds(a.elements[0])[0] >= 0:
        quotient = a.elements[0] // b.elements[0]  # As sizes, so that (n * m) / m is n again.
        return g.from_sizes([quotient], (1,) * max(a.rank, b.rank), a.dtype)
    return elementwise(g, operator.truediv, a, positive)


def modulo(g: Graph, a: Value, b: Value, truncates: bool) -> Value:
    """The result has the sign of `a` if the division `truncates`, and otherwise the sign of `b`."""
    if a.dtype in FLOATS:
        return elementwise(g, operator.mod if truncates else _floored_float_remainder, a, b)
    truncates = truncates or not is_signed(a.dtype)
    if (positive := _positive_divisor(g, g.unwrapped(b))) is not None:
        return elementwise(
            g, lambda x, y: x % y if truncates else select(x % y < 0, x % y + y, x % y), a, positive
        )

    def remainder(x: Expr, y: Expr) -> Expr:
        rest = x % _non_trapping(y)
        return _with_special_divisors(
            g, y, rest if truncates else _with_divisor_sign(rest, y), rest
        )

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


def _non_trapping(divisor: Expr) -> Expr:
    """1 in place of the divisors on which the machine may trap."""
    traps = divisor.eq(0) | divisor.eq(-1) if is_signed(divisor.dtype) else divisor.eq(0)
    return select(traps, 1, divisor)


def _with_special_divisors(g: Graph, divisor: Expr, result: Expr, by_minus_one: Expr) -> Expr:
    """`result`, with the cases that `_non_trapping` replaced put right: -1, and an error for 0."""
    if is_signed(divisor.dtype):
        result = select(divisor.eq(-1), by_minus_one, result)
    return guard(divisor.ne(0), result, fail(result.dtype, g.message(_DIVISION_BY_ZERO)))


def _with_divisor_sign(remainder: Expr, divisor: Expr) -> Expr:
    opposed = remainder.ne(0) & ((remainder < 0) ^ (divisor < 0))
    return select(opposed, remainder + divisor, remainder)


def _floored_float_remainder(x: Expr, y: Expr) -> Expr:
    signed_zero = select(y < 0, -0.0, const(0, y.dtype))
    return select((x % y).eq(0), signed_zero, _with_divisor_sign(x % y, y))


def power(g: Graph, base: Value, exponent: Value) -> Value:
    """The result has the type of `base`. The exponent's type may differ."""
    wide = widened(base.dtype)
    known = (
        float(exponent.data.flat[0]) if exponent.data is not None and exponent.size == 1 else None
    )

    def element(x: Expr, y: Expr) -> Expr:
        if known is not None and (simple := _simple_power(x, known)) is not None:
            return simple
        if x.dtype in INTEGERS and y.dtype in INTEGERS:
            return _integer_power(x, y)
        common = wide if wide == y.dtype else F64
        return x.cast(common).apply(Op.POW, y.cast(common)).cast(wide)

    result = elementwise(g, element, tensors.widen(g, base), tensors.widen(g, exponent))
    return tensors.cast(g, result, base.dtype)


def _simple_power(x: Expr, exponent: float) -> Expr | None:
    """The power as products, a square root or a reciprocal, if the exponent allows that."""
    if exponent in range(_MAX_PRODUCT_EXPONENT + 1):
        return (
            functools.reduce(operator.mul, [x] * int(exponent)) if exponent else const(1, x.dtype)
        )
    if x.dtype not in FLOATS:
        return None
    root = select(x.eq(-math.inf), math.inf, abs(x.apply(Op.SQRT)))
    return {0.5: root, -0.5: 1 / root, -1: 1 / x}.get(exponent)


def _integer_power(x: Expr, exponent: Expr) -> Expr:
    """Exponentiation by squaring, over six bits of the exponent.

    From an exponent of 64 up, every base but -1, 0 and 1 overflows, and those three need only the
    exponent's parity.
    """
    small = (exponent >= 0) & (exponent < 64)
    bits = select(small, exponent, (exponent & 1) | 62).cast(I64)
    result, square = const(1, x.dtype), x
    for bit in range(6):
        result = select((bits & (1 << bit)).ne(0), square * result, result)
        square *= square
    return select((exponent < 0) & abs(x).ne(1), 0, result)
