"""Gives each distinct kernel its schedule: a database's, or else the default."""

from __future__ import annotations

from dataclasses import dataclass

from pliant.compiler.ir.graph import Module
from pliant.compiler.ir.lowered import Launch
from pliant.compiler.options import Options
from pliant.kernels.base.target import Target
from pliant.kernels.ir.kernel import Kernel, Procedure
from pliant.kernels.schedule.databases.database import Record, answer
from pliant.kernels.schedule.databases.functions import HandRecord, warn_of_unused_functions
from pliant.kernels.schedule.databases.workload import Workload
from pliant.kernels.schedule.trace import format_trace
from pliant.vm.program.bytecode import DEVICE


@dataclass(frozen=True)
class Scheduled:
    """`description` starts with where the schedule came from."""

    procedure: Procedure
    description: str
    workload: str


def schedule_kernels(module: Module, options: Options) -> dict[Kernel, Scheduled]:
    workloads = workloads_of(module, options)
    records = look_up(workloads, options)
    result = {}
    for done, workload in enumerate(workloads):
        options.progress("scheduling", done, len(workloads))
        result[workload.kernel] = scheduled(workload, records.get(workload))
    return result


def workloads_of(module: Module, options: Options) -> list[Workload]:
    """A kernel that is launched in several places has its name from the first."""
    found: dict[Kernel, Workload] = {}
    for node in module.all_nodes():
        if isinstance(node, Launch) and node.kernel not in found:
            op_types = [origin.op_type for origin in node.origins]
            target = options.target if node.device == DEVICE else Target("cpu", options.target.cpu)
            found[node.kernel] = Workload.of(node.kernel, target, node.name, op_types)
    return list(found.values())


def look_up(workloads: list[Workload], options: Options) -> dict[str, Record]:
    if options.database is None:
        return {}
    working = [w for w in workloads if w.kernel.stages or w.kernel.body]
    answers = {w: answer(options.database, w, str(w.target), w.task_name) for w in working}
    warn_of_unused_functions(options.database, working)
    return {key: record for key, record in answers.items() if record is not None}


def scheduled(workload: Workload, record: Record | None) -> Scheduled:
    schedule = workload.schedule([["default"]] if record is None else record.trace)
    origin = "schedule_fn" if isinstance(record, HandRecord) else "tuned" if record else "default"
    steps = format_trace(schedule.trace)
    if origin == "tuned" and record and [list(step) for step in record.trace] == [["default"]]:
        steps = f"nothing beat the default ({steps})"
    return Scheduled(schedule._lower(), f"{origin}: {steps}" if steps else origin, str(workload))
