"""Conversions between element types."""

from __future__ import annotations

import math

import numpy as np
from onnx.helper import tensor_dtype_to_np_dtype

from pliant.compiler.frontends.onnx.ops.operands import one_of
from pliant.compiler.frontends.onnx.ops.registry import op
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


def element_type(g: Graph, code: int) -> DType:
    """The type that an attribute names by its number in ONNX's TensorProto."""
    try:
        dtype: DType = np.dtype(tensor_dtype_to_np_dtype(code))
    except KeyError:
        raise g.error(f"{code} is not the number of an element type") from None
    if dtype_name(dtype) not in BY_NAME:
        raise g.unsupported(f"the element type {dtype} is not supported")
    return dtype


@op("Cast")
def cast(g: Graph, x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    return _convert(g, x, element_type(g, to), saturate, round_mode)


@op("CastLike")
def cast_like(
    g: Graph, x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up"
) -> Value:
    return _convert(g, x, like.dtype, saturate, round_mode)


def _convert(g: Graph, x: Value, dtype: DType, saturate: int, round_mode: str) -> Value:
    one_of(g, "round_mode", round_mode, "up", "down", "nearest")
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
        return g.compute(x.shape, lambda *i: _power_of_two(x[i], saturate, round_mode))
    if dtype in NARROW_INTEGERS and x.dtype in FLOATS:
        return g.compute(x.shape, lambda *i: _narrow_integer(x[i].cast(widened(x.dtype)), dtype))
    convert = saturated if saturate else Expr.cast
    return g.compute(x.shape, lambda *i: convert(x[i], dtype), rounds=True)


def saturated(x: Expr, dtype: DType) -> Expr:
    """A cast that stops at the largest value of an 8-bit float."""
    if dtype not in FLOATS or dtype.itemsize > 1:
        return x.cast(dtype)
    limit = float(limits(dtype).max)
    return minimum(maximum(x.cast(F64 if x.dtype == F64 else F32), -limit), limit).cast(dtype)


def _narrow_integer(x: Expr, dtype: DType) -> Expr:
    """ONNX leaves a float that does not fit undefined. Its reference gives 0."""
    low, high = limits(dtype).min, limits(dtype).max
    return select((x > low - 1) & (x < high + 1), x, 0).cast(dtype)


def _power_of_two(x: Expr, saturate: int, round_mode: str) -> Expr:
    """A float32 is a normal float64, whose exponent is the answer once a carry has rounded it."""
    magnitude = abs(x.cast(F64))
    carry = {"up": (1 << 52) - 1, "nearest": 1 << 51, "down": 0}[round_mode]
    code = (((magnitude.bitcast(I64) + carry) >> 52) - (1023 - 127)).cast(I32)
    fits = magnitude <= math.inf if saturate else (magnitude >= 2.0**-127) & (magnitude <= 2.0**127)
    return select(fits, minimum(maximum(code, 0), 254), 255).cast(U8).bitcast(_POWERS_OF_TWO)


@op("BitCast")
def bit_cast(g: Graph, x: Value, *, to: int) -> Value:
    dtype = element_type(g, to)
    if STRING in (dtype, x.dtype) or _width(dtype) != _width(x.dtype):
        raise g.error(f"cannot read the bits of {dtype_name(x.dtype)} as {dtype_name(dtype)}")

    def element(bits: Expr) -> Expr:
        if dtype.kind == "b":
            return bits.bitcast(U8).ne(0)
        return (bits.cast(U8) if bits.dtype.kind == "b" else bits).bitcast(dtype)

    return g.compute(x.shape, lambda *i: element(x[i]))


def _width(dtype: DType) -> int:
    return int(limits(dtype).bits) if dtype in NARROW else 8 * dtype.itemsize
