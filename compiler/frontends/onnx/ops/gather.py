"""Ops that read at indices which are data."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from pliant.compiler.frontends.onnx.ops.operands import OUT_OF_RANGE, from_start, read_at, wrapped
from pliant.compiler.frontends.onnx.ops.registry import op
from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.kernels.base.dtypes import I64
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr
from pliant.kernels.ir.sizes import Shape, Size


@op("Gather")
def gather(g: Graph, x: Value, indices: Value, *, axis: int = 0) -> Value:
    axis = tensors.normal_axis(g, axis, x.rank)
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
    """The index at each position, if all of them can be checked without a kernel."""
    if indices.data is not None and indices.data.size:
        extremes: Sequence[Size] = int(indices.data.min()), int(indices.data.max())
    elif indices.elements:
        extremes = indices.elements
    else:
        return None
    for index in extremes:
        g.require((index >= -size) & (index < size), OUT_OF_RANGE, index, size)
    if indices.size == 1:
        return lambda _: wrapped(extremes[0], size)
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


def check_element_indices(g: Graph, x: Value, indices: Value, axis: int) -> None:
    if indices.rank != x.rank:
        raise g.error(f"indices of type {indices.type_text} need the rank of {x.type_text}")
    for dim, (used, size) in enumerate(zip(indices.shape, x.shape)):
        if dim != axis:
            text = f"the indices have size {{0}} on axis {dim}, but the data only {{1}}"
            g.require(used <= size, text, used, size)


@op("GatherElements")
def gather_elements(g: Graph, x: Value, indices: Value, *, axis: int = 0) -> Value:
    axis = tensors.normal_axis(g, axis, x.rank)
    check_element_indices(g, x, indices, axis)

    def element(*i: Size) -> Expr:
        size = x.shape[axis]
        return read_at(g, x.dtype, [indices[i]], [size], lambda k: x[tensors.replaced(i, axis, k)])

    return g.compute(indices.shape, element)


def index_depth(g: Graph, indices: Value, most: int) -> int:
    """How many axes each tuple of `indices` addresses."""
    if indices.rank == 0:
        raise g.error("the indices must not be a scalar")
    depth = indices.shape[-1]
    if not isinstance(depth, int):
        text = f"the last dimension of the indices, {indices.type_text}, must be fixed"
        raise g.unsupported(text, "pin it with `shapes`")
    if depth > most:
        raise g.error(f"the indices address {depth} axes, but the data has only {most} to address")
    return depth


@op("GatherND")
def gather_nd(g: Graph, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    if not 0 <= batch_dims < min(x.rank, indices.rank):
        raise g.error(f"batch_dims is {batch_dims} for {x.type_text} and {indices.type_text}")
    depth, outer = index_depth(g, indices, x.rank - batch_dims), indices.rank - 1
    for own, size in zip(x.shape[:batch_dims], indices.shape):
        g.same(own, size, "the data has a batch dimension of {0}, but the indices one of {1}")
    extents = x.shape[batch_dims : batch_dims + depth]

    def element(*i: Size) -> Expr:
        place = [indices[*i[:outer], k] for k in range(depth)]
        return read_at(g, x.dtype, place, extents, lambda *k: x[*i[:batch_dims], *k, *i[outer:]])

    return g.compute((*indices.shape[:-1], *x.shape[batch_dims + depth :]), element)
