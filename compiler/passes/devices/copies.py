"""Adds a copy wherever a value crosses between the host and the device."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from pliant.compiler.ir.graph import (
    Block,
    Branch,
    Call,
    External,
    Layout,
    Loop,
    Module,
    Node,
    ReadSizes,
    Value,
)
from pliant.compiler.ir.lowered import Alias, DeviceCopy, Launch
from pliant.compiler.options import Options
from pliant.compiler.passes.devices.choice import choose_devices
from pliant.compiler.passes.fusion.lower import copy_of
from pliant.vm.program.bytecode import DEVICE, HOST


def place_devices(module: Module, options: Options) -> Module:
    placed = choose_devices(module, options)
    wanted = {n.function: n.outputs for n in placed.all_nodes() if isinstance(n, Call)}
    functions = {
        name: _Mover(placed, options).block(block, wanted.get(name))
        for name, block in placed.functions.items()
    }
    return replace(placed, functions=functions)


@dataclass
class _Scope:
    """A block that is being rewritten, with the values that it has defined so far."""

    defined: set[Value]
    nodes: list[Node] = field(default_factory=list)

    def add(self, node: Node) -> None:
        self.nodes.append(node)
        self.defined.update(node.outputs)


class _Mover:
    """A copy goes into the block that defines its source, so it is made once, outside any loop."""

    def __init__(self, module: Module, options: Options) -> None:
        self.module, self.options = module, options
        self.scopes: list[_Scope] = []
        self.viewed: dict[Value, Value] = {}  # For the output of an `Alias`, its source.
        self.twins: dict[Value, Value] = {}  # A value, and its copy on the other side.

    def block(self, block: Block, holders: Sequence[Value] | None) -> Block:
        """Its results go where `holders` are. Without those, they go to the host."""
        self.scopes.append(scope := _Scope(set(block.params)))
        for node in block.nodes:
            scope.add(self.node(node))
        if holders is None:
            results = tuple(self.on(value, HOST, may_view=False) for value in block.results)
        else:
            results = self.passed(block.results, holders)
        self.scopes.pop()
        return replace(block, nodes=tuple(scope.nodes), results=results)

    def node(self, node: Node) -> Node:
        match node:
            case Alias():
                self.viewed[node.output] = node.source
            case Launch():
                arguments = tuple(self.on(value, node.device) for value in node.arguments)
                updates = node.updates and self.passed([node.updates], node.outputs)[0]
                return replace(node, arguments=arguments, updates=updates)
            case ReadSizes():
                return replace(node, source=self.on(node.source, HOST))
            case External():
                return replace(node, arguments=tuple(self.on(v, HOST) for v in node.arguments))
            case Call():
                params = self.module.functions[node.function].params
                return replace(node, arguments=self.passed(node.arguments, params))
            case Loop():
                initial = self.passed(node.initial, node.outputs)
                return replace(node, initial=initial, body=self.block(node.body, node.outputs))
            case Branch():
                return node.with_blocks([self.block(arm, node.outputs) for arm in node.blocks])
        return node

    def passed(self, values: Sequence[Value], holders: Sequence[Value]) -> tuple[Value, ...]:
        """A constant has no device of its own, so one that is handed over becomes a tensor."""
        passed = []
        for value, holder in zip(values, holders):
            if value.data is not None and holder.device == DEVICE:
                copy = copy_of(value, DEVICE, "a constant is handed over", self.options)
                self.scopes[-1].add(copy)
                value = copy.output
            passed.append(self.on(value, holder.device))
        return tuple(passed)

    def on(self, value: Value, device: int, may_view: bool = True) -> Value:
        """A copy has the strides of its source, since the kernels that read it are lowered."""
        if value.data is not None or value.device == device:
            return value
        if value not in self.twins:
            scope, source = self.scope_of(value), self.viewed.get(value)
            name = f"{value.name}.{('host', 'device')[device]}"
            layout = Layout(value.layout.strides, device=device)
            if may_view and source and self.is_cheap(source, value):
                moved = self.on(source, device)
                offset = moved.layout.offset + value.layout.offset - source.layout.offset
                layout = replace(layout, root=moved.root, offset=offset)
                node: Node = Alias(moved)
            else:
                node = DeviceCopy(value)
            self.twins[value] = Value(name, value.dtype, value.shape, layout=layout)
            scope.add(replace(node, outputs=(self.twins[value],)))
        return self.twins[value]

    def scope_of(self, value: Value) -> _Scope:
        return next(scope for scope in reversed(self.scopes) if value in scope.defined)

    def is_cheap(self, source: Value, view: Value) -> bool:
        """Whether to copy `source` and view that: when it is no more, or would leave a loop."""
        is_outside = source not in self.scope_of(view).defined
        return source in self.twins or source.bytes_spanned == view.bytes_spanned or is_outside
