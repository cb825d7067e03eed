"""Pooling each region of interest of an image into a fixed number of bins.

Images are [batch, channel, height, width]. `images` holds each region's index in the batch, which
must be in range. Coordinates are multiplied by `spatial_scale`. No operand may have a narrow type.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence

from pliant.compiler.ir.builder import Graph, RoutineBuilder
from pliant.compiler.ir.graph import Value
from pliant.compiler.library.interpolation import clamped, neighbour, require_pixels, tent, weighted
from pliant.kernels.ir import sizes, summation
from pliant.kernels.ir.expr import Expr, const, guard, maximum, minimum, neutral, scalar, select
from pliant.kernels.ir.loops import Store
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size

_MAX_SAMPLES = 1 << 15  # On one side of a bin, so that a huge region cannot hang the run.
_CORNERS = 4  # The pixels that one sample reads.


def roi_align(
    g: Graph,
    x: Value,
    boxes: Value,
    images: Value,
    bins: Sequence[int],
    kind: Op,
    spatial_scale: float,
    sampling_ratio: int,
    half_pixel: bool,
) -> Value:
    """Average bilinear samples in each bin for the `kind` ADD, or take the largest term for MAX.

    A row of `boxes` is (x1, y1, x2, y2). A bin has `sampling_ratio` samples on each side, or about
    one for each pixel if that is not positive.
    """
    (_, channels, *lengths), regions, dtype = x.shape, images.shape[0], x.dtype
    require_pixels(g, sizes.product(lengths), regions)
    combine = operator.add if kind is Op.ADD else maximum
    most = sampling_ratio if sampling_ratio > 0 else _MAX_SAMPLES
    carries = summation.may_drift(kind, dtype, _CORNERS * most * most)

    with g.routine([(dtype, (regions, channels, *bins))], (regions, *bins)) as code:
        roi, *at = code.indices
        starts, steps, counts = [], [], []
        for axis in (0, 1):
            low, high = (boxes[roi, side + 1 - axis] * spatial_scale for side in (0, 2))
            if half_pixel:
                low, high = low - 0.5, high - 0.5
            width = (high - low if half_pixel else maximum(high - low, 1)) / bins[axis]
            wanted = const(sampling_ratio, dtype) if sampling_ratio > 0 else width.apply(Op.CEIL)
            code.require(wanted <= _MAX_SAMPLES, g.message("region {0} is far too large"), roi)
            counts.append(
                code.variable(select(wanted <= _MAX_SAMPLES, clamped(wanted, _MAX_SAMPLES), 0))
            )
            starts.append(code.variable(low + scalar(at[axis], dtype) * width))
            steps.append(code.variable(width / wanted))
        running = code.scratch(dtype, [channels])
        with code.loop(channels) as c:
            code.set(running[c], neutral(kind, dtype))
        if carries:
            totals, pending = code.scratch(dtype, [channels]), code.variable(0)
            with code.loop(channels) as c:
                code.set(totals[c], 0)
        with code.loops([count.as_index() for count in counts]) as sample:
            pairs = [
                _bilinear_pair(code, start + (scalar(i, dtype) + 0.5) * step, length)
                for start, step, i, length in zip(starts, steps, sample, lengths)
            ]
            with code.loop(channels) as c:
                terms = (
                    weighted(x[images[roi].as_index(), c, row, column], a * b)
                    for (row, a), (column, b) in itertools.product(*pairs)
                )
                code.set(running[c], functools.reduce(combine, terms, running[c]))
            if carries:
                code.set(pending, pending + _CORNERS)
                with code.when(pending >= summation.TERMS_PER_CARRY):
                    code.set(pending, 0)
                    with code.loop(channels) as c:
                        sums = totals[c], running[c]
                        code.emit(Store(sums, summation.carry(*sums)))
        samples = (counts[0] * counts[1]).cast(dtype)
        with code.loop(channels) as c:
            result = totals[c] + running[c] if carries else running[c]
            result = result / samples if kind is Op.ADD else result
            code.set(code.outputs[0][roi, c, *at], guard(samples > 0, result, 0))
    return code.outputs[0]


def roi_max_pool(
    g: Graph, x: Value, boxes: Value, images: Value, bins: Sequence[int], spatial_scale: float
) -> Value:
    """The largest pixel in each bin. Columns 1 to 4 of `boxes` are (x1, y1, x2, y2)."""
    (_, channels, *lengths), regions = x.shape, boxes.shape[0]

    def corner(roi: Size, column: int) -> Expr:
        scaled = boxes[roi, column] * spatial_scale
        return (scaled + select(scaled < 0, scaled.like(-0.5), 0.5)).apply(Op.TRUNC)

    shape = (regions, channels, *bins)
    with g.routine([(x.dtype, shape)], (regions, *bins)) as code:
        roi, *at = code.indices
        starts, counts = [], []
        for axis, length in enumerate(lengths):
            low, high = corner(roi, 2 - axis), corner(roi, 4 - axis)
            width = maximum(high - low + 1, 1) / bins[axis]
            start = clamped((scalar(at[axis], low.dtype) * width).apply(Op.FLOOR) + low, length)
            end = clamped((scalar(at[axis] + 1, low.dtype) * width).apply(Op.CEIL) + low, length)
            starts.append(code.variable(start).as_index())
            counts.append(code.variable(maximum(end - start, 0)))
        peaks = code.scratch(x.dtype, [channels])
        with code.loop(channels) as c:
            code.set(peaks[c], select(counts[0] * counts[1] > 0, neutral(Op.MAX, x.dtype), 0))
        with code.loops([count.as_index() for count in counts]) as offsets:
            with code.loop(channels, "vectorize", 8) as c:
                pixel = x[images[roi].as_index(), c, *map(operator.add, starts, offsets)]
                code.set(peaks[c], maximum(peaks[c], pixel))
        with code.loop(channels) as c:
            code.set(code.outputs[0][roi, c, *at], peaks[c])
    return code.outputs[0]


def _bilinear_pair(code: RoutineBuilder, position: Expr, length: Size) -> list[tuple[Size, Expr]]:
    """The two pixels around a position on one axis, and their weights.

    A position up to one pixel outside the image reads the border. Further out, both weights are 0.
    """
    position = code.variable(position)
    inside = minimum(maximum(position, 0), scalar(length - 1, position.dtype))
    counts = (position >= -1) & (position <= scalar(length, position.dtype))
    return [
        (
            code.variable(clamped(pixel, length - 1)).as_index(),
            code.variable(select(counts, tent(pixel - inside), 0)),
        )
        for pixel in (neighbour(inside, side, 1) for side in (0, 1))
    ]
