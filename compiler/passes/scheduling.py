"""Gives each distinct kernel its schedule: a database's, or else the default."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from pliant.compiler.ir.graph import Compute, Layout, Level, Module, Node, Value
from pliant.compiler.ir.lowered import Launch, ScheduledKernel
from pliant.compiler.options import Options
from pliant.kernels.base.target import Target
from pliant.kernels.ir.expr import load, replace_loads
from pliant.kernels.ir.kernel import Kernel, Pack
from pliant.kernels.ir.loops import Buffer
from pliant.kernels.schedule.databases.database import Database, Record, answer
from pliant.kernels.schedule.databases.functions import HandRecord, warn_of_unused_functions
from pliant.kernels.schedule.databases.workload import Workload
from pliant.kernels.schedule.trace import format_trace
from pliant.vm.program.bytecode import DEVICE


def schedule(module: Module, options: Options) -> Module:
    workloads = workloads_of(module, options)
    records = look_up(workloads, options)
    chosen = {}
    for done, workload in enumerate(workloads):
        options.progress("scheduling", done, len(workloads))
        chosen[workload.kernel] = scheduled(workload, records.get(workload))
        if not chosen[workload.kernel].is_empty:
            options.on_scheduled(chosen[workload.kernel].procedure)
    return with_schedules(module, chosen)


def with_schedules(module: Module, chosen: Mapping[Kernel, ScheduledKernel]) -> Module:
    """Weights that a schedule wants in a layout of its own get a `Compute`, for `pack_weights`."""

    def relaunched(node: Node) -> list[Node]:
        if not isinstance(node, Launch):
            return [node]
        callee, given = chosen[node.kernel], dict(zip(node.kernel.inputs, node.arguments))
        packs = {
            buffer: _packing(node, buffer, pack)
            for buffer, pack in callee.procedure.packs.items()
            if buffer in callee.inputs
        }
        arguments = tuple(packs[b].output if b in packs else given[b] for b in callee.inputs)
        return [*packs.values(), replace(node, callee=callee, arguments=arguments)]

    return replace(module.rewritten(relaunched), level=Level.SCHEDULED)


def _packing(launch: Launch, buffer: Buffer, pack: Pack) -> Compute:
    given = dict(zip(launch.kernel.inputs, launch.arguments))
    body = replace_loads(pack.element, lambda element: load(given[element.tensor], element.indices))
    node = Compute(pack.axes, body)
    labels = node.inputs[0].labels[:1] if node.inputs else ()
    name, layout = f"{launch.outputs[0].name}.{buffer.name}", Layout(device=launch.device)
    packed = Value(name, buffer.dtype, buffer.shape, layout=layout, labels=labels)
    return replace(node, outputs=(packed,))


def workloads_of(module: Module, options: Options) -> list[Workload]:
    """A kernel that is launched in several places has its name from the first."""
    found: dict[Kernel, Workload] = {}
    for node in module.all_nodes():
        if isinstance(node, Launch) and node.kernel not in found:
            op_types = [origin.op_type for origin in node.origins]
            target = options.target if node.device == DEVICE else Target("cpu", options.target.cpu)
            found[node.kernel] = Workload.of(node.kernel, target, node.info.name, op_types)
    return list(found.values())


def look_up(workloads: list[Workload], options: Options) -> dict[str, Record]:
    if options.database is None:
        return {}
    working = [w for w in workloads if w.kernel.stages or w.kernel.body]
    answers = {w: _nearest(options.database, w) for w in working}
    warn_of_unused_functions(options.database, working)
    return {key: record for key, record in answers.items() if record is not None}


def _nearest(database: Database, workload: Workload) -> Record | None:
    found = (answer(database, workload, name, workload.task_name) for name in workload.target.names)
    return next(filter(None, found), None)


def scheduled(workload: Workload, record: Record | None) -> ScheduledKernel:
    loops = workload.schedule([["default"]] if record is None else record.trace)
    origin = "schedule_fn" if isinstance(record, HandRecord) else "tuned" if record else "default"
    steps = format_trace(loops.trace)
    if origin == "tuned" and record and [list(step) for step in record.trace] == [["default"]]:
        steps = f"nothing beat the default ({steps})"
    with workload.at_typical_sizes():
        kernel, procedure = workload.kernel, loops.lower()
    copied = kernel.copied_bytes
    return ScheduledKernel(
        procedure,
        len(kernel.outputs),
        f"{origin}: {steps}" if steps else origin,
        str(workload),
        flops=kernel.flops if copied is None else 0,
        copied_bytes=0 if copied is None else copied,
        overwrites=tuple(pair for pair in kernel.overwrites if pair[1] in procedure.buffers),
        is_empty=not (kernel.stages or kernel.body),
    )
