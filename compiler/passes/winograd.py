"""Winograd's algorithm for 3x3 convolutions: up to four times fewer multiplications.

Tiles of the input and the weights are transformed, multiplied position by position (which over the
channels is a batch of matrix products), and transformed back.
"""

from __future__ import annotations

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pliant._dtypes import F32, Array
from pliant.compiler.builder import Graph
from pliant.compiler.graph import Block, Compute, Module, Node, Value
from pliant.compiler.options import Options
from pliant.kernels import sizes
from pliant.kernels.expr import Expr, fma, guard, loads, reduce, replace_loads
from pliant.kernels.loops import Store
from pliant.kernels.product import Product
from pliant.kernels.sizes import Size, Sym
from pliant.kernels.terms import substitute

_FEWEST_CHANNELS = 32  # With fewer, the transforms cost more than the products save.
_SMALLEST_SIDE = 8
# Transformed weights are 4 times larger for tiles of 4, and 1.8 times for tiles of 2. Above these
# counts of filters times channels, streaming them from memory takes longer than the sums would.
_MOST_WEIGHTS = {4: 256 * 256, 2: 512 * 512}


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
    pads: tuple[int, int]
    tile: int


def use_winograd(module: Module, options: Options) -> Module:
    kept, lanes = module.values_named(options.keep), options.target.cpu.lanes

    def rewrite(block: Block) -> Block:
        uses = Counter(
            [*(value for node in block.nodes for value in node.inputs), *block.results, *kept]
        )
        reader = {value: node for node in block.nodes for value in node.inputs if uses[value] == 1}
        replacements: dict[Node, Sequence[Node]] = {}
        for node in block.nodes:
            if isinstance(node, Compute) and (found := _recognise(node)):
                chain = [node]
                while follower := _per_channel_step(reader.get(chain[-1].output), chain[-1].output):
                    chain.append(follower)
                replacements |= dict.fromkeys(chain, ()) | {node: _build(found, chain, lanes)}
        nodes = (new for node in block.nodes for new in replacements.get(node, (node,)))
        return replace(block, nodes=tuple(nodes))

    return module.transformed(rewrite) if options.target.kind == "cpu" else module


def _recognise(node: Compute) -> _Convolution | None:
    product = Product.of(node.body)
    pixel = product.window() if product else None
    if product is None or pixel is None or len(node.axes) != 4:
        return None
    weights, (n, filter_, *place) = product.right.tensor.data, node.axes
    if weights.shape[2:] != (3, 3) or (pixel.indices[0], product.right.indices[0]) != (n, filter_):
        return None
    top, left = (at + tap - i for at, tap, i in zip(place, product.taps, pixel.indices[2:]))
    if isinstance(top, Sym) or isinstance(left, Sym):
        return None
    filters, channels = weights.shape[:2]
    tile = next((t for t, most in _MOST_WEIGHTS.items() if filters * channels <= most), None)
    small = any(sizes.bounds(side)[1] < _SMALLEST_SIDE for side in node.output.shape[2:])
    if tile is None or small or min(filters, channels) < _FEWEST_CHANNELS:
        return None
    whole = node.output.shape[1] == filters
    return _Convolution(pixel.tensor, weights, (top, left), tile) if whole else None


def _per_channel_step(node: Node | None, value: Value) -> Compute | None:
    """`node`, if it is a bias, a scale or an activation that the output transform can apply."""
    if (
        not isinstance(node, Compute)
        or node.output.shape != value.shape
        or node.output.dtype != F32
    ):
        return None
    element = value[node.axes]
    others = [other for other in loads(node.body) if other is not element]
    rest = replace_loads(node.body, lambda e: e.like(0) if e is element else e)
    constant = all(other.tensor.data is not None for other in others)
    return node if constant and rest.variables <= {node.axes[1]} else None


def _both_ways(
    transform: Callable[[Sequence[Expr]], list[Expr]], tile: list[list[Expr]]
) -> list[Expr]:
    columns = [transform(column) for column in zip(*tile)]
    return [element for row in zip(*columns) for element in transform(row)]


def _build(conv: _Convolution, chain: list[Compute], lanes: int) -> list[Node]:
    g, x, side, result = Graph(), conv.source, conv.tile, chain[-1].output
    transforms, span = _TRANSFORMS[side], range(side + 2)
    filters, channels = conv.weights.shape[:2]
    tiles = (result.shape[0], *(sizes.maximum(sizes.ceildiv(n, side), 0) for n in result.shape[2:]))
    positions = len(span) ** 2

    def pixel(n: Size, c: Size, y: Size, x_: Size) -> Expr:
        inside = sizes.in_range(y, x.shape[2]) * sizes.in_range(x_, x.shape[3])
        return guard(inside, x[n, c, y, x_], 0)

    with g.routine([(F32, (*tiles, positions, channels))], tiles) as code:
        (patches,), (n, *corner) = code.outputs, code.indices
        top, left = (index * side - pad for index, pad in zip(corner, conv.pads))
        with code.loop(channels, "vectorize", lanes) as c:
            tile = [[pixel(n, c, top + i, left + j) for j in span] for i in span]
            targets = tuple(patches[*code.indices, p, c] for p in range(positions))
            code.emit(Store(targets, tuple(_both_ways(transforms.input, tile))))

    both = np.kron(transforms.weights, transforms.weights)
    weights = g.constant(
        (both @ conv.weights.T.transpose(1, 0, 2, 3).reshape(9, -1))
        .astype(F32)
        .reshape(positions, channels, filters)
    )

    def product(*index: Size) -> Expr:
        *at, p, m = index
        return reduce("add", [channels], lambda c: patches[*at, p, c] * weights[p, c, m])

    sums = g.compute((*tiles, positions, filters), product)

    def finished(m: Size, value: Expr) -> Expr:
        for before, step in itertools.pairwise(chain):
            body = replace_loads(step.body, functools.partial(_swapped, before.output, value))
            value = substitute(body, {step.axes[1]: m})
        return value

    with g.routine([(F32, (tiles[0], tiles[1] * side, tiles[2] * side, filters))], tiles) as code:
        (whole,), (n, row, column) = code.outputs, code.indices
        with code.loop(filters, "vectorize", lanes) as m:
            tile = [[sums[*code.indices, i * len(span) + j, m] for j in span] for i in span]
            values = tuple(finished(m, value) for value in _both_ways(transforms.output, tile))
            places = itertools.product(range(side), repeat=2)
            targets = tuple(whole[n, row * side + i, column * side + j, m] for i, j in places)
            code.emit(Store(targets, values))

    n, m, y, x_ = chain[-1].axes
    g.add(Compute(chain[-1].axes, whole[n, y, x_, m], outputs=(result,)))
    for node in g.nodes:
        node.origins = chain[0].origins
    g.nodes[-2].origins = tuple(dict.fromkeys(origin for node in chain for origin in node.origins))
    g.nodes[-1].origins = ()
    return g.nodes


def _swapped(source: Value, value: Expr, element: Expr) -> Expr:
    return value if element.tensor is source else element
