"""Links the native runtime into this process, once."""

from __future__ import annotations

import functools
from collections.abc import Callable
from ctypes import CFUNCTYPE, c_int64, c_void_p
from pathlib import Path

import llvmlite

from pliant.kernels.base.process import NO_FORK
from pliant.kernels.base.system import HOST_SYSTEM
from pliant.kernels.base.system.host import at_fork
from pliant.kernels.base.target import baseline, triple
from pliant.kernels.codegen.llvm.machine import compile_object
from pliant.vm.cache import cached
from pliant.vm.host import host_cpu
from pliant.vm.library import Library
from pliant.vm.native import objects

_EXPORTS = [
    "python_start",
    "python_adopt",
    "resume",
    "call",
    "now",
    "donate",
    "scan",
    "parallel_for",
    "forget_workers",
]
# The object code is a function of these files, so a warm start need not import them.
_SOURCES = (
    "kernels/base/abi.py",
    "kernels/base/llvm_builder.py",
    "kernels/base/system/native.py",
    "kernels/codegen/llvm/machine.py",
    "vm/program/bytecode.py",
    "vm/native/layout.py",
    "vm/native/__init__.py",
    "vm/native/arena.py",
    "vm/native/cpython.py",
    "vm/native/interpreter.py",
    "vm/native/objects.py",
    "vm/native/pool.py",
    "vm/native/scanner.py",
    "vm/native/source.py",
    "vm/native/words.py",
)


class Runtime:
    """The entry points of `vm.native`. Calling one releases the GIL."""

    def __init__(self) -> None:
        library = Library([_object_code()], [f"pliant_{name}" for name in _EXPORTS])
        self._library = library  # Workers run this code until the process ends.
        enter = CFUNCTYPE(c_int64, c_void_p)
        self.start: Callable[[c_void_p], int] = enter(library["pliant_python_start"])
        self.adopt: Callable[[c_void_p], int] = enter(library["pliant_python_adopt"])
        self.resume: Callable[[c_void_p], int] = enter(library["pliant_resume"])
        self.call = CFUNCTYPE(None, c_int64, c_void_p, c_void_p)(library["pliant_call"])
        self.now: Callable[[], int] = CFUNCTYPE(c_int64)(library["pliant_now"])
        self.donate = CFUNCTYPE(None, c_void_p, c_int64, c_int64)(library["pliant_donate"])
        self.scan = CFUNCTYPE(c_int64, *[c_void_p] * 4)(library["pliant_scan"])
        self.parallel_for = library["pliant_parallel_for"]
        at_fork(after_in_child=CFUNCTYPE(None)(library["pliant_forget_workers"]))


_link_once = functools.cache(Runtime)


def runtime() -> Runtime:
    with NO_FORK:
        return _link_once()


def _object_code() -> bytes:
    cpu = baseline(host_cpu().architecture)

    def build() -> bytes:
        from pliant.vm.native import cpython, scanner, source

        cpython.define(module := source.core(cpu.architecture, HOST_SYSTEM))
        scanner.define(module)
        return compile_object(str(module), cpu)

    setting = (llvmlite.__version__, triple(cpu), objects.ARRAY_DATA, objects.TUPLE_ITEMS)
    try:
        sources = [(Path(__file__).parents[1] / name).read_bytes() for name in _SOURCES]
    except OSError:  # Installed as bytecode alone.
        return build()
    return cached("runtime", b"".join([repr(setting).encode(), *sources]), build)
