"""Ops that move elements, of any type."""

import numpy as np

from tests.property.graphs import fixed, is_fixed, need
from tests.property.recipes.common import (
    Recipes,
    is_never_empty,
    pointwise,
    ranked,
    reshape,
    size_of,
)

recipe = Recipes()


@recipe(5)
def transpose(g):
    x = ranked(g, 2)
    return g.op("Transpose", x, perm=g.random.sample(range(g.rank(x)), g.rank(x)))


@recipe(3)
def merge_axes(g):
    x = ranked(g, 2)
    sizes, first = [size_of(g, x, a) for a in range(g.rank(x))], g.random.randrange(g.rank(x) - 1)
    sizes[first : first + 2] = [g.op("Mul", *sizes[first : first + 2])]
    return reshape(g, x, sizes)


@recipe(2)
def split_axis(g):
    x, factor = ranked(g, 1, 4), g.one_of(2, 3, 4)
    axis = g.axis(x, lambda dim: is_fixed(dim) and dim[0] % factor == 0)
    sizes = [size_of(g, x, a) for a in range(g.rank(x))]
    sizes[axis] = g.integers(*(factor, g.shape(x)[axis][0] // factor)[:: g.one_of(1, -1)])
    return reshape(g, x, sizes)


@recipe(1)
def flatten(g):
    x = ranked(g, 1)
    return g.op("Flatten", x, axis=g.axis(x))


@recipe(1)
def squeeze(g):
    x = g.draw()
    return g.op("Squeeze", x, g.integers(g.axis(x, lambda dim: dim == fixed(1))))


@recipe(2)
def unsqueeze_and_expand(g):
    x = ranked(g, 0, 3)
    axis = g.random.randint(0, g.rank(x))
    wider = g.op("Unsqueeze", x, g.integers(axis))
    sizes = [3 if a == axis else 1 for a in range(g.rank(wider))]
    return g.op("Expand", wider, g.integers(*sizes)) if g.chance(0.5) else wider


@recipe(4)
def strided_slice(g):
    x = ranked(g, 1)
    start, stop, step = g.one_of(
        (1, 999, 1), (0, -1, 1), (0, 2, 1), (-2, 999, 1), (0, 999, 2), (-1, -999, -1)
    )
    return g.op("Slice", x, *map(g.integers, (start, stop, g.axis(x), step)))


@recipe(8)
def concat(g):
    x = ranked(g, 1)
    axis, shape = g.axis(x), g.shape(x)

    def others(dims):
        return len(dims), dims[:axis], dims[axis + 1 :]

    def part():
        if g.chance(0.15):
            return g.operand((*shape[:axis], g.one_of(fixed(2), g.batch), *shape[axis + 1 :]))
        found = g.draw(lambda dims: others(dims) == others(shape))
        return pointwise(g, found) if g.chance(0.6) else found

    parts = [x, *(part() for _ in range(g.one_of(1, 1, 2, 4)))]
    g.random.shuffle(parts)
    return g.op("Concat", *parts, axis=axis)


@recipe(4)
def split(g):
    x = ranked(g, 1)
    axis = g.axis(x, lambda dim: is_fixed(dim) and dim[0] > 1)
    size = g.shape(x)[axis][0]
    cut = g.one_of(size // 2, g.random.randint(1, size - 1))
    return g.op("Split", x, g.integers(cut, size - cut), axis=axis, outputs=2)


@recipe(1)
def pad(g):
    x = ranked(g, 1)
    need(all(map(is_never_empty, g.shape(x)[1:])))
    axis = g.axis(x, is_never_empty)
    pads = g.integers(g.one_of(0, 1, 2), g.one_of(0, 1))
    return g.op("Pad", x, pads, "", g.integers(axis), mode=g.one_of("constant", "edge"))


def _distinct_indices(g, dim, count):
    """For each run, up to `count` places along `dim`."""
    return [np.array(g.random.sample(range(size), min(size, count)), np.int64) for size in dim]


@recipe(2)
def gather(g):
    x = ranked(g, 1)
    axis = g.axis(x, is_never_empty)
    if g.chance(0.4):
        return g.op("Gather", x, g.constant(np.int64(g.one_of(0, -1))), axis=axis)
    return g.op("Gather", x, g.input_of(_distinct_indices(g, g.shape(x)[axis], 3)), axis=axis)


@recipe(3)
def scatter(g):
    x = ranked(g, 1)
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
