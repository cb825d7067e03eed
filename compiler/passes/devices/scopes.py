"""Memory scopes: which of a device kernel's arguments lie in constant memory."""

from __future__ import annotations

from dataclasses import fields, replace

from pliant.compiler.ir.graph import Module, Node
from pliant.compiler.ir.lowered import Launch
from pliant.compiler.options import Options
from pliant.compiler.passes.devices.choice import ON_THE_HOST
from pliant.kernels.base.target import Device
from pliant.kernels.ir.grid import DeviceKernel
from pliant.kernels.ir.kernel import Kernel
from pliant.kernels.ir.loops import Buffer
from pliant.vm.program.bytecode import DEVICE

_LARGEST_CONSTANT_SCOPE = 4096  # Bytes. Larger tables would not stay in the constant cache.


def assign_scopes(module: Module, options: Options) -> Module:
    """Carries each value's device and scope into the signatures of the loop functions on it."""

    def assigned(node: Node) -> Node:
        if not isinstance(node, Launch):
            return node
        if node.device == DEVICE:
            assert options.target.device is not None
            parts = {part.name: getattr(node.kernel, part.name) for part in fields(Kernel)}
            constants = _constant_scope(node, options.target.device)
            return replace(node, callee=DeviceKernel(**parts, constants=constants))
        if any(note.startswith(ON_THE_HOST) for note in node.info.notes):
            return node
        notes = (*node.info.notes, ON_THE_HOST + "what it copies lies there")
        return replace(node, info=replace(node.info, notes=notes))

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
