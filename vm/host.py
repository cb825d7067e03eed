"""This machine's instruction set."""

import functools
import os
import platform

from pliant.kernels.base.errors import TargetError
from pliant.kernels.base.process import NO_FORK
from pliant.kernels.base.system.resources import has_dot_product
from pliant.kernels.base.target import CPU_LEVELS, X86_FEATURES, Cpu


@functools.cache
def host_cpu() -> Cpu:
    """$PLIANT_CPU may name a lower level, which this process then takes to be its own."""
    actual = _actual_cpu()
    if not (name := os.environ.get("PLIANT_CPU", "").strip()):
        return actual
    if name not in (covered := actual.levels):
        raise TargetError(
            f"PLIANT_CPU is {name!r}, which is no level of this CPU",
            f"choose from {', '.join(covered)}",
        )
    return CPU_LEVELS[name]


def _actual_cpu() -> Cpu:
    machine = platform.machine().lower()
    if machine in ("aarch64", "arm64"):
        return CPU_LEVELS["aarch64-dotprod" if has_dot_product() else "aarch64"]
    if machine not in ("x86_64", "amd64"):
        raise TargetError(f"Pliant has no code generator for {machine}", "use x86-64 or aarch64")
    with NO_FORK:  # This imports LLVM, which loading and inspecting a file do without.
        from pliant.kernels.codegen.llvm.machine import host_features

    present = host_features()
    return Cpu("x86_64", tuple(name for name in X86_FEATURES if name in present))
