"""Makes the device's part of a program ready to run: its kernels built, its constants uploaded."""

from __future__ import annotations

import functools
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyopencl as cl

from pliant.kernels.base.errors import RunError, TargetError
from pliant.kernels.base.process import cached_property
from pliant.vm.memory.raw import as_bytes
from pliant.vm.opencl import drivers
from pliant.vm.opencl.coarsening import coarsened
from pliant.vm.program.bytecode import DEVICE
from pliant.vm.program.dtypes import Array
from pliant.vm.program.program import DeviceCode, Program

OFFSET_BITS = 40  # An address on the device is a buffer's number, above a byte offset.
_FULL_HINT = "pass smaller inputs, or run on a device with more memory"
_RESOURCES_HINT = (
    "drivers say this when a kernel runs past their watchdog's time limit, faults,"
    " or lacks registers or storage"
)
_NO_BUFFER = re.compile(r"ALLOCATION_FAILURE|(create_buffer|CreateBuffer).*OUT_OF_RESOURCES")
_PROGRAMS_KEPT = 32


class DeviceProgram:
    """What all of one VM's runs share. Buffer 0 is never used, so that address 0 means none."""

    def __init__(self, program: Program, code: DeviceCode) -> None:
        self.code = code
        self.device = drivers.find(os.environ.get(drivers.CHOICE_VARIABLE) or code.choice)
        _check_limits(program, code, self.device)
        self.buffers: dict[int, Any] = {}
        self.constant_addresses: dict[int, int] = {}
        with explained(self.device, "load the model"):
            self.context = _context(self.device)
            self.built, self.group_sizes = _build_to_fit(self.device, code)
            for index, constant in enumerate(program.constants):
                if constant.device == DEVICE:
                    number = len(self.buffers) + 1
                    self.buffers[number] = self._upload(constant.name, as_bytes(constant.data))
                    self.constant_addresses[index] = number << OFFSET_BITS

    def _upload(self, name: str, data: Array) -> Any:
        self.require_room(
            data.size, f"the constant {name!r}", "pin the nodes that read it to the CPU"
        )
        flags = cl.mem_flags.READ_ONLY
        if not data.size:
            return cl.Buffer(self.context, flags, 1)
        return cl.Buffer(self.context, flags | cl.mem_flags.COPY_HOST_PTR, hostbuf=data)

    def require_room(self, size: int, what: str, hint: str) -> None:
        if size > self.largest_buffer:
            raise RunError(
                f"{what} needs {size:,} bytes, but the largest buffer on {self.device.name} has"
                f" {self.largest_buffer:,}",
                hint,
            )

    @cached_property
    def state_queue(self) -> Any:
        return cl.CommandQueue(self.context)

    @cached_property
    def largest_buffer(self) -> int:
        return int(min(self.device.max_mem_alloc_size, (1 << OFFSET_BITS) - 1))


@contextmanager
def explained(device: Any, action: str) -> Iterator[None]:
    try:
        yield
    except cl.Error as error:
        raise explanation(error, device, action) from error


def explanation(error: Exception, device: Any, action: str) -> RunError:
    if "OUT_OF_HOST_MEMORY" in str(error):
        lack = f"the host has too little memory for {device.name} to {action} ({error})"
        return RunError(lack, "pass smaller inputs")
    if isinstance(error, cl.MemoryError) or _NO_BUFFER.search(str(error)):
        return RunError(f"{device.name} has too little memory to {action} ({error})", _FULL_HINT)
    hint = 'update its OpenCL driver, or compile with target="cpu"'
    if "OUT_OF_RESOURCES" in str(error):
        hint = f"{_RESOURCES_HINT}; try smaller inputs, {hint}"
    return RunError(f"{device.name} failed to {action}: {error}", hint)


def _check_limits(program: Program, code: DeviceCode, device: Any) -> None:
    limits = drivers.describe(device)
    rows = [row for row in program.packed_functions if row.device == "opencl"]
    kernels = code.kernels.values()
    signatures = re.findall(r"^__kernel .*", code.source, re.MULTILINE)
    constants = [signature.count("__constant ") for signature in signatures]
    needs = {
        "work-items in a group": ([k.group_size for k in kernels], limits.group_size),
        "bytes of local memory": ([k.local_bytes for k in kernels], limits.local_bytes),
        "arguments": ([row.num_args for row in rows], limits.arguments),
        "arguments in constant memory": (constants, limits.constant_arguments),
    }
    hint = 'compile the model again on this machine, or with target="opencl:portable"'
    for what, (amounts, limit) in needs.items():
        if (most := max(amounts, default=0)) > limit:
            raise TargetError(
                f"the model's kernels need {most:,} {what}, but {device.name} has {limit:,}", hint
            )
    # Older files compute sines in float64 without saying so.
    if not limits.has_float64 and (code.uses_float64 or " double " in code.source):
        raise TargetError(f"the model's kernels use float64, which {device.name} lacks", hint)


@functools.cache
def _context(device: Any) -> Any:
    return cl.Context([device])


def _build_to_fit(device: Any, code: DeviceCode) -> tuple[Any, dict[str, int]]:
    """Gives the program and each kernel's group size, which may be under the file's."""
    widths = {symbol: kernel.group_size for symbol, kernel in code.kernels.items()}
    changed: dict[str, int] = {}
    while widths:
        built = _build(device, coarsened(code.source, changed) if changed else code.source)
        limits = {symbol: _group_limit(built, symbol, device) for symbol in widths}
        too_wide = [symbol for symbol, width in widths.items() if width > limits[symbol]]
        if not too_wide:
            return built, widths
        for symbol in too_wide:  # The new code has a limit of its own, so it is asked again.
            size = code.kernels[symbol].group_size
            divisors = (n for n in range(limits[symbol], 0, -1) if size % n == 0)
            widths[symbol] = changed[symbol] = next(divisors)
    return None, {}


def _group_limit(built: Any, symbol: str, device: Any) -> int:
    kernel: Any = cl.Kernel(built, symbol)
    limit: int = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device)
    return max(limit, 1)


@functools.lru_cache(maxsize=_PROGRAMS_KEPT)
def _build(device: Any, source: str) -> Any:
    """Between processes the driver caches what it built, or pyopencl does for one that does not."""
    options = ["-w"]
    if device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
        options.append("-cl-fp32-correctly-rounded-divide-sqrt")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", cl.CompilerWarning)
            return cl.Program(_context(device), source).build(options)
    except cl.Error as error:
        raise TargetError(
            f"the driver of {device.name} cannot build the model's kernels: {str(error)[:2000]}",
            'update the driver, choose another device, or compile with target="cpu"',
        ) from error
