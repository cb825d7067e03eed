"""Ops that read a shape, or give the same elements another one."""

from __future__ import annotations

from collections.abc import Sequence

from pliant.compiler.frontends.onnx.ops.attributes import one_of
from pliant.compiler.frontends.onnx.ops.registry import op
from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.containers import Unranked
from pliant.compiler.ir.graph import Value
from pliant.compiler.library import shapes
from pliant.compiler.library.checks import check_rank
from pliant.kernels.ir import sizes
from pliant.kernels.ir.sizes import Sym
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
        return tensors.reshape(g, x, shapes.infer_shape(g, x.size, target))
    if 0 in target[x.rank :]:
        raise g.error(f"a 0 in the new shape copies a dimension that {x.type_text} lacks")
    copied = [sizes.choose(sizes.is_zero(size), own, size) for size, own in zip(target, x.shape)]
    copied += target[x.rank :]
    literal = [new if size == 0 else size for size, new in zip(target, copied)]
    plain = shapes.infer_shape(g, x.size, literal)
    signs_are_known = not any(isinstance(g.settled(size >= 0), Sym) for size in literal)
    follows_input = free_variables(tuple(literal)) <= free_variables(x.shape)
    if not (signs_are_known and (follows_input or g.settled(sizes.product(plain) - x.size) == 0)):
        return tensors.reshape(g, x, shapes.infer_shape(g, x.size, copied))

    # A computed dim that turns out to be 0 would copy the input's dim, which exporters never mean.
    # Taking it literally keeps conditionals out of the shape. The run fails where that is wrong.
    copies = sizes.total(
        sizes.is_zero(size) & (own > 0) for size, own in zip(literal, x.shape) if size != own
    )
    nonempty = sizes.product(size > 0 for size in copied if size != -1)
    copy_is_valid = nonempty if -1 in literal else sizes.is_zero(nonempty)
    text = "a computed dimension is 0, which may mean either 0 or a copy of the input's dimension"
    g.require(sizes.is_zero(copies) | sizes.is_zero(copy_is_valid), text)
    return tensors.reshape(g, x, plain)


@op("Flatten")
def flatten(g: Graph, x: Value, *, axis: int = 1) -> Value:
    if not -x.rank <= axis <= x.rank:
        raise g.error(f"cannot flatten {x.type_text} at axis {axis}")
    return tensors.reshape(g, x, [sizes.product(x.shape[:axis]), sizes.product(x.shape[axis:])])


@op("Squeeze")
def squeeze(g: Graph, x: Value, axes: Value | None = None) -> Value | Unranked:
    if axes is None or axes.size == 0:
        return shapes.squeeze_all(g, x)
    return shapes.squeeze(g, x, g.integers(axes))


@op("Unsqueeze")
def unsqueeze(g: Graph, x: Value, axes: Value) -> Value:
    return shapes.unsqueeze(g, x, g.integers(axes))


@op("Transpose")
def transpose(g: Graph, x: Value, *, perm: Sequence[int] | None = None) -> Value:
    return tensors.transpose(g, x, range(x.rank)[::-1] if perm is None else perm)


@op("Expand")
def expand(g: Graph, x: Value, shape: Value) -> Value:
    return tensors.expand(g, x, [g.dim(size) for size in g.integers(shape)])


@op("Tile")
def tile(g: Graph, x: Value, repeats: Value) -> Value:
    counts = [g.dim(n, "cannot repeat a tensor {0} times") for n in g.integers(repeats)]
    return shapes.tile(g, x, counts)


@op("DepthToSpace")
def depth_to_space(g: Graph, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    _check_blocks(g, x, blocksize, mode)
    return shapes.depth_to_space(g, x, blocksize, block_major=mode == "DCR")


@op("SpaceToDepth")
def space_to_depth(g: Graph, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    _check_blocks(g, x, blocksize, mode)
    return shapes.space_to_depth(g, x, blocksize, block_major=mode == "DCR")


def _check_blocks(g: Graph, x: Value, blocksize: int, mode: str) -> None:
    check_rank(g, "the input", x, 4)
    one_of(g, "mode", mode, "DCR", "CRD")
    g.require(blocksize > 0, "blocksize must be positive, but is {0}", blocksize)
