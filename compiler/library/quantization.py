"""Linear quantisation, in which a level q stands for the number (q - zero_point) * scale.

A scale or a zero point serves the whole tensor, one slice along `axis`, or one block of
`block_size` elements along it. That axis may be negative, and is ignored for a single scale.
"""

from __future__ import annotations

from collections.abc import Callable

from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.library.casts import clamped_integer, saturated
from pliant.compiler.library.checks import check_rank
from pliant.compiler.library.reductions import reduce_over
from pliant.kernels.base.dtypes import (
    F32,
    F64,
    FLOATS,
    I32,
    INTEGERS,
    U8,
    DType,
    dtype_name,
    widened,
)
from pliant.kernels.ir import sizes
from pliant.kernels.ir.conversions import limits
from pliant.kernels.ir.expr import Expr, maximum, minimum, select
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.rounding import nearest_level
from pliant.kernels.ir.sizes import Shape, Size

SMALLEST_WEIGHT = 1 << 12  # Elements. Below this, a kernel's code takes more room than is saved.


def quantize(
    g: Graph,
    x: Value,
    scale: Value,
    zero_point: Value | None,
    dtype: DType,
    axis: int = 0,
    block_size: int = 0,
    precision: DType | None = None,
    saturate: bool = True,
) -> Value:
    """Divides in `precision`, by default the scale's type. Integer results always saturate."""
    if dtype.itemsize > 2 or (dtype not in INTEGERS and dtype.itemsize > 1) or dtype.kind == "b":
        raise g.error(f"cannot quantise to {dtype_name(dtype)}")
    # Dividing is not possible in the scale's own type if that is int32 or only an exponent.
    usual = F64 if scale.dtype == I32 else F32 if scale.dtype.itemsize == 1 else scale.dtype
    exact = usual if precision is None else precision
    if widened(exact) not in (F32, F64):
        raise g.error(f"precision must be a floating-point type, not {dtype_name(exact)}")
    scale_at = _parameter_reader(g, x, scale, axis, block_size)
    zero_at = None if zero_point is None else _parameter_reader(g, x, zero_point, axis, block_size)

    def rounded(number: Expr) -> Expr:
        return number.cast(exact).cast(widened(exact))

    def element(*i: Size) -> Expr:
        level = rounded(rounded(x[i]) / rounded(scale_at(i)))
        level = level.apply(Op.RINT) if dtype in INTEGERS else level
        if zero_at is not None:
            level += zero_at(i).cast(level.dtype)
        if dtype in INTEGERS:
            return clamped_integer(level, dtype)
        return saturated(level, dtype) if saturate else level.cast(dtype)

    return g.compute(x.shape, element)


def dequantize(
    g: Graph,
    x: Value,
    scale: Value,
    zero_point: Value | None,
    dtype: DType,
    axis: int,
    block_size: int,
) -> Value:
    wide = F64 if dtype == F64 else F32
    scale_at = _parameter_reader(g, x, scale, axis, block_size)
    zero_at = None if zero_point is None else _parameter_reader(g, x, zero_point, axis, block_size)

    def element(*i: Size) -> Expr:
        level = x[i].cast(wide) if zero_at is None else x[i].cast(wide) - zero_at(i).cast(wide)
        return (level * scale_at(i).cast(wide)).cast(dtype)

    # A half type rounds, as in a cast. Weights do not, so that they can stay packed.
    is_weight = isinstance(x.size, int) and x.size >= SMALLEST_WEIGHT and g.data(x) is not None
    return g.compute(x.shape, element, rounds=not is_weight)


def _parameter_reader(
    g: Graph, x: Value, parameter: Value, axis: int, block_size: int
) -> Callable[[Shape], Expr]:
    """The scale or zero point of each element: one for the tensor, for a slice or for a block."""
    g.require(block_size >= 0, "block_size must not be negative, but is {0}", block_size)
    if parameter.size == 1 and (not block_size or parameter.rank != x.rank):
        return lambda _: parameter[(0,) * parameter.rank]
    axis = tensors.normal_axis(g, axis, x.rank)
    size = x.shape[axis]
    check_rank(g, "a scale or zero point", parameter, x.rank if block_size else 1)
    if not block_size:
        fits = sizes.equal(parameter.size, size) | sizes.equal(parameter.size, 1)
        g.require(fits, "there are {0} scales or zero points for {1} slices", parameter.size, size)
        return lambda i: tensors.broadcast_element(parameter, [size], [i[axis]])
    blocks = tensors.replaced(x.shape, axis, sizes.ceildiv(size, block_size))
    for dim, (own, needed) in enumerate(zip(parameter.shape, blocks)):
        g.same(own, needed, f"a scale or zero point has size {{0}} on axis {dim}, not {{1}}")
    return lambda i: parameter[tensors.replaced(i, axis, i[axis] // block_size)]


def dynamic_parameters(g: Graph, x: Value) -> tuple[Value, Value]:
    """The scale and the zero point that map the range of `x`, with 0 included, onto uint8."""
    least, most = (reduce_over(g, kind, x, range(x.rank), False) for kind in (Op.MIN, Op.MAX))
    low, high = minimum(least[()], 0), maximum(most[()], 0)
    scale = g.compute((), lambda: select(high.eq(low), 1, (high - low) / 255))
    zero_point = g.compute((), lambda: clamped_integer((-low / scale[()]).apply(Op.RINT), U8))
    return scale, zero_point


def requantize(
    g: Graph, total: Value, a_scale: Value, b_scale: Value, y_scale: Value, y_zero: Value
) -> Value:
    """Convert a sum of products of levels to the scale and zero point of the result `y`."""
    scales = [tensors.widen(g, scale) for scale in (a_scale, b_scale, y_scale)]
    factor = tensors.elementwise(g, lambda a, b, y: a * b / y, *scales)
    low, high = float(limits(y_zero.dtype).min), float(limits(y_zero.dtype).max)

    def element(sum_: Expr, multiplier: Expr, zero: Expr) -> Expr:
        scaled, shift = sum_.cast(F32) * multiplier, zero.cast(F32)
        if y_zero.dtype in FLOATS:
            return minimum(maximum(scaled + shift, low), high)
        return nearest_level(scaled, zero, low - shift, high - shift)

    return tensors.cast(g, tensors.elementwise(g, element, total, factor, y_zero), y_zero.dtype)
