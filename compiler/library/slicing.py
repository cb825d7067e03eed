"""Cutting tensors: slices, splits, triangles, and reversed prefixes."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, fail, guard, scalar, select
from pliant.kernels.ir.sizes import Size, Sym

_FAR = 10**9  # Exporters write "to the end" as one large number or another.
END = 1 << 62  # A bound that is beyond any size.


def strided_slice(
    g: Graph, x: Value, starts: Sequence[Size], ends: Sequence[Size], steps: Sequence[Size]
) -> Value:
    """Slice every axis. Bounds count from the end if they are negative, and are clamped."""
    cuts = [_slice_axis(g, *bounds) for bounds in zip(x.shape, starts, ends, steps)]
    return g.compute(
        [length for _, length, _ in cuts],
        lambda *i: x[[first + a * step for a, (first, _, step) in zip(i, cuts)]],
    )


def _slice_axis(
    g: Graph, size: Size, start: Size, end: Size, step: Size
) -> tuple[Size, Size, Size]:
    """The first index, the length and the step of a slice on one axis."""
    g.require(sizes.is_zero(sizes.is_zero(step)), "a step must not be 0")

    def clamped(bound: Size, low: int, high: Size) -> Size:
        if isinstance(size, Sym) and not isinstance(bound, Sym) and abs(bound) >= _FAR:
            if abs(bound) < END:
                text = f"a bound of {bound} was taken to mean the end, but the axis has size {{0}}"
                g.require(size <= abs(bound), text, size)
            return high if bound > 0 else sizes.minimum(low, high)
        from_end = sizes.maximum(sizes.minimum(bound, 0) + size, low)
        return sizes.minimum(sizes.choose(bound >= 0, bound, from_end), high)

    if isinstance(step, Sym) or abs(step) >= _FAR:  # So that no index overflows.
        step = sizes.maximum(sizes.minimum(step, size + 1), -size - 1)
    forward = step >= 0
    up, down = clamped(start, 0, size), clamped(start, 0, size - 1)
    span = sizes.choose(forward, clamped(end, 0, size) - up, down - clamped(end, -1, size - 1))
    length = sizes.ceildiv(sizes.maximum(span, 0), sizes.maximum(step, -step))
    return g.settled(sizes.choose(forward, up, down)), sizes.maximum(g.settled(length), 0), step


def split(g: Graph, x: Value, axis: int, lengths: Sequence[Size]) -> list[Value]:
    """Consecutive parts along `axis`. The caller must have checked that `lengths` add up."""
    starts = itertools.accumulate(lengths, initial=0)
    return [tensors.narrow(g, x, axis, start, length) for start, length in zip(starts, lengths)]


def chunk_lengths(size: Size, count: int) -> list[Size]:
    """`count` lengths that add up to `size`: ceil(size / count) each, for as long as it lasts."""
    most = sizes.ceildiv(size, count)
    ends = [sizes.minimum(most * part, size) for part in range(count)] + [size]
    return [sizes.maximum(end - start, 0) for start, end in itertools.pairwise(ends)]


def triangle(g: Graph, x: Value, diagonal: Expr, upper: bool) -> Value:
    """Zero the elements of each matrix below that diagonal if `upper`, and otherwise above it."""

    def element(*i: Size) -> Expr:
        offset = scalar(i[-1] - i[-2])
        return select(offset >= diagonal if upper else offset <= diagonal, x[i], 0)

    return g.compute(x.shape, element)


def reverse_prefixes(g: Graph, x: Value, lengths: Value, batch_axis: int, time_axis: int) -> Value:
    """Reverse the first `lengths[b]` time steps of each batch b."""
    g.same(lengths.size, x.shape[batch_axis], "there are {0} lengths for a batch of {1}")
    steps = x.shape[time_axis]
    text = g.message("a sequence has length {0}, but there are {1} time steps")

    def element(*i: Size) -> Expr:
        length, time = lengths[i[batch_axis]], scalar(i[time_axis])
        source = select(time < length, length - 1 - time, time).as_index()
        fits = (length >= 0) & (length <= scalar(steps))
        error = fail(x.dtype, text, length.as_index(), steps)
        return guard(fits, x[tensors.replaced(i, time_axis, source)], error)

    return g.compute(x.shape, element)
