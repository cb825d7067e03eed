"""Links object files into this process, and gives the addresses of their functions."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Iterable
from typing import Any

import llvmlite.binding as llvm

from pliant.kernels.base.system import HOST_SYSTEM
from pliant.kernels.codegen.llvm.machine import exclusive

# What each Library has linked. It lies here so that a Library's death runs no finaliser, which
# could swallow an interrupt or hold a lock across a fork.
_LINKED: dict[weakref.ref[Library], list[Any]] = {}
# Threads may still run the code while the interpreter shuts down.
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_LINKED))


class Library:
    """Object code linked into this process. Once this object is dead, the next link unmaps it."""

    @exclusive
    def __init__(self, objects: Iterable[bytes], symbols: Iterable[str]) -> None:
        _unlink_dead_libraries()
        self._addresses: dict[str, int] = {}
        if not (names := list(symbols)):
            return
        builder = llvm.JITLibraryBuilder().add_current_process()
        for image in objects:
            builder.add_object_img(image)
        for name in names:
            builder.export_symbol(name)
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        # A JIT never frees its record of a library, so each library has a JIT of its own.
        jit = llvm.create_lljit_compiler(use_jit_link=not HOST_SYSTEM.has_older_jit)
        resources = _LINKED[weakref.ref(self)] = [jit]
        resources.append(tracker := builder.link(jit, "pliant"))
        self._addresses = {name: int(tracker[name]) for name in names}

    def __getitem__(self, symbol: str) -> int:
        return self._addresses[symbol]


def _unlink_dead_libraries() -> None:
    """Drops their last references. Calling `close` could free twice if it was interrupted."""
    for library in [library for library in _LINKED if library() is None]:
        while _LINKED[library]:
            _LINKED[library].pop()  # The tracker first, since it points into its JIT.
        del _LINKED[library]
