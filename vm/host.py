"""This machine: its instruction set, and how many cores and how much memory we may use."""

import functools
import math
import os
import platform
from collections.abc import Iterator
from pathlib import Path

from pliant.kernels.base.errors import TargetError
from pliant.kernels.base.process import NO_FORK
from pliant.kernels.base.target import ARM_FEATURES, X86_FEATURES, Cpu


@functools.cache
def host_cpu() -> Cpu:
    with NO_FORK:  # This imports LLVM, which loading and inspecting a file do without.
        from pliant.kernels.codegen.llvm.machine import host_features

    machine, present = platform.machine().lower(), host_features()
    if machine in ("x86_64", "amd64"):
        return Cpu("x86_64", tuple(name for name in X86_FEATURES if name in present))
    if machine in ("aarch64", "arm64"):
        return Cpu("aarch64", tuple(n for n in ARM_FEATURES if n == "neon" or n in present))
    raise TargetError(f"Pliant has no code generator for {machine}", "use x86-64 or aarch64")


def usable_cores() -> int:
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()
    return min([len(allowed) or os.cpu_count() or 1, *cpu_quotas()])


def cpu_quotas(root: Path = Path("/")) -> Iterator[int]:
    """The cores that each enclosing cgroup allows, rounded up."""
    for group in _groups(root, "cpu"):
        words = _read(group / "cpu.max") or (
            _read(group / "cpu.cfs_quota_us") + _read(group / "cpu.cfs_period_us")
        )
        if len(words) == 2 and all(word.isdigit() and int(word) for word in words):
            yield math.ceil(int(words[0]) / int(words[1]))


@functools.cache
def usable_bytes(root: Path = Path("/")) -> int:
    """The memory limit. Beyond it, an allocation might succeed and then get the process killed."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for group in _groups(root, "memory"):
        words = _read(group / "memory.max") or _read(group / "memory.limit_in_bytes")
        limits += [int(word) for word in words if word.isdigit()]
    return min(limits)


def _groups(root: Path, controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and its ancestors, in either version's layout."""
    for line in _read(root / "proc/self/cgroup"):
        controllers, _, name = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            group = Path(name.lstrip("/"))
            for folder in (group, *group.parents):
                yield root / "sys/fs/cgroup" / controllers / folder


def _read(path: Path) -> list[str]:
    try:
        return path.read_text(errors="replace").split()
    except OSError:
        return []
