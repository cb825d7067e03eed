"""Control flow over sequences, optionals and varying ranks. `control` takes plain tensors.

An arm of a branch that turns out not to be valid fails only the runs that take it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from pliant.compiler.ir import containers, control
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.containers import Item, Kind, describe, kind_of
from pliant.compiler.ir.graph import Node, Require, Value
from pliant.kernels.base.errors import ModelError, UnsupportedError
from pliant.kernels.ir import sizes
from pliant.kernels.ir.sizes import Size, Sym
from pliant.kernels.ir.terms import free_variables

Build = Callable[[], Sequence[Item]]
ItemIteration = tuple[Sequence[Item], Sequence[Value], Size]  # As in `control.Iteration`.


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
        g.add(Require(avoided, str(fault).replace("{", "{{").replace("}", "}}")))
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


def by_rank(
    g: Graph, item: containers.Unranked, build: Callable[[Value], Sequence[Item]]
) -> list[Item]:
    """Apply `build` to the tensor, in one arm for each rank that it may have."""
    rank = containers.rank_of(g, item)

    def among(patterns: Sequence[containers.Pattern]) -> Sequence[Item]:
        if len(patterns) == 1:
            return build(containers.with_rank(g, item, patterns[0]))
        low, high = patterns[: len(patterns) // 2], patterns[len(patterns) // 2 :]
        is_low = sizes.non_negative(len(low[-1]) - rank)
        return branch(g, is_low, lambda: among(low), lambda: among(high), speculative=True)

    return list(among(item.packed.patterns))


class _KindsGrew(Exception):
    """The loop's body must be built again."""


def loop(
    g: Graph,
    limit: Size | None,
    initial: Sequence[Item],
    body: Callable[[Size, list[Item]], ItemIteration],
    proceed: Size = 1,
) -> tuple[list[Item], list[Value]]:
    """`control.loop`, with any item carried."""
    kinds = [kind_of(item) for item in initial]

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
        return control.Iteration(_flatten_all(g, carried, kinds), stacked, again)

    while True:
        first = _flatten_all(g, initial, kinds)
        outer = _sizes_of(first)
        try:
            final, stacks = control.loop(g, limit, first, step, proceed)
        except _KindsGrew:
            continue
        return _rebuild_all(g, kinds, final), stacks


def _sizes_of(values: Sequence[Value]) -> set[Sym]:
    return set(free_variables(tuple(value.shape for value in values)))


def _flatten_all(g: Graph, items: Sequence[Item], kinds: Sequence[Kind]) -> list[Value]:
    return [x for item, kind in zip(items, kinds) for x in containers.flatten(g, item, kind)]


def _rebuild_all(g: Graph, kinds: Sequence[Kind], carriers: Sequence[Value]) -> list[Item]:
    remaining = iter(carriers)
    return [containers.rebuild(g, kind, remaining) for kind in kinds]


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
