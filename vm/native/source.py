"""The core of the native runtime, as one LLVM module. It knows nothing of its host."""

from pliant.kernels.base.llvm_builder import Module
from pliant.kernels.base.system import System
from pliant.vm.native import arena, interpreter, pool


def core(architecture: str, system: System) -> Module:
    module = Module()
    arena.define(module)
    pool.define(module, architecture, system)
    interpreter.define(module, architecture, system)
    return module
