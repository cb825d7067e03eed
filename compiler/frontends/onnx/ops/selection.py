"""Ops whose result's size depends on the data."""

from __future__ import annotations

from pliant.compiler.frontends.onnx.ops._checks import shape_of
from pliant.compiler.frontends.onnx.ops.registry import op
from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph, RoutineBuilder
from pliant.compiler.ir.graph import Value
from pliant.kernels.base.dtypes import BOOL, FLOATS, I64, STRING, U8, widened
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, Tensor, holds, minimum, scalar, select
from pliant.kernels.ir.sizes import Size


def _flat(g: Graph, x: Value) -> Value:
    return tensors.reshape(g, x, [x.size])


def _take(g: Graph, x: Value, axis: int, places: Value) -> Value:
    """A Gather at indices that are known to be in range."""
    shape = tensors.replaced(x.shape, axis, places.size)
    return g.compute(shape, lambda *i: x[tensors.replaced(i, axis, places[i[axis]].as_index())])


def _true_places(g: Graph, mask: Value) -> Value:
    """The row-major positions at which `mask` holds."""
    if mask.data is not None and mask.data.flags.c_contiguous:
        return g.constant(mask.data.ravel().nonzero()[0], I64)
    with g.routine([(I64, [mask.size]), (I64, ())]) as code:
        places, total = code.outputs
        count = code.variable(0)
        with code.loops(mask.shape) as at:
            # Writing every position and keeping some needs no branch.
            code.set(places[count.as_index()], sizes.ravel(at, mask.shape))
            code.set(count, count + mask[at].cast(I64))
        code.set(total[()], count)
    return tensors.narrow(g, places, 0, 0, g.dim(g.integer(total)))


@op("NonZero")
def non_zero(g: Graph, x: Value) -> Value:
    places = _true_places(g, tensors.elementwise(g, lambda a: a.ne(0), x))

    def element(axis: Size, i: Size) -> Expr:
        result = scalar(0)
        for dim, index in enumerate(sizes.unravel(places[i].as_index(), x.shape)):
            result = select(sizes.equal(axis, dim), scalar(index), result)
        return result

    return g.compute([x.rank, places.size], element)


@op("Compress")
def compress(g: Graph, x: Value, condition: Value, *, axis: int | None = None) -> Value:
    shape_of(g, "the condition", condition, 1)
    x, axis = (_flat(g, x), 0) if axis is None else (x, tensors.normal_axis(g, axis, x.rank))
    usable = tensors.narrow(g, condition, 0, 0, sizes.minimum(condition.size, x.shape[axis]))
    return _take(g, x, axis, _true_places(g, usable))


@op("Unique")
def unique(g: Graph, x: Value, *, axis: int | None = None, sorted: int = 1) -> list[Value]:
    x, axis = (_flat(g, x), 0) if axis is None else (x, tensors.normal_axis(g, axis, x.rank))
    size = x.shape[axis]
    if x.dtype == STRING and sorted:
        raise g.unsupported("strings cannot be sorted", "set sorted=0")
    keys = g.compute(x.shape, lambda *i: _comparable(x[i]))
    with g.routine([(I64, [size])] * 3 + [(I64, ())]) as code:
        firsts, inverse, counts, total = code.outputs
        order, leaders = _sort_slices(code, keys, axis), code.scratch(I64, [size])
        leader = code.variable(0)
        with code.loop(size) as step:
            differs = _compare(code, keys, axis, leader, order[step]).ne(0)
            with code.when(holds(sizes.is_zero(step)) | differs):
                code.set(leader, order[step])
            code.set(leaders[order[step].as_index()], leader)

        count = code.variable(0)
        with code.loop(size) as step:
            place = order[step].as_index() if sorted else step
            with code.when(leaders[place].eq(scalar(place))):
                code.set(firsts[count.as_index()], place)
                code.set(counts[count.as_index()], 1)
                code.set(inverse[place], count)
                code.set(count, count + 1)
            with code.otherwise():
                code.set(inverse[place], inverse[leaders[place].as_index()])
                tally = counts[inverse[place].as_index()]
                code.set(tally, tally + 1)
        code.set(total[()], count)
    found = g.dim(g.integer(total))
    firsts, counts = (tensors.narrow(g, column, 0, 0, found) for column in (firsts, counts))
    return [_take(g, x, axis, firsts), firsts, inverse, counts]


def _comparable(element: Expr) -> Expr:
    if element.dtype == STRING:
        return element.bitcast(I64)
    return element.cast(U8 if element.dtype == BOOL else widened(element.dtype))


def _compare(code: RoutineBuilder, x: Value, axis: int, a: Expr, b: Expr) -> Expr:
    """-1, 0 or 1 for the lexicographic order of two slices. NaNs are equal, and come last."""
    order = code.variable(0)
    with code.loops(tensors.replaced(x.shape, axis, 1)) as at:
        left, right = (x[tensors.replaced(at, axis, side.as_index())] for side in (a, b))
        sign = (right < left).cast(I64) - (left < right).cast(I64)
        if x.dtype in FLOATS:
            sign += left.ne(left).cast(I64) - right.ne(right).cast(I64)
        code.set(order, select(order.eq(0), sign, order))
    return order


def _sort_slices(code: RoutineBuilder, x: Value, axis: int) -> Tensor:
    """The indices along `axis` in the order of their slices, by a stable bottom-up merge sort."""
    size = x.shape[axis]
    order, merged = code.scratch(I64, [size]), code.scratch(I64, [size])
    with code.loop(size) as step:
        code.set(order[step], step)
    width, left, right, middle, end = (code.variable(n) for n in (1, 0, 0, 0, 0))
    with code.while_(width < scalar(size)):
        code.set(end, 0)
        with code.loop(size) as step:
            with code.when(end.eq(scalar(step))):
                code.set(left, end)
                code.set(middle, minimum(left + width, scalar(size)))
                code.set(right, middle)
                code.set(end, minimum(middle + width, scalar(size)))
            from_left = code.variable(left < middle)
            with code.when(from_left & (right < end)):
                heads = order[left.as_index()], order[right.as_index()]
                code.set(from_left, _compare(code, x, axis, *heads) <= 0)
            code.set(merged[step], order[select(from_left, left, right).as_index()])
            code.set(left, left + from_left.cast(I64))
            code.set(right, right + (~from_left).cast(I64))
        with code.loop(size) as step:
            code.set(order[step], merged[step])
        code.set(width, width * 2)
    return order
