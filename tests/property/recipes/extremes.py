"""Inputs with holes, no-data values, infinities and NaN, none of which may spoil a neighbour."""

import numpy as np

from tests.property.bounded_graphs import BoundedGraph
from tests.property.graphs import fixed
from tests.property.recipes import floats
from tests.property.recipes.common import Recipes, first_input, image

_SPECIAL = (0, 0, 0, 1e9, -1e9, -9999, 1e30, 1e-30, 1e-40, np.inf, np.inf, -np.inf, np.nan, np.nan)
recipe = Recipes(
    {
        floats.elementwise: 10,
        floats.residual: 2,
        floats.divide: 1,
        floats.where: 2,
        floats.matmul: 4,
        floats.batched_matmul: 3,
        floats.gemm: 2,
        floats.conv: 8,
        floats.pool: 5,
        floats.reduction: 6,
        floats.softmax: 3,
        floats.layer_norm: 2,
        floats.attention: 1,
    }
)


class ExtremeGraph(BoundedGraph):
    def _elements(self, sizes, scale):
        array = self._normal(sizes, scale)
        for _ in range(self.one_of(0, 1, 1, 1, 2, 3) if array.size else 0):
            special = self.one_of(*_SPECIAL)
            array[self._patch(sizes, is_large=abs(special) < 1)] = special
        return array

    def _patch(self, sizes, is_large):
        """An element, a pixel or a row. A large patch can hold a whole window of any filter."""

        def part(axis, size):
            if axis == 1 and len(sizes) > 2 and self.chance(0.8):
                return slice(None)
            length = self.random.randint(size // 2, size) if is_large else self.one_of(1, 1, 1, 2)
            first = self.random.randint(0, max(size - length, 0))
            return slice(first, first + max(length, 1))

        return tuple(part(axis, size) for axis, size in enumerate(sizes))


def start(g):
    if g.chance(0.6):
        return first_input(g)
    sides = [g.one_of(fixed(8), fixed(13), (12, 8, 3, 17), (9, 16, 10, 5)) for _ in range(2)]
    return g.input((g.one_of(fixed(1), (1, 2, 1, 1)), fixed(g.one_of(32, 40, 64)), *sides))


@recipe(16)
def wide_conv(g):
    """Of the kind that Winograd's method takes."""
    x = g.draw(lambda shape: len(shape) == 4 and shape[1] in map(fixed, range(32, 200)))
    channels, filters = g.shape(x)[1][0], g.one_of(32, 32, 48, 64, 200)
    weights = g.weight((filters, channels, 3, 3), (9 * channels) ** -0.5)
    bias = [g.weight([filters])] if g.chance(0.4) else []
    window = {"kernel_shape": [3, 3], "pads": [g.one_of(1, 1, 0)] * 4, "strides": [1, 1]}
    return g.op("Conv", x, weights, *bias, **window)


@recipe(6)
def conv_transpose(g):
    """Mostly with a stride that does not divide the kernel, so that outputs differ in taps."""
    x = image(g)
    channels, rank = g.shape(x)[1][0], g.rank(x) - 2
    size, stride = g.one_of((3, 2), (3, 2), (4, 2), (2, 2), (3, 1), (5, 3), (2, 3), (1, 2))
    weights = g.weight((channels, g.one_of(1, 3, 8, 32), *[size] * rank), channels**-0.5)
    pads = [g.one_of(0, (size - 1) // 2)] * 2 * rank
    return g.op(
        "ConvTranspose", x, weights, kernel_shape=[size] * rank, pads=pads, strides=[stride] * rank
    )


@recipe(2)
def clip(g):
    return g.op("Clip", g.draw(), g.scalar(g.one_of(0, -1, -np.inf)), g.scalar(g.one_of(6, np.inf)))
