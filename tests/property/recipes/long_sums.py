"""Sums of up to millions of terms of one sign, whose error must not grow with their number."""

import math

import numpy as np

from tests.property.bounded_graphs import BoundedGraph
from tests.property.graphs import fixed, is_fixed, need
from tests.property.recipes.common import Recipes

REDUCTIONS = "ReduceSum ReduceSum ReduceMean ReduceMean ReduceL1 ReduceL2 ReduceSumSquare"
_LONG = 30_000
recipe = Recipes()


class LongGraph(BoundedGraph):
    most_elements = 2_200_000

    def _elements(self, sizes, scale):
        """Mostly ink on paper. Equal terms all round the same way, so they drift the most."""
        noise = self.numbers.random(sizes, np.float32)
        paper = np.float32(self.random.uniform(0.6, 1))
        return noise if self.chance(0.2) else np.where(noise < 0.05, np.float32(0.1), paper)


def start(g):
    """Only the first run is long, unless the sizes are fixed. The rest try that code's edges."""
    is_static, width = g.chance(0.25), g.one_of(1, 2, 3, 4, 8, 16)
    length = g.one_of(2**19, 500_009) if is_static else g.one_of(2**20, 1_000_003, 2_000_000)

    def dim(size):
        return fixed(size) if is_static else (size, 1, 129, g.one_of(2, 1025))

    long, side = dim(length // width), math.isqrt(length // width)
    height, across = dim(side), fixed(side) if is_static else (side, 1, 9, 4)
    return g.input(
        g.one_of(
            (dim(length),),
            (fixed(width), long),
            (long, fixed(width)),
            (fixed(2), dim(length // width // 2), fixed(width)),
            (fixed(1), fixed(width), height, across),
            (fixed(1), fixed(width), height, across),
            (fixed(1), height, across, fixed(width)),
        )
    )


def _terms(g, suits=lambda shape: True):
    """The first input, perhaps after an op that fuses into the sum or changes its layout."""
    x = g.pool[0]
    if g.chance(0.25):
        x = g.op("Transpose", x, perm=g.random.sample(range(g.rank(x)), g.rank(x)))
    need(suits(g.shape(x)))
    if g.rank(x) == 4 and g.shape(x)[1] in map(fixed, range(17)) and g.chance(0.6):
        channels = g.shape(x)[1][0]  # A convolution leaves its channels last in memory.
        weights = g.constant(g.numbers.random((channels, channels, 1, 1), np.float32))
        return g.op("Conv", x, weights, kernel_shape=[1, 1], pads=[0] * 4, strides=[1, 1])
    if g.chance(0.25):
        return g.op("Mul", x, g.one_of(x, g.scalar(-0.3)))
    return x


def _is_long(*dims):
    return math.prod(dim[0] for dim in dims) >= _LONG


def _is_image(shape):
    return len(shape) > 2 and is_fixed(shape[1]) and _is_long(*shape[2:])


@recipe(8)
def reduction(g):
    x = _terms(g)
    axes = [axis for axis, dim in enumerate(g.shape(x)) if dim[0] > 16 or g.chance(0.2)]
    return g.op(g.one_of(*REDUCTIONS.split()), x, g.integers(*axes), keepdims=g.one_of(0, 1))


@recipe(5)
def matmul(g):
    x = _terms(g, lambda shape: any(map(_is_long, shape[-2:])))
    *batch, last = g.shape(x)
    other = fixed(g.one_of(1, 2, 4, 8))
    if batch and g.chance(0.4):  # A Gram matrix.
        swapped = [*range(g.rank(x) - 2), g.rank(x) - 1, g.rank(x) - 2]
        pair = [x, g.op("Transpose", x, perm=swapped)]
        return g.op("MatMul", *(pair if _is_long(last) else pair[::-1]))
    if _is_long(last):
        return g.op("MatMul", x, _factor(g, g.one_of((last,), (last, other))))
    return g.op("MatMul", _factor(g, g.one_of((batch[-1],), (other, batch[-1]))), x)


def _factor(g, shape):
    x = g.input(shape)
    return g.constant(g.values[x][0]) if all(map(is_fixed, shape)) and g.chance(0.5) else x


@recipe(4)
def average_pool(g):
    return g.op("GlobalAveragePool", _terms(g, _is_image))


@recipe(4)
def instance_norm(g):
    x = _terms(g, _is_image)
    scale, bias = (g.weight(g.shape(x)[1][:1]) for _ in range(2))
    return g.op("InstanceNormalization", x, scale, bias, epsilon=1e-3)


@recipe(2)
def layer_norm(g):
    x = _terms(g, lambda shape: _is_long(shape[-1]))
    scale, bias = (_factor(g, g.shape(x)[-1:]) for _ in range(2))
    return g.op("LayerNormalization", x, scale, bias, epsilon=1e-3)


@recipe(2)
def softmax(g):
    x = _terms(g, lambda shape: any(map(_is_long, shape)))
    return g.op(g.one_of("Softmax", "Softmax", "LogSoftmax"), x, axis=g.axis(x, _is_long))


@recipe(2)
def cumulative_sum(g):
    x = _terms(g, lambda shape: any(map(_is_long, shape)))
    return g.op("CumSum", x, g.constant(np.int64(g.axis(x, _is_long))), reverse=g.one_of(0, 1))
