"""The ops of neural networks, on floats of ordinary size.

Each recipe must be continuous in the tensors that it draws, so that rounding cannot flip a choice.
"""

import numpy as np

from tests.property.graphs import fixed, need
from tests.property.recipes.common import (
    CHANNELS,
    Recipes,
    broadcastable,
    dense,
    image,
    is_never_empty,
    pointwise,
    ranked,
    reshape,
    size_of,
    window_over,
)

REDUCTIONS = "ReduceSum ReduceMean ReduceMax ReduceMin ReduceL1 ReduceSumSquare"
recipe = Recipes()


@recipe(14)
def elementwise(g):
    return pointwise(g, g.draw())


@recipe(3)
def residual(g):
    x = g.draw()
    return g.op("Add", x, g.draw(lambda shape: shape == g.shape(x)))


@recipe(1)
def divide(g):
    x = g.draw()
    divisor = g.op("Abs", g.operand(broadcastable(g, g.shape(x))))
    return g.op("Div", x, g.op("Add", divisor, g.constant(np.float32(1))))


@recipe(1)
def where(g):
    x = g.draw()
    mask = g.op("Greater", g.input(broadcastable(g, g.shape(x))), g.scalar(0))
    return g.op("Where", mask, x, g.operand(broadcastable(g, g.shape(x))))


@recipe(6)
def matmul(g):
    x = ranked(g, 1)
    return [dense(g, x) for _ in range(g.one_of(1, 1, 1, 2, 3))]


@recipe(3)
def batched_matmul(g):
    x = ranked(g, 2)
    *batch, rows, depth = g.shape(x)
    other = g.one_of(g.length, fixed(g.one_of(*g.widths)))
    if g.chance(0.3):
        return g.op("MatMul", g.operand((other, rows), (1 + max(rows)) ** -0.5), x)
    shape = (*broadcastable(g, batch), depth, *([other] if batch or g.chance(0.7) else []))
    return g.op("MatMul", x, g.operand(shape, (1 + max(depth)) ** -0.5))


@recipe(3)
def gemm(g):
    x, flip_a, flip_b = ranked(g, 2, 2), g.one_of(0, 0, 1), g.one_of(0, 1)
    rows, depth = g.shape(x)[:: 1 - 2 * flip_a]
    need(is_never_empty(depth))  # ONNX Runtime ignores beta when there is nothing to sum.
    width = fixed(g.one_of(*g.widths))
    right = g.operand((depth, width)[:: 1 - 2 * flip_b], max(depth) ** -0.5)
    bias = [g.operand(broadcastable(g, (rows, width)))] if g.chance(0.7) else []
    scales = {"alpha": g.one_of(1.0, 0.5), "beta": g.one_of(1.0, -2.0)}
    return g.op("Gemm", x, right, *bias, transA=flip_a, transB=flip_b, **scales)


@recipe(16)
def conv(g):
    x = image(g)
    channels, window = g.shape(x)[1][0], window_over(g, x)
    groups = g.one_of(1, 1, 1, 2, channels)
    need(channels % groups == 0)
    filters = groups * (g.one_of(*CHANNELS) if groups < 3 else g.one_of(1, 1, 2))
    sizes = (filters, channels // groups, *window["kernel_shape"])
    if window["kernel_shape"][0] == 3 and g.chance(0.15):
        window |= {"dilations": [2] * (g.rank(x) - 2), "pads": [2] * len(window["pads"])}
    scale = np.prod(sizes[1:]) ** -0.5
    weights = g.weight(sizes, scale) if g.chance(0.9) else g.input([*map(fixed, sizes)], scale)
    bias = [g.weight([filters])] if g.chance(0.6) else []
    return g.op("Conv", x, weights, *bias, group=groups, **window)


@recipe(1)
def conv_transpose(g):
    x = image(g)
    channels, window = g.shape(x)[1][0], window_over(g, x)
    sizes = (channels, g.one_of(*CHANNELS), *window["kernel_shape"])
    return g.op("ConvTranspose", x, g.weight(sizes, 0.5 * channels**-0.5), **window)


@recipe(3)
def pool(g):
    x = image(g)
    if g.chance(0.25):
        return g.op(g.one_of("GlobalAveragePool", "GlobalMaxPool"), x)
    if g.chance(0.5):
        return g.op("MaxPool", x, **window_over(g, x))
    return g.op("AveragePool", x, count_include_pad=g.one_of(0, 1), **window_over(g, x))


@recipe(1)
def batch_norm(g):
    x = image(g)
    channels = g.shape(x)[1][:1]
    variance = g.constant(np.linspace(0.5, 2, *channels, dtype=np.float32))
    return g.op("BatchNormalization", x, *(g.weight(channels) for _ in range(3)), variance)


@recipe(5)
def reduction(g):
    x, op_type = g.draw(), g.one_of(*REDUCTIONS.split())
    suits = (lambda dim: True) if op_type == "ReduceSum" else is_never_empty
    axes = {g.axis(x, suits) for _ in range(g.one_of(1, 1, 2))}
    keep = g.one_of(0, 1, 1)
    reduced = g.op(op_type, x, g.integers(*sorted(axes)), keepdims=keep)
    return g.op("Sub", x, reduced) if keep and g.chance(0.5) else reduced


@recipe(3)
def softmax(g):
    x = ranked(g, 1)
    return g.op(g.one_of("Softmax", "Softmax", "LogSoftmax"), x, axis=g.one_of(-1, g.axis(x)))


@recipe(3)
def layer_norm(g):
    x = g.draw(lambda shape: shape and is_never_empty(shape[-1]))
    scale, bias = (g.operand(g.shape(x)[-1:]) for _ in range(2))
    return g.op("LayerNormalization", x, scale, bias, epsilon=0.1)


@recipe(4)
def attention(g):
    x = ranked(g, 3, 3)
    heads, depth = g.one_of(1, 2, 3), g.one_of(4, 16, 20, 32)
    leading = [size_of(g, x, 0), size_of(g, x, 1)]

    def project(perm):
        flat = dense(g, x, fixed(heads * depth))
        return g.op("Transpose", reshape(g, flat, [*leading, g.integers(heads, depth)]), perm=perm)

    q, k, v = project([0, 2, 1, 3]), project([0, 2, 1, 3]), project([0, 2, 1, 3])
    caches = []
    if g.chance(0.3):
        past = (g.shape(x)[0], fixed(heads), (5, 0, 16, 1), fixed(depth))
        k, v = caches = [g.op("Concat", g.input(past), new, axis=2) for new in (k, v)]
    q = g.op("Mul", q, g.constant(np.float32(depth**-0.5)))
    scores = g.op("MatMul", q, g.op("Transpose", k, perm=[0, 1, 3, 2]))
    if g.chance(0.6):
        scores = g.op("Add", scores, g.input(broadcastable(g, g.shape(scores))))
    mixed = g.op("Transpose", g.op("MatMul", g.op("Softmax", scores), v), perm=[0, 2, 1, 3])
    return [*caches, reshape(g, mixed, [*leading, g.integers(heads * depth)])]
