"""Compiles the table's functions to object files."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from pliant.compiler.options import Options
from pliant.kernels.base.llvm_builder import Module
from pliant.kernels.base.target import Cpu
from pliant.kernels.codegen.llvm.functions import CodeUnit
from pliant.kernels.codegen.llvm.machine import compile_object
from pliant.kernels.ir.grid import GridProcedure
from pliant.kernels.ir.kernel import Procedure, ShapeFunction
from pliant.kernels.microkernels.gemm import Microkernel

_FUNCTIONS_PER_OBJECT = 16  # Few objects link quickly, and many move the progress bar.
_LONGEST_OPTIMISED = 6000  # Lines of a shape function. LLVM's time grows with their square.
SymbolTable: TypeAlias = Mapping[Procedure | ShapeFunction, str]  # Each function's symbol.


class ObjectFile(NamedTuple):
    image: bytes
    source: str


def compile_objects(code: SymbolTable, options: Options) -> list[ObjectFile]:
    cpu, functions = options.target.cpu, [f for f in code if not isinstance(f, GridProcedure)]
    objects = []
    microkernels: dict[Microkernel, None] = {}
    for start in range(0, len(functions), _FUNCTIONS_PER_OBJECT):
        options.progress("generating code", start, len(functions))
        unit = CodeUnit(cpu)
        for function in functions[start : start + _FUNCTIONS_PER_OBJECT]:
            if isinstance(function, Procedure):
                unit.add_kernel(code[function], function)
            else:
                unit.add_shape_function(code[function], function)
                if unit.module.definitions[code[function]].count("\n") > _LONGEST_OPTIMISED:
                    _leave_unoptimised(unit.module, code[function])
        objects.append(_compiled(unit.module, cpu))
        microkernels |= unit.microkernels
    return objects + [_microkernel_object(microkernel, cpu) for microkernel in microkernels]


def _leave_unoptimised(module: Module, symbol: str) -> None:
    head, _, body = module.definitions[symbol].partition("{\n")
    module.definitions[symbol] = f"{head}noinline optnone {{\n{body}"


@functools.cache
def _microkernel_object(microkernel: Microkernel, cpu: Cpu) -> ObjectFile:
    module = Module()
    microkernel.define(module, cpu)
    return _compiled(module, cpu)


def _compiled(module: Module, cpu: Cpu) -> ObjectFile:
    source = str(module)
    return ObjectFile(compile_object(source, cpu), source)
