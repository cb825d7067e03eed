"""Linear quantisation."""

from __future__ import annotations

from collections.abc import Callable

from pliant.compiler.frontends.onnx.ops._checks import shape_of
from pliant.compiler.frontends.onnx.ops.casts import element_type, saturated
from pliant.compiler.frontends.onnx.ops.registry import op
from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.kernels.base.dtypes import F32, F64, I32, INTEGERS, U8, DType, dtype_name, widened
from pliant.kernels.ir import sizes
from pliant.kernels.ir.conversions import limits
from pliant.kernels.ir.expr import Expr, maximum, minimum, select
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Shape, Size


def _spread(
    g: Graph, x: Value, parameter: Value, axis: int, block_size: int
) -> Callable[[Shape], Expr]:
    """The scale or zero point of each element: one for the tensor, for a slice or for a block."""
    g.require(block_size >= 0, "block_size must not be negative, but is {0}", block_size)
    if parameter.size == 1 and (not block_size or parameter.rank != x.rank):
        return lambda _: parameter[(0,) * parameter.rank]
    axis = tensors.normal_axis(g, axis, x.rank)
    size = x.shape[axis]
    shape_of(g, "a scale or zero point", parameter, x.rank if block_size else 1)
    if not block_size:
        fits = sizes.equal(parameter.size, size) | sizes.equal(parameter.size, 1)
        g.require(fits, "there are {0} scales or zero points for {1} slices", parameter.size, size)
        return lambda i: tensors.broadcast_element(parameter, [size], [i[axis]])
    blocks = tensors.replaced(x.shape, axis, sizes.ceildiv(size, block_size))
    for dim, (own, needed) in enumerate(zip(parameter.shape, blocks)):
        g.same(own, needed, f"a scale or zero point has size {{0}} on axis {dim}, not {{1}}")
    return lambda i: parameter[tensors.replaced(i, axis, i[axis] // block_size)]


def clamped_integer(x: Expr, dtype: DType) -> Expr:
    """A whole float as an integer of at most 16 bits, with saturation. NaN gives the lowest."""
    low, high = limits(dtype).min, limits(dtype).max
    x = select(x > low, x, low)
    return select(x < high, x, high).cast(dtype)


@op("QuantizeLinear")
def quantize_linear(
    g: Graph,
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    implied = U8 if zero_point is None else zero_point.dtype
    dtype = element_type(g, output_dtype) if output_dtype else implied
    if zero_point is not None and dtype != implied:
        raise g.error(f"output_dtype is {dtype_name(dtype)}, but the zero point is {implied}")
    if dtype.itemsize > 2 or (dtype not in INTEGERS and dtype.itemsize > 1) or dtype.kind == "b":
        raise g.error(f"cannot quantise to {dtype_name(dtype)}")
    # A scale that is an integer or a bare power of two is no type to divide in.
    usual = F64 if scale.dtype == I32 else F32 if scale.dtype.itemsize == 1 else scale.dtype
    exact = element_type(g, precision) if precision else usual
    if widened(exact) not in (F32, F64):
        raise g.error(f"precision must be a floating-point type, not {dtype_name(exact)}")
    scale_at = _spread(g, x, scale, axis, block_size)
    zero_at = None if zero_point is None else _spread(g, x, zero_point, axis, block_size)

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


@op("DequantizeLinear")
def dequantize_linear(
    g: Graph,
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    dtype = element_type(g, output_dtype) if output_dtype else scale.dtype
    wide = F64 if dtype == F64 else F32
    scale_at = _spread(g, x, scale, axis, block_size)
    zero_at = None if zero_point is None else _spread(g, x, zero_point, axis, block_size)

    def element(*i: Size) -> Expr:
        level = x[i].cast(wide) if zero_at is None else x[i].cast(wide) - zero_at(i).cast(wide)
        return (level * scale_at(i).cast(wide)).cast(dtype)

    return g.compute(x.shape, element, rounds=True)  # A conversion, like Cast.


@op("DynamicQuantizeLinear")
def dynamic_quantize_linear(g: Graph, x: Value) -> list[Value]:
    least, most = (
        tensors.reduce_over(g, kind, x, range(x.rank), False) for kind in (Op.MIN, Op.MAX)
    )
    low, high = minimum(least[()], 0), maximum(most[()], 0)
    scale = g.compute((), lambda: select(high.eq(low), 1, (high - low) / 255))
    zero_point = g.compute((), lambda: clamped_integer((-low / scale[()]).apply(Op.RINT), U8))
    return [quantize_linear(g, x, scale, zero_point), scale, zero_point]
