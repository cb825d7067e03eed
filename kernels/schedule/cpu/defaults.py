"""The default schedule on a CPU: vectorise the innermost loops, and run the rest in parallel."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace

from pliant.kernels.ir import access, sizes
from pliant.kernels.ir.estimates import estimate
from pliant.kernels.ir.expr import Expr, loads
from pliant.kernels.ir.kernel import Stage, extent_of, reductions
from pliant.kernels.ir.loops import address
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Sym
from pliant.kernels.ir.terms import Term, free_variables, rewrite, walk
from pliant.kernels.schedule.cpu.forms import Elements
from pliant.kernels.schedule.cpu.stages import vector_width
from pliant.kernels.schedule.nest import Loop, LoopNest, axis_of

_CHUNK = 4096  # Words. A longer inner loop is split, so that threads can share it.
_FEWEST_TASKS = 32
_MOST_TURNS = 4
_JAMMED = 4
_LONG_SUM = 64
_STRIP = 64
_SHORT_ROW = 256  # For shorter rows, unravelling a fused loop's index once a row costs too much.


def apply_default(nest: LoopNest) -> None:
    loops = [loop for loop in nest.loops() if loop.kind != "reduction"]
    if loops and isinstance(nest.form, Elements):
        loops = _vectorize(nest, nest.form.stage, loops)
    if loops:
        nest.parallel(nest.fuse(*loops))


def _vectorize(nest: LoopNest, stage: Stage, loops: list[Loop]) -> list[Loop]:
    """Vectorises the innermost loops, and gives the outer ones, which are to run in parallel."""
    cpu = nest.target.cpu
    width, run = vector_width(stage, cpu), _contiguous_run(stage)
    if width == 1:
        return loops
    if run == 1 and _is_interleaved(stage):
        *loops, turns = loops
        stage = replace(stage, axes=stage.axes[:-1])
        outer = _vectorize_run(nest, stage, loops, _contiguous_run(stage), cpu.lanes)
        nest.unroll(turns)
        return outer
    for find in _sharing_window, _sharing_columns:
        if (partner := find(stage, stage.axes[:-run])) is not None:
            return _jam(nest, stage, loops, run, loops[stage.axes.index(partner)])
    if (partner := _across(stage, stage.axes[:-run])) is not None:
        return _transpose(nest, stage, loops, run, loops[stage.axes.index(partner)])
    outer = _vectorize_run(nest, stage, loops, run, width if run == 1 else None)
    # Along a row of an image, a window's tests of the other axes stay the same.
    is_window = len(outer) == 2 and reductions(stage.store.values)
    has_tasks = len(outer) > 2 or (is_window and sizes.bounds(outer[0].extent)[0] >= _FEWEST_TASKS)
    short = has_tasks and sizes.bounds(extent_of(stage.axes[-run:]))[1] < _SHORT_ROW
    return outer[:-1] if short else outer


def _vectorize_run(
    nest: LoopNest, stage: Stage, loops: list[Loop], run: int, width: int | None
) -> list[Loop]:
    outer, inner = loops[:-run], nest.fuse(*loops[-run:])
    width = width or access.vector_width(axis_of(inner), stage.store.terms(), nest.target.cpu)
    chunk = _CHUNK * max(1, 4 // stage.store.targets[0].dtype.itemsize)
    if sizes.bounds(inner.extent)[1] > chunk and (not outer or run > 1):
        chunks, inner = nest.split(inner, chunk)
        outer.append(chunks)
    nest.vectorize(inner, width)
    return outer


def _is_interleaved(stage: Stage) -> bool:
    """Whether the last axis is far shorter than a vector, as RGB is, and the one before longer."""
    if len(stage.axes) < 2:
        return False
    before, last = (axis.extent for axis in stage.axes[-2:])
    return isinstance(last, int) and 1 < last <= _MOST_TURNS and estimate(before) > 2 * _MOST_TURNS


def _sharing_window(stage: Stage, axes: Sequence[Sym]) -> Sym | None:
    """The innermost of `axes` along which a window slides, so that neighbours read the same.

    At larger strides they share little, unless each vector needs masks for its borders.
    """
    windows = [r for r in reductions(stage.store.values) if not reductions(r.element)]
    for axis, window in itertools.product(reversed(axes), windows):
        tests = (term for term in walk(window.element) if term.op is Op.TEST)
        is_planar = any(stage.axes[-1] in test.variables for test in tests)
        for index in (index for load in loads(window.element) for index in load.indices):
            stride, taps = access.step(index, axis), free_variables(index).intersection(window.axes)
            if (
                taps
                and stride not in (None, 0)
                and (stride == 1 or is_planar)
                and estimate(axis.extent) >= _JAMMED
            ):
                return axis
    return None


def _sharing_columns(stage: Stage, axes: Sequence[Sym]) -> Sym | None:
    """The innermost of `axes` whose long sums all read the same vectors, as a product's rows do."""
    sums = [r for r in reductions(stage.store.values) if not reductions(r.element)]
    for axis, total in itertools.product(reversed(axes), sums):
        if estimate(axis.extent) >= _JAMMED and estimate(extent_of(total.axes)) >= _LONG_SUM:
            used = [free_variables(load.indices) for load in loads(total.element)]
            columns = [v for v in used if stage.axes[-1] in v and not v.isdisjoint(total.axes)]
            if any(axis in v for v in used) and any(axis not in v for v in columns):
                return axis
    return None


def _jam(nest: LoopNest, stage: Stage, loops: list[Loop], run: int, along: Loop) -> list[Loop]:
    inner, place = nest.fuse(*loops[-run:]), loops.index(along)
    blocks, block = nest.split(along, _JAMMED)
    outer = [*loops[:place], *loops[place + 1 : -run]]
    nest.reorder(*outer, blocks, block)
    nest.unroll(block)
    width = access.vector_width(axis_of(inner), stage.store.terms(), nest.target.cpu)
    nest.vectorize(inner, min(width, 2 * nest.target.cpu.lanes))
    return (
        outer
        if estimate(extent_of(tuple(map(axis_of, outer)))) >= _FEWEST_TASKS
        else [*outer, blocks]
    )


def _across(stage: Stage, axes: Sequence[Sym]) -> Sym | None:
    """If the stage transposes: the one of `axes` along which its scattered operand lies."""
    if reductions(stage.store.values):
        return None
    for load in loads(stage.store.values):
        apart = access.step(address(load), stage.axes[-1])
        if apart is not None and abs(estimate(apart)) > _MOST_TURNS:
            for axis in axes:
                if access.step(address(load), axis) == 1 and estimate(axis.extent) >= 8:
                    return axis
    return None


def _transpose(
    nest: LoopNest, stage: Stage, loops: list[Loop], run: int, along: Loop
) -> list[Loop]:
    """Squares are turned in registers. A strip of them keeps few enough lines in the cache."""
    side, place = min(nest.target.cpu.lanes, 8), loops.index(along)
    strips, inner = nest.split(nest.fuse(*loops[-run:]), _STRIP)
    blocks, block = nest.split(along, side)
    outer = [*loops[:place], *loops[place + 1 : -run], strips]
    nest.reorder(*outer, blocks, block)
    nest.unroll(block)
    nest.vectorize(inner, side)
    return outer


def _contiguous_run(stage: Stage) -> int:
    """How many axes to fuse. A border round whole pixels gets its own loop, so is no obstacle."""
    terms, last = stage.store.terms(), stage.axes[-1]

    def inside(term: Term) -> Term:
        if isinstance(term, Expr) and term.op is Op.GUARD and term.condition.op is Op.TEST:
            return term if last in term.condition.variables else term.then
        return term

    is_pixel = sizes.bounds(last.extent)[1] <= _MOST_TURNS and not reductions(terms)
    pixels = access.fusable(stage.axes[-2:], rewrite(terms, inside)) if is_pixel else 1
    return max(access.fusable(stage.axes, terms), pixels)
