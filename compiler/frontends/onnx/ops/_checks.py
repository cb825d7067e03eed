"""Checks on an op's operands, whose messages use the names that ONNX gives them."""

from __future__ import annotations

from collections.abc import Sequence

from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.kernels.base.dtypes import I64
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, fail, guard, scalar
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Shape, Size


def shape_of(g: Graph, name: str, x: Value, *ranks: int) -> Shape:
    if x.rank not in ranks:
        raise g.error(f"{name} is {x.type_text}, but must have rank {' or '.join(map(str, ranks))}")
    return x.shape


def shaped(g: Graph, name: str, x: Value, shape: Sequence[Size]) -> Value:
    """Require that `x` has `shape`, and give it in just those terms."""
    for axis, (size, wanted) in enumerate(zip(shape_of(g, name, x, len(shape)), shape)):
        text = f"{name} has {{0}} on axis {axis}, where {{1}} is expected"
        g.require(sizes.equal(size, wanted), text, size, wanted)
    return g.compute(shape, lambda *i: x[i])


def stretched(g: Graph, name: str, x: Value, shape: Sequence[Size]) -> Value:
    """Broadcast `x` to `shape`, which does not grow to meet it."""
    if x.rank > len(shape):
        raise g.error(f"{name} is {x.type_text}, which cannot be broadcast to rank {len(shape)}")
    for axis, (size, wanted) in enumerate(zip(x.shape, shape[len(shape) - x.rank :])):
        text = f"{name} has {{0}} on axis {axis}, which cannot be broadcast to {{1}}"
        g.require(sizes.equal(size, wanted) | sizes.equal(size, 1), text, size, wanted)
    return g.compute(shape, lambda *i: tensors.broadcast_element(x, shape, i))


def per_channel(g: Graph, name: str, x: Value, like: Value) -> Value:
    """A vector with an element for each index on axis 1 of `like`, widened and set to broadcast."""
    vector = tensors.widen(g, shaped(g, name, x, like.shape[1:2]))
    return g.compute((like.shape[1], *[1] * (like.rank - 2)), lambda c, *_: vector[c])


def share(g: Graph, total: Size, parts: Size, what: str, among: str) -> Size:
    """`total // parts`, which must leave no remainder."""
    text = f"{{0}} {what} cannot be divided among {{1}} {among}"
    g.require(sizes.non_negative(parts - 1), text, total, parts)
    each = sizes.floordiv(total, parts)
    g.require(sizes.equal(each * parts, total), text, total, parts)
    return each


def within(g: Graph, name: str, x: Value, end: Size) -> Value:
    """`x` as int64, safe to index with: the run fails if an element is outside [0, end)."""
    text = f"{name} holds {{0}}, but must lie between 0 and {{1}}"
    g.require(sizes.is_zero(x.size) | sizes.non_negative(end - 1), f"{name} has nothing to index")

    def element(*i: Size) -> Expr:
        index = x[i].cast(I64)
        error = fail(I64, g.message(text), index.as_index(), end - 1)
        return guard((index >= 0) & (index < scalar(end)), index, error)

    safe = g.compute(x.shape, element)
    if end == 1:  # A load ignores its index on an axis of 1, so nothing else would run the check.
        largest = g.integer(tensors.reduce_over(g, Op.MAX, safe, range(x.rank)))
        g.require(largest < end, text, largest, end - 1)
    return safe
