import re
from pathlib import Path

import pytest

from pliant.kernels.base.system import SYSTEMS
from pliant.kernels.base.target import CPU_LEVELS, baseline
from pliant.kernels.codegen.llvm.machine import compile_assembly, compile_object
from pliant.vm.native.source import core

ROOT = Path(__file__).parents[3]
PARTICULAR = re.compile(
    r"sys\.platform|os\.name\b|platform\.system|import (fcntl|resource|msvcrt|pwd)|pass_fds|madvise"
    r"|os\.(fork|register_at_fork|fchmod|gete?uid|nice|sysconf|sched_)|mmap\.(MAP|PROT|MADV)_"
    r"|clock_gettime|pthread_|_WIN32|__APPLE__|__linux__|\"/(proc|sys|dev)/"
)
MAGIC = {
    "linux": b"\x7fELF",
    "macos": b"\xcf\xfa\xed\xfe",
    "windows": b"\x64\x86",
}


def test_only_one_module_knows_the_system():
    folders = "pliant", "compiler", "kernels", "serialization", "vm"
    sources = {p.resolve() for name in folders for p in (ROOT / name).rglob("*.[pch]*")}
    sources = {path for path in sources if path.suffix in (".py", ".c", ".h")}
    knowing = {path.parent for path in sources if PARTICULAR.search(path.read_text())}
    assert knowing == {ROOT / "kernels/base/system"}


@pytest.mark.parametrize(
    ("level", "system"),
    [
        (baseline(kind).level, system)
        for system in SYSTEMS.values()
        for kind in system.architectures
    ],
)
def test_the_core_compiles_for_each_machine_and_knows_no_python(level, system):
    cpu = CPU_LEVELS[level]
    source = str(core(cpu.architecture, system))
    assert compile_object(source, cpu, system)
    assert compile_object(source, cpu, system.exported).startswith(MAGIC[system.name])
    spin = {"x86-64": "pause", "aarch64": "yield"}[level]
    assert f"\t{spin}" in compile_assembly(source, cpu, system)
    called = re.findall(r"^declare .*@(?!llvm)(\w+)", source, re.M)
    # macOS has no unnamed semaphores.
    assert called and not [name for name in called if name.startswith(("Py", "sem_"))]
