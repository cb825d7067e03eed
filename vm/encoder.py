"""From bytecode to the flat words that the native loop reads, with every address filled in."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Literal, TypeAlias

import numpy as np

from pliant.kernels.base.record import Record
from pliant.vm.memory.raw import address_of
from pliant.vm.native import layout
from pliant.vm.program.bytecode import HOST, Instruction, Opcode
from pliant.vm.program.dtypes import I64, Array
from pliant.vm.program.program import Program

# Hooks and the profiler get code of their own, so that an ordinary run pays nothing for them.
Mode: TypeAlias = Literal["plain", "hooked", "profiled"]
_Encoded: TypeAlias = tuple[int, int, Sequence[int], Sequence[int]]


class EncodedProgram(Record):
    """`sources` gives the instruction behind each encoded one, by its offset in `words`."""

    words: Array
    address: int
    sources: dict[int, Instruction]


class Encoder(Record):
    """If a packed function's or a constant's address is None, its instruction traps to the host."""

    program: Program
    function_addresses: Sequence[int | None]
    constant_addresses: Sequence[int | None]
    native_arena: bool

    def encode(self, mode: Mode) -> EncodedProgram:
        words: list[int] = []
        sources: dict[int, Instruction] = {}
        entries: list[int] = []
        for function in self.program.functions:
            words.append(function.registers)
            entries.append(len(words))
            starts = []
            for instruction in function.code:
                starts.append(len(words))
                for opcode, immediate, operands, results in self._expanded(instruction, mode):
                    sources[len(words)] = instruction
                    words += opcode, immediate, len(operands), len(results), *operands, *results
            for start, instruction in zip(starts, function.code):
                if instruction.opcode in (Opcode.JUMP, Opcode.JUMP_IF_ZERO):
                    words[start + layout.IMMEDIATE] = starts[instruction.immediate]
        for start, instruction in sources.items():
            if instruction.opcode == Opcode.CALL:
                words[start + layout.IMMEDIATE] = entries[instruction.immediate]
        array = np.array(words, I64)
        return EncodedProgram(array, address_of(array), sources)

    def _expanded(self, instruction: Instruction, mode: Mode) -> Iterator[_Encoded]:
        operands = instruction.operands
        encoded = (*self._operation(instruction), operands, instruction.results)
        if instruction.opcode == Opcode.ALLOC_OUTPUT:
            yield layout.TRAP, layout.OUTPUT, operands, ()
            yield layout.ADOPT, 0, (), instruction.results
        elif mode == "hooked" and instruction.opcode == Opcode.INVOKE_OP:
            yield layout.TRAP, layout.BEFORE, operands, ()
            yield encoded
            yield layout.TRAP, layout.AFTER, instruction.results, ()
        elif mode == "profiled" and instruction.opcode in (Opcode.INVOKE_OP, Opcode.DEVICE_COPY):
            # The first stamp claims room for both, so that no trap comes between them.
            yield layout.STAMP, len(operands) + 4, operands, ()
            yield encoded
            yield layout.STAMP, 0, (), ()
        else:
            yield encoded

    def _operation(self, instruction: Instruction) -> tuple[int, int]:
        opcode, immediate = instruction.opcode, instruction.immediate
        delegated = layout.TRAP, layout.DELEGATED
        match opcode:
            case Opcode.LOAD_CONST:
                address = self.constant_addresses[immediate]
                return delegated if address is None else (Opcode.LOAD_INT, address)
            case Opcode.INVOKE_OP:
                address = self.function_addresses[immediate]
                return delegated if address is None else (opcode, address)
            case Opcode.ALLOC_STORAGE | Opcode.KILL if immediate != HOST or not self.native_arena:
                return delegated
        return (opcode, immediate) if opcode in layout.NATIVE_OPCODES else delegated
