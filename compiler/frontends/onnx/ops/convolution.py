"""Convolutions: plain, causal, quantised, transposed and deformable, and Col2Im."""

from __future__ import annotations

from collections.abc import Sequence

from pliant.compiler.frontends.onnx.ops.attributes import Ints, int_list, one_of
from pliant.compiler.frontends.onnx.ops.registry import op
from pliant.compiler.frontends.onnx.ops.windows import (
    check_one_padding,
    kernel_of,
    pad_pairs,
    same_padding,
    window_over,
)
from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.library import convolution
from pliant.compiler.library.activations import swish
from pliant.compiler.library.checks import check_rank, check_shape, only_element
from pliant.compiler.library.integer_products import integer_convolution, per_filter
from pliant.compiler.library.quantization import requantize
from pliant.compiler.library.sampling import deformable_convolution
from pliant.compiler.library.transposed_convolution import convolve_transposed, forward_window
from pliant.compiler.library.windows import SamePadding
from pliant.kernels.base.dtypes import STRING


@op("Conv")
def conv(
    g: Graph,
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    kernel = kernel_of(g, x, w, kernel_shape)
    check_one_padding(g, pads, auto_pad)
    window = window_over(g, x.shape[2:], kernel, strides, dilations, pads, auto_pad)
    wide = tensors.widen(g, x)
    y = convolution.convolve(g, wide, tensors.widen(g, w), window, group, wide.dtype)
    return tensors.cast(g, convolution.add_bias(g, "B", y, bias), x.dtype)


@op("CausalConvWithState")
def causal_conv_with_state(
    g: Graph,
    x: Value,
    w: Value,
    bias: Value | None = None,
    past: Value | None = None,
    *,
    activation: str = "none",
    dilation: int = 1,
) -> list[Value]:
    one_of(g, "activation", activation, "none", "silu", "swish")
    batch, channels, length = check_rank(g, "input", x, 3)
    taps = check_rank(g, "weight", w, 3)[2]
    shape = (batch, channels, g.dim((taps - 1) * dilation, "the kernel spans {0} past samples"))
    past = tensors.full(g, shape, 0, x.dtype) if past is None else past
    history = g.concat([check_shape(g, "past_state", past, shape), x], 2)
    window = window_over(g, history.shape[2:], [taps], dilations=[dilation])
    w = tensors.widen(g, check_shape(g, "weight", w, (channels, 1, taps)))
    y = convolution.convolve(g, tensors.widen(g, history), w, window, channels, w.dtype)
    y = convolution.add_bias(g, "B", y, bias)
    if activation != "none":
        y = tensors.elementwise(g, swish, y)
    return [tensors.cast(g, y, x.dtype), tensors.narrow(g, history, 2, length, shape[2])]


@op("ConvInteger")
def conv_integer(
    g: Graph,
    x: Value,
    w: Value,
    x_zero: Value | None = None,
    w_zero: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    kernel = kernel_of(g, x, w, kernel_shape)
    check_one_padding(g, pads, auto_pad)
    window = window_over(g, x.shape[2:], kernel, strides, dilations, pads, auto_pad)
    return integer_convolution(g, x, w, x_zero, w_zero, window, group)


@op("QLinearConv")
def qlinear_conv(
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
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    def as_scalar(name: str, parameter: Value) -> Value:
        return g.compute((), lambda: only_element(g, parameter, name))

    kernel = kernel_of(g, x, w, kernel_shape)
    check_one_padding(g, pads, auto_pad)
    window = window_over(g, x.shape[2:], kernel, strides, dilations, pads, auto_pad)
    total = integer_convolution(g, x, w, x_zero, w_zero, window, group)
    return requantize(
        g,
        convolution.add_bias(g, "B", total, bias),
        as_scalar("x_scale", x_scale),
        per_filter(g, "w_scale", w_scale, total),
        as_scalar("y_scale", y_scale),
        as_scalar("y_zero_point", y_zero),
    )


@op("ConvTranspose")
def conv_transpose(
    g: Graph,
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    output_padding: Ints = None,
    output_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    kernel = kernel_of(g, x, w, kernel_shape)
    rank = len(kernel)
    same = same_padding(g, auto_pad)
    strides = int_list(g, "strides", strides, rank, 1)
    dilations = int_list(g, "dilations", dilations, rank, 1)
    pairs = pad_pairs(g, pads, rank)
    extra = int_list(g, "output_padding", output_padding, rank, 0)
    lengths: Sequence[int] = ()
    if output_shape:
        if len(output_shape) == rank + 2:  # Some exporters give batch and channels.
            output_shape = output_shape[2:]
        lengths = int_list(g, "output_shape", output_shape, rank, 0)
        same = same or SamePadding.EXTRA_BEFORE
    forward = forward_window(
        g, x.shape[2:], kernel, strides, dilations, same or pairs, extra, lengths
    )
    wide, weights = tensors.widen(g, x), tensors.widen(g, w)
    y = convolve_transposed(g, wide, weights, forward, group, bias, bias_name="B")
    return tensors.cast(g, y, x.dtype)


@op("DeformConv")
def deform_conv(
    g: Graph,
    x: Value,
    w: Value,
    offset: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    offset_group: int = 1,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    kernel = kernel_of(g, x, w, kernel_shape)
    window = window_over(g, x.shape[2:], kernel, strides, dilations, pads)
    y = deformable_convolution(g, x, w, offset, mask, window, group, offset_group)
    return tensors.cast(g, convolution.add_bias(g, "B", y, bias), x.dtype)


@op("Col2Im")
def col2im(
    g: Graph,
    x: Value,
    image_shape: Value,
    block_shape: Value,
    *,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    if x.dtype == STRING:
        raise g.unsupported("it adds up the blocks that overlap, and strings cannot be added")
    check_rank(g, "input", x, 3)
    image, block = ([*map(g.dim, g.integers(shape))] for shape in (image_shape, block_shape))
    return convolution.col2im(g, x, window_over(g, image, block, strides, dilations, pads))
