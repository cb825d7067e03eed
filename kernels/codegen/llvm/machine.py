"""From LLVM IR to an object file, through llvmlite."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import llvmlite.binding as llvm

from pliant.kernels.base.process import NO_FORK, free_in_children, keeping_interrupts
from pliant.kernels.base.system import HOST_SYSTEM, System
from pliant.kernels.base.target import Cpu, triple

_P = ParamSpec("_P")
_T = TypeVar("_T")

# llvmlite takes this around each call, whether ours or another library's.
_LLVMLITE_LOCK = llvm.ffi.lib._lock._lock
free_in_children(_LLVMLITE_LOCK)


def exclusive(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """Decorates a function that calls LLVM, whose global context is not safe under threads."""

    @functools.wraps(function)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        with NO_FORK:
            try:
                return keeping_interrupts(lambda: function(*args, **kwargs))
            finally:
                while _LLVMLITE_LOCK._is_owned():  # An interrupt can make llvmlite skip a release.
                    _LLVMLITE_LOCK.release()

    return call


@exclusive
def compile_object(source: str, cpu: Cpu, system: System = HOST_SYSTEM) -> bytes:
    machine = _machine(cpu, system)
    return bytes(machine.emit_object(_optimised(source, machine)))


@exclusive
def compile_assembly(source: str, cpu: Cpu, system: System = HOST_SYSTEM) -> str:
    machine = _machine(cpu, system)
    return str(machine.emit_assembly(_optimised(source, machine)))


@exclusive
def host_features() -> set[str]:
    return {name for name, is_present in llvm.get_host_cpu_features().items() if is_present}


@functools.cache
def _machine(cpu: Cpu, system: System) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    name = "generic" if cpu.architecture == "aarch64" else cpu.plain_level
    # Without this, LLVM splits VNNI's multiply-add of int16 in two.
    tuning = ["fast-dpwssd"] * (cpu.architecture == "x86_64")
    features = ",".join(f"+{feature}" for feature in (*cpu.features, *tuning))
    reloc, reach = ("static", "large") if system.has_older_jit else ("pic", "small")
    return llvm.Target.from_triple(triple(cpu, system)).create_target_machine(
        cpu=name, features=features, opt=2, reloc=reloc, codemodel=reach
    )


def _optimised(source: str, machine: Any) -> Any:
    module = llvm.parse_assembly(source)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()  # Invalid IR would end the process inside the optimiser.
    # Schedules have already decided what is vectorised and unrolled.
    options = llvm.create_pipeline_tuning_options(speed_level=1)
    options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    return module
