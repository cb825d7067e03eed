"""Softmax, Hardmax and the normalisations."""

from __future__ import annotations

from collections.abc import Sequence

from pliant.compiler.frontends.onnx.ops.attributes import Ints, one_of, precision_type
from pliant.compiler.frontends.onnx.ops.registry import op
from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.library import norms, softmax
from pliant.compiler.library.casts import promote
from pliant.compiler.library.checks import broadcast_to, check_shape, divide_exactly, per_channel
from pliant.kernels.ir import sizes


def _axes_from(g: Graph, x: Value, axis: int) -> range:
    return range(tensors.normal_axis(g, axis, x.rank), x.rank)


def _softmax_axes(g: Graph, x: Value, axis: int | None, opset: int) -> Sequence[int]:
    if opset < 13:
        return _axes_from(g, x, 1 if axis is None else axis)
    return [tensors.normal_axis(g, -1 if axis is None else axis, x.rank)]


def _require_channels(g: Graph, x: Value) -> None:
    if x.rank < 2:
        raise g.error(f"the input is {x.type_text}, but needs a batch axis and a channel axis")


@op("Softmax")
def softmax_(g: Graph, x: Value, *, axis: int | None = None, opset: int) -> Value:
    return softmax.softmax(g, x, _softmax_axes(g, x, axis, opset))


@op("LogSoftmax")
def log_softmax(g: Graph, x: Value, *, axis: int | None = None, opset: int) -> Value:
    return softmax.log_softmax(g, x, _softmax_axes(g, x, axis, opset))


@op("Hardmax")
def flattened_hardmax(g: Graph, x: Value, *, axis: int = 1) -> Value:
    axis = tensors.normal_axis(g, axis, x.rank)
    rows = tensors.reshape(g, x, [*x.shape[:axis], sizes.product(x.shape[axis:])])
    return tensors.reshape(g, hardmax(g, rows), x.shape)


@op("Hardmax", since=13)
def hardmax(g: Graph, x: Value, *, axis: int = -1) -> Value:
    return softmax.hardmax(g, x, tensors.normal_axis(g, axis, x.rank))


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
    axes, precision = _axes_from(g, x, axis), precision_type(g, stash_type)
    unit, mean, inverse = norms.standardize(g, promote(g, x, precision), axes, epsilon)
    scale = broadcast_to(g, "Scale", scale, x.shape)
    bias = None if bias is None else broadcast_to(g, "B", bias, x.shape)
    # In ONNX Runtime's op, before opset 17, the type of the scale may differ from that of X.
    y = norms.affine(g, unit, scale, bias, scale.dtype)
    return [y, *(tensors.cast(g, value, precision) for value in (mean, inverse))]


@op("RMSNormalization")
@op("SimplifiedLayerNormalization")
@op("SimplifiedLayerNormalization", domain="com.microsoft")
def rms_norm(
    g: Graph, x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Value]:
    precision = precision_type(g, stash_type)
    unit, inverse = norms.divide_by_rms(
        g, promote(g, x, precision), _axes_from(g, x, axis), epsilon
    )
    y = norms.affine(g, unit, broadcast_to(g, "scale", scale, x.shape), None, scale.dtype)
    return [y, tensors.cast(g, inverse, precision)]


@op("InstanceNormalization")
def instance_norm(g: Graph, x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    _require_channels(g, x)
    (image, width), groups = norms.ungrouped(g, x), x.shape[1]
    unit = norms.standardize_groups(g, tensors.widen(g, image), width, epsilon)
    scale = norms.per_group(g, "scale", scale, image, groups, width)
    bias = norms.per_group(g, "B", bias, image, groups, width)
    return tensors.reshape(g, norms.affine(g, unit, scale, bias, x.dtype), x.shape)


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
    width = divide_exactly(g, x.shape[1], num_groups, "channels", "groups")
    wide = promote(g, x, precision_type(g, stash_type))
    unit = norms.standardize_groups(g, wide, width, epsilon)
    scale, bias = (
        per_channel(g, name, given, x)
        if opset >= 21
        else norms.per_group(g, name, given, x, num_groups, width)
        for name, given in (("scale", scale), ("bias", bias))
    )
    return norms.affine(g, unit, scale, bias, x.dtype)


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
    trains = training_mode or (opset < 14 and any(outputs[1:]))
    # Before opset 7 the parameters are vectors even if `spatial` is 0, and MXNet kept them so.
    by_channel = spatial or (scale.rank == 1 and not trains)

    def parameter(name: str, given: Value) -> Value:
        fitted = (
            per_channel(g, name, given, data)
            if by_channel
            else check_shape(g, name, given, x.shape[1:])
        )
        return tensors.cast(g, fitted, data.dtype)

    gain, offset = parameter("scale", scale), parameter("B", bias)
    centre, spread = parameter("the mean", mean), parameter("the variance", variance)
    if trains:
        data, batch_mean = norms.subtract_mean(g, data, axes)
        batch_variance = norms.mean_square(g, data, axes)
        running = (
            norms.moving_average(g, centre, batch_mean, momentum),
            norms.moving_average(g, spread, batch_variance, momentum),
        )
        statistics = [
            tensors.cast(g, tensors.reshape(g, value, mean.shape), mean.dtype)
            for value in (*running, batch_mean, batch_variance)
        ]
        y = norms.batch_norm(g, data, gain, offset, None, batch_variance, epsilon, x.dtype)
        return [tensors.reshape(g, y, x.shape), *statistics]
    if any(outputs[1:]):
        raise g.error("the running mean and variance are outputs only if training_mode is 1")
    y = norms.batch_norm(g, data, gain, offset, centre, spread, epsilon, x.dtype)
    return [tensors.reshape(g, y, x.shape)]


@op("MeanVarianceNormalization", since=9)
def mean_variance_norm(g: Graph, x: Value, *, axes: Ints = None, epsilon: float = 1e-9) -> Value:
    if axes is None:
        axes = [axis for axis in (0, 2, 3) if axis < x.rank]
    dims = sorted({tensors.normal_axis(g, axis, x.rank) for axis in axes}) or range(x.rank)
    return norms.mean_variance_norm(g, x, dims, epsilon)


@op("LpNormalization")
def lp_norm(g: Graph, x: Value, *, axis: int = -1, p: int = 2) -> Value:
    one_of(g, "p", p, 1, 2)
    return norms.lp_normalize(g, x, tensors.normal_axis(g, axis, x.rank), p)


@op("LRN")
def local_response_norm(
    g: Graph, x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    _require_channels(g, x)
    if size < 1:
        raise g.error(f"size is {size}, but must be positive")
    return norms.local_response_norm(g, x, size, alpha, beta, bias)
