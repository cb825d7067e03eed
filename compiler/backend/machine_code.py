"""Compiles functions to object files, one each, while the rest of the compiler goes on."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import NamedTuple, Self, TypeAlias

from pliant.compiler.backend.workers import Job, Workers
from pliant.kernels.base.llvm_builder import Module
from pliant.kernels.base.target import Cpu, Target
from pliant.kernels.codegen.llvm.functions import CodeUnit
from pliant.kernels.ir.grid import GridProcedure
from pliant.kernels.ir.kernel import Procedure, ShapeFunction
from pliant.kernels.microkernels.gemm import Microkernel

# Lines of a shape function. LLVM's time grows with their square, and saves a run about 1 ns each.
_LONGEST_OPTIMISED = 500
Function: TypeAlias = Procedure | ShapeFunction


class ObjectFile(NamedTuple):
    image: bytes
    source: str


class MachineCode:
    """A function's code is started when its symbol is first asked for."""

    def __init__(self, target: Target) -> None:
        self._target, self._cpu, self._workers = target, target.cpu, Workers(target)
        self._symbols: dict[Function, str] = {}
        self._objects: dict[Function | Microkernel, Job] = {}
        self._callees: dict[Function, list[Microkernel]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """It may be entered again, and then still has the objects that were finished."""
        self._workers.close()
        self._workers = Workers(self._target)

    def __len__(self) -> int:
        return len(self._symbols)

    def symbol(self, function: Function) -> str:
        if function not in self._symbols:
            stem = "kernel" if isinstance(function, Procedure) else "shapes"
            symbol = self._symbols[function] = f"{stem}{len(self._symbols)}"
            if not isinstance(function, GridProcedure):
                self._start(function, symbol)
        return self._symbols[function]

    def objects(
        self, functions: Iterable[Function], progress: Callable[[str, int, int], None]
    ) -> list[ObjectFile]:
        """With those of the microkernels that they call."""
        own = [function for function in functions if function in self._callees]
        wanted = [*own, *dict.fromkeys(callee for f in own for callee in self._callees[f])]
        files: list[ObjectFile] = []
        for function in wanted:
            progress("generating code", len(files), len(wanted))
            job = self._objects[function]
            files.append(ObjectFile(self._workers.result(job), job.source))
        return files

    def _start(self, function: Function, symbol: str) -> None:
        unit = CodeUnit(self._cpu)
        if isinstance(function, Procedure):
            unit.add_kernel(symbol, function)
        else:
            unit.add_shape_function(symbol, function)
            if unit.module.definitions[symbol].count("\n") > _LONGEST_OPTIMISED:
                _leave_unoptimised(unit.module, symbol)
        self._objects[function] = self._workers.submit(str(unit.module))
        self._callees[function] = list(unit.microkernels)
        for microkernel in unit.microkernels:
            if microkernel not in self._objects:
                source = _microkernel_source(microkernel, self._cpu)
                self._objects[microkernel] = self._workers.submit(source)


def _leave_unoptimised(module: Module, symbol: str) -> None:
    head, _, body = module.definitions[symbol].partition("{\n")
    module.definitions[symbol] = f"{head}noinline optnone {{\n{body}"


@functools.cache
def _microkernel_source(microkernel: Microkernel, cpu: Cpu) -> str:
    module = Module()
    microkernel.define(module, cpu)
    return str(module)
