"""Device planning: a copy wherever a value crosses over, and after lowering, the memory scopes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

from pliant.compiler.ir.graph import (
    Block,
    Branch,
    Call,
    External,
    Loop,
    Module,
    Node,
    ReadSizes,
    Routine,
    Value,
)
from pliant.compiler.ir.lowered import Alias, DeviceCopy, Fused, Launch, Layouts
from pliant.compiler.options import Options
from pliant.compiler.passes.devices.choice import choose_devices
from pliant.compiler.passes.memory.ownership import copy_of
from pliant.kernels.base.target import Device
from pliant.kernels.ir.expr import load, replace_loads
from pliant.kernels.ir.grid import DeviceKernel
from pliant.kernels.ir.kernel import Kernel, Stage
from pliant.kernels.ir.loops import Buffer, map_terms
from pliant.vm.program.bytecode import DEVICE, HOST

_LARGEST_CONSTANT_SCOPE = 4096  # Bytes. Larger tables would not stay in the constant cache.


def place_devices(module: Module, layouts: Layouts, options: Options) -> Module:
    choose_devices(module, layouts, options)
    wanted = {n.function: n.outputs for n in module.all_nodes() if isinstance(n, Call)}
    functions = {
        name: _Mover(module, layouts).block(block, wanted.get(name))
        for name, block in module.functions.items()
    }
    return replace(module, functions=functions)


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

    def __init__(self, module: Module, layouts: Layouts) -> None:
        self.module, self.layouts = module, layouts
        self.scopes: list[_Scope] = []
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
            case Fused():
                stages = (Stage.of(self.reading(stage.terms(), node)) for stage in node.stages)
                return replace(node, stages=tuple(stages))
            case Routine():
                body = map_terms(node.body, lambda terms: self.reading(terms, node))
                updates = node.updates and self.passed([node.updates], node.outputs)[0]
                return replace(node, body=body, updates=updates)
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

    def reading(self, terms: Any, node: Node) -> Any:
        device = self.layouts.device(node.outputs[0])
        moved = {value: self.on(value, device) for value in node.inputs}
        return replace_loads(
            terms,
            lambda e: load(moved[e.tensor], e.indices) if e.tensor in moved else e,
        )

    def passed(self, values: Sequence[Value], holders: Sequence[Value]) -> tuple[Value, ...]:
        """A constant has no device of its own, so one that is handed over becomes a tensor."""
        passed = []
        for value, device in zip(values, map(self.layouts.device, holders)):
            if value.data is not None and device == DEVICE:
                value = self.dense(value, DEVICE, self.scopes[-1], "a constant is handed over")
            passed.append(self.on(value, device))
        return tuple(passed)

    def dense(self, value: Value, device: int, scope: _Scope, reason: str) -> Value:
        scope.add(copy := copy_of(value, reason))
        self.layouts.devices[copy.output] = device
        return copy.output

    def on(self, value: Value, device: int, may_view: bool = True) -> Value:
        layouts = self.layouts
        if value.data is not None or layouts.device(value) == device:
            return value
        if value not in self.twins:
            scope = next(scope for scope in reversed(self.scopes) if value in scope.defined)
            twin = Value(f"{value.name}.{('host', 'device')[device]}", value.dtype, value.shape)
            source, offset = layouts.aliases.get(value, (None, 0))
            if may_view and source and self.is_cheap(source, value):
                layouts.aliases[twin] = (self.on(source, device), offset)
                scope.add(Alias(layouts.aliases[twin][0], outputs=(twin,)))
            else:
                whole = value
                if value in layouts.slices:
                    reason = "only a dense tensor can cross to or from the device"
                    whole = self.dense(value, layouts.device(value), scope, reason)
                layouts.orders[twin], layouts.devices[twin] = layouts.order(whole), device
                scope.add(DeviceCopy(whole, outputs=(twin,)))
            self.twins[value] = twin
        return self.twins[value]

    def is_cheap(self, source: Value, view: Value) -> bool:
        """Whether to copy `source` and view that: when it is no more, or would leave a loop."""
        if source in self.layouts.slices:
            return False
        outside = source not in next(s for s in reversed(self.scopes) if view in s.defined).defined
        return source in self.twins or source.size == view.size or outside


def assign_scopes(module: Module, layouts: Layouts, options: Options) -> Module:
    """Carries each value's device and scope into the signatures of the loop functions on it."""

    def assigned(node: Node) -> Node:
        if not isinstance(node, Launch):
            return node
        if layouts.device(node.outputs[0]) == HOST:
            reason = layouts.host_reasons.get(node.outputs[0], "what it copies lies there")
            return replace(node, notes=(*node.notes, f"runs on the host, since {reason}"))
        assert options.target.device is not None
        parts = {part.name: getattr(node.kernel, part.name) for part in fields(Kernel)}
        kernel = DeviceKernel(**parts, constants=_constant_scope(node, options.target.device))
        return replace(node, kernel=kernel, device=DEVICE)

    return module.rewritten(lambda node: [assigned(node)])


def _constant_scope(launch: Launch, device: Device) -> tuple[Buffer, ...]:
    """The smallest constants, as far as the device's limits go. It keeps an argument for itself."""
    pairs = zip(launch.kernel.inputs, launch.arguments)
    candidates = [(value.data.nbytes, buffer) for buffer, value in pairs if value.data is not None]
    chosen: list[Buffer] = []
    room = device.constant_bytes // 2
    for size, buffer in sorted(candidates, key=lambda candidate: candidate[0]):
        if (
            size <= min(room, _LARGEST_CONSTANT_SCOPE)
            and len(chosen) < device.constant_arguments - 1
        ):
            chosen.append(buffer)
            room -= size
    return tuple(chosen)
