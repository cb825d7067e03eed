"""The default schedule on a CPU: vectorise the innermost loops, and run the rest in parallel."""

from __future__ import annotations

from pliant.kernels.ir import access, sizes
from pliant.kernels.ir.kernel import Stage, reductions
from pliant.kernels.schedule.cpu.forms import Elements
from pliant.kernels.schedule.cpu.stages import vector_width
from pliant.kernels.schedule.nest import Loop, LoopNest, axis_of

_CHUNK = 4096  # Elements. A longer inner loop is split, so that threads can share it.
_FEWEST_TASKS = 32
_SHORT_ROW = 256  # For shorter rows, unravelling a fused loop's index once a row costs too much.


def apply_default(nest: LoopNest) -> None:
    loops = [loop for loop in nest.loops() if loop.kind != "reduction"]
    if loops and isinstance(nest.form, Elements):
        loops = _vectorize(nest, nest.form.stage, loops)
    if loops:
        nest.parallel(nest.fuse(*loops))


def _vectorize(nest: LoopNest, stage: Stage, loops: list[Loop]) -> list[Loop]:
    """Vectorises the innermost loops, and gives the outer ones, which are to run in parallel."""
    width = vector_width(stage, nest.target.cpu)
    if width == 1:
        return loops
    run = contiguous_run(stage)
    outer, inner = loops[:-run], nest.fuse(*loops[-run:])
    if run > 1:
        width = access.vector_width(axis_of(inner), stage.store.terms(), nest.target.cpu)
    if sizes.bounds(inner.extent)[1] > _CHUNK and (not outer or run > 1):
        chunks, inner = nest.split(inner, _CHUNK)
        outer.append(chunks)
    nest.vectorize(inner, width)
    # Along a row of an image, a window's tests of the other axes stay the same.
    is_window = len(outer) == 2 and reductions(stage.store.values)
    has_tasks = len(outer) > 2 or (is_window and sizes.bounds(outer[0].extent)[0] >= _FEWEST_TASKS)
    short = has_tasks and sizes.bounds(inner.extent)[1] < _SHORT_ROW
    return outer[:-1] if short else outer


def contiguous_run(stage: Stage) -> int:
    """How many of the innermost axes can be fused without putting a division into any address."""
    indices = access.index_terms(stage.store.terms())
    run = 1
    for outer, inner in zip(stage.axes[-2::-1], stage.axes[::-1]):
        for index in indices:
            outer_step, inner_step = access.step(index, outer), access.step(index, inner)
            if inner_step is None or outer_step != inner_step * inner.extent:
                return run
        run += 1
    return run
