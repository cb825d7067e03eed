"""The runtime's machine code, written on the LLVM builder. `vm.runtime` compiles and caches it."""

from pliant.kernels.llvm.builder import Module
from pliant.vm.native import arena, interpreter, pool


def source(architecture: str) -> str:
    module = Module()
    arena.define(module)
    pool.define(module, architecture)
    interpreter.define(module, architecture)
    return str(module)
