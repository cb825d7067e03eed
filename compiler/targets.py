"""From a target's name to what it stands for on this machine."""

from __future__ import annotations

from pliant.kernels.base.errors import TargetError
from pliant.kernels.base.process import NO_FORK
from pliant.kernels.base.target import CPU_LEVELS, Target
from pliant.vm.host import host_cpu


def parse_target(text: str) -> Target:
    kind, _, detail = str(text).partition(":")
    if kind == "cpu" and not detail:
        return Target(kind, host_cpu())
    if kind == "cpu" and detail in CPU_LEVELS:
        return Target(kind, CPU_LEVELS[detail])
    if kind == "opencl":
        with NO_FORK:
            from pliant.vm.opencl.drivers import device_for_target

        # The host does little beside a device, so its code is kept fit for any machine of its kind.
        host = next(c for c in CPU_LEVELS.values() if c.architecture == host_cpu().architecture)
        return Target(kind, host, device_for_target(detail))
    levels = (f"cpu:{level}" for level in CPU_LEVELS)
    choices = ", ".join(["cpu", *levels, "opencl", "opencl:portable", "opencl:DEVICE"])
    raise TargetError(f"unknown target {text!r}", f"choose from {choices}")
