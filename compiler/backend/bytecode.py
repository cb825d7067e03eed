"""Writes destination-passing form as bytecode, which only takes numbering registers and jumps."""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from pliant.compiler.backend.constants import ConstantPool
from pliant.compiler.ir.allocations import (
    AllocOutput,
    AllocState,
    AllocStorage,
    AllocTensor,
    CopyTensor,
    InvokeExternal,
    InvokeOp,
    Kill,
    ShapeCall,
    Suballocate,
    size_operands,
)
from pliant.compiler.ir.graph import Block, Branch, Call, Loop, Module, Node, Value
from pliant.kernels.ir.sizes import Size
from pliant.vm.program.bytecode import HOST, Function, Instruction, Opcode


def write_function(
    module: Module, name: str, rows: dict[Node, int], constants: ConstantPool
) -> Function:
    """`rows` has the packed function of each node that calls one."""
    block, writer = module.functions[name], _Writer(module, rows, constants)
    if name == "main":
        params = [item for value in block.params for item in (value, *value.shape)]
    else:
        params = [*block.params, *block.symbols]
    for item in params:
        register = writer.new_register()
        if not isinstance(item, int):
            writer.registers.setdefault(item, register)
    results = writer.block(block)
    writer.emit(Opcode.RETURN, operands=() if name == "main" else results)
    return Function(name, len(params), writer.new_register(), writer.assembled())


class _Label:
    """A place in the code, which jumps name until it has a number."""


class _Writer:
    """`registers` knows where values and sizes are, in the blocks that are open."""

    def __init__(self, module: Module, rows: dict[Node, int], constants: ConstantPool) -> None:
        self.functions, self.rows, self.constants = list(module.functions), rows, constants
        self.code: list[Instruction | _Label | tuple[Instruction, _Label]] = []
        self.registers: ChainMap[Any, int] = ChainMap()
        self.new_register = itertools.count().__next__

    def emit(
        self,
        opcode: Opcode,
        immediate: int = 0,
        operands: Iterable[int] = (),
        defines: Sequence[Any] = (),
        note: str = "",
    ) -> tuple[int, ...]:
        """Gives the new registers of what it `defines`."""
        given, results = tuple(operands), tuple(self.new_register() for _ in defines)
        self.code.append(Instruction(opcode, immediate, given, results, note))
        self.registers.update(zip(defines, results))
        return results

    def jump(self, label: _Label, if_zero: int | None = None) -> None:
        conditional = Instruction(Opcode.JUMP_IF_ZERO, operands=(if_zero or 0,))
        self.code.append((Instruction(Opcode.JUMP) if if_zero is None else conditional, label))

    def assembled(self) -> tuple[Instruction, ...]:
        places: dict[_Label, int] = {}
        for position, entry in enumerate(self.code):
            if isinstance(entry, _Label):
                places[entry] = position - len(places)
        return tuple(
            replace(entry[0], immediate=places[entry[1]]) if isinstance(entry, tuple) else entry
            for entry in self.code
            if not isinstance(entry, _Label)
        )

    def register(self, item: Value | Size, device: int = HOST) -> int:
        """An int or a constant is loaded where it is first needed, the latter for `device`."""
        if isinstance(item, Value) and item.data is not None:
            key = ("constant", self.constants.index_of(item, device))
            if key not in self.registers:
                self.emit(Opcode.LOAD_CONST, key[1], defines=[key])
            return self.registers[key]
        if isinstance(item, int) and item not in self.registers:
            clamped = max(-(1 << 63), min(item, (1 << 63) - 1))  # A check refuses such a size.
            self.emit(Opcode.LOAD_INT, clamped, defines=[item])
        return self.registers[item]

    def operands(self, node: Node, device: int = HOST) -> list[int]:
        return [self.register(item, device) for item in (*node.operands(), *size_operands(node))]

    def block(self, block: Block) -> list[int]:
        """Gives the registers of its results, then of its result sizes."""
        for node in block.nodes:
            self.node(node)
        return [self.register(item) for item in (*block.results, *block.result_sizes)]

    def node(self, node: Node) -> None:
        match node:
            case AllocStorage(note) | AllocOutput(note):
                is_output = isinstance(node, AllocOutput)
                opcode = Opcode.ALLOC_OUTPUT if is_output else Opcode.ALLOC_STORAGE
                which = node.number if isinstance(node, AllocOutput) else node.output.device
                self.emit(opcode, which, self.operands(node), node.outputs, note)
            case AllocState(note, number):
                self.emit(Opcode.ALLOC_STATE, number, self.operands(node), node.outputs, note)
            case AllocTensor() | Suballocate() if node.offset == 0:
                self.registers[node.output] = self.register(node.base)
            case AllocTensor() | Suballocate():
                self.emit(
                    Opcode.ALLOC_TENSOR, 0, self.operands(node), node.outputs, node.output.label
                )
            case Kill(owner):
                self.emit(Opcode.KILL, owner.device, self.operands(node))
            case ShapeCall():
                self.emit(Opcode.INVOKE_OP, self.rows[node], self.operands(node), node.results)
            case InvokeOp() | InvokeExternal():
                device = node.results[0].device if node.results else HOST
                self.emit(Opcode.INVOKE_OP, self.rows[node], self.operands(node, device))
            case CopyTensor(source, destination):
                reads, writes, size = self.operands(node)
                self.emit(
                    Opcode.DEVICE_COPY, destination.device, (writes, reads, size), note=source.label
                )
            case Call():
                index, note = self.functions.index(node.function), ", ".join(map(str, node.origins))
                self.emit(
                    Opcode.CALL, index, self.operands(node), (*node.outputs, *node.symbols), note
                )
            case Branch():
                self.branch(node)
            case Loop():
                self.loop(node)
            case _:
                raise AssertionError(f"{type(node).__name__} has no instruction")

    def branch(self, node: Branch) -> None:
        defined, otherwise, end = (*node.outputs, *node.symbols), _Label(), _Label()
        results = tuple(self.new_register() for _ in defined)
        self.jump(otherwise, if_zero=self.register(node.condition))
        self.block_into(node.then, results)
        self.jump(end)
        self.code.append(otherwise)
        self.block_into(node.otherwise, results)
        self.code.append(end)
        self.registers.update(zip(defined, results))

    def loop(self, node: Loop) -> None:
        firsts = [self.register(item) for item in (*node.initial, *node.initial_sizes)]
        state = self.emit(Opcode.MOVE, 0, firsts, (*node.body.params, *node.body.symbols))
        head, end, condition = _Label(), _Label(), self.register(node.condition)
        self.code.append(head)
        self.jump(end, if_zero=condition)
        self.block_into(node.body, state)
        self.jump(head)
        self.code.append(end)
        self.registers.update(zip((*node.outputs, *node.symbols), state))

    def block_into(self, block: Block, results: tuple[int, ...]) -> None:
        self.registers = self.registers.new_child()
        self.code.append(Instruction(Opcode.MOVE, 0, tuple(self.block(block)), results))
        self.registers = self.registers.parents
