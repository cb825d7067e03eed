"""Convolutions: plain, quantised and transposed. Each is one contraction over taps and channels."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pliant.compiler.frontends.onnx.ops._checks import per_channel, shape_of, shaped, share
from pliant.compiler.frontends.onnx.ops.activations import swish
from pliant.compiler.frontends.onnx.ops.operands import one_of, only_element
from pliant.compiler.frontends.onnx.ops.products import integer_sums, is_zero, requantize
from pliant.compiler.frontends.onnx.ops.registry import op
from pliant.compiler.frontends.onnx.ops.windows import (
    AUTO_PADS,
    Ints,
    Slide,
    Window,
    per_axis,
    spatial_shape,
    split_padding,
    window_over,
)
from pliant.compiler.ir import control, tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.kernels.base.dtypes import BOOL, I32, STRING, DType
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, const, guard, reduce, scalar
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Shape, Size


def convolve(
    g: Graph,
    x: Value,
    w: Value,
    window: Window,
    groups: Size,
    dtype: DType,
    skips_padding: bool = False,
) -> Value:
    """Sum products in `dtype`. `w` is [filters, channels of a group, *taps].

    Padding is multiplied as zeros, unless it `skips_padding`, which is far slower.
    """
    batch, (filters, depth) = x.shape[0], w.shape[:2]
    text = "the input has {0} channels, but the weights take {1} in each of {2} groups"
    width = 1 if filters == groups else share(g, filters, groups, "filters", "groups")
    g.require(sizes.equal(x.shape[1], depth * groups), text, x.shape[1], depth, groups)

    def element(n: Size, group: Size, filter_: Size, place: Sequence[Size]) -> Expr:
        def term(*inner: Size) -> Expr:
            *tap, c = inner
            pixel = window.read(x, (n, group * depth + c), place, tap)
            product = pixel.cast(dtype) * w[filter_, c, *tap].cast(dtype)
            if skips_padding:
                return guard(window.covers(window.sources(place, tap)), product, 0)
            return product

        return reduce(Op.ADD, (*window.taps, depth), term)

    shape = (batch, filters, *window.counts)
    if groups == 1 or width == 1:
        return g.compute(shape, lambda n, m, *at: element(n, 0 if groups == 1 else m, m, at))
    grouped = g.compute(
        (batch, groups, width, *window.counts),
        lambda n, group, m, *at: element(n, group, group * width + m, at),
    )
    return tensors.reshape(g, grouped, shape)


def kernel_of(g: Graph, x: Value, w: Value, kernel_shape: Ints) -> Shape:
    shape_of(g, "W", w, len(spatial_shape(g, x)) + 2)
    if kernel_shape:
        return shaped(g, "W", w, (*w.shape[:2], *kernel_shape)).shape[2:]
    return w.shape[2:]


def with_bias(g: Graph, y: Value, bias: Value | None) -> Value:
    if bias is None:
        return y
    return tensors.elementwise(g, operator.add, y, per_channel(g, "B", bias, y))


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
    window = window_over(g, x.shape[2:], kernel, strides, dilations, pads, auto_pad)
    wide = tensors.widen(g, x)
    y = convolve(g, wide, tensors.widen(g, w), window, group, wide.dtype)
    return tensors.cast(g, with_bias(g, y, bias), x.dtype)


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
    batch, channels, length = shape_of(g, "input", x, 3)
    taps = shape_of(g, "weight", w, 3)[2]
    shape = (batch, channels, g.dim((taps - 1) * dilation, "the kernel spans {0} past samples"))
    past = tensors.full(g, shape, 0, x.dtype) if past is None else past
    history = g.concat([shaped(g, "past_state", past, shape), x], 2)
    window = window_over(g, history.shape[2:], [taps], dilations=[dilation])
    w = tensors.widen(g, shaped(g, "weight", w, (channels, 1, taps)))
    y = with_bias(g, convolve(g, tensors.widen(g, history), w, window, channels, w.dtype), bias)
    if activation != "none":
        y = tensors.elementwise(g, swish, y)
    return [tensors.cast(g, y, x.dtype), tensors.narrow(g, history, 2, length, shape[2])]


def _padded(g: Graph, x: Value, window: Window, padding: Expr) -> tuple[Value, Window]:
    """`x` with its padding written out, and the window that then needs none."""
    slides = tuple(
        replace(s, length=s.before + s.length + s.after, before=0, after=0) for s in window.slides
    )

    def element(n: Size, c: Size, *at: Size) -> Expr:
        sources = [i - slide.before for i, slide in zip(at, window.slides)]
        return guard(window.covers(sources), x[n, c, *sources], padding)

    return g.compute((*x.shape[:2], *(s.length for s in slides)), element), Window(slides)


def _per_filter(g: Graph, name: str, parameter: Value, y: Value) -> Value:
    if parameter.size == 1:
        return tensors.reshape(g, parameter, ())
    return per_channel(g, name, parameter, y)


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
    """The main product sees the raw 8 bits, and the zero points are taken out afterwards."""
    kernel = kernel_of(g, x, w, kernel_shape)
    window = window_over(g, x.shape[2:], kernel, strides, dilations, pads, auto_pad)
    origin = (
        None if x_zero is None or is_zero(g, x_zero) else only_element(g, x_zero, "x_zero_point")
    )
    if origin is not None:
        x, window = _padded(g, x, window, origin)
    raw = y = convolve(g, x, w, window, group, I32)
    filters, depth = w.shape[0], sizes.product(w.shape[1:])
    sums = integer_sums(g, tensors.reshape(g, w, (filters, depth)), 1)
    sums = per_channel(g, "W", tensors.reshape(g, sums, (filters,)), y)
    if w_zero is not None and not is_zero(g, w_zero):
        zero = tensors.cast(g, _per_filter(g, "w_zero_point", w_zero, y), I32)
        ones = tensors.full(g, (group, *w.shape[1:]), 1, w.dtype)
        covered, width = convolve(g, x, ones, window, group, I32), sizes.floordiv(filters, group)
        covered_by = g.compute(y.shape, lambda n, m, *at: covered[n, sizes.floordiv(m, width), *at])
        y = tensors.elementwise(g, lambda total, c, z: total - c * z, raw, covered_by, zero)
        sums = tensors.elementwise(g, lambda s, z: s - z * scalar(depth, I32), sums, zero)
    if origin is None:
        return y
    return tensors.elementwise(g, lambda total, s: total - s * origin.cast(I32), y, sums)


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
    def alone(name: str, parameter: Value) -> Value:
        return g.compute((), lambda: only_element(g, parameter, name))

    total = conv_integer(
        g,
        x,
        w,
        x_zero,
        w_zero,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    return requantize(
        g,
        with_bias(g, total, bias),
        alone("x_scale", x_scale),
        _per_filter(g, "w_scale", w_scale, total),
        alone("y_scale", y_scale),
        alone("y_zero_point", y_zero),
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
    one_of(g, "auto_pad", auto_pad := auto_pad or "NOTSET", *AUTO_PADS)
    strides = per_axis(g, "strides", strides, rank, 1)
    dilations = per_axis(g, "dilations", dilations, rank, 1)
    pads = per_axis(g, "pads", pads, 2 * rank, 0)
    extra = per_axis(g, "output_padding", output_padding, rank, 0)
    if output_shape and len(output_shape) == rank + 2:  # Some exporters give batch and channels.
        output_shape = output_shape[2:]
    wanted = per_axis(g, "output_shape", output_shape, rank, 0)
    forward = []
    for axis, (count, taps, stride) in enumerate(zip(x.shape[2:], kernel, strides)):
        g.require(sizes.non_negative(taps - 1), "the kernel has a size of {0}", taps)
        full = (count - 1) * stride + (taps - 1) * dilations[axis] + 1 + extra[axis]
        before: Size = pads[axis]
        after: Size = pads[rank + axis]
        length = full - before - after
        if output_shape or auto_pad.startswith("SAME"):
            length = wanted[axis] if output_shape else count * stride
            before, after = split_padding(sizes.maximum(full - length, 0), auto_pad)
        length = g.dim(length, f"the result would have {{0}} on axis {axis + 2}")
        forward.append(Slide(length, taps, stride, dilations[axis], before, after, count))
    y = _convolve_backward(g, tensors.widen(g, x), tensors.widen(g, w), forward, group, bias)
    return tensors.cast(g, y, x.dtype)


@dataclass(frozen=True)
class _Phases:
    """Results of a transposed convolution that lie a stride apart, a phase, all meet the same taps:
    a first one, and every `period`-th after it. These are the `count` phases whose first taps start
    at `first`. They have equally many taps, so one window, `back`, serves them all.
    """

    first: Size
    count: Size
    period: int
    back: Slide

    def tap(self, phase: Size, back_tap: Size) -> Size:
        return self.first + phase + (self.back.taps - 1 - back_tap) * self.period


def _phases(forward: Slide) -> list[_Phases]:
    """The phases that have a tap more than the others, and the others. Either may be absent."""
    common = math.gcd(forward.stride, forward.dilation)
    period, dilation = forward.stride // common, forward.dilation // common
    fewest = sizes.floordiv(forward.taps, period)
    longer = forward.taps - fewest * period
    lag = _lag(forward)
    places = sizes.ceildiv(forward.length + forward.before % forward.stride, forward.stride) + lag
    found = []
    for first, count, taps in (0, longer, fewest + 1), (longer, period - longer, fewest):
        if count != 0 and taps != 0:
            before = (taps - 1) * dilation - sizes.floordiv(forward.before, forward.stride) + lag
            back = Slide(forward.count, taps, 1, dilation, before, 0, places, overhangs=True)
            found.append(_Phases(first, sizes.maximum(count, 0), period, back))
    return found


def _lag(forward: Slide) -> int:
    """How many strides a dilated kernel's first taps can put between an input and a result."""
    period = forward.stride // math.gcd(forward.stride, forward.dilation)
    return (period - 1) * forward.dilation // forward.stride


def _locate(forward: Slide, index: Size) -> tuple[Size, Size, Size]:
    """Whether taps can land on a result, the first that would, and its place in that phase."""
    common = math.gcd(forward.stride, forward.dilation)
    period = forward.stride // common
    uncropped = index + forward.before % forward.stride
    place, rest = sizes.floordiv(uncropped, forward.stride), uncropped % forward.stride
    first = sizes.floordiv(rest, common) * pow(forward.dilation // common, -1, period) % period
    if lag := _lag(forward):
        place += lag - sizes.floordiv(first * forward.dilation, forward.stride)
    return sizes.is_zero(rest % common), first, place


def _convolve_backward(
    g: Graph, x: Value, w: Value, forward: Sequence[Slide], groups: int, bias: Value | None
) -> Value:
    """Phases with equally many taps are computed side by side, as the channels of one plain
    convolution. Then all are interleaved. Filling up the shorter ones with zeros would need only
    one convolution, but would turn the neighbours of an infinity into NaN.
    """
    channels = g.same(
        x.shape[1], w.shape[0], "the input has {0} channels, but the weights take {1}"
    )
    depth, width = share(g, channels, groups, "channels", "groups"), w.shape[1]
    if bias is not None:
        bias = tensors.reshape(g, shaped(g, "B", bias, [groups * width]), (groups, width))
    classes = list(itertools.product(*map(_phases, forward)))

    def columns_of(axes: Sequence[_Phases]) -> Shape:
        return groups, *(phases.count for phases in axes), width

    def convolved(axes: Sequence[_Phases], skips_padding: bool) -> Value:
        window, columns = Window(tuple(phases.back for phases in axes)), columns_of(axes)
        filters = sizes.product(columns)

        def weight(column: Size, c: Size, *tap: Size) -> Expr:
            group, *phase, m = sizes.unravel(column, columns)
            return w[group * depth + c, m, *map(_Phases.tap, axes, phase, tap)]

        rearranged = g.compute((filters, depth, *window.taps), weight)
        phased = convolve(g, x, rearranged, window, groups, x.dtype, skips_padding)
        if bias is None:
            return phased
        repeated = g.compute(columns, lambda *i: bias[i[0], i[-1]])
        return with_bias(g, phased, tensors.reshape(g, repeated, [filters]))

    # The windows' padding is no part of the op, so it must not meet a weight that is not finite.
    parts = control.branch(
        g,
        _is_finite(g, w),
        lambda: [convolved(axes, False) for axes in classes],
        lambda: [convolved(axes, True) for axes in classes],
    )

    def interleaved(n: Size, channel: Size, *at: Size) -> Expr:
        group, m = sizes.unravel(channel, (groups, width))
        is_hit, firsts, places = zip(*map(_locate, forward, at))
        result = const(0, x.dtype) if bias is None else bias[group, m].cast(x.dtype)
        for axes, part in zip(classes, parts):
            phase = [first - phases.first for first, phases in zip(firsts, axes)]
            is_here = sizes.product((*is_hit, *map(sizes.in_range, phase, columns_of(axes)[1:])))
            column = sizes.ravel((group, *phase, m), columns_of(axes))
            result = guard(is_here, part[n, column, *places], result)
        return result

    return g.compute((x.shape[0], groups * width, *(s.length for s in forward)), interleaved)


def _is_finite(g: Graph, x: Value) -> Size:
    if (data := g.data(x)) is not None:
        return int(np.isfinite(data).all())
    flags = tensors.elementwise(g, lambda v: (abs(v) < math.inf).cast(I32), x)
    return sizes.non_negative(g.integer(tensors.reduce_over(g, Op.MIN, flags, range(x.rank))) - 1)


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
    """Each pixel gathers from the blocks that cover it."""
    if x.dtype == STRING:
        raise g.unsupported("it adds up the blocks that overlap, and strings cannot be added")
    batch, rows, blocks = shape_of(g, "input", x, 3)
    image, block = ([*map(g.dim, g.integers(shape))] for shape in (image_shape, block_shape))
    window = window_over(g, image, block, strides, dilations, pads)
    channels = share(g, rows, sizes.product(block), "rows", "elements of a block")
    text = "the input has {0} blocks, but the image takes {1}"
    g.same(blocks, sizes.product(window.counts), text)
    wide = tensors.widen(g, x)

    def element(n: Size, c: Size, *at: Size) -> Expr:
        def term(*tap: Size) -> Expr:
            place = [(i - s.source(0, t)) // s.stride for i, t, s in zip(at, tap, window.slides)]
            lands = sizes.product(map(sizes.equal, window.sources(place, tap), at))
            exists = sizes.product(map(sizes.in_range, place, window.counts))
            row = sizes.ravel((c, *tap), (channels, *block))
            return guard(lands * exists, wide[n, row, sizes.ravel(place, window.counts)], 0)

        return reduce(Op.MAX if x.dtype == BOOL else Op.ADD, block, term)

    return tensors.cast(g, g.compute((batch, channels, *image), element), x.dtype)
