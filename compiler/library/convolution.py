"""Convolution, as one contraction over taps and channels. Images are [batch, channel, *spatial]."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.library.checks import divide_exactly, per_channel
from pliant.compiler.library.windows import Window, WindowAxis
from pliant.kernels.base.dtypes import BOOL, DType
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, guard, reduce
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size

_MOST_FILTERS_UNTILED = 4  # Of a group. A register tile would be mostly empty.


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

    Padding counts as zeros, which an infinite weight turns into NaN. With `skips_padding` those
    products are left out, which is far slower.
    """
    batch, (filters, depth) = x.shape[0], w.shape[:2]
    text = "the input has {0} channels, but the weights take {1} in each of {2} groups"
    width = 1 if filters == groups else divide_exactly(g, filters, groups, "filters", "groups")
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
    if groups == 1 or sizes.bounds(width)[1] <= _MOST_FILTERS_UNTILED:
        return g.compute(
            shape, lambda n, m, *at: element(n, 0 if groups == 1 else m // width, m, at)
        )
    grouped = g.compute(
        (batch, groups, width, *window.counts),
        lambda n, group, m, *at: element(n, group, group * width + m, at),
    )
    return tensors.reshape(g, grouped, shape)


def add_bias(g: Graph, name: str, y: Value, bias: Value | None) -> Value:
    """Add one number to each channel of `y`, if there is a bias."""
    if bias is None:
        return y
    return tensors.elementwise(g, operator.add, y, per_channel(g, name, bias, y))


def col2im(g: Graph, x: Value, window: Window) -> Value:
    """Add up blocks, given as [batch, channel * tap, place], into the image that `window` covers.

    Each pixel gathers from the blocks that overlap it, so no two threads write to one element.
    """
    batch, rows, blocks = x.shape
    block = window.taps
    channels = divide_exactly(g, rows, sizes.product(block), "rows", "elements of a block")
    text = "the input has {0} blocks, but the image takes {1}"
    g.same(blocks, sizes.product(window.counts), text)
    wide = tensors.widen(g, x)
    counts = [sizes.ceildiv(axis.length + axis.before, axis.stride) for axis in window.axes]

    def element(n: Size, c: Size, *at: Size) -> Expr:
        def term(*step: Size) -> Expr:
            lands, tap, place = zip(*map(_reaching, window.axes, at[::2], at[1::2], step))
            row = sizes.ravel((c, *tap), (channels, *block))
            return guard(sizes.product(lands), wide[n, row, sizes.ravel(place, window.counts)], 0)

        steps = [sizes.ceildiv(axis.taps, _period(axis)) for axis in window.axes]
        return reduce(Op.MAX if x.dtype == BOOL else Op.ADD, steps, term)

    split = [n for count, axis in zip(counts, window.axes) for n in (count, axis.stride)]
    lengths = (count * axis.stride for count, axis in zip(counts, window.axes))
    y = tensors.reshape(
        g, g.compute((batch, channels, *split), element), (batch, channels, *lengths)
    )
    for dim, axis in enumerate(window.axes, 2):
        y = tensors.narrow(g, y, dim, axis.before, axis.length)
    return tensors.cast(g, y, x.dtype)


def _period(axis: WindowAxis) -> int:
    """Taps that lie this far apart reach pixels that lie whole strides apart."""
    return axis.stride // math.gcd(axis.stride, axis.dilation)


def _reaching(axis: WindowAxis, strides: Size, phase: Size, step: Size) -> tuple[Size, Size, Size]:
    """Of the taps that can reach the padded pixel `strides * stride + phase`, number `step`:
    whether it does, which tap it is, and the place of its block.
    """
    period = _period(axis)
    common = axis.stride // period
    first = sizes.floordiv(phase, common) * pow(axis.dilation // common, -1, period) % period
    tap = first + step * period
    place = strides - sizes.floordiv(tap * axis.dilation, axis.stride)
    lands = sizes.is_zero(phase % common) * (tap < axis.taps) * sizes.in_range(place, axis.count)
    return lands, tap, place
