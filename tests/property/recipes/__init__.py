"""The families of random graphs. To cover a new op, add it to a list or write a recipe.

A recipe draws tensors from the graph, adds nodes, and gives its results.
"""

from collections.abc import Callable
from dataclasses import dataclass

from tests.property.exact_graphs import ExactGraph
from tests.property.graphs import Graph
from tests.property.half_graphs import HalfGraph
from tests.property.recipes import (
    common,
    control,
    extremes,
    floats,
    halves,
    integers,
    layout,
    long_sums,
    quantised,
    sizes,
)


@dataclass(frozen=True)
class Family:
    graph: type[Graph]
    start: Callable  # The recipe for the first tensor.
    recipes: dict[Callable, float]
    steps: tuple[int, int] = (3, 12)
    fixed_extents: float = 0  # The share of graphs whose sizes are small constants.


_FLOATS = floats.recipe | layout.recipe | control.recipe
_ANY_TYPE = layout.recipe.scaled(0.4) | control.recipe.scaled(0.7)
FAMILIES = {
    "floats": Family(Graph, common.first_input, _FLOATS),
    "small": Family(Graph, common.first_input, _FLOATS, fixed_extents=1),
    "halves": Family(HalfGraph, common.first_input, _FLOATS | halves.recipe, (3, 8), 0.3),
    "integers": Family(ExactGraph, integers.start, integers.recipe | _ANY_TYPE, (8, 20), 0.4),
    "quantised": Family(
        ExactGraph,
        quantised.start,
        quantised.recipe | integers.recipe.scaled(0.2) | layout.recipe.scaled(0.2),
        (5, 12),
        0.4,
    ),
    "sizes": Family(sizes.SizeGraph, sizes.start, sizes.recipe, (6, 16), 0.15),
    "extremes": Family(
        extremes.ExtremeGraph, extremes.start, extremes.recipe | _ANY_TYPE, (2, 6), 0.3
    ),
    "long": Family(long_sums.LongGraph, long_sums.start, long_sums.recipe, (1, 3)),
}


def random_graph(seed, family="floats"):
    """A model, and for each run a pair of dicts: its inputs, and what to expect of its outputs."""
    kind = FAMILIES[family]
    g = kind.graph(seed)
    if kind.fixed_extents and g.chance(kind.fixed_extents):
        g.fix_extents()
    while not g.attempt(kind.start):
        pass
    # Each graph favours a few recipes, so that those meet each other often.
    weights = [weight * g.one_of(0.2, 0.2, 1, 6) for weight in kind.recipes.values()]
    steps = g.random.randint(*kind.steps)
    while steps:
        steps -= bool(g.attempt(*g.random.choices([*kind.recipes], weights)))
    return g.finish()
