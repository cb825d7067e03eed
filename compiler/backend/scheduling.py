"""Gives each distinct kernel its schedule."""

from __future__ import annotations

from dataclasses import dataclass

from pliant.compiler.graph import Module
from pliant.compiler.lowered import Launch
from pliant.compiler.options import Options
from pliant.kernels.kernel import Kernel, Procedure
from pliant.kernels.schedule.defaults import apply_default
from pliant.kernels.schedule.schedule import Schedule


@dataclass(frozen=True)
class Scheduled:
    """`description` starts with where the schedule came from."""

    procedure: Procedure
    description: str


def schedule_kernels(module: Module, options: Options) -> dict[Kernel, Scheduled]:
    launches = {node.kernel: node for node in module.all_nodes() if isinstance(node, Launch)}
    scheduled = {}
    for done, kernel in enumerate(launches):
        options.progress("scheduling", done, len(launches))
        schedule = Schedule(kernel, options.target)
        apply_default(schedule)
        steps = "; ".join(" ".join(map(str, step)) for step in schedule.trace)
        scheduled[kernel] = Scheduled(schedule.lower(), f"default: {steps}" if steps else "default")
    return scheduled
