"""ONNX Runtime's quantised pools and convolution, whose images may have their channels last."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from pliant.compiler.frontends.onnx.ops.attributes import Ints
from pliant.compiler.frontends.onnx.ops.convolution import qlinear_conv
from pliant.compiler.frontends.onnx.ops.microsoft import microsoft_op
from pliant.compiler.frontends.onnx.ops.pooling import max_pool
from pliant.compiler.frontends.onnx.ops.qlinear import as_floats, as_levels
from pliant.compiler.frontends.onnx.ops.windows import window_over
from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.library import pooling
from pliant.compiler.library.windows import Window


def _channels_first(g: Graph, x: Value, channels_last: int) -> Value:
    if x.rank < 3:
        raise g.error(f"the input is {x.type_text}, but must have rank 3 or more")
    return tensors.transpose(g, x, [0, x.rank - 1, *range(1, x.rank - 1)]) if channels_last else x


def _as_given(g: Graph, y: Value, channels_last: int) -> Value:
    return tensors.transpose(g, y, [0, *range(2, y.rank), 1]) if channels_last else y


def _overhang_as_padding(window: Window) -> Window:
    """Unlike AveragePool, the quantised op also counts the taps that lie past the padding."""
    axes = (replace(a, after=a.after + a.stride) if a.overhangs else a for a in window.axes)
    return Window(tuple(axes))


@microsoft_op("QLinearAveragePool")
def qlinear_average_pool(
    g: Graph,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    y_scale: Value,
    y_zero: Value | None = None,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    image = as_floats(g, "X", _channels_first(g, x, channels_last), x_scale, x_zero)
    lengths = image.shape[2:]
    window = window_over(g, lengths, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    y = pooling.average_pool(g, image, _overhang_as_padding(window), bool(count_include_pad))
    return _as_given(g, as_levels(g, y, y_scale, y_zero, x.dtype), channels_last)


@microsoft_op("QLinearGlobalAveragePool")
def qlinear_global_average_pool(
    g: Graph,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    y_scale: Value,
    y_zero: Value | None = None,
    *,
    channels_last: int = 0,
) -> Value:
    image = as_floats(g, "X", _channels_first(g, x, channels_last), x_scale, x_zero)
    y = as_levels(g, pooling.global_average_pool(g, image), y_scale, y_zero, x.dtype)
    return _as_given(g, y, channels_last)


@microsoft_op("NhwcMaxPool")
def nhwc_max_pool(
    g: Graph,
    x: Value,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    (y,) = max_pool(
        g,
        _channels_first(g, x, channels_last=True),
        kernel_shape=kernel_shape,
        auto_pad=auto_pad,
        ceil_mode=ceil_mode,
        dilations=dilations,
        pads=pads,
        strides=strides,
        outputs=[True],
    )
    return _as_given(g, y, channels_last=True)


@microsoft_op("QLinearConv")
def qlinear_conv_in_either_layout(
    g: Graph,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    w: Value,
    w_scale: Value,
    w_zero: Value,
    y_scale: Value,
    y_zero: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    channels_last: int = 0,
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    """The weights have ONNX's layout, whichever the image has."""
    y = qlinear_conv(
        g,
        _channels_first(g, x, channels_last),
        x_scale,
        x_zero,
        w,
        w_scale,
        w_zero,
        y_scale,
        y_zero,
        bias,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    return _as_given(g, y, channels_last)
