"""Conversions between element types."""

from __future__ import annotations

import math
from typing import Literal, TypeAlias

from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.kernels.base.dtypes import (
    BY_NAME,
    F32,
    F64,
    FLOATS,
    I32,
    I64,
    NARROW,
    NARROW_FLOATS,
    NARROW_INTEGERS,
    STRING,
    U8,
    DType,
    dtype_name,
    widened,
)
from pliant.kernels.ir.conversions import limits
from pliant.kernels.ir.expr import Expr, maximum, minimum, select

_POWERS_OF_TWO = BY_NAME["float8_e8m0fnu"]
# Which way a number goes when it becomes a bare power of two.
ExponentRounding: TypeAlias = Literal["up", "down", "nearest"]


def convert(
    g: Graph, x: Value, dtype: DType, saturate: bool = False, rounding: ExponentRounding = "up"
) -> Value:
    """A cast that a model asks for, so one to a half type really rounds. Strings are allowed.

    With `saturate`, a number that is too large for an 8-bit float becomes the largest that fits.
    """
    if x.unrounded and dtype != STRING:
        x = x.unrounded
    if dtype == x.dtype:
        return x
    if dtype == STRING:
        return g.external("pliant.to_string", [x], [(dtype, x.shape)])[0]
    if x.dtype == STRING:
        parsed = F64 if dtype in NARROW_FLOATS else widened(dtype)
        x = g.external("pliant.from_string", [x], [(parsed, x.shape)])[0]
    if dtype == _POWERS_OF_TWO:
        return g.compute(x.shape, lambda *i: _power_of_two(x[i], saturate, rounding))
    if dtype in NARROW_INTEGERS and x.dtype in FLOATS:
        return g.compute(x.shape, lambda *i: _narrow_integer(x[i].cast(widened(x.dtype)), dtype))
    convert = saturated if saturate else Expr.cast
    return g.compute(x.shape, lambda *i: convert(x[i], dtype), rounds=True)


def promote(g: Graph, x: Value, precision: DType) -> Value:
    """`x` in a type to compute in, at least as precise as both its own type and `precision`."""
    return tensors.cast(g, x, F64) if precision == F64 else tensors.widen(g, x)


def saturated(x: Expr, dtype: DType) -> Expr:
    """A cast that stops at the largest value of an 8-bit float."""
    if dtype not in FLOATS or dtype.itemsize > 1:
        return x.cast(dtype)
    limit = float(limits(dtype).max)
    return minimum(maximum(x.cast(F64 if x.dtype == F64 else F32), -limit), limit).cast(dtype)


def clamped_integer(x: Expr, dtype: DType) -> Expr:
    """A whole float as an integer of at most 16 bits, with saturation. NaN gives the lowest."""
    low, high = limits(dtype).min, limits(dtype).max
    x = select(x > low, x, low)
    return select(x < high, x, high).cast(dtype)


def _narrow_integer(x: Expr, dtype: DType) -> Expr:
    """A float as an integer of under 8 bits. One that does not fit gives 0."""
    low, high = limits(dtype).min, limits(dtype).max
    return select((x > low - 1) & (x < high + 1), x, 0).cast(dtype)


def _power_of_two(x: Expr, saturate: bool, rounding: ExponentRounding) -> Expr:
    """Convert to float8_e8m0fnu, which is only an exponent.

    Every float32 is a normal float64. Adding to that number's mantissa carries into its exponent
    exactly when it must round up, and the exponent is then the result.
    """
    magnitude = abs(x.cast(F64))
    carry = {"up": (1 << 52) - 1, "nearest": 1 << 51, "down": 0}[rounding]
    code = (((magnitude.bitcast(I64) + carry) >> 52) - (1023 - 127)).cast(I32)
    fits = magnitude <= math.inf if saturate else (magnitude >= 2.0**-127) & (magnitude <= 2.0**127)
    return select(fits, minimum(maximum(code, 0), 254), 255).cast(U8).bitcast(_POWERS_OF_TWO)


def bit_cast(g: Graph, x: Value, dtype: DType) -> Value:
    if STRING in (dtype, x.dtype) or _bit_width(dtype) != _bit_width(x.dtype):
        raise g.error(f"cannot read the bits of {dtype_name(x.dtype)} as {dtype_name(dtype)}")

    def element(bits: Expr) -> Expr:
        if dtype.kind == "b":
            return bits.bitcast(U8).ne(0)
        return (bits.cast(U8) if bits.dtype.kind == "b" else bits).bitcast(dtype)

    return g.compute(x.shape, lambda *i: element(x[i]))


def _bit_width(dtype: DType) -> int:
    return int(limits(dtype).bits) if dtype in NARROW else 8 * dtype.itemsize
