"""From LLVM IR to an object file, and from an object file to callable addresses."""

from __future__ import annotations

import ctypes
import functools
import sys
import weakref
from collections.abc import Callable, Iterable
from typing import Any, ParamSpec, TypeVar

import llvmlite.binding as llvm

from pliant.kernels.base.process import NO_FORK, free_in_children, keeping_interrupts
from pliant.kernels.base.target import Cpu

_P = ParamSpec("_P")
_T = TypeVar("_T")

# llvmlite takes this around each call, whether ours or another library's.
_LLVMLITE_LOCK = llvm.ffi.lib._lock._lock
free_in_children(_LLVMLITE_LOCK)
# What each Library has linked. It lies here so that a Library's death runs no finaliser, which
# could swallow an interrupt or hold a lock across a fork.
_LINKED: dict[weakref.ref[Library], list[Any]] = {}
# Threads may still run the code while the interpreter shuts down.
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_LINKED))


def _exclusive(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """LLVM's global context is not safe to share between threads."""

    @functools.wraps(function)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        with NO_FORK:
            try:
                return keeping_interrupts(lambda: function(*args, **kwargs))
            finally:
                while _LLVMLITE_LOCK._is_owned():  # An interrupt can make llvmlite skip a release.
                    _LLVMLITE_LOCK.release()

    return call


def triple(cpu: Cpu) -> str:
    system = "apple-darwin" if sys.platform == "darwin" else "unknown-linux-gnu"
    return f"{cpu.architecture}-{system}"


@_exclusive
def compile_object(source: str, cpu: Cpu) -> bytes:
    return bytes(_machine(cpu).emit_object(_optimised(source, cpu)))


@_exclusive
def compile_assembly(source: str, cpu: Cpu) -> str:
    return str(_machine(cpu).emit_assembly(_optimised(source, cpu)))


@_exclusive
def host_features() -> set[str]:
    return {name for name, is_present in llvm.get_host_cpu_features().items() if is_present}


class Library:
    """Object code linked into this process. Once this object is dead, the next link unmaps it."""

    @_exclusive
    def __init__(self, objects: Iterable[bytes], symbols: Iterable[str]) -> None:
        _unlink_dead_libraries()
        builder, names = llvm.JITLibraryBuilder().add_current_process(), list(symbols)
        for image in objects:
            builder.add_object_img(image)
        for name in names:
            builder.export_symbol(name)
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        # A JIT never frees its record of a library, so each library has a JIT of its own. The
        # older linker maps an object's sections one by one, and aborts if they land 2 GB apart.
        jit = llvm.create_lljit_compiler(use_jit_link=True)
        resources = _LINKED[weakref.ref(self)] = [jit]
        resources.append(tracker := builder.link(jit, "pliant"))
        self._addresses = {name: int(tracker[name]) for name in names}

    def __getitem__(self, symbol: str) -> int:
        return self._addresses[symbol]


def _unlink_dead_libraries() -> None:
    """By dropping the last reference: an interrupted `close` would free its object twice."""
    for library in [library for library in _LINKED if library() is None]:
        while _LINKED[library]:
            _LINKED[library].pop()  # The tracker first, since it points into its JIT.
        del _LINKED[library]


@functools.cache
def _machine(cpu: Cpu) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    name = "generic" if cpu.architecture == "aarch64" else cpu.level
    features = ",".join(f"+{feature}" for feature in cpu.features)
    return llvm.Target.from_triple(triple(cpu)).create_target_machine(
        cpu=name, features=features, opt=2, reloc="pic", codemodel="small"
    )


def _optimised(source: str, cpu: Cpu) -> Any:
    machine = _machine(cpu)
    module = llvm.parse_assembly(source)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()  # Invalid IR would end the process inside the optimiser.
    # Schedules have already decided what is vectorised and unrolled.
    options = llvm.create_pipeline_tuning_options(speed_level=1)
    options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    return module
