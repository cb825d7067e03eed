"""Arithmetic on shapes, ranges and loop counters.

The compiler follows these as symbolic sizes, which never wrap. As tensors they must.
"""

import numpy as np

from tests.property.exact_graphs import INTEGERS, ExactGraph
from tests.property.graphs import RUNS, fixed
from tests.property.recipes.common import Recipes
from tests.property.recipes.integers import COMPARISONS

# Multipliers of hashes and random number generators, and the edges of each type.
_LARGE = (1103515245, 2654435761, 6364136223846793005, 0x9E3779B97F4A7C15, 65537, 40503, 100)
_EDGES = tuple(2**bits - less for bits in (7, 15, 30, 31, 32, 62, 63) for less in (0, 1, 3))
_SMALL = (1, 2, 3, 7, 16, 1000, -1, -5)
recipe = Recipes()


class SizeGraph(ExactGraph):
    most_elements = 5000


def _constant(g, *choices):
    """One of the choices, wrapped to the type in use."""
    return g.constant(np.array(g.one_of(*choices) % 2**64, np.uint64).astype(g.dtype))


def _tensor(g):
    with g.using(dtype=np.dtype(np.int8)):
        return g.input(g.one_of((g.batch,), (g.batch, g.length), (g.side, fixed(3), g.length)))


def _dim(g):
    x = _tensor(g)
    return g.op("Gather", g.op("Shape", x), g.constant(np.int64(g.axis(x))))


def _narrowed(g, x):
    return g.cast(x, np.int32) if g.chance(0.5) else x


def _scalar(g):
    return g.draw(lambda shape: not shape)


def _step(g, x):
    """One op, which is likely to wrap."""
    with g.of_type(g.dtype_of(x)):
        if g.chance(0.1):
            return g.op(g.one_of("Neg", "Abs", "Relu"), x)
        if g.chance(0.2):
            other = g.draw(lambda shape: shape in ((), g.shape(x)))
            return g.op(g.one_of("Mul", "Add", "Sub", "Min", "Max"), x, other)
        operands = [x, _constant(g, *g.one_of(_LARGE, _LARGE, _EDGES, _SMALL))]
        g.random.shuffle(operands)
        return g.op(g.one_of("Mul", "Mul", "Mul", "Add", "Sub"), *operands)


def _hashed(g, x):
    for _ in range(g.one_of(1, 1, 2, 3)):
        x = _step(g, x)
    return x


def _below(g, x, limit):
    with g.of_type(g.dtype_of(x)):
        return g.op("Mod", x, g.scalar(limit))


def _condition(g, x):
    with g.of_type(g.dtype_of(x)):
        return g.op(g.one_of(*COMPARISONS.split()), x, _constant(g, 0, 0, 0, *_SMALL, *_EDGES[::4]))


def _observed(g, x):
    """An op whose result would differ if `x` had kept its high bits."""
    with g.of_type(g.dtype_of(x)):
        return g.one_of(
            lambda: g.op("Mod", x, _constant(g, *_SMALL), fmod=g.one_of(0, 0, 1)),
            lambda: g.op("Div", x, _constant(g, *_SMALL, *_LARGE[:3])),
            lambda: g.op(g.one_of("Min", "Max"), x, _constant(g, 0, *_SMALL)),
            lambda: g.op("Where", _condition(g, x), x, g.scalar(5)),
            lambda: g.cast(x, g.one_of(np.int64, *INTEGERS)),
            lambda: _looked_up(g, x),
        )()


def _looked_up(g, x):
    rows = g.one_of(7, 64, 100)
    index = _below(g, x, rows)
    index = index if g.dtype in (np.int32, np.int64) else g.cast(index, np.int64)
    return g.op("Gather", g.operand([fixed(rows)]), index)


@recipe(3)
def start(g):
    source = g.one_of(
        lambda: _dim(g),
        lambda: _dim(g),
        lambda: g.op(g.one_of("Shape", "Shape", "Size"), _tensor(g)),
    )
    return _narrowed(g, source())


@recipe(4)
def positions(g):
    if g.chance(0.3):
        count = g.input_of([np.int64(size) for size in g.length])
    else:
        count = g.cast(_below(g, _scalar(g), 50), np.int64) if g.chance(0.3) else _dim(g)
    count = _narrowed(g, count)
    with g.of_type(g.dtype_of(count)):
        if g.chance(0.25):
            return g.op("Range", count, g.scalar(g.one_of(0, -3)), g.scalar(-1))
        first = g.scalar(g.one_of(0, 0, 1, -4, np.iinfo(g.dtype).max - 99))
        return g.op("Range", first, g.op("Add", first, count), g.scalar(g.one_of(1, 1, 3)))


@recipe(4)
def wrap(g):
    return _hashed(g, g.draw())


@recipe(10)
def wrap_and_observe(g):
    return _observed(g, _hashed(g, g.draw()))


@recipe(2)
def compare(g):
    return _condition(g, _hashed(g, g.draw()))


@recipe(2)
def cast(g):
    return g.cast(g.draw(), g.one_of(np.int32, np.int64, g.one_of(*INTEGERS)))


@recipe(2)
def combine(g):
    x = _hashed(g, g.draw(lambda shape: len(shape) == 1))
    if g.chance(0.3):
        return g.op("Concat", x, g.op("Unsqueeze", _scalar(g), g.integers(0)), axis=0)
    return g.op(g.one_of("ReduceProd", "ReduceSum"), x, g.integers(0), keepdims=0)


@recipe(3)
def back_to_a_size(g):
    size = g.cast(_below(g, _hashed(g, _scalar(g)), g.one_of(5, 11)), np.int64)
    size = g.op("Unsqueeze", size, g.integers(0))
    if g.chance(0.5):
        return g.op("Expand", _scalar(g), size)
    x = g.draw(lambda shape: len(shape) == 1)
    return g.op("Slice", x, size, *map(g.integers, (999, 0, 1)))


@recipe(2)
def branch(g):
    x, condition = g.draw(), _condition(g, _hashed(g, _scalar(g)))
    then, otherwise = (g.subgraph([], lambda: [_hashed(g, x)]) for _ in range(2))
    return g.op("If", condition, then_branch=then, else_branch=otherwise)


@recipe(4)
def loop(g):
    """Stacks a hash of the counter, and carries a state that wraps on every trip."""
    initial = _scalar(g)
    step, going = g.define([np.int64(0)] * RUNS), g.define([np.True_] * RUNS)
    state = g.define(g.values[initial])

    def body():
        counter = g.cast(step, g.dtype)
        following = g.op("Add", _hashed(g, state), counter)
        return [going, following, _observed(g, _hashed(g, g.one_of(counter, counter, state)))]

    if g.chance(0.3):
        trips = g.constant(np.int64(g.one_of(3, 6, 40)))
    else:
        trips = g.input_of([np.int64(count) for count in (5, 2, 1, 9)])
    graph = g.subgraph([step, going, state], body)
    return g.op("Loop", trips, g.constant(np.True_), initial, body=graph, outputs=2)
