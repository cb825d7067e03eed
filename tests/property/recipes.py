"""The steps that random graphs are made of. To cover a new op, add it to a list or write a recipe.

A recipe draws tensors from the graph, adds nodes, and gives its float results. It must be
continuous in them, so that rounding cannot flip a choice.
"""

import numpy as np
from onnx import TensorProto

from tests.property.graphs import RUNS, Graph, fixed, is_fixed, need

RECIPES = {}
UNARY = "Relu Sigmoid Tanh Neg Abs Erf Gelu Exp Softplus LeakyRelu HardSwish Elu Sin Identity"
BINARY = "Add Add Add Sub Mul Mul Min Max"
REDUCTIONS = "ReduceSum ReduceMean ReduceMax ReduceMin ReduceL1 ReduceSumSquare"
WIDTHS = (1, 3, 8, 12, 16, 17, 32, 48, 65)
CHANNELS = (1, 3, 4, 8, 32, 48, 64)


def random_graph(seed):
    """A model, and for each run a pair of dicts: its inputs, and the outputs to expect."""
    g = Graph(seed)
    while not g.attempt(_first_input):
        pass
    # Each graph favours a few recipes, so that those meet each other often.
    weights = [weight * g.one_of(0.2, 0.2, 1, 6) for weight in RECIPES.values()]
    steps = g.random.randint(3, 12)
    while steps:
        steps -= bool(g.attempt(*g.random.choices([*RECIPES], weights)))
    return g.finish()


def _first_input(g):
    width, channels = fixed(g.one_of(*WIDTHS)), fixed(g.one_of(*CHANNELS))
    return g.input(
        g.one_of(
            (g.batch, width),
            (g.batch, g.length, width),
            (g.batch, g.length, fixed(48)),
            (g.batch, channels, g.side),
            (g.batch, channels, g.side, g.side),
            (g.batch, fixed(g.one_of(32, 64)), g.side, (5, 12, 3, 4)),
            (g.batch, channels, g.side, fixed(7)),
            (fixed(1), channels, fixed(8), fixed(8)),
        )
    )


def recipe(weight):
    def register(function):
        RECIPES[function] = weight
        return function

    return register


def _ranked(g, low, high=5):
    return g.draw(lambda shape: low <= len(shape) <= high)


def _is_never_empty(dim):
    return min(dim) > 0


def _broadcastable(g, shape):
    kept = shape[g.random.randint(0, len(shape)) if g.chance(0.5) else 0 :]
    dims = [fixed(1) if g.chance(0.25) else dim for dim in kept]
    if dims and g.chance(0.1):  # Whether this one broadcasts is only known at run time.
        dims[0] = (1, *dims[0][1:])
    return dims


def _size(g, x, axis):
    """A dim as a tensor of one element, the way that exporters get it."""
    dim = g.shape(x)[axis]
    if is_fixed(dim):
        return g.integers(dim[0])
    return g.op("Gather", g.op("Shape", x), g.integers(axis))


def _reshape(g, x, sizes):
    return g.op("Reshape", x, g.op("Concat", *sizes, axis=0), allowzero=1)


def _pointwise(g, x):
    if g.chance(0.5):
        return g.op(g.one_of(*UNARY.split()), x)
    operands = [x, g.operand(_broadcastable(g, g.shape(x)))]
    g.random.shuffle(operands)
    return g.op(g.one_of(*BINARY.split()), *operands)


def _dense(g, x, width=None):
    depth = g.shape(x)[-1]
    right = g.operand((depth, width or fixed(g.one_of(*WIDTHS))), (1 + max(depth)) ** -0.5)
    return g.op("MatMul", x, right)


@recipe(14)
def elementwise(g):
    return _pointwise(g, g.draw())


@recipe(3)
def residual(g):
    x = g.draw()
    return g.op("Add", x, g.draw(lambda shape: shape == g.shape(x)))


@recipe(1)
def divide(g):
    x = g.draw()
    divisor = g.op("Abs", g.operand(_broadcastable(g, g.shape(x))))
    return g.op("Div", x, g.op("Add", divisor, g.constant(np.float32(1))))


@recipe(1)
def where(g):
    x = g.draw()
    mask = g.op("Greater", g.input(_broadcastable(g, g.shape(x))), g.constant(np.float32(0)))
    return g.op("Where", mask, x, g.operand(_broadcastable(g, g.shape(x))))


@recipe(6)
def matmul(g):
    x = _ranked(g, 1)
    return [_dense(g, x) for _ in range(g.one_of(1, 1, 1, 2, 3))]


@recipe(3)
def batched_matmul(g):
    x = _ranked(g, 2)
    *batch, rows, depth = g.shape(x)
    other = g.one_of(g.length, fixed(g.one_of(*WIDTHS)))
    if g.chance(0.3):
        return g.op("MatMul", g.operand((other, rows), (1 + max(rows)) ** -0.5), x)
    shape = (*_broadcastable(g, batch), depth, *([other] if batch or g.chance(0.7) else []))
    return g.op("MatMul", x, g.operand(shape, (1 + max(depth)) ** -0.5))


@recipe(3)
def gemm(g):
    x, flip_a, flip_b = _ranked(g, 2, 2), g.one_of(0, 0, 1), g.one_of(0, 1)
    rows, depth = g.shape(x)[:: 1 - 2 * flip_a]
    need(_is_never_empty(depth))  # ONNX Runtime ignores beta when there is nothing to sum.
    width = fixed(g.one_of(*WIDTHS))
    right = g.operand((depth, width)[:: 1 - 2 * flip_b], max(depth) ** -0.5)
    bias = [g.operand(_broadcastable(g, (rows, width)))] if g.chance(0.7) else []
    scales = {"alpha": g.one_of(1.0, 0.5), "beta": g.one_of(1.0, -2.0)}
    return g.op("Gemm", x, right, *bias, transA=flip_a, transB=flip_b, **scales)


def _image(g):
    return g.draw(
        lambda shape: len(shape) in (3, 4) and is_fixed(shape[1]) and min(map(min, shape[1:])) > 0
    )


def _window(g, x):
    """Attributes of a window that fits the padded input in every run."""
    sides, size, stride = g.shape(x)[2:], g.one_of(1, 2, 3, 3, 3, 5), g.one_of(1, 1, 1, 2)
    kernel = [size if g.chance(0.85) else 1 for _ in sides]
    pads = [k // 2 if g.chance(0.85) else 0 for k in kernel * 2]
    for axis, side in enumerate(sides):
        need(min(side) + sum(pads[axis :: len(sides)]) >= kernel[axis])
    return {"kernel_shape": kernel, "pads": pads, "strides": [stride] * len(sides)}


@recipe(16)
def conv(g):
    x = _image(g)
    channels, window = g.shape(x)[1][0], _window(g, x)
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
    x = _image(g)
    channels, window = g.shape(x)[1][0], _window(g, x)
    sizes = (channels, g.one_of(*CHANNELS), *window["kernel_shape"])
    return g.op("ConvTranspose", x, g.weight(sizes, 0.5 * channels**-0.5), **window)


@recipe(3)
def pool(g):
    x = _image(g)
    if g.chance(0.25):
        return g.op(g.one_of("GlobalAveragePool", "GlobalMaxPool"), x)
    if g.chance(0.5):
        return g.op("MaxPool", x, **_window(g, x))
    return g.op("AveragePool", x, count_include_pad=g.one_of(0, 1), **_window(g, x))


@recipe(1)
def batch_norm(g):
    x = _image(g)
    channels = g.shape(x)[1][:1]
    variance = g.constant(np.linspace(0.5, 2, *channels, dtype=np.float32))
    return g.op("BatchNormalization", x, *(g.weight(channels) for _ in range(3)), variance)


@recipe(5)
def reduction(g):
    x, op_type = g.draw(), g.one_of(*REDUCTIONS.split())
    suits = (lambda dim: True) if op_type == "ReduceSum" else _is_never_empty
    axes = {g.axis(x, suits) for _ in range(g.one_of(1, 1, 2))}
    keep = g.one_of(0, 1, 1)
    reduced = g.op(op_type, x, g.integers(*sorted(axes)), keepdims=keep)
    return g.op("Sub", x, reduced) if keep and g.chance(0.5) else reduced


@recipe(3)
def softmax(g):
    x = _ranked(g, 1)
    return g.op(g.one_of("Softmax", "Softmax", "LogSoftmax"), x, axis=g.one_of(-1, g.axis(x)))


@recipe(3)
def layer_norm(g):
    x = g.draw(lambda shape: shape and _is_never_empty(shape[-1]))
    scale, bias = (g.operand(g.shape(x)[-1:]) for _ in range(2))
    return g.op("LayerNormalization", x, scale, bias, epsilon=0.1)


@recipe(4)
def attention(g):
    x = _ranked(g, 3, 3)
    heads, depth = g.one_of(1, 2, 3), g.one_of(4, 16, 20, 32)
    leading = [_size(g, x, 0), _size(g, x, 1)]

    def project(perm):
        flat = _dense(g, x, fixed(heads * depth))
        return g.op("Transpose", _reshape(g, flat, [*leading, g.integers(heads, depth)]), perm=perm)

    q, k, v = project([0, 2, 1, 3]), project([0, 2, 1, 3]), project([0, 2, 1, 3])
    caches = []
    if g.chance(0.3):
        past = (g.shape(x)[0], fixed(heads), (5, 0, 16, 1), fixed(depth))
        k, v = caches = [g.op("Concat", g.input(past), new, axis=2) for new in (k, v)]
    q = g.op("Mul", q, g.constant(np.float32(depth**-0.5)))
    scores = g.op("MatMul", q, g.op("Transpose", k, perm=[0, 1, 3, 2]))
    if g.chance(0.6):
        scores = g.op("Add", scores, g.input(_broadcastable(g, g.shape(scores))))
    mixed = g.op("Transpose", g.op("MatMul", g.op("Softmax", scores), v), perm=[0, 2, 1, 3])
    return [*caches, _reshape(g, mixed, [*leading, g.integers(heads * depth)])]


@recipe(5)
def transpose(g):
    x = _ranked(g, 2)
    return g.op("Transpose", x, perm=g.random.sample(range(g.rank(x)), g.rank(x)))


@recipe(3)
def merge_axes(g):
    x = _ranked(g, 2)
    sizes, first = [_size(g, x, a) for a in range(g.rank(x))], g.random.randrange(g.rank(x) - 1)
    sizes[first : first + 2] = [g.op("Mul", *sizes[first : first + 2])]
    return _reshape(g, x, sizes)


@recipe(2)
def split_axis(g):
    x, factor = _ranked(g, 1, 4), g.one_of(2, 3, 4)
    axis = g.axis(x, lambda dim: is_fixed(dim) and dim[0] % factor == 0)
    sizes = [_size(g, x, a) for a in range(g.rank(x))]
    sizes[axis] = g.integers(*(factor, g.shape(x)[axis][0] // factor)[:: g.one_of(1, -1)])
    return _reshape(g, x, sizes)


@recipe(1)
def flatten(g):
    x = _ranked(g, 1)
    return g.op("Flatten", x, axis=g.axis(x))


@recipe(1)
def squeeze(g):
    x = g.draw()
    return g.op("Squeeze", x, g.integers(g.axis(x, lambda dim: dim == fixed(1))))


@recipe(2)
def unsqueeze_and_expand(g):
    x = _ranked(g, 0, 3)
    axis = g.random.randint(0, g.rank(x))
    wider = g.op("Unsqueeze", x, g.integers(axis))
    sizes = [3 if a == axis else 1 for a in range(g.rank(wider))]
    return g.op("Expand", wider, g.integers(*sizes)) if g.chance(0.5) else wider


@recipe(4)
def strided_slice(g):
    x = _ranked(g, 1)
    start, stop, step = g.one_of(
        (1, 999, 1), (0, -1, 1), (0, 2, 1), (-2, 999, 1), (0, 999, 2), (-1, -999, -1)
    )
    return g.op("Slice", x, *map(g.integers, (start, stop, g.axis(x), step)))


@recipe(8)
def concat(g):
    x = _ranked(g, 1)
    axis, shape = g.axis(x), g.shape(x)

    def others(dims):
        return len(dims), dims[:axis], dims[axis + 1 :]

    def part():
        if g.chance(0.15):
            return g.operand((*shape[:axis], g.one_of(fixed(2), g.batch), *shape[axis + 1 :]))
        found = g.draw(lambda dims: others(dims) == others(shape))
        return _pointwise(g, found) if g.chance(0.6) else found

    parts = [x, *(part() for _ in range(g.one_of(1, 1, 2, 4)))]
    g.random.shuffle(parts)
    return g.op("Concat", *parts, axis=axis)


@recipe(4)
def split(g):
    x = _ranked(g, 1)
    axis = g.axis(x, lambda dim: is_fixed(dim) and dim[0] > 1)
    size = g.shape(x)[axis][0]
    cut = g.one_of(size // 2, g.random.randint(1, size - 1))
    return g.op("Split", x, g.integers(cut, size - cut), axis=axis, outputs=2)


@recipe(1)
def pad(g):
    x = _ranked(g, 1)
    need(all(map(_is_never_empty, g.shape(x)[1:])))
    axis = g.axis(x, _is_never_empty)
    pads = g.integers(g.one_of(0, 1, 2), g.one_of(0, 1))
    return g.op("Pad", x, pads, "", g.integers(axis), mode=g.one_of("constant", "edge"))


def _distinct_indices(g, dim, count):
    """For each run, up to `count` places along `dim`."""
    return [np.array(g.random.sample(range(size), min(size, count)), np.int64) for size in dim]


@recipe(2)
def gather(g):
    x = _ranked(g, 1)
    axis = g.axis(x, _is_never_empty)
    if g.chance(0.4):
        return g.op("Gather", x, g.constant(np.int64(g.one_of(0, -1))), axis=axis)
    return g.op("Gather", x, g.input_of(_distinct_indices(g, g.shape(x)[axis], 3)), axis=axis)


@recipe(3)
def scatter(g):
    x = _ranked(g, 1)
    first, *rest = g.shape(x)
    rows = _distinct_indices(g, first, 2)
    updates = g.operand((tuple(map(len, rows)), *rest))
    mode = g.one_of("none", "none", "add")
    if g.chance(0.5):
        indices = g.input_of([row[:, None] for row in rows])
        return g.op("ScatterND", x, indices, updates, reduction=mode)
    spread = [
        np.broadcast_to(row.reshape(-1, *[1] * len(rest)), like.shape).copy()
        for row, like in zip(rows, g.values[updates])
    ]
    return g.op("ScatterElements", x, g.input_of(spread), updates, reduction=mode)


@recipe(1)
def cumulative_sum(g):
    x = _ranked(g, 1)
    return g.op("CumSum", x, g.constant(np.int64(g.axis(x))), reverse=g.one_of(0, 1))


def _same_rank(g, x):
    """A short chain from `x`, for the inside of a branch."""
    for _ in range(g.one_of(0, 1, 2)):
        x = _dense(g, x) if g.chance(0.3) else _pointwise(g, x)
    return x


@recipe(3)
def branch(g):
    x, count = _ranked(g, 1), g.one_of(1, 2)
    condition = g.input_of([np.array(g.chance(0.5)) for _ in range(RUNS)])
    if g.chance(0.4):
        condition = g.op("Greater", _size(g, x, g.axis(x)), g.integers(1))
    then, otherwise = (
        g.subgraph([], lambda: [_same_rank(g, x) for _ in range(count)]) for _ in range(2)
    )
    return g.op("If", condition, then_branch=then, else_branch=otherwise, outputs=count)


@recipe(3)
def loop(g):
    """Two carried tensors, which may swap places or grow, and perhaps one that is stacked."""
    x = _ranked(g, 1, 4)
    initial, grows = [x, g.operand(g.shape(x))], g.chance(0.25)
    stacks = not grows and g.chance(0.4)
    step, going = g.define([np.int64(0)] * RUNS), g.define([np.True_] * RUNS)
    carried = [g.define(g.values[value]) for value in initial]

    def body():
        a, b = carried
        if grows:
            return [going, _pointwise(g, a), g.op("Concat", b, a, axis=g.axis(a))]
        g.pool += carried
        new = _dense(g, a, g.shape(a)[-1]) if g.chance(0.5) else _pointwise(g, a)
        new = g.op("Add", new, g.op("Cast", step, to=TensorProto.FLOAT) if g.chance(0.3) else b)
        new = g.op("Tanh", new)
        return [going, *g.one_of((new, b), (new, a), (b, new), (new, new)), *[new] * stacks]

    # With no trip, a stack's shape is up to the engine.
    trips = g.input_of([np.int64(count) for count in (3, 2, 1, 1 if stacks else 0)])
    graph = g.subgraph([step, going, *carried], body)
    return g.op("Loop", trips, g.constant(np.True_), *initial, body=graph, outputs=2 + stacks)
