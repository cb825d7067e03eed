"""What the expansions of functions are built from."""

from __future__ import annotations

from collections.abc import Sequence

from pliant.kernels.base.dtypes import bits_type
from pliant.kernels.ir.expr import Expr, const, fma, maximum, minimum


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """The coefficients start at the constant term."""
    result = const(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        result = fma(result, x, coefficient)
    return result


def clamp(x: Expr, low: float, high: float) -> Expr:
    return minimum(maximum(x, low), high)


def with_sign_of(x: Expr, magnitude: Expr) -> Expr:
    bits = bits_type(x.dtype)
    sign = x.bitcast(bits) & 1 << 8 * bits.itemsize - 1
    return (magnitude.bitcast(bits) | sign).bitcast(x.dtype)
