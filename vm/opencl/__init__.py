"""Runs a program's device instructions through pyopencl. Only programs that have any import it."""

from pliant.vm.opencl.program import DeviceProgram
from pliant.vm.opencl.queue import DeviceQueue

__all__ = ["DeviceProgram", "DeviceQueue"]
