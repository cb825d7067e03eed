"""Control flow over sequences, optionals and varying ranks. `control` takes plain tensors.

An arm of a branch that turns out not to be valid fails only the runs that take it.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import partial

from pliant.compiler.ir import containers, control
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.containers import Item, Kind, Unranked, describe, kind_of
from pliant.compiler.ir.graph import Node, Require, Value
from pliant.kernels.base.dtypes import I64
from pliant.kernels.base.errors import ModelError, UnsupportedError, escaped
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import guard
from pliant.kernels.ir.sizes import Size, Sym
from pliant.kernels.ir.terms import free_variables

Build = Callable[[], Sequence[Item]]
ItemIteration = tuple[Sequence[Item], Sequence[Value | Unranked], Size]  # As `control.Iteration`.


def branch(
    g: Graph, condition: Size, then: Build, otherwise: Build, speculative: bool = False
) -> list[Item]:
    """An arm that is not valid fails the runs that take it. If `speculative`, as for the ranks that
    a tensor might have, so does one that is not supported.
    """
    if not isinstance(condition, Sym):
        return list(then() if condition else otherwise())
    arms: list[tuple[list[Node], Sequence[Item]]] = []
    faults: list[tuple[Size, ModelError]] = []
    for build, avoided in (then, sizes.is_zero(condition)), (otherwise, condition):
        try:
            with g.scope() as nodes:
                arms.append((nodes, build()))
        except ModelError as error:
            if isinstance(error, UnsupportedError) and not speculative:
                raise
            faults.append((avoided, error))
    if not arms:
        raise faults[-1][1]
    if faults:
        ((avoided, fault),), ((nodes, results),) = faults, arms
        g.add(Require(avoided, escaped(str(fault))))
        g.nodes += nodes
        return list(results)

    (then_nodes, firsts), (other_nodes, seconds) = arms
    if len(firsts) != len(seconds):
        raise g.error(f"one branch gives {len(firsts)} values and the other {len(seconds)}")
    local = control.symbols_defined([*then_nodes, *other_nodes])
    text = "one branch gives {} and the other {}"
    kinds = [_joined(g, kind_of(a), b, text).without(local) for a, b in zip(firsts, seconds)]
    flat = []
    for nodes, results in arms:
        with g.scope() as more:
            flat.append((_flatten_all(g, results, kinds), nodes, more))
    carriers = control.join_arms(
        g, condition, *(control.Arm([*nodes, *more], values) for values, nodes, more in flat)
    )
    return _rebuild_all(g, kinds, carriers)


def switch(
    g: Graph, size: Size, cases: Sequence[int], build: Callable[[int], Sequence[Item]]
) -> list[Item]:
    """One speculative arm for each of the rising `cases`, among which `size` is known to be."""
    if len(cases) == 1:
        return list(build(cases[0]))
    low, high = cases[: len(cases) // 2], cases[len(cases) // 2 :]
    arms = (partial(switch, g, size, half, build) for half in (low, high))
    return branch(g, sizes.non_negative(low[-1] - size), next(arms), next(arms), speculative=True)


def by_rank(g: Graph, item: Unranked, build: Callable[[Value], Sequence[Item]]) -> list[Item]:
    """Apply `build` to the tensor, in one arm for each rank that it may have."""
    patterns = {len(pattern): pattern for pattern in item.packed.patterns}
    rank = containers.rank_of(g, item)

    def arm(n: int) -> Sequence[Item]:
        # A Squeeze's rank counts the dims that are not 1, so at either end each of them is known.
        if item.is_squeezed and n in (min(patterns), max(patterns)):
            for atom in itertools.chain(*sizes.monomials_of(rank)):
                g.assume(atom, int(n == max(patterns)))
        return build(containers.with_rank(g, item, patterns[n]))

    return switch(g, rank, [*patterns], arm)


class _KindsGrew(Exception):
    """The loop's body must be built again."""


def loop(
    g: Graph,
    limit: Size | None,
    initial: Sequence[Item],
    body: Callable[[Size, list[Item]], ItemIteration],
    proceed: Size = 1,
) -> tuple[list[Item], list[Value | Unranked]]:
    """`control.loop`, with any item carried, and tensors of varying rank stacked."""
    kinds = [kind_of(item) for item in initial]
    stacked_kinds: list[Kind] = []

    def step(counter: Size, params: list[Value]) -> control.Iteration:
        carried, stacked, again = body(counter, _rebuild_all(g, kinds, params))
        local = control.symbols_defined(g.nodes)
        local |= _sizes_of(params) - outer | free_variables(counter)
        text = "a carried value starts as {} and becomes {}"
        grown = [_joined(g, k, item, text).without(local) for k, item in zip(kinds, carried)]
        is_stale = any(map(_differ, kinds, grown))
        kinds[:] = grown
        if is_stale:
            raise _KindsGrew
        stacked_kinds[:] = [kind_of(item).without(local) for item in stacked]
        parts = _flatten_all(g, stacked, stacked_kinds)
        return control.Iteration(_flatten_all(g, carried, kinds), parts, again)

    while True:
        first = _flatten_all(g, initial, kinds)
        outer = _sizes_of(first)
        try:
            final, stacks = control.loop(g, limit, first, step, proceed)
        except _KindsGrew:
            continue
        parts = iter(stacks)
        return _rebuild_all(g, kinds, final), [
            _unranked_stack(g, kind, next(parts), next(parts)) if kind.is_packed else next(parts)
            for kind in stacked_kinds
        ]


def _unranked_stack(g: Graph, kind: Kind, elements: Value, tables: Value) -> Unranked:
    """From each trip's elements and table. After no trips it has the lowest rank."""
    trips, lowest, width = tables.shape[0], kind.patterns[0], len(kind.patterns[-1])
    changes = containers.total_over(
        g,
        trips * (width + 1),
        lambda k: (
            tables[k // (width + 1), 0, k % (width + 1)].ne(tables[0, 0, k % (width + 1)]).cast(I64)
        ),
    )
    g.require(sizes.is_zero(changes), "a scan output's shape changes between iterations")
    dims = [0 if dim is None else dim for dim in lowest] + [1] * (width - len(lowest))
    empty = g.from_sizes([len(lowest), *dims])
    rank, *dims = g.integers(
        g.compute([width + 1], lambda k: guard(trips > 0, tables[0, 0, k], empty[k]))
    )
    patterns = tuple((trips, *pattern) for pattern in kind.patterns)
    return containers.unranked(g, elements, rank + 1, [trips, *dims], patterns)


def _sizes_of(values: Sequence[Value]) -> set[Sym]:
    return set(free_variables(tuple(value.shape for value in values)))


def _flatten_all(g: Graph, items: Sequence[Item], kinds: Sequence[Kind]) -> list[Value]:
    pairs = zip(items, kinds)
    return [x for item, kind in pairs for x in containers.flatten(g, item, kind, with_room=True)]


def _rebuild_all(g: Graph, kinds: Sequence[Kind], carriers: Sequence[Value]) -> list[Item]:
    remaining = iter(carriers)
    return [containers.rebuild(g, kind, remaining, with_room=True) for kind in kinds]


def _joined(g: Graph, kind: Kind, item: Item, text: str) -> Kind:
    both = containers.joined(kind, kind_of(item))
    if both is None:
        raise g.error(text.format(kind, describe(item)))
    return both


def _differ(old: Kind, new: Kind) -> bool:
    """A plain tensor's changing dims are for `control.loop` to find."""
    if old.is_packed or new.is_packed:
        return old != new
    return (old.is_optional, len(old.patterns)) != (new.is_optional, len(new.patterns))
