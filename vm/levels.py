"""Chooses the level of a program that this machine runs."""

from __future__ import annotations

from pliant.kernels.base.errors import TargetError
from pliant.kernels.base.system import HOST_SYSTEM
from pliant.kernels.base.target import triple
from pliant.vm.host import host_cpu
from pliant.vm.program.dtypes import Array
from pliant.vm.program.program import Program
from pliant.vm.program.verifier import verify


class VerifiedProgram:
    """What a VM runs. `pliant.Executable` is a subclass.

    `_stored` has all the levels. `_program` is the best for this machine, or else the nearest.
    """

    def __init__(self, program: Program) -> None:
        for level in program.levels:
            verify(level)
        self._stored = program
        self._program = _chosen(program) if program.fallbacks else program
        self._constants: list[Array | None] | None = None  # The first VM prepares them for all.


def _chosen(program: Program) -> Program:
    native = [level for level in program.levels if level.triple == triple(host_cpu())]
    covered = (level for level in native if host_cpu().covers(level.cpu))
    return next(covered, native[-1] if native else program)


def check_host(exe: VerifiedProgram) -> None:
    host, program = host_cpu(), exe._program
    hint = f'compile the model again with target="cpu:{host.level}"'
    if program.triple != triple(host):
        triples = " and ".join(dict.fromkeys(level.triple for level in exe._stored.levels))
        if program.system is not HOST_SYSTEM:
            hint += f', or on another system "cpu:{host.level}-{HOST_SYSTEM.name}"'
        raise TargetError(
            f"the model was compiled for {triples}, but this machine is {triple(host)}", hint
        )
    if lacking := [name for name in program.cpu.features if name not in host.features]:
        raise TargetError(
            f"the model's code for cpu:{program.cpu.level} uses {', '.join(lacking)},"
            " which this CPU lacks",
            hint,
        )
