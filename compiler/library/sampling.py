"""Sampling an image at positions that are data: grids, and deformable convolution's offsets."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Literal, TypeAlias

from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.library.checks import check_shape, divide_exactly
from pliant.compiler.library.convolution import convolve
from pliant.compiler.library.interpolation import (
    Taps,
    blend,
    cubic,
    is_inside,
    neighbour,
    rounded_to,
    tent,
    working_type,
)
from pliant.compiler.library.shapes import move_axis
from pliant.compiler.library.windows import Window, sliding_window
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, const, scalar, select
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size

# What lies outside the image.
Outside: TypeAlias = Literal["zeros", "border", "reflection"]


def grid_sample(
    g: Graph, x: Value, grid: Value, radius: int, outside: Outside, align_corners: bool
) -> Value:
    """`grid` is [batch, *places, coordinate], with the last spatial axis first, each in [-1, 1].

    The filter's `radius` is 0 for the nearest pixel, 1 for linear and 2 for cubic interpolation.
    """
    lengths, places = x.shape[2:], grid.shape[:-1]
    grid = tensors.widen(g, grid)

    def tap(axis: int, *index: Size) -> tuple[Expr, Expr]:
        length, low = lengths[axis], 0 if align_corners else -0.5
        span = scalar(length - align_corners, grid.dtype)
        position = (grid[*index[:-1], len(lengths) - 1 - axis] + 1) * span / 2 + low
        pixel, weight = position.apply(Op.RINT), const(1, grid.dtype)
        if radius:
            pixel = neighbour(position, index[-1], radius)
            weight = (tent if radius == 1 else cubic)(pixel - position)
        if outside == "reflection":
            periods = ((pixel - low) / (2 * span)).apply(Op.RINT)
            return abs(pixel - low - periods * 2 * span) + low, weight
        if outside == "zeros":
            weight = select(is_inside(pixel, length), weight, 0)
        return pixel, weight

    axes = [
        Taps.tabulate(g, (*places, 2 * radius or 1), length, functools.partial(tap, axis))
        for axis, length in enumerate(lengths)
    ]
    shape = (*x.shape[:2], *places[1:])

    def nearest(n: Size, c: Size, *at: Size) -> Expr:
        found = functools.reduce(operator.and_, (taps.weights[n, *at, 0] > 0 for taps in axes))
        return select(found, x[n, c, *(taps.indices[n, *at, 0].as_index() for taps in axes)], 0)

    if not radius:
        return g.compute(shape, nearest)
    wide = tensors.cast(g, x, working_type(x.dtype))
    y = g.compute(shape, lambda n, c, *at: blend(wide, (n, c), axes, (n, *at)))
    return rounded_to(g, y, x.dtype)


def affine_grid(g: Graph, theta: Value, lengths: Sequence[Size], align_corners: bool) -> Value:
    """The grid for `grid_sample` that applies the matrices `theta`, [batch, rank, rank + 1]."""
    batch, rank, matrix = theta.shape[0], len(lengths), tensors.widen(g, theta)

    def coordinate(i: Size, length: Size) -> Expr:
        span = sizes.maximum(length - align_corners, 1)
        return scalar(2 * i + (not align_corners) - span, matrix.dtype) / scalar(span, matrix.dtype)

    def element(n: Size, *index: Size) -> Expr:
        *at, row = index
        point = map(coordinate, reversed(at), reversed(lengths))
        terms = (matrix[n, row, column] * value for column, value in enumerate(point))
        return (functools.reduce(operator.add, terms) + matrix[n, row, rank]).cast(theta.dtype)

    return g.compute((batch, *lengths, rank), element)


def deformable_convolution(
    g: Graph,
    x: Value,
    w: Value,
    offset: Value,
    mask: Value | None,
    window: Window,
    groups: int,
    offset_groups: int,
) -> Value:
    """Samples what each tap reads, and then convolves the samples along an axis of taps.

    The result has the widened type.
    """
    kernel = window.taps
    (batch, channels), rank, taps = x.shape[:2], len(kernel), sizes.product(kernel)
    group_size = divide_exactly(g, channels, offset_groups, "channels", "offset groups")
    places = (batch, offset_groups * taps, *window.counts)
    offset = check_shape(g, "offset", offset, tensors.replaced(places, 1, places[1] * rank))
    mask = (
        tensors.full(g, places, 1, x.dtype)
        if mask is None
        else check_shape(g, "mask", mask, places)
    )
    wide, shifts, gains = (tensors.widen(g, value) for value in (x, offset, mask))

    def tap(axis: int, n: Size, row: Size, *rest: Size) -> tuple[Expr, Expr]:
        *at, side = rest
        source = window.sources(at, sizes.unravel(row, (offset_groups, *kernel))[1:])[axis]
        position = scalar(source, wide.dtype) + shifts[n, row * rank + axis, *at]
        pixel = neighbour(position, side, 1)
        return pixel, select(is_inside(pixel, x.shape[2 + axis]), tent(pixel - position), 0)

    axes = [
        Taps.tabulate(g, (*places, 2), length, functools.partial(tap, axis))
        for axis, length in enumerate(x.shape[2:])
    ]

    # With the channels last, those of one pixel are read together.
    with g.routine([(wide.dtype, (batch, *x.shape[2:], channels))], (batch, *x.shape[2:])) as code:
        with code.loop(channels) as c:
            n, *at = code.indices
            code.set(code.outputs[0][n, *at, c], wide[n, c, *at])
    pixels = move_axis(g, code.outputs[0], -1, 1)

    def sample(n: Size, c: Size, k: Size, *at: Size) -> Expr:
        place = (n, sizes.floordiv(c, group_size) * taps + k, *at)
        return blend(pixels, (n, c), axes, place) * gains[place]

    samples = g.compute((batch, channels, taps, *window.counts), sample)
    weights = tensors.reshape(g, tensors.widen(g, w), (*w.shape[:2], taps, *[1] * rank))
    down_taps = sliding_window(g, samples.shape[2:], weights.shape[2:])
    return tensors.pick(g, convolve(g, samples, weights, down_taps, groups, wide.dtype), 2, 0)
