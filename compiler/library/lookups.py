"""Finding elements among keys that are known when the model is compiled."""

from __future__ import annotations

import numpy as np

from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph, RoutineBuilder
from pliant.compiler.ir.graph import Value
from pliant.compiler.library.heap import sort_key
from pliant.kernels.base.dtypes import F64, FLOATS, I32, I64, STRING, Array
from pliant.kernels.ir.expr import Expr, Tensor, maximum, minimum, select

# Keys get a table with a slot for each number in their span, if that takes at most this many.
_FREE_SLOTS = 1024
_SLOTS_PER_KEY = 8


def positions(g: Graph, x: Value, keys: Array, last: bool = False) -> Value:
    """Where each element is in the vector `keys`, as int32, or the vector's length if it is not.

    Of equal keys the first counts, or else the `last`. Both zeros are equal, and so are all NaNs.
    """
    missing = len(keys)
    if not missing:
        return tensors.full(g, x.shape, missing, I32)
    order = np.arange(missing, dtype=I32)[:: -1 if last else 1]
    codes, firsts = np.unique(_codes(g, keys)[order], return_index=True)
    low, high = int(codes[0]), int(codes[-1])
    if high - low < _FREE_SLOTS + _SLOTS_PER_KEY * missing:
        slots = np.full(high - low + 1, missing, I32)
        slots[codes - low] = order[firsts]
        table = g.constant(slots)

        def place(code: Expr) -> Expr:
            nearest = minimum(maximum(code, low), high)
            return select(code.eq(nearest), table[(nearest - low).as_index()], missing)

        return g.compute(x.shape, lambda *i: place(_code(x[i])))
    ascending, places = g.constant(codes), g.constant(order[firsts])
    with g.routine([(I32, x.shape)], x.shape) as code:
        at, is_found = search(code, ascending, _code(x[code.indices]))
        code.set(code.outputs[0][code.indices], select(is_found, places[at.as_index()], missing))
    return code.outputs[0]


def translated(g: Graph, x: Value, keys: Array, values: Array, last: bool = False) -> Value:
    """The value of each element's key. `values` ends with one more, for elements that have none."""
    places, table = positions(g, x, keys, last), g.constant(values)
    return g.compute(x.shape, lambda *i: table[places[i].as_index()])


def search(code: RoutineBuilder, ascending: Tensor, key: Expr) -> tuple[Expr, Expr]:
    """The last place that is at most `key` in a sorted vector, or else 0, and if it is `key`."""
    wanted, start, count = (code.variable(first) for first in (key, 0, ascending.size))
    with code.while_(count > 1):
        middle = start + (count >> 1)
        code.set(start, select(ascending[middle.as_index()] <= wanted, middle, start))
        code.set(count, count - (count >> 1))
    return start, ascending[start.as_index()].eq(wanted)


def _code(element: Expr) -> Expr:
    """An int64 that is equal for equal elements."""
    if element.dtype == STRING:
        return element.bitcast(I64)
    return sort_key(element.cast(F64)) if element.dtype in FLOATS else element.cast(I64)


def _codes(g: Graph, keys: Array) -> Array:
    """`_code` of each key."""
    if keys.dtype == STRING:
        return np.asarray(g.constant(keys).data)
    if keys.dtype not in FLOATS:
        return keys.astype(I64)
    magnitudes = abs(keys.astype(F64)).view(I64)
    return np.where(np.isnan(keys), np.iinfo(I64).max, np.where(keys < 0, -magnitudes, magnitudes))
