"""Quantised ops, with scales and values that leave rounding no choice.

A scale is mostly a small odd number over a power of two. Products with it are exact in float32, so
a tie is a true tie and goes to the even level.
"""

import math

import numpy as np

from tests.property import reference
from tests.property.exact_graphs import BYTES
from tests.property.graphs import fixed, is_fixed, need
from tests.property.recipes.common import (
    CHANNELS,
    Recipes,
    broadcastable,
    first_input,
    image,
    ranked,
    window_over,
)
from tests.property.recipes.integers import short_rows

recipe = Recipes()


def start(g):
    with g.of_type(g.one_of(np.uint8, *BYTES)):
        return first_input(g)


def _scale(g, *count):
    odd, power = g.numbers.choice([1, 1, 3], count), g.numbers.integers(5, 7, count)
    return g.constant(np.float32(odd / 2.0**power))


def _zero_point(g, dtype, *count):
    with g.of_type(dtype):
        if g.chance(0.3):
            return g.constant(np.full(count, g.one_of(0, 128 if dtype == np.uint8 else 0), dtype))
        return g.weight(count) if g.chance(0.7) else g.input([*map(fixed, count)])


def _parameters(g, x, *count):
    return _scale(g, *count), _zero_point(g, g.dtype_of(x), *count)


def _result_parameters(g, values, unit=1.0):
    """A scale and a zero point with which most of `values`, times `unit`, do not saturate."""
    largest = max(abs(np.float64(value)).max(initial=1) for value in values) * unit
    scale = 2.0 ** (round(math.log2(largest / 128)) + g.one_of(-1, 0, 1))
    return g.constant(np.float32(scale)), _zero_point(g, g.one_of(g.dtype, *BYTES))


def _qlinear_operands(g, op_type, a, b, count, **window):
    """`op_type` is the op that gives the same sums as integers."""
    (a_scale, a_zero), (b_scale, b_zero) = _parameters(g, a), _parameters(g, b, *count)
    runs = zip(*(g.values[x] for x in (a, b, a_zero, b_zero)))
    sums = [reference.OPS[op_type](*operands, **window) for operands in runs]
    unit = g.values[a_scale][0] * g.values[b_scale][0].max()
    return a, a_scale, a_zero, b, b_scale, b_zero, *_result_parameters(g, sums, unit)


def _quantize(g, x):
    return g.op("QuantizeLinear", x, *_result_parameters(g, g.values[x]))


def _factors(g):
    """Two matrices of bytes, and the shape of the second one's parameters."""
    need(g.dtype in BYTES)
    a = short_rows(g) if g.chance(0.6) else ranked(g, 1)
    columns = g.one_of(1, 2, g.one_of(*g.widths), g.one_of(*g.widths))
    batch = broadcastable(g, g.shape(a)[:-2]) if g.chance(0.2) else []
    with g.of_type(g.one_of(np.int8, *BYTES)):
        b = g.operand((*batch, g.shape(a)[-1], fixed(columns)))
    return a, b, [columns] if not batch and g.chance(0.4) else []


def _filters(g):
    """An image, its filters, the shape of their parameters, and the window."""
    need(g.dtype in BYTES)
    x = image(g)
    channels, window = g.shape(x)[1][0], window_over(g, x)
    groups = g.one_of(1, 1, 1, 2, channels)
    need(channels % groups == 0)
    filters = groups * (g.one_of(1, 2, *CHANNELS) if groups < 3 else g.one_of(1, 1, 2))
    with g.of_type(g.one_of(np.int8, *BYTES)):
        w = g.operand([*map(fixed, (filters, channels // groups, *window["kernel_shape"]))])
    return x, w, [filters] if g.chance(0.4) else [], window | {"group": groups}


def _slices(g, x):
    """The attributes, and the shape of the parameters, for one scale or one for each slice."""
    if g.chance(0.6):
        return {}, []
    axis = g.axis(x, lambda dim: is_fixed(dim) and dim[0] > 0)
    return {"axis": axis}, g.shape(x)[axis][:1]


def _dequantize(g, x):
    return g.op("DequantizeLinear", x, *_parameters(g, x))


@recipe(8)
def matmul_integer(g):
    a, b, count = _factors(g)
    zeros = [_zero_point(g, g.dtype), _zero_point(g, g.dtype_of(b), *count)]
    return g.op("MatMulInteger", a, b, *zeros[: g.one_of(0, 1, 2)])


@recipe(8)
def conv_integer(g):
    x, w, count, window = _filters(g)
    zeros = [_zero_point(g, g.dtype), _zero_point(g, g.dtype_of(w), *count)]
    return g.op("ConvInteger", x, w, *zeros[: g.one_of(0, 1, 2)], **window)


@recipe(6)
def qlinear_matmul(g):
    return g.op("QLinearMatMul", *_qlinear_operands(g, "MatMulInteger", *_factors(g)))


@recipe(8)
def qlinear_conv(g):
    x, w, count, window = _filters(g)
    operands = _qlinear_operands(g, "ConvInteger", x, w, count, **window)
    bias = g.constant(g.numbers.integers(-9999, 9999, g.shape(w)[0][0], np.int32))
    return g.op("QLinearConv", *operands, *[bias] * g.chance(0.6), **window)


@recipe(2)
def pointwise_on_levels(g):
    """A float op between DequantizeLinear and QuantizeLinear, on few enough bits to be exact."""
    need(g.dtype in BYTES)
    a = g.draw()
    b = g.operand(broadcastable(g, g.shape(a)))
    y = g.op(g.one_of("Add", "Sub", "Mul", "Max"), _dequantize(g, a), _dequantize(g, b))
    return _quantize(g, g.op("Relu", y) if g.chance(0.3) else y)


@recipe(2)
def matmul_on_levels(g):
    a, b = (_dequantize(g, x) for x in _factors(g)[:2])
    # Every term is a multiple of 2^-12, so partial sums up to 2^12 are exact in any order.
    need(all((abs(x) @ abs(y) <= 2**12).all() for x, y in zip(g.values[a], g.values[b])))
    return _quantize(g, g.op("MatMul", a, b))


@recipe(4)
def requantize(g):
    """Takes sums back to bytes."""
    with g.of_type(np.int32):
        x = g.draw()
    need(all((abs(np.float64(value)) < 2**24).all() for value in g.values[x]))
    real = g.op("DequantizeLinear", x, g.constant(np.float32(2**-10)))
    with g.of_type(np.uint8):
        return _quantize(g, real)


@recipe(2)
def dequantize(g):
    """With any scale, since one product rounds only one way."""
    x = g.draw()
    need(g.dtype.itemsize <= 2)
    axis, count = _slices(g, x)
    scale = g.constant(np.float32(g.numbers.uniform(0.001, 2, count)))
    return g.op("DequantizeLinear", x, scale, _zero_point(g, g.dtype, *count), **axis)


@recipe(3)
def quantize(g):
    """With any scale, of an input that keeps away from ties. Some of it saturates."""
    like, dtype = g.draw(), g.one_of(*BYTES, *BYTES, np.uint16, np.int16)
    axis, count = _slices(g, like)
    scale, span = np.float32(g.numbers.uniform(0.001, 2, count)), np.iinfo(dtype).max
    spread = scale.reshape(-1, *[1] * (g.rank(like) - 1 - axis["axis"])) if axis else scale

    def real(sizes):
        levels = g.numbers.integers(-span, span, sizes) + g.numbers.uniform(-0.45, 0.45, sizes)
        return np.float32(np.where(g.numbers.random(sizes) < 0.02, 1e10, 1) * levels * spread)

    x = g.input_of([real(value.shape) for value in g.values[like]])
    return g.op("QuantizeLinear", x, g.constant(scale), _zero_point(g, dtype, *count), **axis)


@recipe(2)
def dynamic_quantize(g):
    """The input spans 255 steps of a power of two, which is then the scale."""
    like = g.draw(lambda shape: shape and min(map(math.prod, zip(*shape))) > 1)

    def real(sizes):
        lowest = -g.random.randint(0, 255)
        levels = lowest + g.numbers.integers(0, 4 * 255, sizes) / 4
        levels.flat[g.random.sample(range(levels.size), 2)] = lowest, lowest + 255
        return np.float32(levels / 32)

    x = g.input_of([real(value.shape) for value in g.values[like]])
    levels, scale, zero = g.op("DynamicQuantizeLinear", x, outputs=3)
    with g.of_type(np.int8):
        right = g.operand((g.shape(x)[-1], fixed(g.one_of(*g.widths))))
    return [scale, levels, g.op("MatMulInteger", levels, right, zero)]
