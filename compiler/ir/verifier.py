"""Checks the rules that a module keeps at each level. A failure is a fault in the compiler."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from pliant.compiler.ir import allocations, lowered
from pliant.compiler.ir.allocation_rules import allocation_faults
from pliant.compiler.ir.allocations import CopyTensor, InvokeOp
from pliant.compiler.ir.graph import (
    Block,
    Branch,
    Call,
    Compute,
    Concat,
    External,
    Level,
    Loop,
    Module,
    Node,
    ReadSizes,
    Require,
    Routine,
    Value,
)
from pliant.compiler.ir.lowered import Alias, DeviceCopy, Launch, PlacedConcat, ScheduledKernel
from pliant.compiler.ir.state import CloseState, OpenState
from pliant.kernels.ir.kernel import Kernel
from pliant.kernels.ir.loops import Buffer
from pliant.kernels.ir.sizes import THREADS
from pliant.kernels.ir.terms import free_variables
from pliant.kernels.ir.verifier import kernel_faults, procedure_faults

_CONTROL = (Branch, Loop, Call)
_FUNCTIONAL = (*_CONTROL, Require, ReadSizes, External, OpenState, CloseState)
_VIEWS = (Alias, PlacedConcat)
_NODES: dict[Level, tuple[type[Node], ...]] = {
    # An algorithm may come with its stages ready-made, and so as a `Fused`.
    Level.GRAPH: (*_FUNCTIONAL, Compute, Concat, Routine, lowered.Fused, lowered.Fence),
    Level.FUSED: (*_FUNCTIONAL, *_VIEWS, Routine, lowered.Fused, lowered.Fence),
    Level.LOWERED: (*_FUNCTIONAL, *_VIEWS, Launch, DeviceCopy),
    # Here a `Compute` packs weights.
    Level.SCHEDULED: (*_FUNCTIONAL, *_VIEWS, Launch, DeviceCopy, Compute),
    Level.DESTINATION_PASSING: (
        *_CONTROL,
        allocations.Allocation,
        allocations.AllocTensor,
        allocations.Kill,
        allocations.ShapeCall,
        allocations.InvokeExternal,
        InvokeOp,
        CopyTensor,
    ),
}


class InvalidModuleError(AssertionError):
    pass


def verify(module: Module) -> None:
    Verifier().verify(module)


class Verifier:
    """Passes leave most nodes and kernels as they are, so it checks each of those only once."""

    def __init__(self) -> None:
        self._checked: set[Any] = set()
        self._last: tuple[Any, ...] = ()

    def verify(self, module: Module) -> None:
        if self._last and self._last[0] is not module.level:
            self._checked = {item for item in self._checked if not isinstance(item, Launch)}
        if (state := (module.level, *module.functions.items())) == self._last:
            return
        for block in module.functions.values():
            self._block(block, {THREADS}, module)
        if module.level is Level.DESTINATION_PASSING:
            for fault in allocation_faults(module):
                raise InvalidModuleError(fault)
        self._last = state

    def _block(self, block: Block, defined: set[Any], module: Module) -> None:
        """`defined` has what the enclosing blocks define, and is left as it was."""
        own = {*block.params, *block.symbols} - defined
        defined |= own

        def check_defined(items: Iterable[Any], user: Node | str) -> None:
            for item in items:
                if item not in defined and not (isinstance(item, Value) and item.data is not None):
                    raise InvalidModuleError(
                        f"{item} is used before it is defined, by {_name(user)}"
                    )

        allowed = _NODES[module.level]
        for node in block.nodes:
            if not isinstance(node, allowed):
                raise InvalidModuleError(f"{_name(node)} has no place at {module.level.name}")
            check_defined((*node.inputs, *node.free_symbols), node)
            for inner in node.blocks:
                self._block(inner, defined, module)
            if node not in self._checked or isinstance(node, Call):
                for fault in self._faults(node, module):
                    raise InvalidModuleError(f"{_name(node)}: {fault}")
                self._checked.add(node)
            for item in (*node.outputs, *node.symbols):
                if item in defined:
                    raise InvalidModuleError(f"{item} is defined twice, by {_name(node)}")
                defined.add(item)
                own.add(item)
        roots = (value.layout.root for node in block.nodes for value in node.outputs)
        check_defined(filter(None, roots), "a layout")
        check_defined((*block.results, *free_variables(block.result_sizes)), "a block's results")
        defined -= own

    def _faults(self, node: Node, module: Module) -> Iterable[str]:
        match node:
            case Compute() if node.body.dtype != node.output.dtype:
                yield "its body has another type than its output"
            case Compute() if {v for v in node.body.variables if v.is_axis} - set(node.axes):
                yield "its body uses an axis that is not its own"
            case Call() if node.function not in module.functions:
                yield f"there is no function {node.function!r}"
            case Call():
                yield from _border_faults(
                    node, [module.functions[node.function]], node.argument_sizes
                )
            case Loop():
                yield from _border_faults(node, node.blocks, node.initial_sizes)
            case Branch():
                yield from _border_faults(node, node.blocks, ())
            case Alias(source) if node.output.root is not source.root:
                yield "its output does not lie in the storage of its source"
            case PlacedConcat(parts) if any(part.root is not node.output.root for part in parts):
                yield "a part does not lie in its result"
            case DeviceCopy(source) | CopyTensor(source):
                (copy,) = node.destinations() or node.outputs
                if copy.device == source.device or _types([copy]) != _types([source]):
                    yield "it must give the same tensor on the other device"
            case Launch(callee, arguments):
                if isinstance(callee, ScheduledKernel) != (module.level is Level.SCHEDULED):
                    yield f"its kernel is not one of {module.level.name}"
                yield from self._call_faults(callee, arguments, node.outputs, node.argument_sizes)
            case InvokeOp(callee, arguments, results):
                if bool(callee.procedure.scratch) != (node.scratch is not None):
                    yield "it must have scratch just if its kernel takes some"
                yield from self._call_faults(callee, arguments, results, node.argument_sizes)

    def _call_faults(
        self,
        callee: Kernel | ScheduledKernel,
        arguments: Sequence[Value],
        results: Sequence[Value],
        sizes: Sequence[Any],
    ) -> Iterable[str]:
        given, taken = (arguments, results, sizes), (callee.inputs, callee.outputs, callee.sizes)
        for what, ours, theirs in zip(("arguments", "results", "sizes"), given, taken):
            if len(ours) != len(theirs):
                yield f"it has {len(ours)} {what}, but its kernel takes {len(theirs)}"
        for value, buffer in zip((*arguments, *results), (*callee.inputs, *callee.outputs)):
            if not _fits(value, buffer):
                yield f"{value}: {value.type_text} does not fit {buffer}: {buffer.type_text}"
            if value.data is None and value.device != results[0].device:
                yield f"{value} lies on another device than the kernel runs on"
        if callee not in self._checked:
            self._checked.add(callee)
            if isinstance(callee, Kernel):
                yield from kernel_faults(callee)
            else:
                yield from procedure_faults(callee.procedure, callee.outputs)


def _border_faults(node: Node, blocks: Sequence[Block], sizes: Sequence[Any]) -> Iterable[str]:
    for block in blocks:
        for ours, theirs in (node.operands(), block.params), (node.outputs, block.results):
            if _types(ours) != _types(theirs):
                yield "types differ across its border"
            elif any(
                a.device != b.device and a.data is b.data is None for a, b in zip(ours, theirs)
            ):
                yield "devices differ across its border"
        if (len(sizes), len(node.symbols)) != (len(block.symbols), len(block.result_sizes)):
            yield "sizes differ across its border"


def _types(values: Iterable[Value]) -> list[Any]:
    return [(value.dtype, value.rank) for value in values]


def _fits(value: Value, buffer: Buffer) -> bool:
    """A buffer's symbols are the kernel's own, so only what is fixed in it can be compared."""
    pairs = zip((*value.shape, *value.strides), (*buffer.shape, *buffer.strides))
    same = all(ours == theirs for ours, theirs in pairs if isinstance(theirs, int))
    return same and (value.dtype, value.rank) == (buffer.dtype, buffer.rank)


def _name(user: Node | str) -> str:
    if isinstance(user, str):
        return user
    return f"the {type(user).__name__} of {', '.join(map(str, user.origins or user.outputs))}"
