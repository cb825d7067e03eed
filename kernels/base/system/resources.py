"""The cores and the memory that this process may use, and how much it has used."""

from __future__ import annotations

import ctypes
import functools
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path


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
    limits = [_installed_bytes()]
    for group in _groups(root, "memory"):
        words = _read(group / "memory.max") or _read(group / "memory.limit_in_bytes")
        limits += [int(word) for word in words if word.isdigit()]
    return min(limits)


def has_dot_product() -> bool:
    """Whether an aarch64 CPU has it. LLVM's list of the host's features leaves it out."""
    if sys.platform != "linux":
        return sys.platform == "darwin"  # Every Mac has it.
    return bool(ctypes.CDLL(None).getauxval(ctypes.c_ulong(16)) >> 20 & 1)  # HWCAP_ASIMDDP.


def peak_bytes() -> int:
    """The most memory that this process has held."""
    if sys.platform == "win32":
        counters = (ctypes.c_uint64 * 9)()  # PROCESS_MEMORY_COUNTERS.
        ctypes.windll.kernel32.K32GetProcessMemoryInfo(ctypes.c_void_p(-1), counters, 8 * 9)
        return counters[1]
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak << 10


def _installed_bytes() -> int:
    if sys.platform == "win32":
        status = (ctypes.c_uint64 * 8)(8 * 8)  # MEMORYSTATUSEX, which begins with its size.
        ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
        return status[1]
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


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
