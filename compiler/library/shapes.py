"""Views that give a tensor's elements another shape or order."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from pliant.compiler.ir import containers, tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.containers import Unranked
from pliant.compiler.ir.graph import Value
from pliant.compiler.library.axes import axis_flags, size_at, without_axes
from pliant.compiler.library.checks import divide_exactly
from pliant.kernels.ir import sizes
from pliant.kernels.ir.sizes import Size, Sym


def infer_shape(g: Graph, count: Size, target: Sequence[Size]) -> list[Size]:
    """`target`, with the dim that makes `count` elements in place of a -1."""
    others = sizes.product(sizes.choose(size >= 0, size, 1) for size in target)
    left = sizes.floordiv(g.settled(count), g.settled(others))
    return [sizes.maximum(g.settled(sizes.choose(size >= 0, size, left)), 0) for size in target]


def squeeze_all(g: Graph, x: Value) -> Value | Unranked:
    """Remove every dim that is 1. If a dynamic one may be, the run decides the rank."""
    shape = [size for size in x.shape if size != 1]
    kept = [g.decided(sizes.is_zero(sizes.equal(size, 1))) for size in shape]
    shape = [size for size, is_kept in zip(shape, kept) if is_kept != 0]
    kept = [is_kept for is_kept in kept if is_kept != 0]
    certain = tuple(size for size, is_kept in zip(shape, kept) if is_kept == 1)
    if len(certain) == len(shape):
        return tensors.reshape(g, x, shape)
    dims: list[Size] = [1] * len(shape)
    for size, is_kept in zip(reversed(shape), reversed(kept)):
        dims = [sizes.choose(is_kept, new, old) for new, old in zip([size, *dims], dims)]
    between = (tuple(dims[:rank]) for rank in range(len(certain) + 1, len(shape)))
    patterns = (certain, *between, tuple(shape))
    return replace(containers.unranked(g, x, sizes.total(kept), dims, patterns), is_squeezed=True)


def squeeze(g: Graph, x: Value, axes: Sequence[Size]) -> Value:
    """`axes` may be negative or symbolic."""
    constant = not any(isinstance(axis, Sym) for axis in axes)
    dropped = axis_flags(g, axes, x.rank, repeats=constant)
    for dim, (size, is_dropped) in enumerate(zip(x.shape, dropped)):
        fits = sizes.is_zero(is_dropped) | sizes.equal(size, 1)
        g.require(fits, f"cannot squeeze axis {dim}, whose size is {{0}}", size)
    if not constant:
        return without_axes(g, x, dropped, x.rank - len(axes))
    # A dynamic dim that was checked to be 1 is first made the constant 1.
    unit = [1 if is_dropped else size for size, is_dropped in zip(x.shape, dropped)]
    return without_axes(g, g.compute(unit, lambda *i: x[i]), dropped, dropped.count(0))


def unsqueeze(g: Graph, x: Value, axes: Sequence[Size]) -> Value:
    """`axes` are those of the result, and may be negative or symbolic."""
    added = axis_flags(g, axes, x.rank + len(axes))
    shape = [
        sizes.choose(is_added, 1, size_at(x.shape, dim - sizes.total(added[:dim])))
        for dim, is_added in enumerate(added)
    ]
    return tensors.reshape(g, x, shape)


def move_axis(g: Graph, x: Value, source: int, destination: int) -> Value:
    """Both axes may count from the end."""
    order = list(range(x.rank))
    axis = order.pop(tensors.normal_axis(g, source, x.rank))
    order.insert(tensors.normal_axis(g, destination, x.rank), axis)
    return tensors.transpose(g, x, order)


def flip(g: Graph, x: Value, axis: int) -> Value:
    return tensors.narrow(g, x, axis, x.shape[axis] - 1, x.shape[axis], -1)


def tile(g: Graph, x: Value, counts: Sequence[Size]) -> Value:
    if len(counts) != x.rank:
        raise g.error(f"there are {len(counts)} repeats for {x.type_text}")
    spread = [size for pair in zip(counts, x.shape) for size in pair]
    copies = g.compute(spread, lambda *i: x[i[1::2]])
    return tensors.reshape(g, copies, [count * size for count, size in zip(counts, x.shape)])


def depth_to_space(g: Graph, x: Value, blocksize: int, block_major: bool) -> Value:
    """Channels are ordered (row, column, depth) if `block_major`, and else (depth, row, column)."""
    batch, channels, height, width = x.shape
    depth = divide_exactly(g, channels, blocksize**2, "channels", "places in a block")
    block = blocksize, blocksize
    split = (*block, depth) if block_major else (depth, *block)
    order = (0, 3, 4, 1, 5, 2) if block_major else (0, 1, 4, 2, 5, 3)
    moved = tensors.transpose(g, tensors.reshape(g, x, [batch, *split, height, width]), order)
    return tensors.reshape(g, moved, [batch, depth, height * blocksize, width * blocksize])


def space_to_depth(g: Graph, x: Value, blocksize: int, block_major: bool) -> Value:
    """The inverse of `depth_to_space`."""
    batch, channels, height, width = x.shape
    rows = divide_exactly(g, height, blocksize, "rows", "rows of a block")
    columns = divide_exactly(g, width, blocksize, "columns", "columns of a block")
    blocks = tensors.reshape(g, x, [batch, channels, rows, blocksize, columns, blocksize])
    order = (0, 3, 5, 1, 2, 4) if block_major else (0, 1, 3, 5, 2, 4)
    moved = tensors.transpose(g, blocks, order)
    return tensors.reshape(g, moved, [batch, channels * blocksize**2, rows, columns])
