"""`state=`: takes pairs of an input and an output out of the signature, and keeps them in the VM.

Readers of the input get a view of its group's buffer. The output becomes a write to that buffer,
in the block that computes it.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace

from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Block, Compute, Module, Node, Origin, Require, Value, axes_of
from pliant.compiler.ir.state import CloseState, OpenState
from pliant.compiler.ir.substitution import with_values
from pliant.compiler.options import Options
from pliant.compiler.passes.state.groups import Describer, Pair
from pliant.compiler.passes.state.pairs import state_pairs
from pliant.compiler.passes.state.updates import Finder, Replacement, Update
from pliant.kernels.base.dtypes import BOOL
from pliant.kernels.base.errors import escaped
from pliant.kernels.ir import sizes
from pliant.kernels.ir.sizes import Shape, Size, Sym
from pliant.vm.program.program import Port, StateGroup


def keep_state(module: Module, options: Options) -> Module:
    assert options.state is not None
    main, names = module.functions["main"], state_pairs(module, options.state)
    params, results = _by_port(module.inputs, main.params), _by_port(module.outputs, main.results)
    pasts, presents = ({port.name: xs[0] for port, xs in side} for side in (params, results))
    finder, groups = Finder(main, {pasts[name] for name in names}), dict[Hashable, list[Pair]]()
    for past, present in names.items():
        x = pasts[past]
        updates = finder.updates(x, presents[present])
        pair = Pair(past, present, x, updates, finder.is_history(updates))
        key = x.dtype, x.shape, tuple(update and update.key for update in pair.updates)
        groups.setdefault(key, []).append(pair)
    params = [(port, xs) for port, xs in params if port.name not in names]
    results = [(port, xs) for port, xs in results if port.name not in names.values()]
    inputs = tuple(x for _, xs in params for x in xs)
    given: set[Size] = {dim for x in inputs for dim in x.shape}
    describer, rewriter = Describer(module, given), _Rewriter()
    states = tuple(map(describer.group, groups.values()))
    with rewriter.g.scope() as checks:
        for number, pairs in enumerate(groups.values()):
            inputs += rewriter.add_group(number, states[number], pairs, given | _dims(inputs))
    rewriter.results[main] = tuple(x for _, xs in results for x in xs)
    body = rewriter.block(main)
    symbols = dict.fromkeys(dim for x in inputs for dim in x.shape if isinstance(dim, Sym))
    entry = Block(inputs, tuple(symbols), (*checks, *body.nodes), body.results)
    return replace(
        module,
        functions=module.functions | {"main": entry},
        inputs=tuple(port for port, _ in params),
        outputs=tuple(port for port, _ in results),
        states=states,
    )


def _by_port(ports: Sequence[Port], values: Sequence[Value]) -> list[tuple[Port, list[Value]]]:
    remaining = iter(values)
    return [(port, [next(remaining) for _ in port.tensors]) for port in ports]


def _dims(values: Sequence[Value]) -> set[Size]:
    return {dim for x in values for dim in x.shape}


class _Group:
    def __init__(self, number: int, state: StateGroup, buffer: Value) -> None:
        self.number, self.state, self.buffer = number, state, buffer
        self.opened: dict[Block, tuple[OpenState, tuple[Shape, Shape]]] = {}

    def storage_shape(self, update: Update) -> Shape:
        """Doubling keeps the total cost of growth linear."""
        axis, shape = self.state.axis, update.value.shape
        if axis is None or update.axis != axis:
            return shape
        room = self.buffer.shape[1 + axis]
        capacity = sizes.choose(sizes.non_negative(room - shape[axis]), room, 2 * shape[axis])
        return tensors.replaced(shape, axis, capacity)


class _Rewriter:
    def __init__(self) -> None:
        self.g = Graph("%s")
        self.places: dict[Value, tuple[_Group, int]] = {}
        # By the node that each stands in for, or else by the block that it ends.
        self.writes: dict[Node | Block, list[tuple[Pair, Update]]] = {}
        self.results: dict[Block, tuple[Value, ...]] = {}

    def add_group(
        self, number: int, state: StateGroup, pairs: Sequence[Pair], defined: set[Size]
    ) -> tuple[Value, Value]:
        """Gives its two params. A dim that is `defined` already gets a check."""
        g, past = self.g, pairs[0].past
        g.origin = Origin(pairs[0].input, "State")
        own: list[Size] = []
        for axis, dim in enumerate(past.shape):
            own.append(g.symbol() if isinstance(dim, Sym) and dim in (*defined, *own) else dim)
            name = escaped(str(dim))
            g.same(own[-1], dim, f"it has {{0}} on axis {axis}, but {name!r} is {{1}}")
        shape = past.shape
        if state.axis is not None:
            shape = tensors.replaced(shape, state.axis, sizes.symbol(f"%room{number}"))
        buffer = Value(f"%state{number}", past.dtype, (len(pairs), *shape))
        group = _Group(number, state, buffer)
        for position, pair in enumerate(pairs):
            self.places[pair.past] = group, position
            for update in filter(None, pair.updates):
                self.writes.setdefault(update.node or update.block, []).append((pair, update))
        return buffer, Value(f"%dims{number}", BOOL, (0, *own))

    def block(self, block: Block) -> Block:
        g, views, written = self.g, dict[Value, Value](), list[Value]()
        with g.scope() as nodes:
            for node in block.nodes:
                if node in self.writes:
                    ((pair, update),) = self.writes[node]
                    written.append(self.write(pair, update))
                    nodes.append(_view(update.value, written[-1], (), node.origins))
                else:
                    nodes.append(node.with_blocks([self.block(inner) for inner in node.blocks]))
            written += [self.write(*write) for write in self.writes.get(block, ())]
        results, new = self.results.get(block, block.results), list[Node]()

        def viewed(values: Sequence[Value]) -> dict[Value, Value]:
            """A view is made in the block that reads it, so that it is never stored on the way."""
            for past in (value for value in values if value in self.places and value not in views):
                group, position = self.places[past]
                views[past] = past.with_layout(past.layout, f"{past.name}.{g.symbol('v').name[1:]}")
                new.append(_view(views[past], group.buffer, (position,), ()))
            return views

        for node in nodes:
            reads_state = any(value in self.places for value in node.inputs)
            new.append(with_values(node, viewed(node.inputs)) if reads_state else node)
        results = tuple(viewed(results).get(value, value) for value in results)
        new += [CloseState(tuple(written))] * bool(written)
        return replace(block, nodes=tuple(new), results=results)

    def write(self, pair: Pair, update: Update) -> Value:
        g, (group, position) = self.g, self.places[pair.past]
        origins = update.node.origins if update.node else ()
        g.origin = origins[0] if origins else Origin(pair.input, "State")
        if update.block not in group.opened:
            for axis, (old, new) in enumerate(zip(pair.past.shape, update.value.shape)):
                if isinstance(old, int) and new != old:
                    text = f"the state's next value has {{0}} on axis {axis}, and must have {old}"
                    g.add(Require(sizes.equal(new, old), g.message(text), (new,)))
            box, shape = update.box(g), group.storage_shape(update)
            slots = tuple(g.value(pair.past.dtype, shape) for _ in group.state.inputs)
            keeps = int(not isinstance(update, Replacement))
            opening = OpenState(group.number, update.value.shape, *box, keeps, outputs=slots)
            g.add(opening)
            group.opened[update.block] = opening, box
        opening, box = group.opened[update.block]
        return update.write(g, opening.outputs[position], box)


def _view(value: Value, storage: Value, first: Shape, origins: tuple[Origin, ...]) -> Compute:
    axes = axes_of(value.shape)
    return Compute(axes, storage[*first, *axes], outputs=(value,), origins=origins)
