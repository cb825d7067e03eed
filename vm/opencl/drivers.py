"""Finds the OpenCL devices of this machine, and asks them for their limits."""

from __future__ import annotations

import os
from typing import Any

from pliant.kernels.base.errors import TargetError
from pliant.kernels.base.process import NO_FORK
from pliant.kernels.base.target import Device

CHOICE_VARIABLE = "PLIANT_OPENCL_DEVICE"
INSTALL_HINT = "install your GPU's OpenCL driver, or `pip install 'pyopencl[pocl]'` to use the CPU"

_started_in: int | None = None


def require_same_process() -> None:
    """A driver's threads do not survive a fork, so any call in the child could hang."""
    if _started_in not in (None, os.getpid()):
        raise TargetError(
            "OpenCL was started before this process was forked, and cannot be used in it",
            'start workers with multiprocessing\'s "spawn" method, or fork before using OpenCL',
        )


def installed() -> list[Any]:
    """pyopencl's devices, with GPUs first. The list is empty where there is no driver."""
    require_same_process()
    with NO_FORK:  # A child must be able to tell whether a driver has started.
        return _start_drivers()


def _start_drivers() -> list[Any]:
    global _started_in
    try:
        import pyopencl as cl
    except ImportError as error:
        raise TargetError(f"pyopencl cannot be loaded: {error}", "install it again") from error

    def listed(query: Any) -> list[Any]:
        try:
            return list(query())
        except cl.Error:  # That is how OpenCL says that there are none.
            return []

    found = [d for platform in listed(cl.get_platforms) for d in listed(platform.get_devices)]
    if found:
        _started_in = os.getpid()
    return sorted(found, key=lambda device: not device.type & cl.device_type.GPU)


def find(choice: str) -> Any:
    """The device with that number, or with that text in its own or its platform's name."""
    devices = installed()
    if not devices:
        raise TargetError("this machine has no OpenCL driver", INSTALL_HINT)
    for number, device in enumerate(devices):
        names = f"{device.name} {device.platform.name}".lower()
        if choice == str(number) if choice.isdecimal() else choice.lower() in names:
            return device
    known = ", ".join(f"{number} ({device.name})" for number, device in enumerate(devices))
    raise TargetError(
        f"there is no OpenCL device {choice!r}",
        f"choose from {known}, in the target or with {CHOICE_VARIABLE}",
    )


def describe(device: Any, choice: str = "") -> Device:
    import pyopencl as cl

    is_cpu = not device.type & cl.device_type.GPU and bool(device.type & cl.device_type.CPU)
    return Device(
        choice=choice,
        is_cpu=is_cpu,
        lanes=min(max(device.native_vector_width_float, 4), 16) if is_cpu else 4,
        group_size=min(device.max_work_group_size, device.max_work_item_sizes[0]),
        local_bytes=device.local_mem_size,
        parameter_bytes=device.max_parameter_size,
        constant_arguments=device.max_constant_args,
        constant_bytes=device.max_constant_buffer_size,
        has_float64="cl_khr_fp64" in device.extensions.split(),
    )


def device_for_target(choice: str) -> Device:
    """With no choice and no driver, the limits that any GPU of the last decade meets."""
    wanted = choice or os.environ.get(CHOICE_VARIABLE, "")
    if wanted == "portable" or not (wanted or installed()):
        return Device()
    return describe(find(wanted), choice)
