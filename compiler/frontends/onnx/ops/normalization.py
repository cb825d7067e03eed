"""Softmax and the normalisations. Variances come from centred values: a large mean is safe."""

from __future__ import annotations

import operator
from collections.abc import Sequence

from onnx import TensorProto

from pliant.compiler.frontends.onnx.ops._checks import per_channel, shaped, share, stretched
from pliant.compiler.frontends.onnx.ops.operands import one_of
from pliant.compiler.frontends.onnx.ops.registry import op
from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.ir.tensors import elementwise
from pliant.kernels.base.dtypes import BF16, F16, F32, F64, DType
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, guard, reduce, scalar, select
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size

PRECISIONS: dict[int, DType] = {
    TensorProto.FLOAT: F32,
    TensorProto.FLOAT16: F16,
    TensorProto.DOUBLE: F64,
    TensorProto.BFLOAT16: BF16,
}


def at_precision(g: Graph, x: Value, precision: int) -> Value:
    """`x` in a type to compute in, which is at least as precise as both its own and that one."""
    one_of(g, "the precision", precision, *PRECISIONS)
    return tensors.cast(g, x, F64) if precision == TensorProto.DOUBLE else tensors.widen(g, x)


def mean_over(g: Graph, x: Value, axes: Sequence[int]) -> Value:
    count = scalar(sizes.product(x.shape[axis] for axis in axes), x.dtype)
    return elementwise(g, lambda total: total / count, tensors.reduce_over(g, Op.ADD, x, axes))


def _mean_square(g: Graph, x: Value, axes: Sequence[int]) -> Value:
    return mean_over(g, elementwise(g, lambda v: v * v, x), axes)


def _inverse_root(g: Graph, x: Value, epsilon: float) -> Value:
    return elementwise(g, lambda v: 1 / (v + epsilon).apply(Op.SQRT), x)


def _centred(g: Graph, x: Value, axes: Sequence[int]) -> tuple[Value, Value]:
    mean = mean_over(g, x, axes)
    return elementwise(g, operator.sub, x, mean), mean


def _standardized(g: Graph, x: Value, width: Size, epsilon: float) -> Value:
    """Over each group of `width` channels. Summing each channel first suits any layout."""

    def group_mean(terms: Value) -> Value:
        means = mean_over(g, terms, range(2, x.rank))

        def total(n: Size, c: Size, *at: Size) -> Expr:
            return reduce(Op.ADD, [width], lambda k: means[n, c // width * width + k, *at])

        totals = means if width == 1 else g.compute(means.shape, total)
        return elementwise(g, lambda v: v / scalar(width, x.dtype), totals)

    mean = group_mean(x)
    variance = group_mean(elementwise(g, lambda v, m: (v - m) * (v - m), x, mean))
    return elementwise(g, lambda v, m, s: (v - m) * s, x, mean, _inverse_root(g, variance, epsilon))


def _by_group(g: Graph, name: str, given: Value, x: Value, groups: Size, width: Size) -> Value:
    """A parameter with one value for each group of channels, ready to broadcast against `x`."""
    values = shaped(g, name, given, [groups])
    return per_channel(g, name, g.compute(x.shape[1:2], lambda c: values[c // width]), x)


def _affine(g: Graph, x: Value, scale: Value, bias: Value | None, dtype: DType) -> Value:
    y = elementwise(g, operator.mul, x, tensors.cast(g, scale, x.dtype))
    if bias is not None:
        y = elementwise(g, operator.add, y, tensors.cast(g, bias, x.dtype))
    return tensors.cast(g, y, dtype)


def _axes_from(g: Graph, x: Value, axis: int) -> range:
    return range(tensors.normal_axis(g, axis, x.rank), x.rank)


def _softmax_axes(g: Graph, x: Value, axis: int | None, opset: int) -> Sequence[int]:
    if opset < 13:
        return _axes_from(g, x, 1 if axis is None else axis)
    return [tensors.normal_axis(g, -1 if axis is None else axis, x.rank)]


@op("Softmax")
def softmax(g: Graph, x: Value, *, axis: int | None = None, opset: int) -> Value:
    return tensors.softmax(g, x, _softmax_axes(g, x, axis, opset))


@op("LogSoftmax")
def log_softmax(g: Graph, x: Value, *, axis: int | None = None, opset: int) -> Value:
    axes, wide = _softmax_axes(g, x, axis, opset), tensors.widen(g, x)
    shifted = elementwise(g, operator.sub, wide, tensors.reduce_over(g, Op.MAX, wide, axes))
    # A peak's share of the sum is 1, beside which small shares would be lost. So it is set apart.
    peaks, rest = (
        tensors.reduce_over(g, Op.ADD, elementwise(g, part, shifted), axes)
        for part in (lambda v: v.eq(0).cast(v.dtype), lambda v: select(v.eq(0), 0, v.apply(Op.EXP)))
    )
    logarithm = elementwise(g, lambda count, r: (count - 1 + r).apply(Op.LOG1P), peaks, rest)
    return tensors.cast(g, elementwise(g, operator.sub, shifted, logarithm), x.dtype)


@op("LayerNormalization")
def layer_norm(
    g: Graph,
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Value]:
    axes = _axes_from(g, x, axis)
    centred, mean = _centred(g, at_precision(g, x, stash_type), axes)
    inverse = _inverse_root(g, _mean_square(g, centred, axes), epsilon)
    y = _affine(
        g,
        elementwise(g, operator.mul, centred, inverse),
        stretched(g, "Scale", scale, x.shape),
        None if bias is None else stretched(g, "B", bias, x.shape),
        scale.dtype,  # Which may differ from that of X in ONNX Runtime's op, before opset 17.
    )
    return [y, *(tensors.cast(g, value, PRECISIONS[stash_type]) for value in (mean, inverse))]


@op("RMSNormalization")
@op("SimplifiedLayerNormalization")
@op("SimplifiedLayerNormalization", domain="com.microsoft")
def rms_norm(
    g: Graph, x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Value]:
    wide = at_precision(g, x, stash_type)
    inverse = _inverse_root(g, _mean_square(g, wide, _axes_from(g, x, axis)), epsilon)
    unit = elementwise(g, operator.mul, wide, inverse)
    y = _affine(g, unit, stretched(g, "scale", scale, x.shape), None, scale.dtype)
    return [y, tensors.cast(g, inverse, PRECISIONS[stash_type])]


def _require_channels(g: Graph, x: Value) -> None:
    if x.rank < 2:
        raise g.error(f"the input is {x.type_text}, but needs a batch axis and a channel axis")


@op("InstanceNormalization")
def instance_norm(g: Graph, x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    _require_channels(g, x)
    # Exporters spell GroupNorm as this op on a reshape, which would tie the image to one layout.
    image, groups = tensors.before_reshape(g, x), x.shape[1]
    if image.rank < 2 or image.shape[0] != x.shape[0] or not _divides(groups, image.shape[1]):
        image = x
    width = 1 if image is x else image.shape[1] // groups
    unit = _standardized(g, tensors.widen(g, image), width, epsilon)
    scale = _by_group(g, "scale", scale, image, groups, width)
    bias = _by_group(g, "B", bias, image, groups, width)
    return tensors.reshape(g, _affine(g, unit, scale, bias, x.dtype), x.shape)


def _divides(a: Size, b: Size) -> bool:
    return isinstance(a, int) and isinstance(b, int) and 0 < a <= b and b % a == 0


@op("GroupNormalization")
def group_norm(
    g: Graph,
    x: Value,
    scale: Value,
    bias: Value,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    opset: int,
) -> Value:
    _require_channels(g, x)
    width = share(g, x.shape[1], num_groups, "channels", "groups")
    unit = _standardized(g, at_precision(g, x, stash_type), width, epsilon)
    scale, bias = (
        per_channel(g, name, given, x)
        if opset >= 21
        else _by_group(g, name, given, x, num_groups, width)
        for name, given in (("scale", scale), ("bias", bias))
    )
    return _affine(g, unit, scale, bias, x.dtype)


@op("BatchNormalization")
def batch_norm(
    g: Graph,
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
    opset: int,
    outputs: Sequence[bool],
) -> list[Value]:
    data = tensors.widen(g, tensors.reshape(g, x, (x.size, 1)) if x.rank < 2 else x)
    axes = [0, *range(2, data.rank)] if spatial else [0]

    def parameter(name: str, given: Value) -> Value:
        fitted = (
            per_channel(g, name, given, data) if spatial else shaped(g, name, given, x.shape[1:])
        )
        return tensors.cast(g, fitted, data.dtype)

    def blend(old: Expr, new: Expr) -> Expr:
        return old * momentum + new * (1 - momentum)

    gain, offset = parameter("scale", scale), parameter("B", bias)
    centre, spread = parameter("the mean", mean), parameter("the variance", variance)
    statistics = []
    if training_mode or (opset < 14 and any(outputs[1:])):
        data, batch_mean = _centred(g, data, axes)
        batch_variance = _mean_square(g, data, axes)
        running = (
            elementwise(g, blend, centre, batch_mean),
            elementwise(g, blend, spread, batch_variance),
        )
        statistics = [
            tensors.cast(g, tensors.reshape(g, value, mean.shape), mean.dtype)
            for value in (*running, batch_mean, batch_variance)
        ]
        spread = batch_variance
    elif any(outputs[1:]):
        raise g.error("the running mean and variance are outputs only if training_mode is 1")
    gain = elementwise(g, operator.mul, gain, _inverse_root(g, spread, epsilon))
    if not statistics:
        offset = elementwise(g, lambda b, m, s: b - m * s, offset, centre, gain)
    return [tensors.reshape(g, _affine(g, data, gain, offset, x.dtype), x.shape), *statistics]


@op("MeanVarianceNormalization")
def mean_variance_norm(
    g: Graph, x: Value, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9
) -> Value:
    dims = sorted({tensors.normal_axis(g, axis, x.rank) for axis in axes}) or range(x.rank)
    centred, _ = _centred(g, tensors.widen(g, x), dims)
    variance = _mean_square(g, centred, dims)
    inverse = elementwise(g, lambda v: 1 / (v.apply(Op.SQRT) + epsilon), variance)
    return tensors.cast(g, elementwise(g, operator.mul, centred, inverse), x.dtype)


@op("LpNormalization")
def lp_norm(g: Graph, x: Value, *, axis: int = -1, p: int = 2) -> Value:
    one_of(g, "p", p, 1, 2)
    wide = tensors.widen(g, x)
    powers = elementwise(g, lambda v: abs(v) if p == 1 else v * v, wide)
    total = tensors.reduce_over(g, Op.ADD, powers, [tensors.normal_axis(g, axis, x.rank)])
    norm = elementwise(g, lambda v: v if p == 1 else v.apply(Op.SQRT), total)
    return tensors.cast(
        g, elementwise(g, lambda v, n: select(n.eq(0), 0, v / n), wide, norm), x.dtype
    )


@op("LRN")
def local_response_norm(
    g: Graph, x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    _require_channels(g, x)
    if size < 1:
        raise g.error(f"size is {size}, but must be positive")
    wide = tensors.widen(g, x)

    def energy(n: Size, c: Size, *at: Size) -> Expr:
        def square(tap: Size) -> Expr:
            channel = c + tap - (size - 1) // 2
            element = wide[n, channel, *at]
            return guard(sizes.in_range(channel, x.shape[1]), element * element, 0)

        return reduce(Op.ADD, [size], square)

    def scaled(element: Expr, total: Expr) -> Expr:
        return element / (total * (alpha / size) + bias).apply(Op.POW, beta)

    return tensors.cast(g, elementwise(g, scaled, wide, g.compute(x.shape, energy)), x.dtype)
