"""Compiles the table's functions to object files."""

from __future__ import annotations

import functools
from collections.abc import Mapping

from pliant.compiler.options import Options
from pliant.kernels.kernel import Procedure, ShapeFunction
from pliant.kernels.llvm.builder import Module
from pliant.kernels.llvm.functions import CodeUnit
from pliant.kernels.llvm.machine import compile_object
from pliant.kernels.llvm.tile import TileFunction
from pliant.kernels.target import Cpu

_FUNCTIONS_PER_OBJECT = 16  # Few objects link quickly, and many move the progress bar.


def compile_objects(code: Mapping[Procedure | ShapeFunction, str], options: Options) -> list[bytes]:
    cpu, functions = options.target.cpu, list(code)
    objects = []
    tiles: dict[TileFunction, None] = {}
    for start in range(0, len(functions), _FUNCTIONS_PER_OBJECT):
        options.progress("generating code", start, len(functions))
        unit = CodeUnit(cpu)
        for function in functions[start : start + _FUNCTIONS_PER_OBJECT]:
            if isinstance(function, Procedure):
                unit.add_kernel(code[function], function)
            else:
                unit.add_shape_function(code[function], function)
        objects.append(compile_object(str(unit.module), cpu))
        tiles |= unit.tiles
    return objects + [_tile_object(tile, cpu) for tile in tiles]


@functools.cache
def _tile_object(tile: TileFunction, cpu: Cpu) -> bytes:
    module = Module()
    tile.define(module, cpu)
    return compile_object(str(module), cpu)
