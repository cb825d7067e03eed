"""Adding borders to a tensor. `before` has the border's width at the start of each axis.

A negative width crops the axis instead.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, TypeAlias

from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.ir.tensors import replaced
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, const, guard, scalar
from pliant.kernels.ir.sizes import Size

# How a border repeats the tensor.
Border: TypeAlias = Literal["reflect", "edge", "wrap"]


def padded_shape(g: Graph, x: Value, before: Sequence[Size], after: Sequence[Size]) -> list[Size]:
    text = "negative pads leave an axis with size {0}"
    return [g.dim(size + a + b, text) for size, a, b in zip(x.shape, before, after)]


def pad_constant(
    g: Graph, x: Value, shape: Sequence[Size], before: Sequence[Size], fill: Expr
) -> Value:
    """Grow `x` to `shape`, with `fill` in the border."""

    def element(*i: Size) -> Expr:
        source = [index - offset for index, offset in zip(i, before)]
        return guard(sizes.product(map(sizes.in_range, source, x.shape)), x[source], fill)

    return g.compute(shape, element)


def pad_repeating(
    g: Graph,
    x: Value,
    shape: Sequence[Size],
    before: Sequence[Size],
    after: Sequence[Size],
    mode: Border,
) -> Value:
    """Grow `x` to `shape`, which must be its `padded_shape`, by repeating its own elements."""
    # Negative pads crop first, and the border repeats what is left.
    skipped = [sizes.maximum(-a, 0) for a in before]
    kept = [n - skip - sizes.maximum(-b, 0) for n, skip, b in zip(x.shape, skipped, after)]
    for size, wanted in zip(kept, shape):
        g.require((size > 0) | sizes.is_zero(wanted), f"cannot pad an empty axis in {mode} mode")

    padded = [d for d in range(x.rank) if max(sizes.bounds(n[d])[1] for n in (before, after)) > 0]

    def source(dim: int, index: Size) -> Size:
        at = index - sizes.maximum(before[dim], 0)
        return skipped[dim] + _repeated(mode, at, sizes.maximum(kept[dim], 0))

    def table(dim: int) -> Value:
        return g.compute([shape[dim]], lambda index: scalar(source(dim, index)))

    tables = {dim: table(dim) for dim in padded}

    def element(*i: Size) -> Expr:
        at = [tables[d][n].as_index() if d in tables else n - before[d] for d, n in enumerate(i)]
        if not padded:
            return x[at]
        # Along the last axis with a border, only the border pays for a lookup.
        last = padded[-1]
        inside = sizes.in_range(i[last] - sizes.maximum(before[last], 0), kept[last])
        return guard(inside, x[replaced(at, last, i[last] - before[last])], x[at])

    return g.compute(shape, element)


def center_crop_or_pad(g: Graph, x: Value, shape: Sequence[Size]) -> Value:
    """Crop or pad with zeros evenly on both sides. An odd element goes at the end."""
    before = [
        sizes.maximum(n - own, 0) // 2 - sizes.maximum(own - n, 0) // 2
        for n, own in zip(shape, x.shape)
    ]
    return pad_constant(g, x, shape, before, const(0, x.dtype))


def _repeated(mode: Border, index: Size, size: Size) -> Size:
    """Which element shows at an index that may lie beyond either end."""
    if sizes.in_range(index, size) == 1:
        return index
    last = sizes.maximum(size - 1, 0)
    if mode == "edge":
        return sizes.minimum(sizes.maximum(index, 0), last)
    period = sizes.maximum(size if mode == "wrap" else 2 * last, 1)
    phase = index % period
    return phase if mode == "wrap" else sizes.minimum(phase, period - phase)
