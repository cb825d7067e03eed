"""Checks on an op's operands. What cannot be decided while compiling is checked in each run."""

from __future__ import annotations

from collections.abc import Sequence

from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.library.reductions import reduce_over
from pliant.kernels.base.dtypes import I64
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, fail, guard, scalar
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Shape, Size


def check_rank(g: Graph, name: str, x: Value, *ranks: int) -> Shape:
    """Require that `x` has one of `ranks`. Returns its shape."""
    if x.rank not in ranks:
        raise g.error(f"{name} is {x.type_text}, but must have rank {' or '.join(map(str, ranks))}")
    return x.shape


def check_shape(g: Graph, name: str, x: Value, shape: Sequence[Size]) -> Value:
    """Require that `x` has `shape`. Returns a view of `x` whose dims are spelled as in `shape`."""
    for axis, (size, wanted) in enumerate(zip(check_rank(g, name, x, len(shape)), shape)):
        text = f"{name} has {{0}} on axis {axis}, where {{1}} is expected"
        g.require(sizes.equal(size, wanted), text, size, wanted)
    return g.compute(shape, lambda *i: x[i])


def broadcast_to(g: Graph, name: str, x: Value, shape: Sequence[Size]) -> Value:
    """Broadcast `x` to `shape`. Only `x` is broadcast: the result has exactly `shape`."""
    if x.rank > len(shape):
        raise g.error(f"{name} is {x.type_text}, which cannot be broadcast to rank {len(shape)}")
    for axis, (size, wanted) in enumerate(zip(x.shape, shape[len(shape) - x.rank :])):
        text = f"{name} has {{0}} on axis {axis}, which cannot be broadcast to {{1}}"
        g.require(sizes.equal(size, wanted) | sizes.equal(size, 1), text, size, wanted)
    return g.compute(shape, lambda *i: tensors.broadcast_element(x, shape, i))


def per_channel(g: Graph, name: str, x: Value, like: Value) -> Value:
    """Widen a vector with an element for each channel of `like`, and shape it to broadcast."""
    vector = tensors.widen(g, check_shape(g, name, x, like.shape[1:2]))
    return g.compute((like.shape[1], *[1] * (like.rank - 2)), lambda c, *_: vector[c])


def divide_exactly(g: Graph, total: Size, parts: Size, what: str, among: str) -> Size:
    """`total // parts`, which must leave no remainder."""
    text = f"{{0}} {what} cannot be divided among {{1}} {among}"
    g.require(sizes.non_negative(parts - 1), text, total, parts)
    each = sizes.floordiv(total, parts)
    g.require(sizes.equal(each * parts, total), text, total, parts)
    return each


def check_indices(g: Graph, name: str, x: Value, end: Size) -> Value:
    """Returns `x` as int64, safe to index with: the run fails if an element is not in [0, end)."""
    text = f"{name} holds {{0}}, but must lie between 0 and {{1}}"
    g.require(sizes.is_zero(x.size) | sizes.non_negative(end - 1), f"{name} has nothing to index")

    def element(*i: Size) -> Expr:
        index = x[i].cast(I64)
        error = fail(I64, g.message(text), index.as_index(), end - 1)
        return guard((index >= 0) & (index < scalar(end)), index, error)

    safe = g.compute(x.shape, element)
    if end == 1:  # A load ignores its index on an axis of 1, so the guard above would be dead code.
        largest = g.integer(reduce_over(g, Op.MAX, safe, range(x.rank)))
        g.require(largest < end, text, largest, end - 1)
    return safe


def only_element(g: Graph, x: Value, name: str) -> Expr:
    """Require that `x` has exactly one element. Returns that element."""
    g.require(sizes.equal(x.size, 1), f"{name} must have one element, but has {{0}}", x.size)
    return x[(0,) * x.rank]
