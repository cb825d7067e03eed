"""From LLVM IR to an object file, and from an object file to callable addresses."""

from __future__ import annotations

import functools
import itertools
import os
import sys
import threading
from collections.abc import Iterable
from typing import Any

import llvmlite.binding as llvm

from pliant.kernels.target import Cpu

_LOCK = threading.Lock()  # LLVM's global context is not safe to share between threads.
os.register_at_fork(
    before=_LOCK.acquire, after_in_parent=_LOCK.release, after_in_child=_LOCK.release
)
_LIBRARY_NUMBERS = itertools.count()


def triple(cpu: Cpu) -> str:
    system = "apple-darwin" if sys.platform == "darwin" else "unknown-linux-gnu"
    return f"{cpu.architecture}-{system}"


def compile_object(source: str, cpu: Cpu) -> bytes:
    with _LOCK:
        return bytes(_machine(cpu).emit_object(_optimised(source, cpu)))


def compile_assembly(source: str, cpu: Cpu) -> str:
    with _LOCK:
        return str(_machine(cpu).emit_assembly(_optimised(source, cpu)))


class Library:
    """Object code linked into this process. The code is unmapped when this object dies."""

    def __init__(self, objects: Iterable[bytes], symbols: Iterable[str]) -> None:
        builder = llvm.JITLibraryBuilder().add_current_process()
        for image in objects:
            builder.add_object_img(image)
        for symbol in symbols:
            builder.export_symbol(symbol)
        with _LOCK:
            self._jit = _jit()
            self._tracker = builder.link(self._jit, f"pliant{next(_LIBRARY_NUMBERS)}")

    def __getitem__(self, symbol: str) -> int:
        return int(self._tracker[symbol])


@functools.cache
def _jit() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # The older linker maps an object's sections one by one, and aborts if they land 2 GB apart.
    return llvm.create_lljit_compiler(use_jit_link=True)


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
