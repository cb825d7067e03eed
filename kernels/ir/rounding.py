"""Rounds floats to integers with one addition, where the usual way takes two conversions."""

from __future__ import annotations

from pliant.kernels.base.dtypes import F32, I32
from pliant.kernels.ir.conversions import limits
from pliant.kernels.ir.expr import Expr, select
from pliant.kernels.ir.operators import Op

ROUNDER = 1.5 * 2**23  # In a sum with this, float32's last place is 1.


def nearest_integer(x: Expr) -> Expr:
    """An int32 whose low 22 bits are those of the integer nearest to `x`. Ties go to even."""
    return (x + ROUNDER).bitcast(I32)


def nearest_level(x: Expr, zero: Expr, low: Expr, high: Expr) -> Expr:
    """round(x) + zero, for an `x` that is first brought within whole bounds. NaN gives `low`."""
    return (nearest_integer(_clamped(x, low, high)) + zero.cast(I32)).cast(zero.dtype)


def without_narrowing(cast: Expr) -> Expr | None:
    """For a float32 cast of what `nearest_level` gives: the same number, by way of floats alone.

    A quantiser and a dequantiser meet in one kernel at each residual sum.
    """
    level = cast.source
    if cast.dtype != F32 or level.op is not Op.CAST or level.dtype.kind not in "iu":
        return None
    bits, zero = level.source, 0
    if bits.op is Op.ADD and bits.right.op is Op.CAST and bits.right.source.op is Op.CONST:
        bits, zero = bits.left, int(bits.right.source.value)
    if bits.op is not Op.BITCAST or bits.source.op is not Op.ADD or level.dtype.itemsize > 2:
        return None
    upper = bits.source.left
    if upper.op is not Op.SELECT or upper.then.op is not Op.SELECT or upper.dtype != F32:
        return None
    x, low, high = upper.then.then, upper.then.otherwise, upper.otherwise
    if not low.op is high.op is Op.CONST or bits is not nearest_integer(_clamped(x, low, high)):
        return None
    whole = limits(level.dtype)
    fits = all(whole.min <= float(bound.value) + zero <= whole.max for bound in (low, high))
    return bits.source - (ROUNDER - zero) if fits and abs(zero) <= whole.max + 1 else None


def _clamped(x: Expr, low: Expr, high: Expr) -> Expr:
    x = select(x > low, x, low)
    return select(x < high, x, high)
