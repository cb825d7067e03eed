"""Axes that may be known only at run time, because they are inputs of the model.

Ranks are still static then. An axis is a size, and a set of axes is a flag for each dim: a size
that is 0 or 1. The axes that are given here may be negative, to count from the end.
"""

from __future__ import annotations

from collections.abc import Sequence

from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.kernels.ir import sizes
from pliant.kernels.ir.sizes import Size


def size_at(items: Sequence[Size], position: Size) -> Size:
    """`items[position]`, for a position that may be symbolic. It is 1 if there is no such item."""
    result: Size = 1
    for index, item in enumerate(items):
        result = sizes.choose(sizes.equal(position, index), item, result)
    return result


def wrap_negative(index: Size, extent: Size) -> Size:
    """An index that counts from the end where it is negative."""
    return sizes.choose(index >= 0, index, index + extent)


def checked_axis(g: Graph, axis: Size, rank: int) -> Size:
    """Require that `axis` exists. Returns it counted from the start."""
    exists = (axis >= -rank) & (axis < rank)
    g.require(exists, f"axis {{0}} does not exist in a tensor of rank {rank}", axis)
    return wrap_negative(axis, rank)


def _axis_matches(g: Graph, axes: Sequence[Size], rank: int) -> list[list[Size]]:
    """For each dim, one condition for each of `axes`: whether it names that dim."""
    dims = [checked_axis(g, axis, rank) for axis in axes]
    return [[sizes.equal(named, dim) for named in dims] for dim in range(rank)]


def axis_flags(g: Graph, axes: Sequence[Size], rank: int, repeats: bool = False) -> list[Size]:
    """For each dim, whether it is among `axes`. Naming one twice is an error unless `repeats`."""
    counts = [sizes.total(matches) for matches in _axis_matches(g, axes, rank)]
    for dim, count in enumerate(counts):
        g.require(1 if repeats else count <= 1, f"axis {dim} is given more than once")
    return [sizes.non_negative(count - 1) for count in counts]


def spread_over_dims(
    g: Graph, axes: Sequence[Size], rank: int, name: str, given: Sequence[Size], default: Size
) -> list[Size]:
    """A size for each dim: `given[i]` for the dim that `axes[i]` names, and otherwise `default`."""
    if len(given) != len(axes):
        raise g.error(f"there are {len(given)} {name} for {len(axes)} axes")
    spread = [default] * rank
    for dim, matches in enumerate(_axis_matches(g, axes, rank)):
        for named, size in zip(matches, given):
            spread[dim] = sizes.choose(named, size, spread[dim])
    return spread


def without_axes(g: Graph, x: Value, dropped: Sequence[Size], rank: int) -> Value:
    """Remove the dims that `dropped` flags. Each must have size 1, and `rank` dims must remain."""
    shape: list[Size] = [1] * rank
    place: Size = 0
    for size, is_dropped in zip(x.shape, dropped):
        for dim in range(rank):
            here = sizes.is_zero(is_dropped) & sizes.equal(place, dim)
            shape[dim] = sizes.choose(here, size, shape[dim])
        place += 1 - is_dropped
    return tensors.reshape(g, x, shape)
