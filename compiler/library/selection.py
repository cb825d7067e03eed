"""Selections, whose result's size depends on the data."""

from __future__ import annotations

from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.library.gather import take_unchecked
from pliant.compiler.library.sorting import compare_slices, sort_slices
from pliant.kernels.base.dtypes import BOOL, I64, STRING, U8, widened
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, holds, scalar, select
from pliant.kernels.ir.sizes import Size


def non_zero(g: Graph, x: Value) -> Value:
    """The indices of the elements that are not 0, as [rank, count]."""
    places = _true_places(g, tensors.elementwise(g, lambda a: a.ne(0), x))

    def element(axis: Size, i: Size) -> Expr:
        result = scalar(0)
        for dim, index in enumerate(sizes.unravel(places[i].as_index(), x.shape)):
            result = select(sizes.equal(axis, dim), scalar(index), result)
        return result

    return g.compute([x.rank, places.size], element)


def compress(g: Graph, x: Value, condition: Value, axis: int) -> Value:
    """The slices along `axis` for which the vector `condition` is true. It may have any length."""
    usable = tensors.narrow(g, condition, 0, 0, sizes.minimum(condition.size, x.shape[axis]))
    return take_unchecked(g, x, axis, _true_places(g, usable))


def unique(g: Graph, x: Value, axis: int, is_sorted: bool) -> list[Value]:
    """The distinct slices along `axis`, sorted or in the order in which they first occur.

    Also returns where each first occurs, which of them each slice of `x` is, and their counts.
    """
    size = x.shape[axis]
    if x.dtype == STRING and is_sorted:  # Their numbers tell strings apart, but have no order.
        (keys,) = g.external("pliant.rank", [x], [(I64, x.shape)])
    else:
        keys = g.compute(x.shape, lambda *i: _comparable(x[i]))
    with g.routine([(I64, [size])] * 3 + [(I64, ())]) as code:
        firsts, inverse, counts, total = code.outputs
        order, leaders = sort_slices(code, keys, axis), code.scratch(I64, [size])
        # A slice's leader is the first slice that equals it.
        leader = code.variable(0)
        with code.loop(size) as step:
            differs = compare_slices(code, keys, axis, leader, order[step]).ne(0)
            with code.when(holds(sizes.is_zero(step)) | differs):
                code.set(leader, order[step])
            code.set(leaders[order[step].as_index()], leader)

        count = code.variable(0)
        with code.loop(size) as step:
            place = order[step].as_index() if is_sorted else step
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
    return [take_unchecked(g, x, axis, firsts), firsts, inverse, counts]


def _true_places(g: Graph, mask: Value) -> Value:
    """The row-major positions at which `mask` holds."""
    if mask.data is not None and mask.data.flags.c_contiguous:
        return g.constant(mask.data.ravel().nonzero()[0], I64)
    with g.routine([(I64, [mask.size]), (I64, ())]) as code:
        places, total = code.outputs
        count = code.variable(0)
        with code.loops(mask.shape) as at:
            # To avoid a branch, write every position, and advance only past those that count.
            code.set(places[count.as_index()], sizes.ravel(at, mask.shape))
            code.set(count, count + mask[at].cast(I64))
        code.set(total[()], count)
    return tensors.narrow(g, places, 0, 0, g.dim(g.integer(total)))


def _comparable(element: Expr) -> Expr:
    if element.dtype == STRING:
        return element.bitcast(I64)
    return element.cast(U8 if element.dtype == BOOL else widened(element.dtype))
