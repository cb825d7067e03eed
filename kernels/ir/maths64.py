"""Functions of float64 as expressions, within 3 ulp, and those of float32 that are built on them.

The polynomials are Taylor's. The second kind rounds once from float64, and so is within 1 ulp.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from pliant.kernels.base.dtypes import F32, F64, U64, bits_type
from pliant.kernels.ir.expr import Expr, fma, guard, minimum, select
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.polynomials import clamp, polynomial, with_sign_of

# In parts. All but the last have 33 bits at most, so that their products with a count are exact.
_LN2 = [*map(float.fromhex, ("0x1.62e42feep-1", "0x1.a39ef35793c76p-33"))]
_PI = [*map(float.fromhex, ("0x1.921fb544p1", "0x1.0b4611a6p-33", "0x1.3198a2e037073p-68"))]
_ROUNDER = 1.5 * 2**52  # Adding it leaves a whole number in the lowest bits.
_WIDEST_ANGLE = 1e6

_EXPM1 = [1 / math.factorial(n) for n in range(2, 14)]  # (expm1(x) - x) / x**2
_SIN = [(-1) ** n / math.factorial(2 * n + 1) for n in range(11)]  # sin(x) / x, in x**2
_ATANH = [2 / (2 * n + 1) for n in range(1, 11)]  # (2 * atanh(x) - 2 * x) / x**3, in x**2


def _exp_parts(x: Expr) -> tuple[Expr, Expr, Expr]:
    """expm1(r) and 2**n, where x is n * log(2) + r. The power is in halves, so that both fit."""
    x, offset = clamp(x, -1416, 710), _ROUNDER + 2 * 1023
    shifted = fma(x, 1 / math.log(2), offset)
    n = shifted - offset
    r = fma(n, -_LN2[1], fma(n, -_LN2[0], x))
    exponents = shifted.bitcast(U64)
    halves = exponents >> 1, exponents - (exponents >> 1)
    first, second = ((half << 52).bitcast(F64) for half in halves)
    return fma(r * r, polynomial(r, _EXPM1), r), first, second


def _exp(x: Expr) -> Expr:
    fraction, first, second = _exp_parts(x)
    return (fraction + 1) * first * second


def _expm1(x: Expr) -> Expr:
    fraction, first, second = _exp_parts(x)
    near = fma(fraction, first * second, first * second - 1)
    return select(x > 700, _exp(x), select(x.eq(0), x, near))


def _log(x: Expr) -> Expr:
    """n * log(2) + 2 * atanh(f / (2 + f)), where x is 2**n * (1 + f)."""
    denormal, root = x < 2.0**-1022, x.like(math.sqrt(0.5)).value.view(U64)
    moved = select(denormal, x * 2.0**54, x).bitcast(U64) + ((1023 << 52) - int(root))
    f = ((moved & (1 << 52) - 1) + int(root)).bitcast(F64) - 1
    biased = ((moved >> 52) | x.like(2.0**52).bitcast(U64)).bitcast(F64)
    n = biased - select(denormal, 2.0**52 + 1023 + 54, x.like(2.0**52 + 1023))
    s = f / (2 + f)
    small = fma(s, fma(s * s, polynomial(s * s, _ATANH), -f), n * _LN2[1])
    beyond = select(x.eq(0), -math.inf, select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), fma(n, _LN2[0], small + f), beyond)


def log1p(x: Expr) -> Expr:
    """For either type. What rounding 1 + x lost is added back, to first order."""
    u = x + 1
    lost = select(u > 0, (x - (u - 1)) / u, 0)
    return select(u.eq(1) | u.eq(math.inf), x, u.apply(Op.LOG) + lost)


def _tanh(x: Expr) -> Expr:
    grown = _expm1(2 * minimum(abs(x), 20))
    return with_sign_of(x, grown / (grown + 2))


def sine(op: Op, x: Expr, reduced: Callable[[Expr], Expr]) -> Expr:
    """SIN or COS of either type, from the sine of an angle that is `reduced` to within pi / 2.

    Huge angles are left to the C library.
    """
    r, phase = x.cast(F64), 0.5 if op is Op.COS else 0
    shifted = fma(r, 1 / math.pi, phase) + _ROUNDER
    half_periods = shifted - _ROUNDER - phase
    for part in _PI if x.dtype == F64 else (_PI[0], _PI[1] + _PI[2]):
        r = r - half_periods * part
    bits = bits_type(x.dtype)
    sign = shifted.bitcast(U64).cast(bits) << 8 * bits.itemsize - 1
    near = (clamp(reduced(r.cast(x.dtype)), -1, 1).bitcast(bits) ^ sign).bitcast(x.dtype)
    return guard(abs(x) < _WIDEST_ANGLE, near, x.apply(op))


def _reduced_sine(r: Expr) -> Expr:
    return r * polynomial(r * r, _SIN)


def _sinh(x: Expr) -> Expr:
    grown = minimum(abs(x), 100).apply(Op.EXPM1)
    return with_sign_of(x, (grown + grown / (grown + 1)) * 0.5)


def _cosh(x: Expr) -> Expr:
    power = minimum(abs(x), 100).apply(Op.EXP)
    return (power + 1 / power) * 0.5


def _asinh(x: Expr) -> Expr:
    size = minimum(abs(x), 1e100)
    grown = abs(x) + size * size / (fma(size, size, 1).apply(Op.SQRT) + 1)
    return with_sign_of(x, log1p(grown))


def _acosh(x: Expr) -> Expr:
    return select(x < 1, math.nan, (x + ((x - 1) * (x + 1)).apply(Op.SQRT)).apply(Op.LOG))


def _atanh(x: Expr) -> Expr:
    return with_sign_of(x, log1p(2 * abs(x) / (1 - abs(x))) * 0.5)


def _pow(x: Expr, y: Expr) -> Expr:
    """With C's rules for zeros, ones, infinities and negative bases."""
    is_whole, half = y.apply(Op.RINT).eq(y), y * 0.5
    is_one = y.eq(0) | x.eq(1) | (x.eq(-1) & is_whole)
    size = select(is_one, 1, (y * abs(x).apply(Op.LOG)).apply(Op.EXP))
    signed = select(is_whole & half.apply(Op.RINT).ne(half), with_sign_of(x, size), size)
    return select((x < 0) & (x > -math.inf) & ~is_whole, math.nan, signed)


def _remainder(x: Expr, y: Expr) -> Expr:
    """Exact, while the quotient is short enough for float64 to hold its product with y."""
    a, b = abs(x).cast(F64), abs(y).cast(F64)
    near = with_sign_of(x, (a - (a / b).apply(Op.TRUNC) * b).cast(F32))
    return guard((a < b * 2.0**24) & (b < math.inf), near, x % y)


def _widened(function: Callable[..., Expr]) -> Callable[..., Expr]:
    return lambda *operands: function(*(x.cast(F64) for x in operands)).cast(F32)


OF_FLOAT64: dict[Op, Callable[..., Expr]] = {
    Op.EXP: _exp,
    Op.EXPM1: _expm1,
    Op.LOG: _log,
    Op.LOG1P: log1p,
    Op.TANH: _tanh,
    Op.SIN: lambda x: sine(Op.SIN, x, _reduced_sine),
    Op.COS: lambda x: sine(Op.COS, x, _reduced_sine),
}
THROUGH_FLOAT64: dict[Op, Callable[..., Expr]] = {
    Op.TAN: _widened(lambda x: x.apply(Op.SIN) / x.apply(Op.COS)),
    Op.SINH: _widened(_sinh),
    Op.COSH: _widened(_cosh),
    Op.ASINH: _widened(_asinh),
    Op.ACOSH: _widened(_acosh),
    Op.ATANH: _widened(_atanh),
    Op.POW: _widened(_pow),
    Op.REM: _remainder,
}
