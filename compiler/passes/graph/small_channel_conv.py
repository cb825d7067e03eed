"""Gives a convolution over a few channels, such as an image's three, a sum worth a register tile.

The input is copied with its channels last (NHWC) and its rows padded. One row of the window is then
one run of memory, so the tile sums over width times channels at a stretch.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Compute, Module, Node
from pliant.compiler.options import Options
from pliant.kernels.ir import sizes
from pliant.kernels.ir.contraction import Contraction
from pliant.kernels.ir.expr import guard, reduction
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.quantized import BYTES
from pliant.kernels.ir.sizes import Sym
from pliant.kernels.ir.terms import free_variables

_MOST_CHANNELS = 7
_FEWEST_FILTERS = 8  # For fewer, the copy costs more than it saves.


def pack_small_channel_convs(module: Module, options: Options) -> Module:
    return module.rewritten(_packed)


def _packed(node: Node) -> list[Node]:
    product = Contraction.of(node.body) if isinstance(node, Compute) else None
    window = product.window() if product else None
    if not isinstance(node, Compute) or product is None or window is None:
        return [node]
    x, weights, place = window.tensor, product.right.tensor.data, node.axes[-1]
    filters, channels, *_, width = weights.shape
    n, _, *others, last = window.indices
    tap = product.taps[-1]
    linear = sizes.split_linear(last - tap, place) if isinstance(place, Sym) else None
    if channels > _MOST_CHANNELS or filters < _FEWEST_FILTERS or linear is None:
        return [node]
    stride, start = linear
    if not isinstance(stride, int) or stride < 1 or any(v.is_axis for v in free_variables(start)):
        return [node]

    # Bytes are read four at a time, so the run goes on a little, with weights of 0.
    g, fill, spare = Graph(f"{node.output.name}."), product.padding, 0
    if x.dtype in BYTES:
        spare = -width * channels % 4
    reach = width + -(-spare // channels)
    length = sizes.maximum((node.output.shape[-1] - 1) * stride + reach, 0)
    rows = (x.shape[0], *x.shape[2:-1])
    with g.routine([(x.dtype, (*rows, length * channels))], rows) as code:
        (copy,), (image, *row) = code.outputs, code.indices
        with code.loop(length) as i, code.loop(channels, "unroll") as c:
            exists = sizes.in_range(start + i, x.shape[-1])
            pixel = guard(exists, x[image, c, *row, start + i], fill)
            code.set(copy[*code.indices, i * channels + c], pixel)
    g.nodes[-1].origins = node.origins

    runs = np.moveaxis(weights, 1, -1).reshape(filters, *weights.shape[2:-1], -1)
    merged = g.constant(np.pad(runs, [*[(0, 0)] * (runs.ndim - 1), (0, spare)]))
    run = sizes.axis(tap.name, width * channels + spare)
    inside = sizes.product(map(sizes.in_range, others, x.shape[2:-1]))
    left = guard(inside, copy[n, *others, place * stride * channels + run], fill)
    right = merged[product.right.indices[0], *product.taps[:-1], run]
    term = left.cast(node.body.dtype) * right.cast(node.body.dtype)
    return [g.nodes[-1], replace(node, body=reduction(Op.ADD, (*product.taps[:-1], run), term))]
