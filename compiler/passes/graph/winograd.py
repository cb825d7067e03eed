"""Winograd's algorithm for 3x3 convolutions: up to four times fewer multiplications.

Tiles of the input and the weights are transformed, multiplied position by position (which over the
channels is a batch of matrix products), and transformed back. Where that would be inaccurate, a
tile is summed directly: see `winograd_fallback`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Compute, Module, Node, Value
from pliant.compiler.ir.lowered import Fused
from pliant.compiler.options import Options
from pliant.compiler.passes.graph.winograd_fallback import (
    ChannelScales,
    channel_scales,
    fallback_stages,
)
from pliant.kernels.base.dtypes import F32, Array
from pliant.kernels.ir import sizes
from pliant.kernels.ir.contraction import Contraction
from pliant.kernels.ir.estimates import estimate, is_stated
from pliant.kernels.ir.expr import Expr, fma, guard, load, reduce
from pliant.kernels.ir.kernel import Stage
from pliant.kernels.ir.loops import Buffer, Store
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size, Sym

_FEWEST_CHANNELS = 32  # With fewer, the transforms cost more than the products save.
_SMALLEST_SIDE = 8
# Transformed weights are 4 times larger for tiles of 4, and 1.8 times for tiles of 2. Above these
# counts of filters times channels, streaming them from memory takes longer than the sums would.
_MOST_WEIGHTS = {4: 256 * 256, 2: 512 * 512}
# With so many pixels, each megabyte that the file grows by saves about 0.2 ms of an AVX2 core.
_FEWEST_PIXELS = {4: 512, 2: 160}
_FEW_WEIGHTS = 64 * 64  # These add under a megabyte.
# Up to here, one kernel takes a few tiles through every step, which keeps them in the cache. Larger
# weights come with few tiles, and are better shared out between the threads.
_MOST_WEIGHTS_IN_ONE_KERNEL = 128 * 96


def _input_of_4(d: Sequence[Expr]) -> list[Expr]:
    a, b, c, e = fma(d[2], -4, d[4]), fma(d[1], -4, d[3]), d[4] - d[2], d[3] - d[1]
    first, last = fma(d[0], 4, fma(d[2], -5, d[4])), fma(d[1], 4, fma(d[3], -5, d[5]))
    return [first, a + b, a - b, fma(e, 2, c), fma(e, -2, c), last]


def _output_of_4(m: Sequence[Expr]) -> list[Expr]:
    a, b, c, d = m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]
    return [m[0] + a + c, fma(d, 2, b), fma(c, 4, a), fma(d, 8, b) + m[5]]


@dataclass(frozen=True)
class _Transforms:
    """In one dimension. Each is applied to a tile's columns and then to its rows."""

    input: Callable[[Sequence[Expr]], list[Expr]]
    weights: Array
    output: Callable[[Sequence[Expr]], list[Expr]]


_TRANSFORMS = {
    4: _Transforms(
        _input_of_4,
        np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24,
        _output_of_4,
    ),
    2: _Transforms(
        lambda d: [d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]],
        np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]]) / 2,
        lambda m: [m[0] + m[1] + m[2], m[1] - m[2] - m[3]],
    ),
}


@dataclass(frozen=True)
class _Convolution:
    """`weights` is [filters, channels, 3, 3], and `pads` are those before each spatial axis."""

    source: Value
    weights: Array
    channel_scales: ChannelScales
    pads: tuple[int, int]
    tile: int


def use_winograd(module: Module, options: Options) -> Module:
    def rewritten(node: Node) -> list[Node]:
        found = _recognise(node) if isinstance(node, Compute) else None
        return [node] if found is None else _build(found, node)

    return module.rewritten(rewritten)


def _recognise(node: Compute) -> _Convolution | None:
    product = Contraction.of(node.body)
    pixel = product.window() if product and product.left.dtype == F32 else None
    if product is None or pixel is None or len(node.axes) != 4:
        return None
    weights, (n, filter_, *place) = product.right.tensor.data, node.axes
    if weights.shape[2:] != (3, 3) or (pixel.indices[0], product.right.indices[0]) != (n, filter_):
        return None
    top, left = (at + tap - i for at, tap, i in zip(place, product.taps, pixel.indices[2:]))
    if isinstance(top, Sym) or isinstance(left, Sym):
        return None
    filters, channels = weights.shape[:2]
    tile = next((t for t in _TRANSFORMS if _pays(t, filters * channels, node.output)), None)
    small = any(sizes.bounds(side)[1] < _SMALLEST_SIDE for side in node.output.shape[2:])
    if tile is None or small or min(filters, channels) < _FEWEST_CHANNELS:
        return None
    if node.output.shape[1] != filters or (scales := channel_scales(weights)) is None:
        return None
    return _Convolution(pixel.tensor, weights, scales, (top, left), tile)


def _pays(tile: int, weights: int, result: Value) -> bool:
    images, _, height, width = result.shape
    if weights > _MOST_WEIGHTS[tile]:
        return False
    if weights <= _FEW_WEIGHTS or not is_stated(height * width):
        return True
    pixels = estimate(height * width) * (estimate(images) if is_stated(images) else 1)
    return pixels >= _FEWEST_PIXELS[tile]


def _both_ways(
    transform: Callable[[Sequence[Expr]], list[Expr]], tile: list[list[Expr]]
) -> list[Expr]:
    columns = [transform(column) for column in zip(*tile)]
    return [element for row in zip(*columns) for element in transform(row)]


def _build(conv: _Convolution, node: Node) -> list[Node]:
    g, x, side, result = Graph(f"{node.output.name}."), conv.source, conv.tile, node.output
    transforms, span = _TRANSFORMS[side], range(side + 2)
    (filters, channels), positions = conv.weights.shape[:2], len(span) ** 2
    images, _, height, width = result.shape
    counts = (images, *(sizes.maximum(sizes.ceildiv(n, side), 0) for n in (height, width)))
    tile = sizes.axis("tile", sizes.product(counts))
    n, row, column = sizes.unravel(tile, counts)
    c, m, p = sizes.axis("c", channels), sizes.axis("m", filters), sizes.axis("p", positions)
    together = filters * channels <= _MOST_WEIGHTS_IN_ONE_KERNEL

    def per_tile(name: str, count: int) -> Callable[[Size, Size], Expr]:
        if together:
            buffer = Buffer(name, F32, (positions, count), scope="scratch")
            return lambda *index: buffer[index]
        value = g.value(F32, (tile.extent, positions, count))
        return lambda *index: load(value, (tile, *index))

    @functools.cache  # Each serves a whole row or column of the tile, and takes a proof.
    def source(dim: int, offset: Size) -> tuple[Size, Size]:
        at = (row, column)[dim] * side - conv.pads[dim] + offset
        return at, sizes.in_range(at, x.shape[2 + dim])

    def pixel(c: Size, i: Size, j: Size) -> Expr:
        at, inside = zip(source(0, i), source(1, j))
        return guard(sizes.product(inside), x[n, c, *at], 0)

    patch, sums = per_tile("patch", channels), per_tile("sums", filters)
    spread = _both_ways(transforms.input, [[pixel(c, i, j) for j in span] for i in span])
    inward = Stage((c,), Store(tuple(patch(k, c) for k in range(positions)), tuple(spread)))

    flat = conv.weights.transpose(2, 3, 1, 0).reshape(9, -1)
    both = (np.kron(transforms.weights, transforms.weights) @ flat).astype(F32)
    weights = g.constant(both.reshape(positions, channels, filters))
    total = reduce(Op.ADD, [channels], lambda k: patch(p, k) * weights[p, k, m])
    product = Stage((p, m), Store((sums(p, m),), (total,)), total)

    block = Buffer("block", F32, (side, side, filters), scope="scratch")
    gathered = _both_ways(
        transforms.output, [[sums(i * len(span) + j, m) for j in span] for i in span]
    )
    places = tuple(block[i, j, m] for i in range(side) for j in range(side))
    outward = Stage((m,), Store(places, tuple(gathered)))

    def is_wanted(i: Size, j: Size) -> Size:
        return (row * side + i < height) * (column * side + j < width)

    fallback = fallback_stages(g, pixel, is_wanted, conv.weights, conv.channel_scales, block)

    # A tile that hangs over the edge writes its last row or column again. Epilogues join here.
    i, j = sizes.axis("i", side), sizes.axis("j", side)
    y, x_ = sizes.minimum(row * side + i, height - 1), sizes.minimum(column * side + j, width - 1)
    element = block[y - row * side, x_ - column * side, m]
    last = Stage((i, j, m), Store((load(result, (n, m, y, x_)),), (element,)))

    def kernel(*stages: Stage) -> Node:
        output = stages[-1].store.targets[0].tensor
        if len(stages) > 1:
            return Fused((tile,), stages, outputs=(output,), origins=node.origins)
        whole = replace(stages[0], axes=(tile, *stages[0].axes))
        return Fused((), (whole,), outputs=(output,), origins=node.origins)

    if together:
        return [kernel(inward, product, outward, *fallback, last)]
    return [kernel(inward), kernel(product), kernel(outward, *fallback, last)]
