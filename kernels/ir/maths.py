"""Functions that have no instruction, written as expressions so that they vectorise.

They are for float32, with or without a fused multiply-add. tanh is within 6 ulp, expm1 within 5,
erf within 4 and the others within 3. NaN, infinities, signed zeros and denormals come out as in C.
The polynomials are minimax fits of the relative error. `maths64` has those that need float64.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import partial

from pliant.kernels.base.dtypes import F32, F64, I32, U32, DType
from pliant.kernels.ir import maths64
from pliant.kernels.ir.conversions import convert
from pliant.kernels.ir.expr import Expr, const, fma, maximum, minimum, select
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.polynomials import clamp, polynomial, with_sign_of
from pliant.kernels.ir.rounding import ROUNDER

_LN2_HIGH = 0.693145751953125  # 15 bits, so that its product with any exponent is exact.
_LN2_LOW = math.log(2) - _LN2_HIGH

# exp(x) for |x| <= log(2) / 2.
_EXP = (1.0, 0.9999997, 0.49999148, 0.16667637, 0.041898098, 0.008290283)
# expm1(x) / x for |x| <= 1.
_EXPM1 = (1.0, 0.5, 0.16666667, 0.041666783, 0.008333283, 0.001388447, 1.9847693e-4, 2.5412162e-5,
          2.7570527e-6)  # fmt: skip
# (log1p(x) - x) / x**2 for sqrt(1/2) <= 1 + x <= sqrt(2).
_LOG = (-0.4999999, 0.3333395, -0.25001755, 0.19962072, -0.16570508, 0.14917974, -0.14307521,
        0.08734841)  # fmt: skip
# sin(x) / x for |x| <= pi / 2, in x**2.
_SIN = (1.0, -0.1666666, 0.008333056, -1.9808847e-4, 2.6040238e-6)
# (1 - 2**x) / x for |x| <= 1 / 2.
_EXP2M1 = (-0.6931472, -0.2402265, -0.05550357, -0.009618031, -0.0013390867, -1.5469735e-4)
# log2(1 - erf(x)) / x for 0 <= x <= 4, weighted by the error that it leaves in erf.
_LOG_ERFC = (-1.6279072, -0.9184409, -0.14835799, 0.027982067, -4.786783e-4, -0.0016549537,
             4.905286e-4, -5.0022536e-5)  # fmt: skip
# (atan(x) - x) / x**3 for |x| <= 1, in x**2.
_ATAN = (-0.33333153, 0.19993773, -0.14211056, 0.10666003, -0.0755221, 0.043211814, -0.016367899,
         0.0029206846)  # fmt: skip
# (asin(x) - x) / x**3 for |x| <= 1 / 2, in x**2.
_ASIN = (0.16666752, 0.074952975, 0.04547038, 0.024179501, 0.042166334)
# tanh(x) / x for |x| <= 9, as a quotient of polynomials in x**2.
_TANH = (
    (1.0, 0.1338398, 0.0034989966, 2.0661271e-5, 1.3419833e-8),
    (1.0, 0.467173, 0.025890209, 0.00032910393, 7.8047344e-7),
)


def expand(expr: Expr, has_float64: bool = True) -> Expr | None:
    """`expr` in simpler operators on the same operands, or None to leave it to the back end.

    Code generators ask this of all TRANSCENDENTALS and remainders, and of every cast to or from a
    narrow type, other than between float16 and float32 on machines that have an instruction for
    that. With float64, the result may hold `expr` itself, for the cases that are left to a library.
    """
    if expr.op is Op.CAST:
        return convert(expr.source, expr.dtype)
    functions = _EXPANSIONS.get(expr.dtype, {})
    if not has_float64:
        functions = _IN_FLOAT32 if expr.dtype == F32 else {}
    return functions[expr.op](*expr.operands) if expr.op in functions else None


def exp_flush(x: Expr) -> Expr:
    """exp(x) for x <= 0, but 0 where float32 has only denormals: softmax's term.

    A mask of -100 would otherwise fill attention with denormals, which slow a CPU many times over.
    """
    return x.apply(Op.EXP_FLUSH if x.dtype == F32 else Op.EXP)


def _exp(x: Expr) -> Expr:
    """2**n * exp(r), with the power in two halves so that it overflows and underflows gradually.

    At the lower limit both halves are 0, so a masked logit takes no slow path for denormals.
    """
    fraction, exponents = _exp_parts(clamp(x, -176, 89), 2 * 127)
    half = exponents >> 1
    return fraction * (half << 23).bitcast(F32) * ((exponents - half) << 23).bitcast(F32)


def _exp_flush(x: Expr) -> Expr:
    fraction, exponent = _exp_parts(maximum(x, -88), 127)
    return fraction * (exponent << 23).bitcast(F32)


def _exp_parts(x: Expr, bias: int) -> tuple[Expr, Expr]:
    """exp(r), and n + bias in the lowest bits, where x is n * log(2) + r."""
    offset = ROUNDER + bias
    shifted = fma(x, 1 / math.log(2), offset)
    n = shifted - offset
    r = fma(n, -_LN2_LOW, fma(n, -_LN2_HIGH, x))
    return polynomial(r, _EXP), shifted.bitcast(U32)


def _expm1(x: Expr) -> Expr:
    return select(abs(x) < 1, x * polynomial(x, _EXPM1), _exp(x) - 1)


def _log(x: Expr) -> Expr:
    """n * log(2) + log1p(f), where x is 2**n * (1 + f)."""
    denormal = x < 2.0**-126
    bits = select(denormal, x * 2.0**23, x).bitcast(I32)
    exponent = (bits - int(const(math.sqrt(0.5), F32).value.view(I32))) >> 23
    f = (bits - (exponent << 23)).bitcast(F32) - 1
    n = select(denormal, exponent - 23, exponent).cast(F32)
    result = fma(n, _LN2_HIGH, fma(f * f, polynomial(f, _LOG), n * _LN2_LOW) + f)
    beyond = select(x.eq(0), -math.inf, select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), result, beyond)


def _erf(x: Expr) -> Expr:
    """1 - 2**(n + r). It is within 1 ulp beyond |x| = 2, where Gelu keeps only its last bits."""
    magnitude = minimum(abs(x), 4)
    slope = polynomial(magnitude, _LOG_ERFC)
    offset = ROUNDER + 127
    shifted = fma(magnitude, slope, offset)
    r = fma(magnitude, slope, offset - shifted)
    power = (shifted.bitcast(U32) << 23).bitcast(F32)
    result = fma(power * r, polynomial(r, _EXP2M1), 1 - power)
    return with_sign_of(x, result)


def _tanh(x: Expr) -> Expr:
    """The fit is above 1 at the limit, so the result gets there exactly."""
    x = clamp(x, -10, 10)
    numerator, denominator = (polynomial(x * x, coefficients) for coefficients in _TANH)
    return clamp(x * numerator / denominator, -1, 1)


def _sine(op: Op, x: Expr) -> Expr:
    return maths64.sine(op, x, lambda r: r * polynomial(r * r, _SIN))


def _atan(x: Expr) -> Expr:
    is_steep = abs(x) > 1
    t = select(is_steep, 1 / abs(x), abs(x))
    angle = fma(t * (t * t), polynomial(t * t, _ATAN), t)
    return with_sign_of(x, select(is_steep, math.pi / 2 - angle, angle))


def _arc(x: Expr) -> Expr:
    """asin(|x|) up to 1 / 2, and beyond that acos(|x|) / 2."""
    square = select(abs(x) > 0.5, (1 - abs(x)) * 0.5, x * x)
    t = select(abs(x) > 0.5, square.apply(Op.SQRT), abs(x))
    return fma(t * square, polynomial(square, _ASIN), t)


def _asin(x: Expr) -> Expr:
    return with_sign_of(x, select(abs(x) > 0.5, fma(_arc(x), -2, math.pi / 2), _arc(x)))


def _acos(x: Expr) -> Expr:
    far = select(x < 0, fma(_arc(x), -2, math.pi), 2 * _arc(x))
    return select(abs(x) > 0.5, far, math.pi / 2 - with_sign_of(x, _arc(x)))


_IN_FLOAT32: dict[Op, Callable[..., Expr]] = {
    Op.EXP: _exp,
    Op.EXP_FLUSH: _exp_flush,
    Op.EXPM1: _expm1,
    Op.LOG: _log,
    Op.LOG1P: maths64.log1p,
    Op.ERF: _erf,
    Op.TANH: _tanh,
    Op.ATAN: _atan,
    Op.ASIN: _asin,
    Op.ACOS: _acos,
}
_EXPANSIONS: dict[DType, Mapping[Op, Callable[..., Expr]]] = {
    F32: {
        **_IN_FLOAT32,
        **{op: partial(_sine, op) for op in (Op.SIN, Op.COS)},
        **maths64.THROUGH_FLOAT64,
    },
    F64: maths64.OF_FLOAT64,
}
