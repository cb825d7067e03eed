"""Cutting boxes out of images, and resizing them all to one size."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.library.interpolation import (
    clamped,
    is_inside,
    neighbour,
    require_pixels,
    tent,
    weighted,
)
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, const, scalar, select
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size


def crop_and_resize(
    g: Graph,
    x: Value,
    boxes: Value,
    images: Value,
    counts: Sequence[Size],
    radius: int,
    outside: float,
) -> Value:
    """A row of `boxes` is (y1, x1, y2, x2), where 0 is the first pixel and 1 the last.

    `images` holds each box's index in the batch, which must be in range. `radius` is 0 for the
    nearest pixel and 1 for linear interpolation. No operand may have a narrow type.
    """
    (_, channels, *lengths), regions = x.shape, boxes.shape[0]
    require_pixels(g, sizes.product(lengths), regions)

    def position(axis: int, box: Size, i: Size) -> Expr:
        low, high = boxes[box, axis], boxes[box, axis + 2]
        span, steps = scalar(lengths[axis] - 1, x.dtype), counts[axis] - 1
        step = (high - low) * span / scalar(sizes.maximum(steps, 1), x.dtype)
        # Adding up the steps could round the last sample off the image.
        stepped = select(i < steps, low * span + scalar(i, x.dtype) * step, high * span)
        return select(steps > 0, stepped, (low + high) * 0.5 * span)

    def taps(at: Expr, length: Size) -> list[tuple[Size, Expr]]:
        below = at.apply(Op.FLOOR)
        if not radius:
            nearest = select(at - below < 0.5, below, below + 1)
            return [(clamped(nearest, length - 1).as_index(), const(1, x.dtype))]
        pixels = (neighbour(at, side, 1) for side in (0, 1))
        return [(clamped(pixel, length - 1).as_index(), tent(pixel - at)) for pixel in pixels]

    rows, columns = (
        g.compute((regions, count), functools.partial(position, axis))
        for axis, count in enumerate(counts)
    )

    def element(box: Size, c: Size, i: Size, j: Size) -> Expr:
        first, *others = (
            weighted(x[images[box].as_index(), c, row, column], a * b)
            for row, a in taps(rows[box, i], lengths[0])
            for column, b in taps(columns[box, j], lengths[1])
        )
        found = is_inside(rows[box, i], lengths[0]) & is_inside(columns[box, j], lengths[1])
        return select(found, sum(others, first), outside)

    return g.compute((regions, channels, *counts), element)
