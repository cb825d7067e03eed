"""Plain loops for a stage, vectorised along whichever axis runs through memory."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext

from pliant.kernels.base.target import Cpu
from pliant.kernels.ir import access
from pliant.kernels.ir.estimates import estimate
from pliant.kernels.ir.expr import Expr
from pliant.kernels.ir.kernel import Stage, reduction_length, reductions
from pliant.kernels.ir.loops import BodyBuilder, Store
from pliant.kernels.ir.sizes import Size, Sym
from pliant.kernels.ir.terms import substitute, walk


def vector_width(stage: Stage, cpu: Cpu) -> int:
    """For the stage's last axis. It is 1 where the reductions are better vectorised themselves."""
    if not stage.axes:
        return 1
    last = stage.axes[-1]
    for reduction in reductions(stage.store.values):
        along, element = access.contiguous_reduction_axis(reduction), reduction.element
        if along is not None:
            own, outer = (access.scattered_loads(element, axis) for axis in (along, last))
            if own < outer or (own == outer and estimate(last.extent) < cpu.lanes // 2):
                return 1
    return access.vector_width(last, stage.store.terms(), cpu)


def stage_cost(stage: Stage) -> Size:
    """About how many operations one index of the stage takes."""
    terms = sum(1 for _ in walk(stage.store.values, lambda term: isinstance(term, Expr)))
    return terms + 2 * reduction_length(stage)


def emit_store(code: BodyBuilder, store: Store, index: Mapping[Sym, Size]) -> None:
    code.emit(Store(*substitute(store.terms(), index)))


def emit_stage(code: BodyBuilder, stage: Stage, index: Mapping[Sym, Size], cpu: Cpu) -> None:
    condition = nullcontext() if stage.when is None else code.when(substitute(stage.when, index))
    with condition, nest(code, stage.axes, vector_width(stage, cpu)) as inner:
        emit_store(code, stage.store, {**index, **inner})


@contextmanager
def nest(code: BodyBuilder, axes: Sequence[Sym], width: int) -> Iterator[dict[Sym, Size]]:
    with code.loops([axis.extent for axis in axes[:-1]]) as outer:
        with code.loop(axes[-1].extent if axes else 1, "vectorize", width) as last:
            yield dict(zip(axes, (*outer, last)))
