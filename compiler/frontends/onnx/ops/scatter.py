"""Ops that write at indices which are data."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from pliant.compiler.frontends.onnx.ops._checks import shape_of, shaped
from pliant.compiler.frontends.onnx.ops.gather import check_element_indices, index_depth
from pliant.compiler.frontends.onnx.ops.operands import (
    OUT_OF_RANGE,
    from_start,
    is_valid_index,
    one_of,
)
from pliant.compiler.frontends.onnx.ops.registry import op
from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph, RoutineBuilder
from pliant.compiler.ir.graph import Value
from pliant.compiler.ir.tensors import elementwise
from pliant.kernels.base.dtypes import BOOL, F64, FLOATS, I64, STRING, U64, dtype_name
from pliant.kernels.ir import sizes, summation
from pliant.kernels.ir.expr import Expr, const, holds, maximum, minimum, scalar, select
from pliant.kernels.ir.loops import Store
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Shape, Size

_Combine = Callable[[Expr, Expr], Expr]
_COMBINE: dict[str, _Combine] = {
    "add": operator.add,
    "mul": operator.mul,
    "max": maximum,
    "min": minimum,
}
_ON_BOOLS = {"add": "max", "mul": "min"}


@dataclass(frozen=True)
class _Scatter:
    """`visit` opens loops over the updates, and gives where each one goes and where it is from.

    No two indices of `over` write to the same place, and at most `hits` updates do.
    """

    g: Graph
    over: Shape
    hits: Size
    visit: Callable[[RoutineBuilder], AbstractContextManager[tuple[Shape, Shape]]]

    def run(self, data: Value, new: Callable[[Expr, Shape], Expr]) -> Value:
        """Replace each element that is hit by `new(element, index of the update)`."""
        with self.g.routine([(data.dtype, data.shape)], self.over, updates=data) as code:
            with self.visit(code) as (target, source):
                code.set(code.outputs[0][target], new(code.outputs[0][target], source))
        return code.outputs[0]

    def reduce(self, data: Value, updates: Value, reduction: str) -> Value:
        g = self.g
        one_of(g, "reduction", reduction, "none", "mean", *_COMBINE)
        if reduction == "none":
            return self.run(data, lambda _, source: updates[source])
        if data.dtype == STRING or (data.dtype, reduction) == (BOOL, "mean"):
            raise g.error(f"reduction {reduction!r} does not apply to {dtype_name(data.dtype)}")
        if reduction == "mean":
            return self.mean(data, updates)
        if summation.may_drift(Op(reduction), data.dtype, self.hits):
            return tensors.cast(g, self.long_sum(tensors.widen(g, data), updates), data.dtype)
        combine = _COMBINE[_ON_BOOLS.get(reduction, reduction) if data.dtype == BOOL else reduction]
        result = self.run(
            tensors.widen(g, data),
            lambda old, source: combine(old, updates[source].cast(old.dtype)),
        )
        return tensors.cast(g, result, data.dtype)

    def long_sum(self, data: Value, updates: Value) -> Value:
        """What an element cannot hold is kept beside it, and goes in with its next update.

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

    def mean(self, data: Value, updates: Value) -> Value:
        """Each term is divided before it is added, so that no sum overflows."""
        g = self.g
        counts = self.run(tensors.full(g, data.shape, 1, I64), lambda old, _: old + 1)
        wide = F64 if data.dtype in FLOATS else U64 if data.dtype.kind == "u" else I64

        def total(term: _Combine) -> Value:
            first = g.compute(data.shape, lambda *i: term(data[i].cast(wide), counts[i].cast(wide)))
            return self.run(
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


@contextmanager
def _checked(
    g: Graph, code: RoutineBuilder, indices: Sequence[Expr], extents: Sequence[Size]
) -> Iterator[Shape]:
    """A block that runs if the indices are in range. Otherwise the run ends in an error."""
    valid = list(map(is_valid_index, indices, extents))
    for fits, index, extent in zip(valid, indices, extents):
        code.require(fits, g.message(OUT_OF_RANGE), index.as_index(), extent)
    place = [code.variable(from_start(index, extent)) for index, extent in zip(indices, extents)]
    with code.when(functools.reduce(operator.and_, valid, holds(1))):
        yield tuple(index.as_index() for index in place)


@op("Scatter")
@op("ScatterElements")
def scatter_elements(
    g: Graph, data: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    axis = tensors.normal_axis(g, axis, data.rank)
    check_element_indices(g, data, indices, axis)
    shaped(g, "updates", updates, indices.shape)

    @contextmanager
    def visit(code: RoutineBuilder) -> Iterator[tuple[Shape, Shape]]:
        with code.loop(indices.shape[axis]) as step:
            source = tensors.replaced(code.indices, axis, step)
            with _checked(g, code, [indices[source]], [data.shape[axis]]) as place:
                yield tensors.replaced(source, axis, *place), source

    over = tensors.replaced(indices.shape, axis, 1)
    return _Scatter(g, over, indices.shape[axis], visit).reduce(data, updates, reduction)


@op("ScatterND")
def scatter_nd(
    g: Graph, data: Value, indices: Value, updates: Value, *, reduction: str = "none"
) -> Value:
    depth = index_depth(g, indices, data.rank)
    shaped(g, "updates", updates, indices.shape[:-1] + data.shape[depth:])

    @contextmanager
    def visit(code: RoutineBuilder) -> Iterator[tuple[Shape, Shape]]:
        with code.loops(indices.shape[:-1]) as row:
            given = [indices[*row, k] for k in range(depth)]
            with _checked(g, code, given, data.shape[:depth]) as place:
                with code.loops(data.shape[depth:]) as rest:
                    yield place + rest, row + rest

    hits = sizes.product(indices.shape[:-1])
    return _Scatter(g, (), hits, visit).reduce(data, updates, reduction)


@op("TensorScatter")
def tensor_scatter(
    g: Graph,
    cache: Value,
    update: Value,
    write_indices: Value | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Value:
    one_of(g, "mode", mode, "linear", "circular")
    axis = tensors.normal_axis(g, axis, cache.rank)
    g.require(axis > 0, "the sequence axis must not be the batch axis")
    shape_of(g, "the update", update, cache.rank)
    length, room = update.shape[axis], cache.shape[axis]
    shaped(g, "update", update, tensors.replaced(cache.shape, axis, length))
    g.require(length <= room, "an update of length {0} does not fit a cache of {1}", length, room)
    if write_indices is not None:
        shape_of(g, "write_indices", write_indices, 1)
        g.same(write_indices.size, cache.shape[0], "there are {0} write indices for a batch of {1}")

    @contextmanager
    def visit(code: RoutineBuilder) -> Iterator[tuple[Shape, Shape]]:
        start = const(0, I64) if write_indices is None else write_indices[code.indices[0]]
        if mode == "circular":
            fits, start = holds(1), start % scalar(sizes.maximum(room, 1))
            start = select(start < 0, start + scalar(room), start)
        else:
            fits = (start >= 0) & (start <= scalar(room - length))
            text = g.message("writing {0} entries at {1} overruns a cache of {2}")
            code.require(fits, text, length, start.as_index(), room)
        with code.when(fits), code.loops(update.shape[axis:]) as (step, *rest):
            place = start.as_index() + step
            place = place % room if mode == "circular" else place
            yield (*code.indices, place, *rest), (*code.indices, step, *rest)

    return _Scatter(g, cache.shape[:axis], 1, visit).reduce(cache, update, "none")
