"""Ops of the default domain that ONNX does not list. Most were experiments, up to opset 9."""

from __future__ import annotations

from collections.abc import Sequence

from pliant.compiler.frontends.onnx.ops.attributes import Floats, Ints, element_type, int_list
from pliant.compiler.frontends.onnx.ops.registry import op
from pliant.compiler.frontends.onnx.ops.slicing import slice_
from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.ir.tensors import elementwise
from pliant.compiler.library import activations, norms
from pliant.compiler.library.casts import convert
from pliant.compiler.library.checks import check_rank, per_channel
from pliant.kernels.base.dtypes import F32


@op("Affine")
def affine(g: Graph, x: Value, *, alpha: float = 1.0, beta: float = 0.0) -> Value:
    return elementwise(g, lambda v: v * alpha + beta, x)


@op("Scale")
def scale_(g: Graph, x: Value, *, scale: float = 1.0) -> Value:
    return elementwise(g, lambda v: v * scale, x)


@op("ScaledTanh")
def scaled_tanh(g: Graph, x: Value, *, alpha: float, beta: float) -> Value:
    return elementwise(g, lambda v: activations.scaled_tanh(v, alpha, beta), x)


@op("ParametricSoftplus")
def parametric_softplus(g: Graph, x: Value, *, alpha: float, beta: float) -> Value:
    return elementwise(g, lambda v: activations.scaled_softplus(v, alpha, beta), x)


@op("ImageScaler")
def image_scaler(g: Graph, x: Value, *, bias: Floats = (), scale: float = 1.0) -> Value:
    check_rank(g, "the input", x, 4)
    if not bias:
        return scale_(g, x, scale=scale)
    offsets = per_channel(g, "bias", g.constant(bias, F32), x)
    return elementwise(g, lambda v, offset: v * scale + offset.cast(v.dtype), x, offsets)


@op("Crop")
def crop(g: Graph, x: Value, *, border: Ints = None, scale: Ints = None) -> Value:
    """`scale` is the result's height and width. It overrides the right and bottom borders."""
    check_rank(g, "the input", x, 4)
    left, top, right, bottom = int_list(g, "border", border, 4, 0)
    lengths = int_list(g, "scale", scale, 2, 0)
    for axis, start, end, length in zip((2, 3), (top, left), (bottom, right), lengths):
        size, needed = x.shape[axis], start + (length if scale else end)
        text = f"the input has {{0}} on axis {axis}, but the crop needs {needed}"
        g.require(size >= needed, text, size)
        x = tensors.narrow(g, x, axis, start, length if scale else g.dim(size - needed))
    return x


@op("DynamicSlice")
def dynamic_slice(
    g: Graph, x: Value, starts: Value, ends: Value, axes: Value | None = None
) -> Value:
    return slice_(g, x, starts, ends, axes)


@op("MeanVarianceNormalization")
def early_mean_variance_norm(
    g: Graph, x: Value, *, across_channels: int = 0, normalize_variance: int = 1
) -> Value:
    axes = [axis for axis in range(min(x.rank, 4)) if axis != 1 or across_channels]
    if normalize_variance:
        return norms.mean_variance_norm(g, x, axes, epsilon=0)
    return tensors.cast(g, norms.subtract_mean(g, tensors.widen(g, x), axes)[0], x.dtype)


@op("ConstantFill")
def constant_fill(
    g: Graph,
    x: Value | None = None,
    *,
    dtype: int = 1,
    extra_shape: Sequence[int] = (),
    input_as_shape: int = 0,
    shape: Sequence[int] = (),
    value: float = 0.0,
) -> Value:
    if x is not None and shape:
        raise g.error("only one of the input and the attribute 'shape' may be given")
    dims = shape if x is None else g.integers(x) if input_as_shape else x.shape
    fill = convert(g, g.constant(value, F32), element_type(g, dtype), True, "up")
    return tensors.expand(g, fill, [g.dim(size) for size in (*dims, *extra_shape)])


@op("MemcpyFromHost")
@op("MemcpyToHost")
def memcpy(g: Graph, x: Value) -> Value:
    """ONNX Runtime saves these in a model that it has optimised for a GPU."""
    return x
