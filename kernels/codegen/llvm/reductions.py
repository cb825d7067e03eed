"""LLVM IR for reductions. Those of one statement that run over the same axes share their loops."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from pliant.kernels.base.dtypes import DType
from pliant.kernels.base.llvm_builder import Value, Variable
from pliant.kernels.codegen.llvm import scalars
from pliant.kernels.codegen.llvm.expressions import ExpressionEmitter, matched
from pliant.kernels.ir import access, sizes, summation
from pliant.kernels.ir.expr import Expr, loads, neutral, reduction
from pliant.kernels.ir.kernel import extent_of, unravel_axes
from pliant.kernels.ir.loops import Buffer
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Sym
from pliant.kernels.ir.terms import free_variables, substitute, walk

_MAX_UNROLLED_TAPS = 9
_WIDEST_WINDOW = 16
_WIDEST = 4  # Vectors of partial results.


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
        if self.lane is None:
            reductions = _flattened(reductions)
        first, elements = reductions[0], [reduction.element for reduction in reductions]
        kind, along = first.kind, self._along(first)
        serial = self._in_order([axis for axis in first.axes if axis is not along], first.element)
        if along is None:
            return self._lanes(
                elements, kind, serial, None, self.width if self.varies(first) else 1
            )
        if not serial and len(reductions) == 1 and self._may_be_long(along, first.element):
            return [self._of_any_length(first, along)]
        width = access.reduction_width(along, first.element, self.cpu)
        results = self._lanes(elements, kind, serial, along, width)
        return [scalars.horizontal(kind, first.dtype, result) for result in results]

    def _lanes(
        self,
        elements: Sequence[Expr],
        kind: Op,
        serial: list[Sym],
        along: Sym | None,
        width: int,
        start: Value | None = None,
    ) -> list[Value]:
        """Each lane's result. The lanes run `along` a reduced axis, or else are the statement's."""
        dtype, steps = elements[0].dtype, sizes.product(axis.extent for axis in serial)
        if along is not None:
            steps *= sizes.ceildiv(along.extent, width)
        nothing = self.value(neutral(kind, dtype)).splat(width)
        partials = [self.f.variable(start or nothing) for _ in elements]
        totals, count = [self.f.variable(nothing) for _ in elements], self.f.variable(self.size(0))
        carries = start is None and summation.may_drift(kind, dtype, steps)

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

        for terms in self._terms(serial, tuple(elements)):
            if along is None:
                accumulate(terms)
            else:
                for index in self.vector_loop(along, along.extent, width):
                    accumulate(substitute(terms, index))
        return [t.get() + p.get() if carries else p.get() for t, p in zip(totals, partials)]

    def _may_be_long(self, axis: Sym, element: Expr) -> bool:
        is_open = sizes.bounds(axis.extent)[1] > _WIDEST * self.cpu.lanes and isinstance(
            axis.extent, Sym
        )
        return is_open and access.is_worth_widening(element, axis)

    def _of_any_length(self, reduction: Expr, axis: Sym) -> Value:
        """Several vectors at a time hide the latency, and single ones leave a short tail."""
        kind, dtype, lanes = reduction.kind, reduction.dtype, self.cpu.lanes
        wide = _WIDEST * lanes
        done = sizes.maximum(axis.extent, 0) // wide * wide
        whole, rest = (
            sizes.axis(f"{axis.name}.{name}", n)
            for name, n in (("whole", done), ("rest", axis.extent - done))
        )
        result = self.f.variable(self.value(neutral(kind, dtype)).splat(lanes))
        with self.f.when(self.test(done)), self.scope():
            (first,) = self._lanes(
                [substitute(reduction.element, {axis: whole})], kind, [], whole, wide
            )
            result.set(scalars.folded(kind, dtype, first, lanes))
        (last,) = self._lanes(
            [substitute(reduction.element, {axis: done + rest})],
            kind,
            [],
            rest,
            lanes,
            result.get(),
        )
        return scalars.horizontal(kind, dtype, last)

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


def _flattened(reductions: Sequence[Expr]) -> Sequence[Expr]:
    """Axes that make one run of memory, as a plane's do, become one. It then has only one tail."""
    kind, axes = reductions[0].kind, reductions[0].axes
    elements = tuple(each.element for each in reductions)
    run = access.fusable(axes, elements)
    if run == 1 or access.contiguous_reduction_axis(reductions[0]) is not axes[-1]:
        return reductions
    if not all(sizes.proves_non_negative(axis.extent) for axis in axes):
        return reductions  # Two negative extents would make a positive one.
    flat = sizes.axis(f"{axes[-1].name}.flat", extent_of(axes[-run:]))
    elements = substitute(elements, unravel_axes(flat, axes[-run:]))
    return [reduction(kind, (*axes[:-run], flat), element) for element in elements]
