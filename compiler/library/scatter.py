"""Writing at indices that are data. An index that is out of range makes the run fail.

`along_axis`, `at_tuples` and `into_cache` check the operands and say where each update goes. A
method of the `Scatter` that they return then says how it is combined with the element there.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph, RoutineBuilder
from pliant.compiler.ir.graph import Value
from pliant.compiler.ir.tensors import elementwise
from pliant.compiler.library.checks import check_rank, check_shape
from pliant.compiler.library.indexing import (
    OUT_OF_RANGE,
    check_element_indices,
    from_start,
    index_depth,
    is_valid_index,
)
from pliant.kernels.base.dtypes import BOOL, F64, FLOATS, I64, U64
from pliant.kernels.ir import sizes, summation
from pliant.kernels.ir.expr import Expr, const, holds, scalar, select
from pliant.kernels.ir.loops import Store
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Shape, Size

_Combine = Callable[[Expr, Expr], Expr]
_ON_BOOLS = {Op.ADD: Op.MAX, Op.MUL: Op.MIN}


@dataclass(frozen=True)
class Scatter:
    """`visit` opens loops over the updates, and yields each one's target and its own index.

    It runs in parallel for the indices of `over`, no two of which write to the same element. At
    most `hits` updates go to one element.
    """

    g: Graph
    over: Shape
    hits: Size
    visit: Callable[[RoutineBuilder], AbstractContextManager[tuple[Shape, Shape]]]

    def assign(self, data: Value, updates: Value) -> Value:
        return self._run(data, lambda _, source: updates[source])

    def reduce(self, data: Value, updates: Value, kind: Op) -> Value:
        """Combine each element with its updates by ADD, MUL, MAX or MIN."""
        wide = tensors.widen(self.g, data)
        if summation.may_drift(kind, data.dtype, self.hits):
            result = self._compensated_sum(wide, updates)
        else:
            combine = _ON_BOOLS.get(kind, kind) if data.dtype == BOOL else kind
            result = self._run(
                wide, lambda old, at: old.apply(combine, updates[at].cast(old.dtype))
            )
        return tensors.cast(self.g, result, data.dtype)

    def mean(self, data: Value, updates: Value) -> Value:
        """Average each element with its updates. Terms are divided first, so no sum overflows."""
        g = self.g
        counts = self._run(tensors.full(g, data.shape, 1, I64), lambda old, _: old + 1)
        wide = F64 if data.dtype in FLOATS else U64 if data.dtype.kind == "u" else I64

        def total(term: _Combine) -> Value:
            first = g.compute(data.shape, lambda *i: term(data[i].cast(wide), counts[i].cast(wide)))
            return self._run(
                first,
                lambda old, at: old + term(updates[at].cast(wide), counts[old.indices].cast(wide)),
            )

        def floored(whole: Expr, rest: Expr, count: Expr) -> Expr:
            return whole + rest / count - (rest % count < 0).cast(wide)

        result = total(operator.truediv)
        if wide != F64:
            operands = result, total(operator.mod), tensors.cast(g, counts, wide)
            result = elementwise(g, floored, *operands)
        return tensors.cast(g, result, data.dtype)

    def _run(self, data: Value, new: Callable[[Expr, Shape], Expr]) -> Value:
        """Replace each element that is hit by `new(element, index of the update)`."""
        with self.g.routine([(data.dtype, data.shape)], self.over, updates=data) as code:
            with self.visit(code) as (target, source):
                code.set(code.outputs[0][target], new(code.outputs[0][target], source))
        return code.outputs[0]

    def _compensated_sum(self, data: Value, updates: Value) -> Value:
        """Add updates, and carry each element's rounding error over to its next update.

        Only elements that are hit are touched, so the time does not depend on the data's size.
        """
        is_long = sizes.non_negative(self.hits - summation.TERMS_PER_CARRY - 1)
        outputs = [(data.dtype, data.shape), (data.dtype, [is_long * data.size])]
        with self.g.routine(outputs, self.over, updates=data) as code:
            totals, remainders = code.outputs
            with code.when(is_long):
                with self.visit(code) as (target, _):
                    code.set(remainders[sizes.ravel(target, data.shape)], 0)
                with self.visit(code) as (target, source):
                    total, rest = totals[target], remainders[sizes.ravel(target, data.shape)]
                    partial = rest + updates[source].cast(data.dtype)
                    code.emit(Store((total, rest), summation.carry(total, partial)))
            with code.otherwise(), self.visit(code) as (target, source):
                code.set(totals[target], totals[target] + updates[source].cast(data.dtype))
        return totals


def along_axis(g: Graph, data: Value, indices: Value, updates: Value, axis: int) -> Scatter:
    """Each update goes to its own position, with `indices` giving the index along `axis`."""
    check_element_indices(g, data, indices, axis)
    check_shape(g, "updates", updates, indices.shape)

    @contextmanager
    def visit(code: RoutineBuilder) -> Iterator[tuple[Shape, Shape]]:
        with code.loop(indices.shape[axis]) as step:
            source = tensors.replaced(code.indices, axis, step)
            with _if_in_range(g, code, [indices[source]], [data.shape[axis]]) as place:
                yield tensors.replaced(source, axis, *place), source

    over = tensors.replaced(indices.shape, axis, 1)
    return Scatter(g, over, indices.shape[axis], visit)


def at_tuples(g: Graph, data: Value, indices: Value, updates: Value) -> Scatter:
    """The last axis of `indices` holds index tuples, each of which names a slice of `data`."""
    depth = index_depth(g, indices, data.rank)
    check_shape(g, "updates", updates, indices.shape[:-1] + data.shape[depth:])

    @contextmanager
    def visit(code: RoutineBuilder) -> Iterator[tuple[Shape, Shape]]:
        with code.loops(indices.shape[:-1]) as row:
            given = [indices[*row, k] for k in range(depth)]
            with _if_in_range(g, code, given, data.shape[:depth]) as place:
                with code.loops(data.shape[depth:]) as rest:
                    yield place + rest, row + rest

    hits = sizes.product(indices.shape[:-1])
    return Scatter(g, (), hits, visit)


def into_cache(
    g: Graph, cache: Value, update: Value, write_indices: Value | None, axis: int, circular: bool
) -> Scatter:
    """Batch b of `update` goes along `axis` from `write_indices[b]` on, or from 0 without those."""
    g.require(axis > 0, "the sequence axis must not be the batch axis")
    check_rank(g, "the update", update, cache.rank)
    length, capacity = update.shape[axis], cache.shape[axis]
    check_shape(g, "update", update, tensors.replaced(cache.shape, axis, length))
    g.require(
        length <= capacity, "an update of length {0} does not fit a cache of {1}", length, capacity
    )
    if write_indices is not None:
        check_rank(g, "write_indices", write_indices, 1)
        g.same(write_indices.size, cache.shape[0], "there are {0} write indices for a batch of {1}")

    @contextmanager
    def visit(code: RoutineBuilder) -> Iterator[tuple[Shape, Shape]]:
        start = const(0, I64) if write_indices is None else write_indices[code.indices[0]]
        if circular:
            fits, start = holds(1), start % scalar(sizes.maximum(capacity, 1))
            start = select(start < 0, start + scalar(capacity), start)
        else:
            fits = (start >= 0) & (start <= scalar(capacity - length))
            text = g.message("writing {0} entries at {1} overruns a cache of {2}")
            code.require(fits, text, length, start.as_index(), capacity)
        with code.when(fits), code.loops(update.shape[axis:]) as (step, *rest):
            place = start.as_index() + step
            place = place % capacity if circular else place
            yield (*code.indices, place, *rest), (*code.indices, step, *rest)

    return Scatter(g, cache.shape[:axis], 1, visit)


@contextmanager
def _if_in_range(
    g: Graph, code: RoutineBuilder, indices: Sequence[Expr], extents: Sequence[Size]
) -> Iterator[Shape]:
    """A block that runs if the indices are in range. Otherwise the run ends in an error."""
    valid = list(map(is_valid_index, indices, extents))
    for fits, index, extent in zip(valid, indices, extents):
        code.require(fits, g.message(OUT_OF_RANGE), index.as_index(), extent)
    place = [code.variable(from_start(index, extent)) for index, extent in zip(indices, extents)]
    with code.when(functools.reduce(operator.and_, valid, holds(1))):
        yield tuple(index.as_index() for index in place)
