"""Ops that read an image at places that are data: grids, offsets and regions of interest."""

from __future__ import annotations

import functools
import itertools
import operator

from pliant.compiler.frontends.onnx.ops._checks import shape_of, shaped, share, within
from pliant.compiler.frontends.onnx.ops.convolution import convolve, kernel_of, with_bias
from pliant.compiler.frontends.onnx.ops.interpolation import (
    Taps,
    blend,
    clamped,
    cubic,
    is_inside,
    neighbour,
    require_pixels,
    rounded_to,
    tent,
    weighted,
    working_type,
)
from pliant.compiler.frontends.onnx.ops.operands import one_of
from pliant.compiler.frontends.onnx.ops.registry import op
from pliant.compiler.frontends.onnx.ops.windows import Ints, per_axis, spatial_shape, window_over
from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph, RoutineBuilder
from pliant.compiler.ir.graph import Value
from pliant.kernels.base.dtypes import I64, STRING
from pliant.kernels.ir import sizes, summation
from pliant.kernels.ir.expr import Expr, const, guard, maximum, minimum, neutral, scalar, select
from pliant.kernels.ir.loops import Store
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size

_RADII = {"nearest": 0, "linear": 1, "bilinear": 1, "cubic": 2, "bicubic": 2}
_MAX_SAMPLES = 1 << 15  # On one side of a bin, so that a wild region cannot hang the run.
_CORNERS = 4  # The pixels that one sample reads.


@op("GridSample")
def grid_sample(
    g: Graph,
    x: Value,
    grid: Value,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Value:
    one_of(g, "mode", mode, *_RADII)
    if x.dtype == STRING and mode != "nearest":
        raise g.error(f"strings cannot be interpolated, so mode must be 'nearest', not {mode!r}")
    one_of(g, "padding_mode", padding_mode, "zeros", "border", "reflection")
    lengths, radius = spatial_shape(g, x), _RADII[mode]
    places = (x.shape[0], *shape_of(g, "grid", grid, x.rank)[1:-1])
    grid = tensors.widen(g, shaped(g, "grid", grid, (*places, len(lengths))))

    def tap(axis: int, *index: Size) -> tuple[Expr, Expr]:
        length, low = lengths[axis], 0 if align_corners else -0.5
        span = scalar(length - bool(align_corners), grid.dtype)
        position = (grid[*index[:-1], len(lengths) - 1 - axis] + 1) * span / 2 + low
        pixel, weight = position.apply(Op.RINT), const(1, grid.dtype)
        if radius:
            pixel = neighbour(position, index[-1], radius)
            weight = (tent if radius == 1 else cubic)(pixel - position)
        if padding_mode == "reflection":
            periods = ((pixel - low) / (2 * span)).apply(Op.RINT)
            return abs(pixel - low - periods * 2 * span) + low, weight
        return pixel, select(
            is_inside(pixel, length), weight, 0
        ) if padding_mode == "zeros" else weight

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


@op("AffineGrid")
def affine_grid(g: Graph, theta: Value, size: Value, *, align_corners: int = 0) -> Value:
    image = [*map(g.dim, g.integers(size))]
    if len(image) not in (4, 5):
        raise g.error(f"size has {len(image)} elements, but must have 4 or 5")
    lengths, rank = image[2:], len(image) - 2
    batch = g.same(shape_of(g, "theta", theta, 3)[0], image[0], "theta has {0} matrices, not {1}")
    matrix = tensors.widen(g, shaped(g, "theta", theta, (batch, rank, rank + 1)))

    def coordinate(i: Size, length: Size) -> Expr:
        span = sizes.maximum(length - bool(align_corners), 1)
        return scalar(2 * i + (not align_corners) - span, matrix.dtype) / scalar(span, matrix.dtype)

    def element(n: Size, *index: Size) -> Expr:
        *at, row = index
        point = map(coordinate, reversed(at), reversed(lengths))
        terms = (matrix[n, row, column] * value for column, value in enumerate(point))
        return (functools.reduce(operator.add, terms) + matrix[n, row, rank]).cast(theta.dtype)

    return g.compute((batch, *lengths, rank), element)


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
    """Samples what each tap sees, and then mixes those as the channels of a 1x1 convolution."""
    kernel = kernel_of(g, x, w, kernel_shape)
    window = window_over(g, x.shape[2:], kernel, strides, dilations, pads)
    (batch, channels), rank, taps = x.shape[:2], len(kernel), sizes.product(kernel)
    sharing = share(g, channels, offset_group, "channels", "offset groups")
    places = (batch, offset_group * taps, *window.counts)
    offset = shaped(g, "offset", offset, tensors.replaced(places, 1, places[1] * rank))
    mask = tensors.full(g, places, 1, x.dtype) if mask is None else shaped(g, "mask", mask, places)
    wide, shifts, gains = (tensors.widen(g, value) for value in (x, offset, mask))

    def tap(axis: int, n: Size, row: Size, *rest: Size) -> tuple[Expr, Expr]:
        *at, side = rest
        source = window.sources(at, sizes.unravel(row, (offset_group, *kernel))[1:])[axis]
        position = scalar(source, wide.dtype) + shifts[n, row * rank + axis, *at]
        pixel = neighbour(position, side, 1)
        return pixel, select(is_inside(pixel, x.shape[2 + axis]), tent(pixel - position), 0)

    axes = [
        Taps.tabulate(g, (*places, 2), length, functools.partial(tap, axis))
        for axis, length in enumerate(x.shape[2:])
    ]

    def sample(n: Size, c: Size, k: Size, *at: Size) -> Expr:
        place = (n, sizes.floordiv(c, sharing) * taps + k, *at)
        return blend(wide, (n, c), axes, place) * gains[place]

    samples = g.compute((batch, channels, taps, *window.counts), sample)
    columns = tensors.reshape(g, samples, (batch, channels * taps, *window.counts))
    weights = tensors.reshape(g, tensors.widen(g, w), (w.shape[0], w.shape[1] * taps, *[1] * rank))
    y = convolve(g, columns, weights, window_over(g, window.counts, [1] * rank), group, wide.dtype)
    return tensors.cast(g, with_bias(g, y, bias), x.dtype)


def _bilinear_pair(code: RoutineBuilder, position: Expr, length: Size) -> list[tuple[Size, Expr]]:
    """Two pixels and their weights. The border reaches one pixel out, and beyond that is 0."""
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


@op("RoiAlign")
def roi_align(
    g: Graph,
    x: Value,
    rois: Value,
    batch_indices: Value,
    *,
    coordinate_transformation_mode: str | None = None,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    opset: int,
) -> Value:
    mapping = coordinate_transformation_mode or (
        "half_pixel" if opset >= 16 else "output_half_pixel"
    )
    one_of(g, "coordinate_transformation_mode", mapping, "half_pixel", "output_half_pixel")
    one_of(g, "mode", mode, "avg", "max")
    batch, channels, *lengths = shape_of(g, "X", x, 4)
    (regions,) = shape_of(g, "batch_indices", batch_indices, 1)
    bins = per_axis(g, "the output's size", (output_height, output_width), 2, 1)
    images = within(g, "batch_indices", batch_indices, batch)
    wide, boxes = tensors.widen(g, x), tensors.widen(g, shaped(g, "rois", rois, (regions, 4)))
    require_pixels(g, sizes.product(lengths), regions)
    dtype = wide.dtype
    kind, combine = (Op.ADD, operator.add) if mode == "avg" else (Op.MAX, maximum)
    most = sampling_ratio if sampling_ratio > 0 else _MAX_SAMPLES
    carries = summation.may_drift(kind, dtype, _CORNERS * most * most)

    with g.routine([(dtype, (regions, channels, *bins))], (regions, *bins)) as code:
        roi, *at = code.indices
        starts, steps, counts = [], [], []
        for axis in (0, 1):
            low, high = (boxes[roi, side + 1 - axis] * spatial_scale for side in (0, 2))
            if mapping == "half_pixel":
                low, high = low - 0.5, high - 0.5
            width = (high - low if mapping == "half_pixel" else maximum(high - low, 1)) / bins[axis]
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
                    weighted(wide[images[roi].as_index(), c, row, column], a * b)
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
            result = result / samples if mode == "avg" else result
            code.set(code.outputs[0][roi, c, *at], guard(samples > 0, result, 0))
    return tensors.cast(g, code.outputs[0], x.dtype)


@op("MaxRoiPool")
def max_roi_pool(
    g: Graph, x: Value, rois: Value, *, pooled_shape: Ints, spatial_scale: float = 1.0
) -> Value:
    batch, channels, *lengths = shape_of(g, "X", x, 4)
    regions, _ = shape_of(g, "rois", rois, 2)
    bins = per_axis(g, "pooled_shape", pooled_shape, 2, 1)
    wide, boxes = tensors.widen(g, x), tensors.widen(g, shaped(g, "rois", rois, (regions, 5)))
    images = within(
        g, "the first column of rois", tensors.cast(g, tensors.pick(g, boxes, 1, 0), I64), batch
    )

    def corner(roi: Size, column: int) -> Expr:
        scaled = boxes[roi, column] * spatial_scale
        return (scaled + select(scaled < 0, scaled.like(-0.5), 0.5)).apply(Op.TRUNC)

    shape = (regions, channels, *bins)
    with g.routine([(wide.dtype, shape)], shape) as code:
        roi, c, *at = code.indices
        starts, counts = [], []
        for axis, length in enumerate(lengths):
            low, high = corner(roi, 2 - axis), corner(roi, 4 - axis)
            width = maximum(high - low + 1, 1) / bins[axis]
            start = clamped((scalar(at[axis], low.dtype) * width).apply(Op.FLOOR) + low, length)
            end = clamped((scalar(at[axis] + 1, low.dtype) * width).apply(Op.CEIL) + low, length)
            starts.append(code.variable(start).as_index())
            counts.append(code.variable(maximum(end - start, 0)))
        peak = code.variable(neutral(Op.MAX, wide.dtype))
        with code.loops([count.as_index() for count in counts]) as offsets:
            pixel = wide[images[roi].as_index(), c, *map(operator.add, starts, offsets)]
            code.set(peak, maximum(peak, pixel))
        code.set(code.outputs[0][code.indices], select(counts[0] * counts[1] > 0, peak, 0))
    return tensors.cast(g, code.outputs[0], x.dtype)
