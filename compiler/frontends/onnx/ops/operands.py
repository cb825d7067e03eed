"""Reads the operands that many ops share: element types, scalars, axes and indices.

Axes may be inputs of the model. Ranks are still static then, but which axis is meant is a size.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.kernels.base.dtypes import I64, DType
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, fail, guard, scalar, select
from pliant.kernels.ir.sizes import Size

OUT_OF_RANGE = "index {0} is out of range for an axis of size {1}"


def one_of(g: Graph, name: str, given: object, *allowed: object) -> None:
    if given not in allowed:
        raise g.error(f"{name} is {given!r}, but must be one of {', '.join(map(repr, allowed))}")


def only_element(g: Graph, x: Value, name: str) -> Expr:
    g.require(sizes.equal(x.size, 1), f"{name} must have one element, but has {{0}}", x.size)
    return x[(0,) * x.rank]


def entry(items: Sequence[Size], position: Size) -> Size:
    """`items[position]`, for a position that may be symbolic. 1 where there is no such item."""
    result: Size = 1
    for index, item in enumerate(items):
        result = sizes.choose(sizes.equal(position, index), item, result)
    return result


def wrapped(index: Size, extent: Size) -> Size:
    """An index that counts from the end where it is negative."""
    return sizes.choose(index >= 0, index, index + extent)


def checked_axis(g: Graph, axis: Size, rank: int) -> Size:
    exists = (axis >= -rank) & (axis < rank)
    g.require(exists, f"axis {{0}} does not exist in a tensor of rank {rank}", axis)
    return wrapped(axis, rank)


def axis_slots(g: Graph, axes: Sequence[Size], rank: int) -> list[list[Size]]:
    """For each dim, one condition for each of `axes`: whether it names that dim."""
    dims = [checked_axis(g, axis, rank) for axis in axes]
    return [[sizes.equal(named, dim) for named in dims] for dim in range(rank)]


def axis_flags(g: Graph, axes: Sequence[Size], rank: int, repeats: bool = False) -> list[Size]:
    """For each dim, whether it is among `axes`."""
    counts = [sizes.total(slots) for slots in axis_slots(g, axes, rank)]
    for dim, count in enumerate(counts):
        g.require(1 if repeats else count <= 1, f"axis {dim} is given more than once")
    return [sizes.non_negative(count - 1) for count in counts]


def per_axis(
    g: Graph, axes: Sequence[Size], rank: int, name: str, given: Sequence[Size], default: Size
) -> list[Size]:
    """Spread one of `given` for each of `axes` over all dims."""
    if len(given) != len(axes):
        raise g.error(f"there are {len(given)} {name} for {len(axes)} axes")
    spread = [default] * rank
    for dim, slots in enumerate(axis_slots(g, axes, rank)):
        for named, size in zip(slots, given):
            spread[dim] = sizes.choose(named, size, spread[dim])
    return spread


def without_axes(g: Graph, x: Value, dropped: Sequence[Size], rank: int) -> Value:
    """Remove the dims that are flagged, which are 1 and leave `rank` others."""
    shape: list[Size] = [1] * rank
    place: Size = 0
    for size, is_dropped in zip(x.shape, dropped):
        for dim in range(rank):
            here = sizes.is_zero(is_dropped) & sizes.equal(place, dim)
            shape[dim] = sizes.choose(here, size, shape[dim])
        place += 1 - is_dropped
    return tensors.reshape(g, x, shape)


def is_valid_index(index: Expr, extent: Size) -> Expr:
    wide = index.cast(I64)
    return (wide >= scalar(-extent)) & (wide < scalar(extent))


def from_start(index: Expr, extent: Size) -> Size:
    """`wrapped`, for an index that is read from a tensor."""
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
