"""What code is compiled for: a CPU and its system, and perhaps an OpenCL device beside it."""

from __future__ import annotations

from pliant.kernels.base.errors import TargetError
from pliant.kernels.base.record import Record
from pliant.kernels.base.system import HOST_SYSTEM, System

_V2 = ("cx16", "popcnt", "sse3", "sse4.1", "sse4.2", "ssse3")
_V3 = (*_V2, "avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe")
_V4 = (*_V3, "avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl")
# Code uses only these features, so a file runs on any CPU that has those it lists.
X86_FEATURES = (*_V4, "avx512vnni", "avxvnni")
ARM_FEATURES = ("neon", "dotprod")


class Cpu(Record):
    """An instruction set."""

    architecture: str
    features: tuple[str, ...]

    @property
    def lanes(self) -> int:
        """How many float32 values fill a vector register."""
        return 16 if "avx512f" in self.features else 8 if "avx2" in self.features else 4

    @property
    def registers(self) -> int:
        return 32 if self.architecture == "aarch64" or "avx512f" in self.features else 16

    def masks(self, itemsize: int) -> bool:
        """Whether one instruction loads or stores some lanes of a vector of such elements."""
        return "avx512bw" in self.features or ("avx" in self.features and itemsize >= 4)

    @property
    def converts_float16(self) -> bool:
        return self.architecture == "aarch64" or "f16c" in self.features

    @property
    def levels(self) -> list[str]:
        """The levels that this CPU covers, the best first."""
        return [name for name, cpu in reversed(CPU_LEVELS.items()) if self.covers(cpu)]

    @property
    def level(self) -> str:
        return self.levels[0]

    @property
    def plain_level(self) -> str:
        """The same, without the instructions for products of bytes."""
        return self.level.removesuffix("-vnni").removesuffix("-dotprod")

    def covers(self, other: Cpu) -> bool:
        return other.architecture == self.architecture and {*other.features} <= {*self.features}


CPU_LEVELS = {
    "x86-64": Cpu("x86_64", ()),
    "x86-64-v2": Cpu("x86_64", _V2),
    "x86-64-v3": Cpu("x86_64", _V3),
    "x86-64-v3-vnni": Cpu("x86_64", (*_V3, "avxvnni")),
    "x86-64-v4": Cpu("x86_64", _V4),
    "x86-64-v4-vnni": Cpu("x86_64", (*_V4, "avx512vnni")),
    "aarch64": Cpu("aarch64", ("neon",)),
    "aarch64-dotprod": Cpu("aarch64", ARM_FEATURES),
}


def family(architecture: str) -> list[Cpu]:
    """Its levels, the best first."""
    return [cpu for cpu in reversed(CPU_LEVELS.values()) if cpu.architecture == architecture]


def baseline(architecture: str) -> Cpu:
    """The level that every CPU of its kind has."""
    return family(architecture)[-1]


def triple(cpu: Cpu, system: System = HOST_SYSTEM) -> str:
    if cpu.architecture not in system.architectures:
        raise TargetError(f"Pliant has no code generator for {system.name} on {cpu.architecture}")
    return f"{cpu.architecture}-{system.triple}"


class Device(Record):
    """An OpenCL device's limits. The defaults are met by any GPU of the last decade.

    `choice` is how the user named it, and `lanes` is the width of the vectors in a register tile.
    """

    choice: str = ""
    is_cpu: bool = False
    lanes: int = 4
    group_size: int = 256
    local_bytes: int = 32 << 10
    parameter_bytes: int = 1024
    constant_arguments: int = 8
    constant_bytes: int = 64 << 10
    has_float64: bool = False

    @property
    def arguments(self) -> int:
        """Each of a kernel's is a pointer or a long."""
        return self.parameter_bytes // 8


class Target(Record):
    """`kind` is "cpu" or "opencl". With OpenCL, `cpu` runs what stays on the host."""

    kind: str
    cpu: Cpu
    device: Device | None = None
    system: System = HOST_SYSTEM

    @property
    def triple(self) -> str:
        return triple(self.cpu, self.system)

    @property
    def names(self) -> list[str]:
        """Those whose schedules apply to it, the nearest first."""
        plain = [] if self.device else [f"cpu:{self.cpu.plain_level}"]
        return list(dict.fromkeys([str(self), *plain]))

    def __str__(self) -> str:
        if self.device is not None:
            return f"opencl:{self.device.choice}".removesuffix(":")
        return f"cpu:{self.cpu.level}"
