"""Reading at indices that are data. An index that is out of range makes the run fail."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.library.axes import wrap_negative
from pliant.compiler.library.checks import check_indices, check_rank
from pliant.compiler.library.indexing import (
    OUT_OF_RANGE,
    check_element_indices,
    from_start,
    index_depth,
    read_at,
)
from pliant.kernels.base.dtypes import I64
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr
from pliant.kernels.ir.sizes import Shape, Size


def gather(g: Graph, x: Value, indices: Value, axis: int) -> Value:
    """The slices of `x` along `axis` that `indices` names, as in numpy's `take`."""
    size, end = x.shape[axis], axis + indices.rank
    known = _checked_ahead(g, indices, size)

    def element(*i: Size) -> Expr:
        def row(index: Size) -> Expr:
            return x[*i[:axis], index, *i[end:]]

        if known is not None:
            return row(known(i[axis:end]))
        return read_at(g, x.dtype, [indices[i[axis:end]]], [size], row)

    return g.compute(tensors.replaced(x.shape, axis, *indices.shape), element)


def _checked_ahead(g: Graph, indices: Value, size: Size) -> Callable[[Shape], Size] | None:
    """Check indices that are constants or sizes, so that no kernel has to.

    Returns a function from a position in `indices` to the index there, or None for other indices.
    Evenly spaced constants become an affine function, which makes the gather a view.
    """
    if indices.data is not None and indices.data.size:
        extremes: Sequence[Size] = int(indices.data.min()), int(indices.data.max())
    elif indices.elements:
        extremes = indices.elements
    else:
        return None
    for index in extremes:
        g.require((index >= -size) & (index < size), OUT_OF_RANGE, index, size)
    if indices.size == 1:
        return lambda _: wrap_negative(extremes[0], size)
    signs = {index >= 0 for index in extremes}
    if indices.data is None or len(signs) > 1:
        return lambda position: from_start(indices[position], size)
    base = 0 if signs == {True} else size
    differences = [np.diff(indices.data.astype(I64), axis=dim) for dim in range(indices.rank)]
    steps = [int(d.flat[0]) if d.size else 0 for d in differences]
    if all((d == step).all() for d, step in zip(differences, steps)):
        first = base + int(indices.data.flat[0])
        return lambda position: first + sizes.dot(position, steps)
    return lambda position: base + indices[position].as_index()


def gather_elements(g: Graph, x: Value, indices: Value, axis: int) -> Value:
    """Each element is read at its own position, with `indices` giving the index along `axis`."""
    check_element_indices(g, x, indices, axis)

    def element(*i: Size) -> Expr:
        size = x.shape[axis]
        return read_at(g, x.dtype, [indices[i]], [size], lambda k: x[tensors.replaced(i, axis, k)])

    return g.compute(indices.shape, element)


def gather_nd(g: Graph, x: Value, indices: Value, batch_rank: int) -> Value:
    """The last axis of `indices` holds index tuples. The first `batch_rank` axes are shared."""
    depth, outer = index_depth(g, indices, x.rank - batch_rank), indices.rank - 1
    for own, size in zip(x.shape[:batch_rank], indices.shape):
        g.same(own, size, "the data has a batch dimension of {0}, but the indices one of {1}")
    extents = x.shape[batch_rank : batch_rank + depth]

    def element(*i: Size) -> Expr:
        place = [indices[*i[:outer], k] for k in range(depth)]
        return read_at(g, x.dtype, place, extents, lambda *k: x[*i[:batch_rank], *k, *i[outer:]])

    return g.compute((*indices.shape[:-1], *x.shape[batch_rank + depth :]), element)


def embedding(g: Graph, name: str, table: Value, rows: Value) -> Value:
    """The rows of the matrix `table` at the indices `rows`, which must not be negative."""
    count, width = check_rank(g, f"the table for {name}", table, 2)
    safe = check_indices(g, name, rows, count)
    return g.compute((*rows.shape, width), lambda *i: table[safe[i[:-1]].as_index(), i[-1]])


def take_unchecked(g: Graph, x: Value, axis: int, places: Value) -> Value:
    """`gather`, for a vector of indices that are known to be in range."""
    shape = tensors.replaced(x.shape, axis, places.size)
    return g.compute(shape, lambda *i: x[tensors.replaced(i, axis, places[i[axis]].as_index())])
