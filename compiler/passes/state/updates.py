"""Recognises how a model makes a state tensor's next value, so as to write only what changes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence, Set
from dataclasses import dataclass, replace

from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph, RoutineBuilder
from pliant.compiler.ir.graph import (
    Block,
    Branch,
    Compute,
    Concat,
    Node,
    Require,
    Routine,
    Value,
    axes_of,
)
from pliant.compiler.ir.substitution import with_values
from pliant.kernels.base.dtypes import I64
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, loads, maximum, minimum, reduction, scalar
from pliant.kernels.ir.loops import Body, Buffer, For, If, Store, While, terms_of
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Shape, Size, Sym
from pliant.kernels.ir.terms import substitute, walk

_LANES = 16


@dataclass(frozen=True, eq=False)
class Update(ABC):
    """`block` gives the next `value`. If `node` is given, the write takes that node's place."""

    block: Block
    value: Value
    node: Node | None

    @property
    def key(self) -> Hashable:
        """Updates with equal keys change the same box, so their tensors can share a buffer."""
        return type(self), self.block, self.value.shape, self._window()

    def _window(self) -> Hashable:
        return None

    @property
    def axis(self) -> int | None:
        """The one along which the tensor may grow where it lies."""
        return None

    def starts_afresh(self, derived: Set[Value]) -> bool:
        """Whether it is in a branch that reads nothing of the old value, or made from that."""
        return derived.isdisjoint((*self.block.captured, *self.block.params))

    @abstractmethod
    def box(self, g: Graph) -> tuple[Shape, Shape]:
        """Where it starts and stops writing, on each axis."""

    @abstractmethod
    def write(self, g: Graph, slot: Value, box: tuple[Shape, Shape]) -> Value:
        """Updates `slot`, which is the tensor's storage."""


@dataclass(frozen=True, eq=False)
class Replacement(Update):
    def box(self, g: Graph) -> tuple[Shape, Shape]:
        return (0,) * self.value.rank, self.value.shape

    def write(self, g: Graph, slot: Value, box: tuple[Shape, Shape]) -> Value:
        note = "copies all of a state tensor, since the model does not just append to it or scatter"
        return _filled(g, slot, box, lambda at: self.value[at].cast(slot.dtype), note=note)


@dataclass(frozen=True, eq=False)
class _Append(Update):
    node: Concat

    def _window(self) -> Hashable:
        return self.axis

    @property
    def axis(self) -> int:
        return self.node.axis

    def box(self, g: Graph) -> tuple[Shape, Shape]:
        held = self.node.parts[0].shape[self.axis]
        return tensors.replaced((0,) * self.value.rank, self.axis, held), self.value.shape

    def write(self, g: Graph, slot: Value, box: tuple[Shape, Shape]) -> Value:
        added, held = g.concat(self.node.parts[1:], self.axis), box[0][self.axis]
        return _filled(
            g, slot, box, lambda at: added[tensors.replaced(at, self.axis, at[self.axis] - held)]
        )


@dataclass(frozen=True, eq=False)
class _Overwrite(Update):
    """It keeps so many entries along `dim` as `kept` says, which may differ from row to row."""

    node: Compute
    dim: int
    kept: Size

    def _window(self) -> Hashable:
        return self.dim, self.kept

    @property
    def axis(self) -> int:
        return self.dim

    def box(self, g: Graph) -> tuple[Shape, Shape]:
        kept, shape = scalar(self.kept), self.value.shape
        rows = tuple(axis for axis in self.node.axes if isinstance(axis, Sym))
        rows = tuple(axis for axis in rows if axis in kept.variables)
        least = g.compute((), lambda: reduction(Op.MIN, rows, kept) if rows else kept)
        start = _clamped(g.integer(least), shape[self.dim])
        return tensors.replaced((0,) * len(shape), self.dim, start), shape

    def write(self, g: Graph, slot: Value, box: tuple[Shape, Shape]) -> Value:
        def at_index(term: Expr, at: Shape) -> Expr:
            return substitute(
                term, {a: i for a, i in zip(self.node.axes, at) if isinstance(a, Sym)}
            )

        body = self.node.body
        return _filled(
            g,
            slot,
            box,
            lambda at: at_index(body.otherwise, at),
            lambda at: at_index(~body.condition, at),
        )


@dataclass(frozen=True, eq=False)
class _Scatter(Update):
    """`probe` goes through the same indices, and only widens `bounds` to hold each."""

    node: Routine
    probe: Body
    bounds: Buffer

    def _window(self) -> Hashable:
        return self.probe

    def box(self, g: Graph) -> tuple[Shape, Shape]:
        shape = self.value.shape
        with g.routine([(I64, self.bounds.shape)]) as code:
            for dim, extent in enumerate(shape):
                code.set(self.bounds[0, dim], extent)
                code.set(self.bounds[1, dim], 0)
            code.emit(*self.probe)
            with code.loops(self.bounds.shape) as at:
                code.set(code.outputs[0][at], self.bounds[at])
        ends = tuple(map(_clamped, g.integers(code.outputs[0]), shape * 2))
        return ends[: len(shape)], ends[len(shape) :]

    def write(self, g: Graph, slot: Value, box: tuple[Shape, Shape]) -> Value:
        result = g.value(slot.dtype, slot.shape)
        g.add(with_values(replace(self.node, updates=slot), {self.value: result}))
        return result


class Finder:
    """`derived` has the state's tensors, and all that is computed from them."""

    def __init__(self, main: Block, state: Set[Value]) -> None:
        nodes = list(main.all_nodes())
        self.derived = set(state)
        for node in nodes:
            if not self.derived.isdisjoint(node.inputs):
                self.derived.update(node.outputs)
        self.producers = {value: node for node in nodes for value in node.outputs}
        blocks = [main, *(block for node in nodes for block in node.blocks)]
        self.homes = {node: block for block in blocks for node in block.nodes}
        self.main = main
        self.checks = {(self.homes[n], n.condition) for n in nodes if isinstance(n, Require)}
        self.reads: dict[Value, int] = {}
        whole = [value for block in blocks for value in block.results]
        for node in nodes:
            if not self.only_renames(node):
                whole += node.operands() if node.blocks else node.inputs
        for value in map(self.source, whole):
            self.reads[value] = self.reads.get(value, 0) + 1

    def only_renames(self, node: Node) -> bool:
        """Whether it only gives its operand's dims other names, which checks have found equal."""
        if not isinstance(node, Compute) or node.body.op is not Op.LOAD:
            return False
        equalities = map(sizes.equal, node.body.tensor.shape, node.output.shape)
        blocks = self.main, self.homes[node]
        return node.body.indices == node.axes and all(
            equal == 1 or any((block, equal) in self.checks for block in blocks)
            for equal in equalities
        )

    def source(self, value: Value) -> Value:
        while (node := self.producers.get(value)) is not None and self.only_renames(node):
            value = node.inputs[0]
        return value

    def updates(self, past: Value, value: Value) -> tuple[Update | None, ...]:
        """One for each path that a run may take. None if that leaves the tensor as it is."""
        found = list(self.paths(past, value, self.main))
        writes = [update for update in found if update is not None]
        if len({update.axis for update in writes} - {None}) > 1:
            return tuple(u and Replacement(u.block, u.value, None) for u in found)
        # A merged decoder makes its cross cache in one branch, and the other gives a stand-in.
        real = [update for update in writes if update.value.size != 0]
        if real and all(update.starts_afresh(self.derived) for update in real):
            return tuple(update if update in real else None for update in found)
        return tuple(found)

    def is_history(self, updates: Sequence[Update | None]) -> bool:
        """Whether no run changes the entries that it has, unless it starts anew."""
        return all(
            u is None or u.axis is not None or u.starts_afresh(self.derived) for u in updates
        )

    def paths(self, past: Value, value: Value, block: Block) -> Iterator[Update | None]:
        value = self.source(value)
        node = self.producers.get(value)
        if isinstance(node, Compute) and node.body is _cast_of_input(node):
            # Halves pass through a branch as float32.
            if isinstance(self.producers.get(node.inputs[0]), Branch):
                value, node = node.inputs[0], self.producers[node.inputs[0]]
        if value is past:
            yield None
        elif node is None or self.homes[node] is not block:
            yield Replacement(block, value, None)
        elif isinstance(node, Branch):
            for arm in node.blocks:
                yield from self.paths(past, arm.results[node.outputs.index(value)], arm)
        else:
            yield self.in_place(past, node, block) or Replacement(block, value, None)

    def in_place(self, past: Value, node: Node, block: Block) -> Update | None:
        if isinstance(node, Concat) and self.source(node.parts[0]) is past:
            is_fixed = isinstance(past.shape[node.axis], int)
            return None if is_fixed else _Append(block, node.output, node)
        if self.reads.get(past) != 1:  # Another reader would see the entries change.
            return None
        if isinstance(node, Compute) and node.body.op is Op.GUARD:
            test, old = node.body.condition, node.body.then
            if test.op is not Op.TEST or old.op is not Op.LOAD or old.indices != node.axes:
                return None
            if self.source(old.tensor) is past and old.tensor not in _read(
                test, node.body.otherwise
            ):
                return _overwrite(block, node, old.tensor.shape)
        if isinstance(node, Routine) and node.updates and self.source(node.updates) is past:
            return _scatter(block, node) if len(node.outputs) == 1 and not node.scratch else None
        return None


def _overwrite(block: Block, node: Compute, old_shape: Shape) -> Update | None:
    test = node.body.condition.size
    if not isinstance(test, Sym) or test.op is not Op.GE:
        return None
    for dim, axis in enumerate(node.axes):
        linear = sizes.split_linear(test.tested, axis) if isinstance(axis, Sym) else None
        others_fit = tensors.replaced(old_shape, dim) == tensors.replaced(node.output.shape, dim)
        shrinks = not sizes.proves_non_negative(node.output.shape[dim] - old_shape[dim])
        if linear and linear[0] == -1 and others_fit and not shrinks:
            return _Overwrite(block, node.output, node, dim, linear[1] + 1)
    return None


def _scatter(block: Block, node: Routine) -> Update | None:
    result = node.output
    bounds = Buffer("bounds", I64, (2, result.rank), scope="private")

    def probing(body: Body) -> Iterator[Store | For | If | While]:
        for statement in body:
            if isinstance(statement, If):
                sides = (tuple(probing(side)) for side in (statement.body, statement.otherwise))
                yield If(statement.condition, *sides)
            elif isinstance(statement, For | While):
                inner = replace(statement, body=tuple(probing(statement.body)))
                yield replace(inner, kind="serial", width=1) if isinstance(inner, For) else inner
            elif isinstance(statement, Store) and statement.targets[0].tensor is result:
                for dim, index in enumerate(map(scalar, statement.targets[0].indices)):
                    low, high = bounds[0, dim], bounds[1, dim]
                    yield Store((low, high), (minimum(low, index), maximum(high, index + 1)))
            elif isinstance(statement, Store):
                if all(term.op is not Op.FAIL for term in walk(statement.values)):
                    yield statement

    probe: Body = tuple(probing(node.body))
    for axis in reversed(node.axes):
        probe = (For(axis, axis.extent, probe),)
    if not result.rank or {result, node.updates} & _read(terms_of(probe)):
        return None
    return _Scatter(block, result, node, probe, bounds)


def _filled(
    g: Graph,
    slot: Value,
    box: tuple[Shape, Shape],
    element: Callable[[Shape], Expr],
    is_written: Callable[[Shape], Expr | int] = lambda _: 1,
    note: str = "",
) -> Value:
    """Not `Graph.routine`, which would put a float32 twin in the place of a state of halves."""
    result, (start, stop) = g.value(slot.dtype, slot.shape), box
    extents = [sizes.maximum(high - low, 0) for low, high in zip(start, stop)]
    code = RoutineBuilder((result,), axes_of(extents[:-1]))
    with code.loop(extents[-1] if extents else 1, "vectorize", _LANES) as last:
        at = tuple(low + i for low, i in zip(start, (*code.indices, last)))
        with code.when(is_written(at)):
            code.set(result[at], element(at))
    axes = tuple(axis for axis in code.indices if isinstance(axis, Sym))
    g.add(Routine(axes, code.finish(), (), slot, note, outputs=(result,)))
    return result


def _cast_of_input(node: Compute) -> Expr | None:
    source = node.inputs[0] if len(node.inputs) == 1 else None
    is_like = source is not None and source.shape == node.output.shape
    return source[node.axes].cast(node.output.dtype) if source and is_like else None


def _read(*terms: object) -> set[object]:
    return {element.tensor for element in loads(terms)}


def _clamped(size: Size, most: Size) -> Size:
    return sizes.minimum(sizes.maximum(size, 0), most)
