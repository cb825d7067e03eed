"""Casts to and from the narrow types, in integer operations that give ml_dtypes' very bits."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from pliant.kernels.base.dtypes import (
    BF16,
    BY_NAME,
    F32,
    F64,
    FLOATS,
    I8,
    I32,
    NARROW_FLOATS,
    NARROW_INTEGERS,
    U8,
    U32,
    DType,
    bits_type,
    widened,
)
from pliant.kernels.ir.expr import Expr, const, maximum, minimum, select

_POWERS_OF_TWO = BY_NAME["float8_e8m0fnu"]
_FRACTION = 23
_BIAS = 127
_SIGN = 1 << 31
_INFINITY = 0xFF << _FRACTION
_NAN = _INFINITY | 1 << (_FRACTION - 1)


@dataclass(frozen=True)
class _Format:
    """A float with a sign, an exponent and a fraction. The other fields are bit patterns."""

    width: int
    fraction: int
    bias: int
    largest: int
    overflow: int
    nan: int
    negative_nan: int
    negative_zero: int

    @property
    def sign(self) -> int:
        return 1 << (self.width - 1)


def limits(dtype: DType) -> Any:
    """The `finfo` or `iinfo` of any type of number."""
    describe: Any = ml_dtypes.finfo if dtype in FLOATS else ml_dtypes.iinfo
    return describe(dtype)


@functools.cache
def _format(dtype: DType) -> _Format:
    info = limits(dtype)
    with np.errstate(all="ignore"):
        special = np.array([info.max, math.inf, math.nan, -math.nan, -0.0], F32).astype(dtype)
    patterns = special.view(bits_type(dtype)).tolist()
    return _Format(info.bits, info.nmant, 1 - info.minexp, *patterns)


def convert(x: Expr, dtype: DType) -> Expr | None:
    """`x` as `dtype`, or None if neither type is narrow. It may leave casts that are simpler."""
    if x.dtype in NARROW_FLOATS:
        return _decode(x) if dtype == F32 else x.cast(F32).cast(dtype)
    if x.dtype in NARROW_INTEGERS:
        spare: int = 8 - limits(x.dtype).bits
        return ((x.bitcast(widened(x.dtype)) << spare) >> spare).cast(dtype)
    if dtype in NARROW_FLOATS:
        return _encode(x, dtype) if x.dtype == F32 else _rounded_to_odd(x).cast(dtype)
    if dtype in NARROW_INTEGERS:
        mask: int = (1 << limits(dtype).bits) - 1
        return (x.cast(I8) & mask).bitcast(dtype)
    return None


def _rounded_to_odd(x: Expr) -> Expr:
    """`x` as a float32 whose last bit is set if it is inexact. Rounding that again is right."""
    if x.dtype.itemsize < 4:
        return x.cast(F32)
    if x.dtype not in FLOATS and x.dtype.itemsize == 8:
        sticky = (x | ((x & 0x7FF) + 0x7FF)) >> 11 << 11
        x = select(abs(x.cast(F64)) < 2.0**53, x, sticky)
    exact = x.cast(F64)
    nearest = exact.cast(F32)
    error = abs(nearest.cast(F64)) - abs(exact)
    toward_zero = nearest.bitcast(U32) - (error > 0).cast(U32)
    return (toward_zero | (abs(error) > 0).cast(U32)).bitcast(F32)


def _decode(x: Expr) -> Expr:
    bits = x.bitcast(bits_type(x.dtype)).cast(U32)
    if x.dtype == BF16:
        return (bits << 16).bitcast(F32)
    if x.dtype == _POWERS_OF_TWO:
        power = maximum(bits << _FRACTION, 1 << (_FRACTION - 1))
        return select(bits.eq(0xFF), _NAN, power).bitcast(F32)
    form = _format(x.dtype)
    magnitude = bits & (form.sign - 1)
    normal = (magnitude << (_FRACTION - form.fraction)) + ((_BIAS - form.bias) << _FRACTION)
    denormal = magnitude.bitcast(I32).cast(F32) * 2.0 ** (1 - form.bias - form.fraction)
    result = select(magnitude < 1 << form.fraction, denormal.bitcast(U32), normal)
    if not form.negative_zero:
        result = select(bits.eq(form.nan), _NAN, result)
    elif form.overflow != form.largest:
        special = const(_NAN, U32) if form.overflow == form.nan else normal | _INFINITY
        result = select(magnitude > form.largest, special, result)
    return (result | ((bits << (32 - form.width)) & _SIGN)).bitcast(F32)


def _encode(x: Expr, dtype: DType) -> Expr:
    bits = x.bitcast(U32)
    if dtype == _POWERS_OF_TWO:
        code = (bits + (1 << (_FRACTION - 1))) >> _FRACTION
        code = select(x < 1.5 * 2.0**-_BIAS, 0, code)
        return select((x > 0) & (x < math.inf), code, 0xFF).cast(U8).bitcast(dtype)
    form = _format(dtype)
    magnitude, negative = bits & (_SIGN - 1), bits >= _SIGN
    dropped = _FRACTION - form.fraction
    to_even = ((magnitude >> dropped) & 1) + ((1 << (dropped - 1)) - 1)
    code = ((magnitude + to_even) >> dropped) - ((_BIAS - form.bias) << form.fraction)
    if form.bias != _BIAS:
        # In a sum with this, float32's last place is the narrow type's smallest step.
        rounder = const(2.0 ** (1 - form.bias + dropped), F32)
        denormal = (abs(x) + rounder).bitcast(U32) - rounder.bitcast(U32)
        code = select(abs(x) < 2.0 ** (1 - form.bias), denormal, code)
        code = minimum(code, form.overflow)
    signed = negative if form.negative_zero else negative & code.ne(0)
    nan = select(negative, form.negative_nan, const(form.nan, U32))
    code = select(magnitude > _INFINITY, nan, select(signed, code | form.sign, code))
    return code.cast(bits_type(dtype)).bitcast(dtype)
