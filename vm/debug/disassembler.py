"""Bytecode as text, one instruction a line."""

from collections.abc import Iterable

from pliant.vm.program.bytecode import DEVICE, Instruction, Opcode
from pliant.vm.program.program import Program


def disassemble(program: Program) -> str:
    outputs = [port.name for port in program.outputs for _ in port.tensors]
    listings = []
    for function in program.functions:
        lines = [f"function {_printable(function.name)}({_registers(range(function.params))}):"]
        for position, instruction in enumerate(function.code):
            results = f"{_registers(instruction.results)} = " if instruction.results else ""
            parts = [
                instruction.opcode.name.lower(),
                _immediate(program, outputs, instruction),
                _registers(instruction.operands),
                instruction.note and f" ; {instruction.note}",
            ]
            lines.append(_printable(f"{position:5}  {results}{' '.join(filter(None, parts))}"))
        listings.append("\n".join(lines))
    return "\n\n".join(listings) + "\n"


def _immediate(program: Program, outputs: list[str], instruction: Instruction) -> str:
    number = instruction.immediate
    match instruction.opcode:
        case Opcode.LOAD_INT:
            return str(number)
        case Opcode.LOAD_CONST:
            return f"#{number} <{program.constants[number].name}>"
        case Opcode.INVOKE_OP:
            return f"#{number} <{program.packed_functions[number].name}>"
        case Opcode.CALL:
            return f"#{number} <{program.functions[number].name}>"
        case Opcode.ALLOC_OUTPUT:
            return f"#{number} <{outputs[number]}>"
        case Opcode.ALLOC_STATE:
            return f"#{number} <{program.states[number].inputs[0]}>"
        case Opcode.JUMP | Opcode.JUMP_IF_ZERO:
            return f"@{number}"
        case Opcode.DEVICE_COPY:
            return "<to device>" if number == DEVICE else "<to host>"
        case Opcode.ALLOC_STORAGE | Opcode.KILL if number == DEVICE:
            return "<device>"
    return ""


def _registers(numbers: Iterable[int]) -> str:
    return ", ".join(f"r{number}" for number in numbers)


def _printable(text: str) -> str:
    """A model's names may hold line breaks, or a terminal's control codes."""
    return text if text.isprintable() else repr(text)[1:-1]
