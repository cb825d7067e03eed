"""From a target's name to what it stands for on this machine."""

from __future__ import annotations

from pliant.kernels.base.errors import TargetError
from pliant.kernels.base.process import NO_FORK
from pliant.kernels.base.system import HOST_SYSTEM, SYSTEMS
from pliant.kernels.base.target import CPU_LEVELS, Target, baseline, family
from pliant.vm.host import host_cpu

_FAMILIES = {"x86-64-all": "x86_64", "aarch64-all": "aarch64"}


def parse_targets(given: object) -> list[Target]:
    """One name or a list of them. Each CPU's best level comes before its others."""
    names = list(given) if isinstance(given, list | tuple) and given else [given]
    targets = list(dict.fromkeys(target for name in names for target in _named(name)))
    if len(targets) > 1 and any(target.device for target in targets):
        raise TargetError("an OpenCL target cannot share a file with others", "compile it alone")
    machines, levels = [target.triple for target in targets], [*CPU_LEVELS.values()]
    return sorted(targets, key=lambda t: (machines.index(t.triple), -levels.index(t.cpu)))


def parse_target(given: object) -> Target:
    target, *others = parse_targets(given)
    if others:
        raise TargetError(f"{given!r} names several targets", "choose one, such as cpu")
    return target


def _named(text: object) -> list[Target]:
    kind, _, detail = str(text).partition(":")
    if kind == "opencl":
        with NO_FORK:
            from pliant.vm.opencl.drivers import device_for_target

        # The host does little beside a device, so its code is kept fit for any machine of its kind.
        return [Target(kind, baseline(host_cpu().architecture), device_for_target(detail))]
    level, _, last = detail.rpartition("-")
    level, system = (level, SYSTEMS[last]) if last in SYSTEMS else (detail, HOST_SYSTEM)
    if kind == "cpu" and not detail:
        return [Target(kind, CPU_LEVELS[host_cpu().level])]
    if kind == "cpu" and level in CPU_LEVELS:
        return [Target(kind, CPU_LEVELS[level], system=system)]
    if kind == "cpu" and level in _FAMILIES:
        return [Target(kind, cpu, system=system) for cpu in family(_FAMILIES[level])]
    raise TargetError(
        f"unknown target {text!r}",
        "choose from cpu, cpu:LEVEL, cpu:LEVEL-SYSTEM, opencl, opencl:portable and opencl:DEVICE,"
        f" where LEVEL is one of {', '.join([*CPU_LEVELS, *_FAMILIES])},"
        f" and SYSTEM one of {', '.join(SYSTEMS)}",
    )
