"""Convolution, as one contraction over taps and channels. Images are [batch, channel, *spatial]."""

from __future__ import annotations

import operator
from collections.abc import Sequence

from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.library.checks import divide_exactly, per_channel
from pliant.compiler.library.windows import Window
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
        return g.compute(shape, lambda n, m, *at: element(n, 0 if groups == 1 else m // width, m, at))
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
    image, block = [axis.length for axis in window.axes], window.taps
    channels = divide_exactly(g, rows, sizes.product(block), "rows", "elements of a block")
    text = "the input has {0} blocks, but the image takes {1}"
    g.same(blocks, sizes.product(window.counts), text)
    wide = tensors.widen(g, x)

    def element(n: Size, c: Size, *at: Size) -> Expr:
        def term(*tap: Size) -> Expr:
            place = [(i - s.source(0, t)) // s.stride for i, t, s in zip(at, tap, window.axes)]
            lands = sizes.product(map(sizes.equal, window.sources(place, tap), at))
            exists = sizes.product(map(sizes.in_range, place, window.counts))
            row = sizes.ravel((c, *tap), (channels, *block))
            return guard(lands * exists, wide[n, row, sizes.ravel(place, window.counts)], 0)

        return reduce(Op.MAX if x.dtype == BOOL else Op.ADD, block, term)

    return tensors.cast(g, g.compute((batch, channels, *image), element), x.dtype)
