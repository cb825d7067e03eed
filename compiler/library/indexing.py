"""Bounds checks for indices that are read from a tensor. A negative one counts from the end."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.kernels.base.dtypes import I64, DType
from pliant.kernels.ir.expr import Expr, fail, guard, scalar, select
from pliant.kernels.ir.sizes import Size

OUT_OF_RANGE = "index {0} is out of range for an axis of size {1}"


def is_valid_index(index: Expr, extent: Size) -> Expr:
    wide = index.cast(I64)
    return (wide >= scalar(-extent)) & (wide < scalar(extent))


def from_start(index: Expr, extent: Size) -> Size:
    """The index, counted from the start of an axis of size `extent`."""
    wide = index.cast(I64)
    return select(wide < 0, wide + scalar(extent), wide).as_index()


def read_at(
    g: Graph,
    dtype: DType,
    indices: Sequence[Expr],
    extents: Sequence[Size],
    read: Callable[..., Expr],
) -> Expr:
    """`read(*indices)` for indices that come from data, or an error if one is out of range."""
    result = read(*map(from_start, indices, extents))
    for index, extent in zip(indices, extents):
        error = fail(dtype, g.message(OUT_OF_RANGE), index.as_index(), extent)
        result = guard(is_valid_index(index, extent), result, error)
    return result


def check_element_indices(g: Graph, x: Value, indices: Value, axis: int) -> None:
    """Require that `indices` has the rank of `x`, and is no larger than it except along `axis`."""
    if indices.rank != x.rank:
        raise g.error(f"indices of type {indices.type_text} need the rank of {x.type_text}")
    for dim, (used, size) in enumerate(zip(indices.shape, x.shape)):
        if dim != axis:
            text = f"the indices have size {{0}} on axis {dim}, but the data only {{1}}"
            g.require(used <= size, text, used, size)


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
