"""The instruction set. Registers hold 64-bit integers and addresses, and nothing else.

Most new behaviour needs no instruction: it can be a packed function, or one of `vm/builtins.py`.
docs/bytecode.md lists the steps of adding one.
"""

from __future__ import annotations

from enum import IntEnum

from pliant.kernels.base.record import Record

HOST, DEVICE = range(2)


class Opcode(IntEnum):
    """The numbers are stored in files. `imm` is the instruction's immediate."""

    LOAD_INT = 0  # result = imm
    LOAD_CONST = 1  # result = the address of constant imm, on that constant's device
    MOVE = 2  # results = operands, all read before any is written
    ALLOC_STORAGE = 3  # result = new storage of (bytes) on device imm
    ALLOC_TENSOR = 4  # result = the address (storage, byte offset)
    ALLOC_OUTPUT = 5  # result = the caller's array for output tensor imm, of shape (*dims)
    INVOKE_OP = 6  # results = packed function imm (*arguments)
    DEVICE_COPY = 7  # copy (destination, source, bytes), where the destination is on device imm
    KILL = 8  # free (storage) on device imm
    JUMP = 9  # go to instruction imm of this function
    JUMP_IF_ZERO = 10  # the same, if (condition) is 0
    CALL = 11  # results = bytecode function imm (*arguments)
    RETURN = 12  # return (*values)
    ALLOC_STATE = 13  # result = state group imm's next buffer (*room, *dims, *start, *stop, keeps)


class Instruction(Record):
    """`note` says in the model's terms what it is for. Listings and errors quote it."""

    opcode: Opcode
    immediate: int = 0
    operands: tuple[int, ...] = ()
    results: tuple[int, ...] = ()
    note: str = ""


class Function(Record):
    """Its arguments arrive in its first `params` registers."""

    name: str
    params: int
    registers: int
    code: tuple[Instruction, ...]
