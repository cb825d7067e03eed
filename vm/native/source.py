"""The whole native runtime, as one LLVM module."""

from pliant.kernels.base.llvm_builder import Module
from pliant.vm.native import arena, interpreter, pool


def source(architecture: str) -> str:
    module = Module()
    arena.define(module)
    pool.define(module, architecture)
    interpreter.define(module, architecture)
    return str(module)
