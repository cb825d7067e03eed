"""Ops that read a shape, or give the same elements another one."""

from __future__ import annotations

from collections.abc import Sequence

from pliant.compiler.frontends.onnx.ops._checks import shape_of, share
from pliant.compiler.frontends.onnx.ops.operands import axis_flags, entry, one_of, without_axes
from pliant.compiler.frontends.onnx.ops.registry import op
from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.kernels.ir import sizes
from pliant.kernels.ir.sizes import Size, Sym
from pliant.kernels.ir.terms import free_variables


@op("Shape")
def shape_(g: Graph, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return g.from_sizes(x.shape[start:end])


@op("Size")
def size_(g: Graph, x: Value) -> Value:
    return g.from_sizes([x.size], ())


@op("Reshape")
def reshape(g: Graph, x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    """In the target, -1 is whatever is left, and 0 is the input's dim unless `allowzero`."""
    target = g.integers(shape)
    for size in target:
        g.require(size >= -1, "the new shape has a dimension of {0}", size)
    unknowns = sizes.total(sizes.equal(size, -1) for size in target)
    g.require(unknowns <= 1, "the new shape has -1 more than once")
    if allowzero:
        return tensors.reshape(g, x, _inferred(g, x.size, target))
    if 0 in target[x.rank :]:
        raise g.error(f"a 0 in the new shape copies a dimension that {x.type_text} lacks")
    copied = [sizes.choose(sizes.is_zero(size), own, size) for size, own in zip(target, x.shape)]
    copied += target[x.rank :]
    literal = [new if size == 0 else size for size, new in zip(target, copied)]
    plain = _inferred(g, x.size, literal)
    signs_are_known = not any(isinstance(g.settled(size >= 0), Sym) for size in literal)
    follows_input = free_variables(tuple(literal)) <= free_variables(x.shape)
    if not (signs_are_known and (follows_input or g.settled(sizes.product(plain) - x.size) == 0)):
        return tensors.reshape(g, x, _inferred(g, x.size, copied))

    # An exporter that computes a dim means its value. Taking it so keeps shapes free of choices.
    copies = sizes.total(
        sizes.is_zero(size) & (own > 0) for size, own in zip(literal, x.shape) if size != own
    )
    nonempty = sizes.product(size > 0 for size in copied if size != -1)
    copy_is_valid = nonempty if -1 in literal else sizes.is_zero(nonempty)
    text = "a computed dimension is 0, which may mean either 0 or a copy of the input's dimension"
    g.require(sizes.is_zero(copies) | sizes.is_zero(copy_is_valid), text)
    return tensors.reshape(g, x, plain)


def _inferred(g: Graph, count: Size, target: Sequence[Size]) -> list[Size]:
    """`target`, with the dim that makes `count` elements in place of a -1."""
    others = sizes.product(sizes.choose(size >= 0, size, 1) for size in target)
    left = sizes.floordiv(g.settled(count), g.settled(others))
    return [sizes.maximum(g.settled(sizes.choose(size >= 0, size, left)), 0) for size in target]


@op("Flatten")
def flatten(g: Graph, x: Value, *, axis: int = 1) -> Value:
    if not -x.rank <= axis <= x.rank:
        raise g.error(f"cannot flatten {x.type_text} at axis {axis}")
    return tensors.reshape(g, x, [sizes.product(x.shape[:axis]), sizes.product(x.shape[axis:])])


@op("Squeeze")
def squeeze(g: Graph, x: Value, axes: Value | None = None) -> Value:
    if axes is None or axes.size == 0:
        # The rank must be known now, so a dynamic dim is taken to stay.
        text = "axis {0} is 1 in this run, which would change the rank: give the node its `axes`"
        for dim, size in enumerate(x.shape):
            if isinstance(size, Sym):
                g.require(sizes.is_zero(sizes.equal(size, 1)), text, dim)
        return tensors.reshape(g, x, [size for size in x.shape if size != 1])
    named = g.integers(axes)
    constant = not any(isinstance(axis, Sym) for axis in named)
    dropped = axis_flags(g, named, x.rank, repeats=constant)
    for dim, (size, is_dropped) in enumerate(zip(x.shape, dropped)):
        fits = sizes.is_zero(is_dropped) | sizes.equal(size, 1)
        g.require(fits, f"cannot squeeze axis {dim}, whose size is {{0}}", size)
    if not constant:
        return without_axes(g, x, dropped, x.rank - len(named))
    # A dynamic dim that was checked to be 1 is first made the constant 1.
    unit = [1 if is_dropped else size for size, is_dropped in zip(x.shape, dropped)]
    return without_axes(g, g.compute(unit, lambda *i: x[i]), dropped, dropped.count(0))


@op("Unsqueeze")
def unsqueeze(g: Graph, x: Value, axes: Value) -> Value:
    named = g.integers(axes)
    added = axis_flags(g, named, x.rank + len(named))
    shape = [
        sizes.choose(is_added, 1, entry(x.shape, dim - sizes.total(added[:dim])))
        for dim, is_added in enumerate(added)
    ]
    return tensors.reshape(g, x, shape)


@op("Transpose")
def transpose(g: Graph, x: Value, *, perm: Sequence[int] | None = None) -> Value:
    return tensors.transpose(g, x, range(x.rank)[::-1] if perm is None else perm)


@op("Expand")
def expand(g: Graph, x: Value, shape: Value) -> Value:
    return tensors.expand(g, x, [g.dim(size) for size in g.integers(shape)])


@op("Tile")
def tile(g: Graph, x: Value, repeats: Value) -> Value:
    counts = [g.dim(n, "cannot repeat a tensor {0} times") for n in g.integers(repeats)]
    if len(counts) != x.rank:
        raise g.error(f"there are {len(counts)} repeats for {x.type_text}")
    spread = [size for pair in zip(counts, x.shape) for size in pair]
    copies = g.compute(spread, lambda *i: x[i[1::2]])
    return tensors.reshape(g, copies, [count * size for count, size in zip(counts, x.shape)])


@op("DepthToSpace")
def depth_to_space(g: Graph, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    batch, channels, height, width = _image_shape(g, x, blocksize, mode)
    depth = share(g, channels, blocksize**2, "channels", "places in a block")
    block = blocksize, blocksize
    split = (*block, depth) if mode == "DCR" else (depth, *block)
    order = (0, 3, 4, 1, 5, 2) if mode == "DCR" else (0, 1, 4, 2, 5, 3)
    moved = tensors.transpose(g, tensors.reshape(g, x, [batch, *split, height, width]), order)
    return tensors.reshape(g, moved, [batch, depth, height * blocksize, width * blocksize])


@op("SpaceToDepth")
def space_to_depth(g: Graph, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    batch, channels, height, width = _image_shape(g, x, blocksize, mode)
    rows = share(g, height, blocksize, "rows", "rows of a block")
    columns = share(g, width, blocksize, "columns", "columns of a block")
    blocks = tensors.reshape(g, x, [batch, channels, rows, blocksize, columns, blocksize])
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    moved = tensors.transpose(g, blocks, order)
    return tensors.reshape(g, moved, [batch, channels * blocksize**2, rows, columns])


def _image_shape(g: Graph, x: Value, blocksize: int, mode: str) -> sizes.Shape:
    shape_of(g, "the input", x, 4)
    one_of(g, "mode", mode, "DCR", "CRD")
    g.require(blocksize > 0, "blocksize must be positive, but is {0}", blocksize)
    return x.shape
