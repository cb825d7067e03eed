"""The forms that a kernel can take on a device, other than a GEMM's."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from pliant.kernels.base.target import Device
from pliant.kernels.ir import access, sizes
from pliant.kernels.ir.estimates import estimate
from pliant.kernels.ir.expr import Expr, loads, neutral, replace_loads
from pliant.kernels.ir.grid import bytes_of
from pliant.kernels.ir.kernel import Kernel, Stage, extent_of, unravel_axes
from pliant.kernels.ir.loops import Barrier, BodyBuilder, Buffer, For, Store, map_terms
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size, Sym
from pliant.kernels.ir.summation import TERMS_PER_CARRY, accumulated, carry, may_drift
from pliant.kernels.ir.terms import rewrite, substitute, walk
from pliant.kernels.schedule.cpu.stages import emit_store
from pliant.kernels.schedule.form import Form, Index

_LARGEST_GROUP = 128
_ELEMENTS_PER_ITEM = 4
_SECOND_LEVEL = 8  # How many work-items combine the partial results of the others.
_SHORTEST_SHARED_REDUCTION = 32
_FEW_RESULTS = 64


class WorkGroupForm(Form):
    """A form whose body is a whole work-group's, so that it binds the work-items itself."""

    items: int
    cost = 1
    repeats = False  # Whether one work-group takes several indices, one after another.

    @contextmanager
    def work_items(self, code: BodyBuilder) -> Iterator[Sym]:
        item = sizes.axis("item", self.items)
        with code.block(lambda body: For(item, self.items, body, "item", self.items)):
            # This index must not overwrite what a slower work-item still reads of the last one.
            # The barrier cannot go at the end: PoCL 3.0 miscompiles a kernel that ends on one.
            if self.repeats:
                code.emit(Barrier(covers_global=True))
            yield item


class OwnLoops(Form):
    """An op that is written as loops: a work-item runs them for each index."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.axes, self.cost = kernel, kernel.axes, 1

    def emit(self, code: BodyBuilder, index: Index) -> None:
        code.emit(*map_terms(self.kernel.body, lambda term: substitute(term, index)))


class SharedRows(WorkGroupForm):
    """A work-group takes a row through the stages. Its work-items share out each stage's elements,
    or the terms of the reductions where a stage has only one element.
    """

    def __init__(self, rows: tuple[Sym, ...], stages: Sequence[Stage], device: Device) -> None:
        self.axes = rows
        summed = [term.axes for stage in stages for term in _unguarded_reductions(stage)]
        loops = (*summed, *(stage.axes for stage in stages))
        wanted = max(estimate(extent_of(axes)) for axes in loops) // _ELEMENTS_PER_ITEM
        self._room = device.local_bytes // 2  # The other half is for partial results.
        affordable = max(self._room // (8 * len(summed) or 1), 1)
        self.items = power_of_two(wanted, min(_LARGEST_GROUP, device.group_size, affordable))
        self._shared: dict[Buffer, Buffer] = {}
        for element in loads(tuple(stage.terms() for stage in stages)):
            self._share(element.tensor)
        self.stages = [
            Stage.of(replace_loads(stage.terms(), lambda e: self._shared[e.tensor][e.indices]))
            for stage in stages
        ]

    def _share(self, old: Buffer) -> None:
        """What one stage leaves for the next lies in local memory, while there is room."""
        if old.scope == "global" or old in self._shared:
            self._shared.setdefault(old, old)
            return
        fits = isinstance(old.size, int) and bytes_of(old) <= self._room
        self._room -= bytes_of(old) if fits else 0
        scope = "local" if fits else "scratch"
        self._shared[old] = Buffer(old.name, old.dtype, old.shape, old.strides, scope)

    def emit(self, code: BodyBuilder, index: Index) -> None:
        with self.work_items(code) as item:
            for number, stage in enumerate(self.stages):
                if number:
                    code.emit(Barrier(covers_global=True))
                if stage.axes:
                    with strided(code, item, self.items, extent_of(stage.axes)) as flat:
                        emit_store(code, stage.store, {**index, **unravel_axes(flat, stage.axes)})
                    continue
                totals = {
                    r: self._reduce(code, item, r, index) for r in _unguarded_reductions(stage)
                }
                with code.when(sizes.is_zero(item)):
                    values = rewrite(stage.store.values, replacements=totals)
                    emit_store(code, Store(stage.store.targets, values), index)

    def _reduce(self, code: BodyBuilder, item: Sym, term: Expr, index: Index) -> Expr:
        """A tree reduction over the work-group. Gives the total, for the first work-item to use."""
        kind, axes, element = term.kind, term.axes, term.element
        own, count = code.variable(neutral(kind, term.dtype)), extent_of(axes)
        carries = may_drift(kind, term.dtype, sizes.ceildiv(count, self.items))
        carried = code.variable(neutral(kind, term.dtype)) if carries else None
        with strided(code, item, self.items, count) as flat:
            at = {**index, **unravel_axes(flat, axes)}
            code.set(own, accumulated(kind, own, substitute(element, at)))
            if carried is not None:
                with code.when(sizes.is_zero((flat // self.items + 1) % TERMS_PER_CARRY)):
                    code.emit(Store((carried, own), carry(carried, own)))
        partial = Buffer(code.name("partial"), term.dtype, (self.items,), scope="local")
        code.set(partial[item], own if carried is None else carried + own)
        code.emit(Barrier(covers_global=True))
        width = min(self.items, _SECOND_LEVEL)
        if self.items > width:
            with code.when(item < width), code.loop(self.items // width - 1) as step:
                other = partial[item + (step + 1) * width]
                code.set(partial[item], partial[item].apply(kind, other))
            code.emit(Barrier())
        total = partial[0]
        for position in range(1, width):
            total = total.apply(kind, partial[position])
        return total


def is_worth_sharing(stage: Stage) -> bool:
    """Whether a work-group should sum each result: if results are few, or loads coalesce."""
    for term in _unguarded_reductions(stage):
        axes, element = term.axes, term.element
        if estimate(extent_of(axes)) >= _SHORTEST_SHARED_REDUCTION:
            if sizes.bounds(extent_of(stage.axes))[1] <= _FEW_RESULTS:
                return True
            own, outer = (access.scattered_loads(element, a[-1]) for a in (axes, stage.axes))
            if own < outer:
                return True
    return False


@contextmanager
def strided(code: BodyBuilder, first: Size, step: int, stop: Size) -> Iterator[Size]:
    """first, first + step, ... below `stop`, for a `first` below `step`."""
    count = stop // step if stop % step == 0 else sizes.ceildiv(stop - first, step)
    var = sizes.axis(code.name("j"), sizes.ceildiv(stop, step))
    with code.block(lambda body: For(var, count, body)):
        yield first + var * step


def power_of_two(wanted: int, limit: int) -> int:
    """The least power of two that covers `wanted`, or else the greatest within `limit`."""
    return min(1 << max(wanted - 1, 0).bit_length(), 1 << (limit.bit_length() - 1))


def _unguarded_reductions(stage: Stage) -> list[Expr]:
    """The outermost reductions that are always computed, and so may be computed beforehand."""
    found: dict[Expr, None] = {}

    def enter(term: object) -> bool:
        if isinstance(term, Expr) and term.op is Op.REDUCE:
            found[term] = None
        elif isinstance(term, Expr) and term.op is Op.GUARD:
            list(walk(term.condition, enter))
        return isinstance(term, Expr) and term.op not in (Op.REDUCE, Op.GUARD)

    list(walk(stage.store.values, enter))
    return list(found)
