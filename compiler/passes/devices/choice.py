"""Decides which kernels run on the device, and so where each value lies."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pliant.compiler.ir.graph import Branch, Call, Loop, Module, Node, ReadSizes, Value
from pliant.compiler.ir.lowered import Launch
from pliant.compiler.ir.state import OpenState
from pliant.compiler.ir.substitution import replace_values
from pliant.compiler.options import Options
from pliant.compiler.passes.devices.pins import pins_of
from pliant.kernels.base.dtypes import F64, STRING
from pliant.kernels.base.errors import TargetError
from pliant.kernels.base.target import Device
from pliant.kernels.codegen.opencl.expressions import element_types
from pliant.kernels.ir import sizes
from pliant.vm.program.bytecode import DEVICE, HOST

ON_THE_HOST = "runs on the host, since "
_SMALL = 64  # Elements. Up to here, a launch and a copy back cost more than the work.


def choose_devices(module: Module, options: Options) -> Module:
    """Gives each value its device. A kernel may then read from the other side: see `copies`."""
    device = options.target.device
    assert device is not None
    kernels = [node for node in module.all_nodes() if isinstance(node, Launch)]
    slots = list(_slots(module))
    shape_producers = _shape_producers(module, kernels, slots)
    reasons: dict[Node, str] = {}
    bound: set[Node] = set()  # These cannot leave the host.
    for node in kernels:
        pins, obstacle = pins_of(node, options), _obstacle(node, device)
        if obstacle and "opencl" in pins:
            raise TargetError(f"{node.origins[-1]} is pinned to the device, but {obstacle}")
        if "cpu" in pins or obstacle:
            reasons[node] = obstacle or "it is pinned there"
        elif "opencl" not in pins and not (node.kernel.stages or node.kernel.axes):
            reasons[node] = "its steps must run one after another"
        elif "opencl" not in pins and node in shape_producers:
            reasons[node] = "it is small, and sizes or control flow depend on it"
        if "cpu" in pins or obstacle:
            bound.add(node)
    roots: set[Value] = set()
    states = tuple(
        replace(group, device=_place_state(module, number, bound, reasons, roots))
        for number, group in enumerate(module.states)
    )
    _spread_within_storage(kernels, reasons)
    roots |= {value.root for node in kernels if node not in reasons for value in node.outputs}
    # What control flow passes on stays on the device if it ever comes from there.
    while moved := [
        slot
        for slot in slots
        if slot.holders[0] not in roots and slot.holders[0] not in shape_producers
        if any(source.root in roots for source in slot.sources)
    ]:
        roots.update(value for slot in moved for value in slot.holders)

    def with_reason(node: Node) -> Node:
        if not isinstance(node, Launch) or node not in reasons:
            return node
        notes = (*node.info.notes, ON_THE_HOST + reasons[node])
        return replace(node, info=replace(node.info, notes=notes))

    explained = module.rewritten(lambda node: [with_reason(node)])
    return _on_the_device(replace(explained, states=states), roots)


def _place_state(
    module: Module, number: int, bound: set[Node], reasons: dict[Node, str], roots: set[Value]
) -> int:
    """A group's buffer and all that writes it are in one place: the device, if they can be."""
    openings = (n for n in module.all_nodes() if isinstance(n, OpenState) and n.number == number)
    slots = {slot for node in openings for slot in node.outputs}
    writers = [n for n in module.all_nodes() if isinstance(n, Launch) and n.updates in slots]
    if not bound.isdisjoint(writers):
        reasons.update({n: "its state lies there" for n in writers if n not in reasons})
        return HOST
    for node in writers:
        reasons.pop(node, None)
    roots.update(slots, [module.functions["main"].params[2 * (number - len(module.states))]])
    return DEVICE


def _on_the_device(module: Module, roots: set[Value]) -> Module:
    """With `roots`, and every view of them, there."""
    new = {root: root.with_layout(replace(root.layout, device=DEVICE)) for root in roots}
    for value in (value for node in module.all_nodes() for value in node.outputs):
        if value.layout.root in roots:
            layout = replace(value.layout, root=new[value.root], device=DEVICE)
            new[value] = value.with_layout(layout)
    return replace_values(module, new)


def _obstacle(node: Launch, device: Device) -> str:
    types = element_types(node.kernel.terms())
    if STRING in types:
        return "it works on strings"
    return "the device has no float64" if F64 in types and not device.has_float64 else ""


def _spread_within_storage(kernels: Sequence[Node], reasons: dict[Node, str]) -> None:
    """Kernels that write slices of one Concat must all run in one place."""
    writers: dict[Value, list[Node]] = {}
    for node in kernels:
        for value in node.outputs:
            writers.setdefault(value.root, []).append(node)
    pending = list(reasons)
    while pending:
        for value in pending.pop().outputs:
            for other in writers.pop(value.root, ()):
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


def _shape_producers(module: Module, kernels: Sequence[Node], slots: Sequence[_Slot]) -> set[Any]:
    """The small kernels and slots that sizes and branch conditions are computed by."""
    feeds: dict[Value, list[tuple[Sequence[Any], Sequence[Value]]]] = {}
    for node in kernels:
        if all(map(_is_small, (*node.inputs, *node.outputs))):
            for value in node.outputs:
                feeds.setdefault(value.root, []).append(((node,), node.inputs))
    for slot in slots:
        for value in filter(_is_small, slot.holders):
            feeds.setdefault(value, []).append((slot.holders, slot.sources))
    found: set[Any] = set()
    wanted = [node.source for node in module.all_nodes() if isinstance(node, ReadSizes)]
    while wanted:
        for members, sources in feeds.pop(wanted.pop().root, ()):
            found.update(members)
            wanted += sources
    return found


def _is_small(value: Value) -> bool:
    return sizes.bounds(value.size)[1] <= _SMALL
