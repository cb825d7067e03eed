"""Pools over sliding windows and over whole images, and the inverse of MaxPool."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

from pliant.compiler.frontends.onnx.ops._checks import shaped
from pliant.compiler.frontends.onnx.ops.normalization import mean_over
from pliant.compiler.frontends.onnx.ops.operands import one_of
from pliant.compiler.frontends.onnx.ops.registry import op
from pliant.compiler.frontends.onnx.ops.windows import (
    Ints,
    Slide,
    Window,
    per_axis,
    spatial_shape,
    window_over,
)
from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.kernels.base.dtypes import FLOATS, I64, DType
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, guard, neutral, reduce, scalar, select
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size


def _pool(g: Graph, kind: Op, x: Value, window: Window) -> Value:
    padding = neutral(kind, x.dtype)

    def element(n: Size, c: Size, *at: Size) -> Expr:
        return reduce(kind, window.taps, lambda *tap: window.read(x, (n, c), at, tap, padding))

    return g.compute((*x.shape[:2], *window.counts), element)


@op("MaxPool")
def max_pool(
    g: Graph,
    x: Value,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    storage_order: int = 0,
    strides: Ints = None,
    outputs: Sequence[bool],
) -> list[Value]:
    one_of(g, "storage_order", storage_order, 0, 1)
    lengths = spatial_shape(g, x)
    window = window_over(g, lengths, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    wide = tensors.widen(g, x)
    peaks = _pool(g, Op.MAX, wide, window)
    y = tensors.cast(g, peaks, x.dtype)
    return [y, _peak_indices(g, wide, peaks, window, storage_order)] if outputs[1:] else [y]


def _peak_indices(g: Graph, x: Value, peaks: Value, window: Window, column_major: int) -> Value:
    """Where each window first has its maximum, as an index into the flattened input."""
    none = scalar(sizes.product(window.taps))

    def first_tap(n: Size, c: Size, *at: Size) -> Expr:
        def candidate(*tap: Size) -> Expr:
            sources = window.sources(at, tap)
            element = x[n, c, *sources]
            is_peak = element.eq(peaks[n, c, *at])
            if x.dtype in FLOATS:
                is_peak |= element.ne(element)
            number = select(is_peak, scalar(sizes.ravel(tap, window.taps)), none)
            return guard(window.covers(sources), number, none)

        return reduce(Op.MIN, window.taps, candidate)

    taps = g.compute(peaks.shape, first_tap)
    order = -1 if column_major else 1

    def index(n: Size, c: Size, *at: Size) -> Expr:
        sources = window.sources(at, sizes.unravel(taps[n, c, *at].as_index(), window.taps))
        flat = sizes.ravel((n, c, *sources[::order]), (*x.shape[:2], *x.shape[2:][::order]))
        return select(taps[n, c, *at] < none, scalar(flat), -1)

    return g.compute(peaks.shape, index)


def _taps_counted(g: Graph, slide: Slide, with_padding: bool, dtype: DType) -> Value:
    """For each place on one axis, how many taps count toward an average."""
    if not slide.overhangs and (with_padding or slide.before == slide.after == 0):
        return g.compute([1], lambda _: scalar(slide.taps, dtype))
    low, high = (-slide.before, slide.length + slide.after) if with_padding else (0, slide.length)

    def element(place: Size) -> Expr:
        start = slide.source(place, 0)
        first = sizes.maximum(sizes.ceildiv(low - start, slide.dilation), 0)
        end = sizes.minimum(sizes.ceildiv(high - start, slide.dilation), slide.taps)
        return scalar(sizes.maximum(end - first, 1), dtype)

    return g.compute([slide.count], element)


@op("AveragePool")
def average_pool(
    g: Graph,
    x: Value,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    lengths = spatial_shape(g, x)
    window = window_over(g, lengths, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    sums = _pool(g, Op.ADD, tensors.widen(g, x), window)
    counts = [_taps_counted(g, s, bool(count_include_pad), sums.dtype) for s in window.slides]

    def element(*i: Size) -> Expr:
        count = functools.reduce(operator.mul, (taps[at] for taps, at in zip(counts, i[2:])))
        return (sums[i] / count).cast(x.dtype)

    return g.compute(sums.shape, element)


def _powers(g: Graph, x: Value, p: float) -> Value:
    if p <= 0:
        raise g.error(f"p is {p}, but must be positive")
    wide = tensors.widen(g, x)
    return tensors.elementwise(g, lambda v: v * v if p == 2 else abs(v).apply(Op.POW, p), wide)


def _roots(g: Graph, sums: Value, p: float, dtype: DType) -> Value:
    roots = tensors.elementwise(
        g, lambda v: v.apply(Op.SQRT) if p == 2 else v.apply(Op.POW, 1 / p), sums
    )
    return tensors.cast(g, roots, dtype)


@op("LpPool")
def lp_pool(
    g: Graph,
    x: Value,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = None,
    p: float = 2,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    lengths = spatial_shape(g, x)
    window = window_over(g, lengths, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    return _roots(g, _pool(g, Op.ADD, _powers(g, x, p), window), p, x.dtype)


@op("GlobalAveragePool")
def global_average_pool(g: Graph, x: Value) -> Value:
    return tensors.cast(g, mean_over(g, tensors.widen(g, x), range(2, x.rank)), x.dtype)


@op("GlobalMaxPool")
def global_max_pool(g: Graph, x: Value) -> Value:
    peaks = tensors.reduce_over(g, Op.MAX, tensors.widen(g, x), range(2, x.rank))
    return tensors.cast(g, peaks, x.dtype)


@op("GlobalLpPool")
def global_lp_pool(g: Graph, x: Value, *, p: float = 2) -> Value:
    return _roots(g, tensors.reduce_over(g, Op.ADD, _powers(g, x, p), range(2, x.rank)), p, x.dtype)


@op("MaxUnpool")
def max_unpool(
    g: Graph,
    x: Value,
    indices: Value,
    output_shape: Value | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    rank = len(spatial_shape(g, x))
    kernel = per_axis(g, "kernel_shape", kernel_shape, rank, 1)
    strides = per_axis(g, "strides", strides, rank, 1)
    pads = per_axis(g, "pads", pads, 2 * rank, 0)
    if output_shape is None:
        lengths = (
            (count - 1) * strides[axis] + kernel[axis] - pads[axis] - pads[rank + axis]
            for axis, count in enumerate(x.shape[2:])
        )
        shape = [*x.shape[:2], *map(g.dim, lengths)]
    else:
        shape = [*map(g.dim, g.integers(shaped(g, "output_shape", output_shape, [x.rank])))]
    places = shaped(g, "I", indices, x.shape)
    size = sizes.product(shape)
    with g.routine([(x.dtype, [size])], updates=tensors.full(g, [size], 0, x.dtype)) as code:
        with code.loops(x.shape) as at:
            place = places[at].cast(I64).as_index()
            text = g.message("index {0} is out of range for a result of {1} elements")
            code.require(sizes.in_range(place, size), text, place, size)
            with code.when(sizes.in_range(place, size)):
                code.set(code.outputs[0][place], x[at])
    return tensors.reshape(g, code.outputs[0], shape)
