"""What one run of Pliant has to do, read from its packed-function table and its profile."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pliant.vm.debug.profile import Profile
    from pliant.vm.program.program import Argument, PackedFunction, Program


@dataclass(frozen=True)
class Work:
    """A multiply-add is two operations. Those of kernels that multiply bytes are `byte_ops`."""

    float_ops: int
    byte_ops: int
    weight_bytes: int
    launches: int


def work_of(program: Program, profile: Profile) -> Work:
    calls = [call for call in profile.calls if call.function.kind == "kernel"]
    byte_ops = sum(call.flops for call in calls if _multiplies_bytes(call.function))
    # A kernel whose result is empty reads nothing.
    weights = _packed_constants(program, {call.function.index for call in calls if call.flops})
    return Work(
        float_ops=sum(call.flops for call in calls) - byte_ops,
        byte_ops=byte_ops,
        weight_bytes=sum(program.constants[index].data.nbytes for index in weights),
        launches=sum(call.count for call in calls),
    )


def _is_packed(argument: Argument) -> bool:
    return argument.text.startswith("packed ")


def _multiplies_bytes(kernel: PackedFunction) -> bool:
    """Whether it has 8-bit activations and integer weights, or two 8-bit inputs.

    The activations may be among its outputs, if it rounds them itself.
    """
    tensors = [a for a in kernel.arguments if a.role != "scratch" and not _is_packed(a)]
    narrow = [a for a in tensors if a.dtype.name in ("int8", "uint8")]
    if any(a.text.startswith(("packed int", "packed uint")) for a in kernel.arguments):
        return bool(narrow)
    return sum(a.role == "input" for a in narrow) > 1


def _packed_constants(program: Program, rows: Collection[int]) -> set[int]:
    """The constants that these rows take as packed weights.

    Only the bytecode tells which are the same, since many have no name and equal ones are merged.
    """
    from pliant.vm.program.bytecode import Opcode

    found = set()
    for function in program.functions:
        held = {i.results[0]: i.immediate for i in function.code if i.opcode == Opcode.LOAD_CONST}
        for instruction in function.code:
            if instruction.opcode == Opcode.INVOKE_OP and instruction.immediate in rows:
                arguments = program.packed_functions[instruction.immediate].arguments
                for argument, register in zip(arguments, instruction.operands):
                    if _is_packed(argument) and register in held:
                        found.add(held[register])
    return found
