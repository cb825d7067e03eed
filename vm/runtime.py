"""Links the native runtime into this process, once."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from ctypes import CFUNCTYPE, c_int64, c_void_p
from pathlib import Path

import llvmlite

from pliant.kernels.base.process import NO_FORK
from pliant.kernels.base.target import Cpu
from pliant.kernels.codegen.llvm.machine import compile_object, triple
from pliant.vm.cache import cached
from pliant.vm.host import host_cpu
from pliant.vm.library import Library
from pliant.vm.native import layout

_EXPORTS = ("start", "resume", "donate", "parallel_for", "forget_workers")
# The object code is a function of these files, so a warm start need not import them.
_SOURCES = (
    "kernels/base/abi.py",
    "kernels/base/llvm_builder.py",
    "kernels/codegen/llvm/machine.py",
    "vm/program/bytecode.py",
    "vm/native/layout.py",
    "vm/native/__init__.py",
    "vm/native/arena.py",
    "vm/native/interpreter.py",
    "vm/native/pool.py",
    "vm/native/source.py",
    "vm/native/system.py",
)


class Runtime:
    """The entry points of `vm.native`. Calling one releases the GIL."""

    def __init__(self) -> None:
        library = Library([_object_code()], [f"pliant_{name}" for name in _EXPORTS])
        self._library = library  # Workers run this code until the process ends.
        enter = CFUNCTYPE(c_int64, c_void_p)
        self.start: Callable[[c_void_p], int] = enter(library["pliant_start"])
        self.resume: Callable[[c_void_p], int] = enter(library["pliant_resume"])
        self.donate = CFUNCTYPE(None, c_void_p, c_int64, c_int64)(library["pliant_donate"])
        self.parallel_for = library["pliant_parallel_for"]
        os.register_at_fork(after_in_child=CFUNCTYPE(None)(library["pliant_forget_workers"]))


_link_once = functools.cache(Runtime)


def runtime() -> Runtime:
    with NO_FORK:
        return _link_once()


def _object_code() -> bytes:
    cpu = Cpu("aarch64", ("neon",)) if host_cpu().architecture == "aarch64" else Cpu("x86_64", ())

    def build() -> bytes:
        from pliant.vm.native.source import source

        return compile_object(source(cpu.architecture), cpu)

    setting = (llvmlite.__version__, triple(cpu), layout.ARRAY_DATA, layout.TUPLE_ITEMS)
    try:
        sources = [(Path(__file__).parents[1] / name).read_bytes() for name in _SOURCES]
    except OSError:  # Installed as bytecode alone.
        return build()
    return cached("runtime", b"".join([repr(setting).encode(), *sources]), build)
