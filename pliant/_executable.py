"""A compiled model, and how it is saved and loaded."""

from __future__ import annotations

import os
from typing import Any

from pliant.kernels.base.errors import Error, FileError
from pliant.kernels.base.limits import rare_collections
from pliant.serialization import container
from pliant.vm.debug.disassembler import disassemble
from pliant.vm.levels import VerifiedProgram
from pliant.vm.program.program import PackedFunction, Port, Program
from pliant.vm.program.verifier import InvalidProgram


class Executable(VerifiedProgram):
    """Bytecode, machine code and weights. It comes from `compile` or `load`, and can be pickled."""

    def __init__(self, program: Program) -> None:
        if not isinstance(program, Program):
            raise Error("an Executable is not made directly", "use pliant.compile or pliant.load")
        super().__init__(program)

    @property
    def inputs(self) -> tuple[Port, ...]:
        """Each has a `name`, a `dtype`, and a `shape` in which dynamic dims are strings."""
        return self._program.inputs

    @property
    def outputs(self) -> tuple[Port, ...]:
        return self._program.outputs

    @property
    def state(self) -> dict[str, str]:
        """The inputs that became state, each with the output that was its next value."""
        return {i: o for group in self._program.states for i, o in zip(group.inputs, group.outputs)}

    @property
    def target(self) -> str:
        """Of several, the one that runs on this machine. Its table and bytecode are those shown."""
        return self._program.target

    @property
    def targets(self) -> tuple[str, ...]:
        """All that it has code for, each with its system."""
        return tuple(level.full_target for level in self._stored.levels)

    @property
    def packed_functions(self) -> tuple[PackedFunction, ...]:
        """The table that `invoke_op` indexes."""
        return self._program.packed_functions

    def disassemble(self) -> str:
        """The bytecode as text, one instruction a line."""
        return disassemble(self._program)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a .plx file. If that fails, whatever was at `path` stays whole."""
        container.save(self._stored, _checked_path(path))

    def __reduce__(self) -> tuple[Any, ...]:
        return from_bytes, (container.to_bytes(self._stored),)

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{port.name}: {port.type_text}" for port in ports)
            for ports in (self.inputs, self.outputs)
        )
        return f"<pliant.Executable for {self.target}: ({inputs}) -> ({outputs})>"


@rare_collections()
def load(path: str | os.PathLike[str], verify_weights: bool = True) -> Executable:
    """Read a .plx file, running none of its code. The weights are mapped, not copied.

    Everything else is checksummed even if `verify_weights` is false.
    """
    return _verified(repr(_checked_path(path)), container.load(path, verify_weights))


def from_bytes(data: bytes) -> Executable:
    return _verified("the data", container.from_bytes(data))


def _verified(name: str, program: Program) -> Executable:
    try:
        return Executable(program)
    except InvalidProgram as error:
        raise FileError(f"{name} is not a valid .plx file: {error}", "compile it again") from error


def _checked_path(path: object) -> str:
    if not isinstance(path, str | os.PathLike):
        raise FileError(f"expected the path of a .plx file, not {type(path).__name__}")
    return os.fsdecode(path)
