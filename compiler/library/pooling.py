"""Pools over sliding windows and over whole images, and the inverse of a max pool."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence

from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.library.reductions import mean_over, reduce_over
from pliant.compiler.library.windows import Window, WindowAxis
from pliant.kernels.base.dtypes import FLOATS, I64, DType
from pliant.kernels.ir import sizes
from pliant.kernels.ir.estimates import estimate
from pliant.kernels.ir.expr import Expr, guard, neutral, reduce, scalar, select
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size


def pool(g: Graph, kind: Op, x: Value, window: Window) -> Value:
    """Reduce each window of `x`, which must not have a narrow type. Padding is left out."""
    padding, taps = neutral(kind, x.dtype), [*map(estimate, window.taps)]
    if math.prod(taps) > 2 * sum(taps):  # One axis at a time takes far fewer steps.
        for dim, axis in enumerate(window.axes):
            still = (WindowAxis(n, 1, 1, 1, 0, 0, n) for n in x.shape[2:])
            x = pool(
                g, kind, x, Window(tuple(axis if d == dim else a for d, a in enumerate(still)))
            )
        return x

    def element(n: Size, c: Size, *at: Size) -> Expr:
        return reduce(kind, window.taps, lambda *tap: window.read(x, (n, c), at, tap, padding))

    return g.compute((*x.shape[:2], *window.counts), element)


def max_indices(g: Graph, x: Value, peaks: Value, window: Window, column_major: bool) -> Value:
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


def average_pool(g: Graph, x: Value, window: Window, counts_padding: bool) -> Value:
    sums = pool(g, Op.ADD, tensors.widen(g, x), window)
    counts = [_taps_counted(g, axis, counts_padding, sums.dtype) for axis in window.axes]

    def element(*i: Size) -> Expr:
        count = functools.reduce(operator.mul, (taps[at] for taps, at in zip(counts, i[2:])))
        return (sums[i] / count).cast(x.dtype)

    return g.compute(sums.shape, element)


def lp_pool(g: Graph, x: Value, window: Window, p: float) -> Value:
    return _roots(g, pool(g, Op.ADD, _powers(g, x, p), window), p, x.dtype)


def global_average_pool(g: Graph, x: Value) -> Value:
    return tensors.cast(g, mean_over(g, tensors.widen(g, x), range(2, x.rank)), x.dtype)


def global_max_pool(g: Graph, x: Value) -> Value:
    peaks = reduce_over(g, Op.MAX, tensors.widen(g, x), range(2, x.rank))
    return tensors.cast(g, peaks, x.dtype)


def global_lp_pool(g: Graph, x: Value, p: float) -> Value:
    return _roots(g, reduce_over(g, Op.ADD, _powers(g, x, p), range(2, x.rank)), p, x.dtype)


def max_unpool(g: Graph, x: Value, places: Value, shape: Sequence[Size]) -> Value:
    """Zeros of `shape`, with the elements of `x` at the flat indices `places`."""
    size = sizes.product(shape)
    with g.routine([(x.dtype, [size])], updates=tensors.full(g, [size], 0, x.dtype)) as code:
        with code.loops(x.shape) as at:
            place = places[at].cast(I64).as_index()
            text = g.message("index {0} is out of range for a result of {1} elements")
            code.require(sizes.in_range(place, size), text, place, size)
            with code.when(sizes.in_range(place, size)):
                code.set(code.outputs[0][place], x[at])
    return tensors.reshape(g, code.outputs[0], shape)


def _taps_counted(g: Graph, axis: WindowAxis, with_padding: bool, dtype: DType) -> Value:
    """For each place on one axis, how many taps count toward an average."""
    if not axis.overhangs and (with_padding or axis.before == axis.after == 0):
        return g.compute([1], lambda _: scalar(axis.taps, dtype))
    low, high = (-axis.before, axis.length + axis.after) if with_padding else (0, axis.length)

    def element(place: Size) -> Expr:
        start = axis.source(place, 0)
        first = sizes.maximum(sizes.ceildiv(low - start, axis.dilation), 0)
        end = sizes.minimum(sizes.ceildiv(high - start, axis.dilation), axis.taps)
        return scalar(sizes.maximum(end - first, 1), dtype)

    return g.compute([axis.count], element)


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
