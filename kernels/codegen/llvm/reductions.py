"""LLVM IR for reductions. Those of one statement that run over the same axes share their loops."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from pliant.kernels.base.dtypes import DType
from pliant.kernels.base.llvm_builder import Value, Variable
from pliant.kernels.codegen.llvm import scalars
from pliant.kernels.codegen.llvm.expressions import ExpressionEmitter, matched
from pliant.kernels.ir import access, sizes, summation
from pliant.kernels.ir.expr import Expr, loads, neutral
from pliant.kernels.ir.loops import Buffer
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Sym
from pliant.kernels.ir.terms import free_variables, substitute, walk

_MAX_UNROLLED_TAPS = 9
_WIDEST_WINDOW = 16


class ReductionEmitter(ExpressionEmitter):
    def reduce_together(self, values: Sequence[Expr]) -> None:
        """Computes ahead the reductions in `values` that can share loops, and so their loads."""
        groups: dict[object, list[Expr]] = {}
        inner = (Op.GUARD, Op.REDUCE)
        outer = walk(tuple(values), lambda term: isinstance(term, Expr) and term.op not in inner)
        for term in dict.fromkeys([*values, *(child for t in outer for child in t.children)]):
            if term.op is Op.REDUCE:
                key = term.kind, term.axes, term.dtype, self.varies(term), self._along(term)
                groups.setdefault(key, []).append(term)
        for group in groups.values():
            if len(group) > 1:
                self.known.update(zip(group, self.reduce(group)))

    def _along(self, reduction: Expr) -> Sym | None:
        return None if self.lane is not None else access.contiguous_reduction_axis(reduction)

    def reduce(self, reductions: Sequence[Expr]) -> list[Value]:
        first, elements = reductions[0], tuple(reduction.element for reduction in reductions)
        kind, dtype, along = first.kind, first.dtype, self._along(first)
        width = self.width if self.varies(first) else 1
        serial = self._in_order([axis for axis in first.axes if axis is not along], first.element)
        steps = sizes.product(axis.extent for axis in serial)
        if along is not None:
            width = access.reduction_width(along, first.element, self.cpu)
            steps *= sizes.ceildiv(along.extent, width)
        start = self.value(neutral(kind, dtype)).splat(width)
        partials, totals = ([self.f.variable(start) for _ in elements] for _ in range(2))
        count = self.f.variable(self.size(0))
        carries = summation.may_drift(kind, dtype, steps)

        def accumulate(terms: Sequence[Expr]) -> None:
            for partial, term in zip(partials, terms):
                updated = self._combined(kind, partial.get(), term)
                if along is not None and self.mask is not None:
                    updated = self.mask.select(updated, partial.get())
                partial.set(updated)
            if carries:
                count.set(count.get() + 1)
                with self.f.when(count.get().apply("urem", summation.TERMS_PER_CARRY).eq(0)):
                    for total, partial in zip(totals, partials):
                        self._carry(total, partial, dtype)

        for terms in self._terms(serial, elements):
            if along is None:
                accumulate(terms)
            else:
                for index in self.vector_loop(along, along.extent, width):
                    accumulate(substitute(terms, index))
        results = [t.get() + p.get() if carries else p.get() for t, p in zip(totals, partials)]
        return (
            [scalars.horizontal(kind, dtype, x) for x in results] if along is not None else results
        )

    def _in_order(self, axes: list[Sym], element: Expr) -> list[Sym]:
        """In a window, taps that shift the lanes go outermost, since each needs a mask of its own.

        The other taps go innermost, where neighbouring results share their loads.
        """
        if self.lane is None or any(sizes.bounds(a.extent)[1] > _WIDEST_WINDOW for a in axes):
            return axes
        indices = [free_variables(index) for load in loads(element) for index in load.indices]

        def depth(axis: Sym) -> int:
            shared = [variables for variables in indices if axis in variables]
            if any(self.lane in variables for variables in shared):
                return 0
            return 1 + any(len(variables) > 1 for variables in shared)

        return sorted(axes, key=depth)

    def _terms(self, axes: list[Sym], elements: tuple[Expr, ...]) -> Iterator[tuple[Expr, ...]]:
        """Run through `axes`. A small window is unrolled, and so is a row of a larger one."""
        if not axes:
            yield elements
            return
        axis, *inner = axes
        unroll = sizes.bounds(sizes.product(a.extent for a in axes))[1] <= _MAX_UNROLLED_TAPS
        if unroll and not inner and len(elements) > 1 and isinstance(axis.extent, int):
            with self.scope():  # Spelled out, so that equal loads are one term.
                yield from (substitute(elements, {axis: tap}) for tap in range(axis.extent))
            return
        for _ in self.serial_loop(axis, axis.extent, unroll):
            yield from self._terms(inner, elements)

    def _combined(self, kind: Op, partial: Value, term: Expr) -> Value:
        """One step of a reduction. A sum of products takes a fused multiply-add."""
        if kind is Op.ADD and term.op is Op.MUL:
            operands = matched(self.value(term.left), self.value(term.right), partial)
            return scalars.apply(Op.FMA, term.dtype, *operands)
        return scalars.apply(kind, term.dtype, *matched(partial, self.value(term)))

    def _carry(self, total: Variable, partial: Variable, dtype: DType) -> None:
        names = [Buffer(name, dtype, ())[()] for name in ("total", "partial")]
        with self.scope():
            self.known.update(zip(names, (total.get(), partial.get())))
            for variable, new in zip((total, partial), summation.carry(*names)):
                variable.set(self.value(new))
