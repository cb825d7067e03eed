"""Builds branches and loops, working out which dims of their results are only known at run time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Block, Branch, Loop, Node, Value
from pliant.compiler.ir.half_precision import HALVES
from pliant.kernels.base.dtypes import F32, DType
from pliant.kernels.ir import sizes
from pliant.kernels.ir.sizes import Shape, Size, Sym
from pliant.kernels.ir.terms import free_variables, substitute


@dataclass(frozen=True)
class Arm:
    """One side of a branch: the nodes of a `Graph.scope`, and their results."""

    nodes: Sequence[Node]
    results: Sequence[Value]


@dataclass(frozen=True)
class Iteration:
    """What a loop's body gives. `stacked` values are collected along a new first axis."""

    carried: Sequence[Value]
    stacked: Sequence[Value] = ()
    proceed: Size = 1


def branch(
    g: Graph,
    condition: Size,
    then: Callable[[], Sequence[Value]],
    otherwise: Callable[[], Sequence[Value]],
) -> list[Value]:
    if not isinstance(condition, Sym):
        return list(then() if condition else otherwise())
    arms = []
    for build in then, otherwise:
        with g.scope() as nodes:
            arms.append(Arm(nodes, build()))
    return join_arms(g, condition, *arms)


def join_arms(g: Graph, condition: Size, then: Arm, otherwise: Arm) -> list[Value]:
    """Results must agree in type and rank. Dims that differ become symbols."""
    pairs = list(zip(then.results, otherwise.results, strict=True))
    for a, b in pairs:
        if (a.dtype, a.rank) != (b.dtype, b.rank):
            raise g.error(f"one branch gives {a.type_text} and the other {b.type_text}")
    carriers = [F32 if a.unrounded or b.unrounded else a.dtype for a, b in pairs]

    def converted(arm: Arm) -> Arm:
        with g.scope() as more:
            results = list(map(g.cast, arm.results, carriers))
        return Arm([*arm.nodes, *more], results)

    outputs = _branch(g, condition, converted(then), converted(otherwise))
    return _in_types_of(g, outputs, then.results)


def _branch(g: Graph, condition: Size, then: Arm, otherwise: Arm) -> list[Value]:
    local = symbols_defined([*then.nodes, *otherwise.nodes])
    varying: dict[tuple[Size, Size], Sym] = {}
    outputs = []
    for a, b in zip(then.results, otherwise.results):
        for m, n in zip(a.shape, b.shape):
            if (m != n or free_variables(m) & local) and (m, n) not in varying:
                varying[m, n] = g.symbol()
                g.names.pass_on(varying[m, n], (m, n))
        outputs.append(g.value(a.dtype, [varying.get(p, p[0]) for p in zip(a.shape, b.shape)]))
    first, second = (
        Block((), (), tuple(arm.nodes), tuple(arm.results), tuple(pair[side] for pair in varying))
        for side, arm in enumerate((then, otherwise))
    )
    symbols = tuple(varying.values())
    g.add(Branch(condition, first, second, outputs=tuple(outputs), symbols=symbols))
    return outputs


def loop(
    g: Graph,
    limit: Size | None,
    initial: Sequence[Value],
    body: Callable[[Size, list[Value]], Iteration],
    proceed: Size = 1,
) -> tuple[list[Value], list[Value]]:
    """Run `body(iteration, carried)` up to `limit` times, while `proceed` is not 0.

    Gives the final carried values, and the stacks. `body` is built again for as long as that shows
    more of the carried dims to change, so it must have no effect outside the graph.
    """
    changing: set[tuple[int, int]] = set()
    first = [g.cast(x, F32) if x.dtype in HALVES else x for x in initial]
    while True:
        counter = g.symbol("t")
        dims = {place: g.symbol() for place in sorted(changing)}
        params = [
            g.value(x.dtype, [dims.get((index, dim), n) for dim, n in enumerate(x.shape)])
            for index, x in enumerate(first)
        ]
        with g.scope() as nodes:
            step = body(counter, _in_types_of(g, params, initial))
            carried = _in_types_of(g, step.carried, first)
        for before, after in zip(initial, step.carried, strict=True):
            if (before.dtype, before.rank) != (after.dtype, after.rank):
                raise g.unsupported(f"a carried {before.type_text} becomes {after.type_text}")
        changed = {
            (index, dim)
            for index, (before, after) in enumerate(zip(params, step.carried))
            for dim in range(before.rank)
            if before.shape[dim] != after.shape[dim]
        }
        if changed <= changing:
            break
        changing |= changed

    state = _LoopState(g, nodes, counter)
    for (index, dim), symbol in dims.items():
        state.sizes[symbol] = (initial[index].shape[dim], step.carried[index].shape[dim])
    state.values += zip(params, first, carried)
    condition: Size = 1 if limit is None else counter < limit
    trips = None if limit is None else sizes.maximum(limit, 0)
    if proceed != 1 or step.proceed != 1:
        going = g.symbol("go")
        state.sizes[going] = (proceed, step.proceed)
        condition, trips = condition * (going > 0), None
    shapes = [state.stack(item.unrounded or item, trips) for item in step.stacked]
    outputs, final = state.finish(condition, trips)
    stacks = [
        _unflatten(g, flat, substitute(shape, final))
        for flat, shape in zip(outputs[len(initial) :], shapes)
    ]
    return _in_types_of(g, outputs, initial), _in_types_of(g, stacks, step.stacked)


def _in_types_of(g: Graph, values: Sequence[Value], models: Sequence[Value]) -> list[Value]:
    """Halves pass through control flow as float32, so that they stay unrounded."""
    return [g.cast(x, model.dtype) for x, model in zip(values, models)]


def undefined(g: Graph, dtype: DType, shape: Sequence[Size]) -> Value:
    with g.routine([(dtype, shape)]) as code:
        return code.outputs[0]


class _LoopState:
    """What a loop carries. `sizes` maps a symbol to its first and its next value, and `values`
    lists each param with the same two.
    """

    def __init__(self, g: Graph, nodes: list[Node], counter: Sym) -> None:
        self.g = g
        self.nodes = nodes
        self.counter = counter
        self.sizes: dict[Sym, tuple[Size, Size]] = {counter: (0, counter + 1)}
        self.values: list[tuple[Value, Value, Value]] = []

    def stack(self, item: Value, trips: Size | None) -> Shape:
        """Carry a flat buffer that collects `item`. Gives the stack's shape, in carried symbols."""
        g, counter = self.g, self.counter
        local = symbols_defined(self.nodes) | set(self.sizes)
        length = trips if free_variables(item.shape).isdisjoint(local) else None
        capacity: Size = g.symbol() if length is None else length * item.size
        first = undefined(g, item.dtype, [0 if length is None else capacity])
        param = buffer = g.value(item.dtype, [capacity])
        with g.scope() as nodes:
            shape = [self._steady(n) if free_variables(n) & local else n for n in item.shape]
            if length is None:
                buffer = _with_room(g, param, counter * item.size, item.size)
                assert isinstance(capacity, Sym)
                self.sizes[capacity] = (0, buffer.size)
            result = _written(g, buffer, counter * item.size, item)
        self.nodes += nodes
        self.values.append((param, first, result))
        return (counter if trips is None else trips, *shape)

    def _steady(self, size: Size) -> Sym:
        """Carry a dim of a stacked value out of the loop, and check that it never changes."""
        last = self.g.symbol()
        self.sizes[last] = (0, size)
        text = "a scan output's size changes from {0} to {1} between iterations"
        self.g.require(sizes.is_zero(self.counter) | sizes.equal(last, size), text, last, size)
        return last

    def finish(self, condition: Size, trips: Size | None) -> tuple[list[Value], dict[Sym, Sym]]:
        final = {symbol: self.g.symbol() for symbol in self.sizes}
        params, initial, results = (tuple(row[i] for row in self.values) for i in range(3))
        first_sizes, next_sizes = zip(*self.sizes.values())
        outputs = tuple(self.g.value(x.dtype, substitute(x.shape, final)) for x in params)
        body = Block(params, tuple(self.sizes), tuple(self.nodes), results, next_sizes)
        symbols = tuple(final.values())
        self.g.add(
            Loop(initial, first_sizes, condition, body, trips, outputs=outputs, symbols=symbols)
        )
        return list(outputs), final


def written_at(g: Graph, buffer: Value, start: Size, item: Value) -> Value:
    """A flat buffer with `item` from `start` on. It keeps what lies before, and may grow."""
    return _written(g, _with_room(g, buffer, start, item.size), start, item)


def _written(g: Graph, buffer: Value, start: Size, item: Value) -> Value:
    rows = item.shape[:-1]
    with g.routine([(item.dtype, buffer.shape)], rows, updates=buffer) as code:
        with code.loops(item.shape[-1:]) as last:
            at = (*code.indices, *last)
            code.set(code.outputs[0][start + sizes.ravel(at, item.shape)], item[at])
    return code.outputs[0]


def _with_room(g: Graph, buffer: Value, used: Size, more: Size) -> Value:
    """Doubling keeps the total cost of growth linear."""

    def grown() -> list[Value]:
        larger = undefined(g, buffer.dtype, [2 * (used + more)])
        return [_written(g, larger, 0, tensors.narrow(g, buffer, 0, 0, used))]

    return branch(g, used + more > buffer.size, grown, lambda: [buffer])[0]


def _unflatten(g: Graph, flat: Value, shape: Shape) -> Value:
    return tensors.reshape(g, tensors.narrow(g, flat, 0, 0, sizes.product(shape)), shape)


def symbols_defined(nodes: Sequence[Node]) -> set[Sym]:
    return {symbol for node in nodes for symbol in node.symbols}
