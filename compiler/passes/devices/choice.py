"""Decides which kernels run on the device, and so where each value lies."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pliant.compiler.ir.graph import (
    Block,
    Branch,
    Call,
    Compute,
    Concat,
    Loop,
    Module,
    Node,
    ReadSizes,
    Routine,
    Value,
)
from pliant.compiler.ir.lowered import Fused, Layouts
from pliant.compiler.options import Options
from pliant.kernels.base.dtypes import F64, STRING
from pliant.kernels.base.errors import Error, TargetError
from pliant.kernels.base.target import Device
from pliant.kernels.codegen.opencl.expressions import element_types
from pliant.kernels.ir import sizes
from pliant.vm.program.bytecode import DEVICE

_SMALL = 64  # Elements. Up to here, a launch and a copy back cost more than the work.


@dataclass(eq=False)
class Fence(Node):
    """Keeps fusion from reaching across `values`. It computes nothing, so it is then removed."""

    values: tuple[Value, ...]

    def operands(self) -> tuple[Value, ...]:
        return self.values


def fence_pins(module: Module, options: Options) -> Module:
    """Keeps the nodes that are pinned to the host out of the others' kernels."""
    origins = {origin for node in module.all_nodes() for origin in node.origins}
    known = {name for origin in origins for name in (origin.name, origin.op_type)}
    for name in sorted(options.pin.keys() - known):
        raise Error(f"`pin` names {name!r}, but no node that runs has that name or op type")

    def fenced(block: Block) -> Block:
        sides: dict[Value, set[bool]] = {}
        for node in block.nodes:
            if isinstance(node, Compute | Concat | Routine):
                for value in (*node.inputs, *node.outputs):
                    sides.setdefault(value, set()).add("cpu" in _pins(node, options))
        nodes: list[Node] = []
        for node in block.nodes:
            border = tuple(value for value in node.outputs if len(sides.get(value, ())) > 1)
            nodes += [node, Fence(border)] if border else [node]
        return replace(block, nodes=tuple(nodes))

    return module.transformed(fenced) if options.pin else module


def _pins(node: Node, options: Options) -> set[str | None]:
    return {options.pin.get(o.name) or options.pin.get(o.op_type) for o in node.origins}


def choose_devices(module: Module, layouts: Layouts, options: Options) -> None:
    """Fills in `layouts.devices` and `layouts.host_reasons`."""
    device = options.target.device
    assert device is not None
    kernels = [node for node in module.all_nodes() if isinstance(node, Fused | Routine)]
    slots = list(_slots(module))
    shape_producers = _shape_producers(module, kernels, slots, layouts)
    reasons: dict[Node, str] = {}
    for node in kernels:
        pins, obstacle = _pins(node, options), _obstacle(node, device)
        if obstacle and "opencl" in pins:
            raise TargetError(f"{node.origins[-1]} is pinned to the device, but {obstacle}")
        if "cpu" in pins or obstacle:
            reasons[node] = obstacle or "it is pinned there"
        elif "opencl" not in pins and isinstance(node, Routine) and not node.axes:
            reasons[node] = "its steps must run one after another"
        elif "opencl" not in pins and node in shape_producers:
            reasons[node] = "it is small, and sizes or control flow depend on it"
    _spread_within_storage(kernels, reasons, layouts)
    for node in kernels:
        for value in node.outputs:
            if node in reasons:
                layouts.host_reasons[value] = reasons[node]
            else:
                layouts.devices[layouts.root(value)] = DEVICE
    # What control flow passes on stays on the device if it ever comes from there.
    while moved := [
        slot
        for slot in slots
        if slot.holders[0] not in layouts.devices and slot.holders[0] not in shape_producers
        if any(layouts.device(source) == DEVICE for source in slot.sources)
    ]:
        layouts.devices.update({value: DEVICE for slot in moved for value in slot.holders})


def _obstacle(node: Fused | Routine, device: Device) -> str:
    types = element_types(node.terms())
    if STRING in types:
        return "it works on strings"
    return "the device has no float64" if F64 in types and not device.has_float64 else ""


def _spread_within_storage(
    kernels: Sequence[Node], reasons: dict[Node, str], layouts: Layouts
) -> None:
    """Kernels that write slices of one Concat must all run in one place."""
    writers: dict[Value, list[Node]] = {}
    for node in kernels:
        for value in node.outputs:
            writers.setdefault(layouts.root(value), []).append(node)
    pending = list(reasons)
    while pending:
        for value in pending.pop().outputs:
            for other in writers.pop(layouts.root(value), ()):
                if other not in reasons:
                    reasons[other] = "another operand of its Concat is computed there"
                    pending.append(other)


@dataclass(frozen=True)
class _Slot:
    """A place through which control flow hands one of `sources` on to `holders`."""

    holders: tuple[Value, ...]
    sources: tuple[Value, ...]


def _slots(module: Module) -> Iterator[_Slot]:
    calls: dict[str, list[Call]] = {}
    for node in module.all_nodes():
        if isinstance(node, Branch):
            for output, *results in zip(node.outputs, node.then.results, node.otherwise.results):
                yield _Slot((output,), tuple(results))
        elif isinstance(node, Loop):
            ends = zip(node.outputs, node.body.params, node.initial, node.body.results)
            yield from (_Slot(values[:2], values[2:]) for values in ends)
        elif isinstance(node, Call):
            calls.setdefault(node.function, []).append(node)
    for name, callers in calls.items():
        function = module.functions[name]
        for position, param in enumerate(function.params):
            yield _Slot((param,), tuple(call.arguments[position] for call in callers))
        for position, result in enumerate(function.results):
            yield _Slot(tuple(call.outputs[position] for call in callers), (result,))


def _shape_producers(
    module: Module, kernels: Sequence[Node], slots: Sequence[_Slot], layouts: Layouts
) -> set[Any]:
    """The small kernels and slots that sizes and branch conditions are computed by."""
    feeds: dict[Value, list[tuple[Sequence[Any], Sequence[Value]]]] = {}
    for node in kernels:
        if all(map(_is_small, (*node.inputs, *node.outputs))):
            for value in node.outputs:
                feeds.setdefault(layouts.root(value), []).append(((node,), node.inputs))
    for slot in slots:
        for value in filter(_is_small, slot.holders):
            feeds.setdefault(value, []).append((slot.holders, slot.sources))
    found: set[Any] = set()
    wanted = [node.source for node in module.all_nodes() if isinstance(node, ReadSizes)]
    while wanted:
        for members, sources in feeds.pop(layouts.root(wanted.pop()), ()):
            found.update(members)
            wanted += sources
    return found


def _is_small(value: Value) -> bool:
    return sizes.bounds(value.size)[1] <= _SMALL
