"""Running totals, branches and loops, on elements of any type."""

import numpy as np

from tests.property.graphs import RUNS
from tests.property.recipes.common import Recipes, dense, pointwise, ranked, size_of

recipe = Recipes()


@recipe(1)
def cumulative_sum(g):
    x = ranked(g, 1)
    return g.op("CumSum", x, g.constant(np.int64(g.axis(x))), reverse=g.one_of(0, 1))


def _same_rank(g, x):
    """A short chain from `x`, for the inside of a branch."""
    for _ in range(g.one_of(0, 1, 2)):
        x = dense(g, x) if g.chance(0.3) else pointwise(g, x)
    return x


@recipe(3)
def branch(g):
    x, count = ranked(g, 1), g.one_of(1, 2)
    condition = g.input_of([np.array(g.chance(0.5)) for _ in range(RUNS)])
    if g.chance(0.4):
        condition = g.op("Greater", size_of(g, x, g.axis(x)), g.integers(1))
    then, otherwise = (
        g.subgraph([], lambda: [_same_rank(g, x) for _ in range(count)]) for _ in range(2)
    )
    return g.op("If", condition, then_branch=then, else_branch=otherwise, outputs=count)


@recipe(3)
def loop(g):
    """Two carried tensors, which may swap places or grow, and perhaps one that is stacked."""
    x = ranked(g, 1, 4)
    initial, grows = [x, g.operand(g.shape(x))], g.chance(0.25)
    stacks = not grows and g.chance(0.4)
    step, going = g.define([np.int64(0)] * RUNS), g.define([np.True_] * RUNS)
    carried = [g.define(g.values[value]) for value in initial]

    def body():
        a, b = carried
        if grows:
            return [going, pointwise(g, a), g.op("Concat", b, a, axis=g.axis(a))]
        g.pool += carried
        new = dense(g, a, g.shape(a)[-1]) if g.chance(0.5) else pointwise(g, a)
        new = g.op("Add", new, g.cast(step, g.dtype) if g.chance(0.3) else b)
        new = g.op(g.squash, new)
        return [going, *g.one_of((new, b), (new, a), (b, new), (new, new)), *[new] * stacks]

    # With no trip, a stack's shape is up to the engine.
    trips = g.input_of([np.int64(count) for count in (3, 2, 1, 1 if stacks else 0)])
    graph = g.subgraph([step, going, *carried], body)
    return g.op("Loop", trips, g.constant(np.True_), *initial, body=graph, outputs=2 + stacks)
