"""The schedule that a kernel gets unless someone knows better."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pliant.kernels.ir import access, sizes
from pliant.kernels.ir.kernel import Stage
from pliant.kernels.schedule.cpu.forms import Elements
from pliant.kernels.schedule.cpu.stages import vector_width

if TYPE_CHECKING:
    from pliant.kernels.schedule.schedule import Loop, Schedule

_CHUNK = 4096
_SHORT_ROW = 256  # Under this, the divisions that find a row would show in the time.


def apply_default(schedule: Schedule) -> None:
    loops = [loop for loop in schedule.loops() if loop.kind != "reduction"]
    if loops and isinstance(schedule._form, Elements):
        loops = _vectorize(schedule, schedule._form.stage, loops)
    if loops:
        schedule.parallel(schedule.fuse(*loops))


def _vectorize(schedule: Schedule, stage: Stage, loops: list[Loop]) -> list[Loop]:
    """Gives the loops that are left for the threads."""
    width = vector_width(stage, schedule._target.cpu)
    if width == 1:
        return loops
    run = contiguous_run(stage)
    outer, inner = loops[:-run], schedule.fuse(*loops[-run:])
    if run > 1:
        width = access.vector_width(inner._var, stage.terms()[1:], schedule._target.cpu)
    if sizes.bounds(inner.extent)[1] > _CHUNK and (not outer or run > 1):
        chunks, inner = schedule.split(inner, _CHUNK)
        outer.append(chunks)
    schedule.vectorize(inner, width)
    short = len(outer) > 2 and sizes.bounds(inner.extent)[1] < _SHORT_ROW
    return outer[:-1] if short else outer


def contiguous_run(stage: Stage) -> int:
    """How many of the last axes everything steps through as if they were one."""
    indices = access.index_terms((stage.store.targets, stage.store.values))
    run = 1
    for outer, inner in zip(stage.axes[-2::-1], stage.axes[::-1]):
        for index in indices:
            outer_step, inner_step = access.step(index, outer), access.step(index, inner)
            if inner_step is None or outer_step != inner_step * inner.extent:
                return run
        run += 1
    return run
