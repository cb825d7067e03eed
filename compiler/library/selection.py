"""Selections, whose result's size depends on the data."""

from __future__ import annotations

from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph, RoutineBuilder
from pliant.compiler.ir.graph import Value
from pliant.compiler.library.gather import take_unchecked
from pliant.compiler.library.heap import sort_key
from pliant.compiler.library.random import mixed
from pliant.compiler.library.sorting import compare_slices, sort_slices
from pliant.kernels.base.dtypes import BOOL, I64, STRING, U8, U64, widened
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, const, holds, scalar, select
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
        # In an open hash table, each distinct slice has its number in the order of occurrence.
        slots, count = code.scratch(I64, [2 * size]), code.variable(0)
        with code.loop(2 * size) as place:
            code.set(slots[place], -1)
        with code.loop(size) as step:
            share = _hash(code, keys, axis, step) >> 32
            slot = code.variable((share * scalar(2 * size, U64) >> 32).cast(I64))
            number, is_other = slots[slot.as_index()], code.variable(holds(1))
            with code.while_(is_other):
                with code.when(number < 0):
                    code.set(number, count)
                    code.set(firsts[count.as_index()], step)
                    code.set(counts[count.as_index()], 0)
                    code.set(count, count + 1)
                order = compare_slices(code, keys, axis, firsts[number.as_index()], scalar(step))
                code.set(is_other, order.ne(0))
                code.set(slot, select(is_other, select(slot > 0, slot, scalar(2 * size)) - 1, slot))
            code.set(inverse[step], number)
            code.set(counts[number.as_index()], counts[number.as_index()] + 1)
        code.set(total[()], count)
    found = g.dim(g.integer(total))
    firsts, counts = (tensors.narrow(g, column, 0, 0, found) for column in (firsts, counts))
    if is_sorted:
        distinct = take_unchecked(g, keys, axis, firsts)
        with g.routine([(I64, [found])] * 2) as code:
            (places, ranks), in_order = code.outputs, sort_slices(code, distinct, axis)
            with code.loop(found) as rank:
                code.set(places[rank], in_order[rank])
                code.set(ranks[in_order[rank].as_index()], rank)
        firsts, counts = (take_unchecked(g, column, 0, places) for column in (firsts, counts))
        inverse = take_unchecked(g, ranks, 0, inverse)
    return [take_unchecked(g, x, axis, firsts), firsts, inverse, counts]


def _hash(code: RoutineBuilder, keys: Value, axis: int, index: Size) -> Expr:
    state = code.variable(const(0, U64))
    with code.loops(tensors.replaced(keys.shape, axis, 1)) as at:
        code.set(state, mixed(state + keys[tensors.replaced(at, axis, index)].cast(U64) + 1))
    return state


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
    return sort_key(element.cast(U8 if element.dtype == BOOL else widened(element.dtype)))
