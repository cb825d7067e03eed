"""How ONNX Runtime describes devices and memory. Here there is one of each: the CPU's."""

from __future__ import annotations

import enum
from dataclasses import field
from typing import Any

from pliant._session import _CPU
from pliant.kernels.base.errors import TargetError
from pliant.kernels.base.record import Record
from pliant.onnxruntime._errors import also


class OrtAllocatorType(enum.IntEnum):
    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(enum.IntEnum):
    CPU_INPUT = -2
    CPU_OUTPUT = -1
    CPU = -1
    DEFAULT = 0


class OrtDeviceMemoryType(enum.IntEnum):
    DEFAULT = 0
    HOST_ACCESSIBLE = 5


class OrtMemoryInfoDeviceType(enum.IntEnum):
    CPU = 0
    GPU = 1
    FPGA = 2
    NPU = 3


class OrtHardwareDeviceType(enum.IntEnum):
    CPU = 0
    GPU = 1
    NPU = 2


class OrtDeviceVendorId(enum.IntEnum):
    """As PCI numbers them."""

    NONE = 0
    AMD = 0x1002
    NVIDIA = 0x10DE
    ARM = 0x13B5
    MICROSOFT = 0x1414
    HUAWEI = 0x19E5
    QUALCOMM = 0x5143
    INTEL = 0x8086


class OrtExecutionProviderDevicePolicy(enum.IntEnum):
    DEFAULT = 0
    PREFER_CPU = 1
    PREFER_NPU = 2
    PREFER_GPU = 3
    MAX_PERFORMANCE = 4
    MAX_EFFICIENCY = 5
    MIN_OVERALL_POWER = 6


def check_device(name: str) -> None:
    if name != "cpu":
        raise also(TargetError(f"the device {name!r} is not available", "use 'cpu'"), RuntimeError)


class OrtDevice(Record):
    _id: int = 0

    @staticmethod
    def make(ort_device_name: str, device_id: int, vendor_id: int = -1) -> OrtDevice:
        check_device(ort_device_name)
        return OrtDevice(device_id)

    def device_id(self) -> int:
        return self._id

    def device_type(self) -> int:
        return OrtMemoryInfoDeviceType.CPU

    def device_vendor_id(self) -> int:
        return OrtDeviceVendorId.NONE

    def device_mem_type(self) -> int:
        return OrtDeviceMemoryType.DEFAULT


class OrtMemoryInfo(Record):
    name: str = "Cpu"
    allocator_type: OrtAllocatorType = OrtAllocatorType.ORT_ARENA_ALLOCATOR
    device_id: int = 0
    mem_type: OrtMemType = OrtMemType.DEFAULT
    device_mem_type: OrtDeviceMemoryType = OrtDeviceMemoryType.DEFAULT
    device_vendor_id: int = 0


class OrtArenaCfg:
    """Accepted and ignored: a VM sizes its own arenas."""

    def __init__(self, *settings: Any) -> None:
        self._settings = settings


class OrtHardwareDevice(Record):
    type: OrtHardwareDeviceType = OrtHardwareDeviceType.CPU
    device_id: int = 0
    vendor: str = ""
    vendor_id: int = 0
    metadata: dict[str, str] = field(default_factory=dict)


class OrtEpDevice(Record):
    ep_name: str = _CPU
    ep_vendor: str = "Pliant"
    ep_metadata: dict[str, str] = field(default_factory=dict)
    ep_options: dict[str, str] = field(default_factory=dict)
    device: OrtHardwareDevice = field(default_factory=OrtHardwareDevice)

    def memory_info(self, memory_type: OrtDeviceMemoryType) -> OrtMemoryInfo | None:
        return OrtMemoryInfo() if memory_type == OrtDeviceMemoryType.DEFAULT else None


def get_ep_devices() -> list[OrtEpDevice]:
    return [OrtEpDevice()]
