"""Views of whole tensors, and broadcasting: what control flow and the library are built from."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Compute, Value
from pliant.kernels.base.dtypes import NARROW, DType, widened
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, const
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Shape, Size, Sym


def normal_axis(g: Graph, axis: int, rank: int) -> int:
    """Check an axis that may count from the end. Returns it in [0, rank)."""
    if not -rank <= axis < rank:
        raise g.error(f"axis {axis} does not exist in a tensor of rank {rank}")
    return axis % rank


def replaced(items: Sequence[Size], dim: int, *new: Size) -> Shape:
    """`items`, with `new` (which may be nothing) in place of the one at `dim`."""
    return (*items[:dim], *new, *items[dim + 1 :])


def reshape(g: Graph, x: Value, shape: Sequence[Size]) -> Value:
    text = "cannot reshape {0} elements into a shape that has {1}"
    g.require(sizes.equal(x.size, sizes.product(shape)), text, x.size, sizes.product(shape))
    if (source := before_reshape(g, x)).shape == tuple(shape):
        return source
    return g.compute(shape, lambda *i: x[reshaped_indices(i, shape, x.shape)], is_reshape=True)


def before_reshape(g: Graph, x: Value) -> Value:
    """The tensor that `x` is a reshape of, or else `x`."""
    node = g.producers.get(x)
    if isinstance(node, Compute) and node.is_reshape and node.body.op is Op.LOAD:
        source: Value = node.body.tensor
        return source
    return x


def reshaped_indices(indices: Sequence[Size], shape: Sequence[Size], to: Sequence[Size]) -> Shape:
    """Where the element at `indices` in `shape` lies after a reshape to `to`.

    Runs of dims that have equal products in both shapes are mapped separately, to save divisions.
    """
    if not shape or not to:
        return (0,) * len(to)
    runs = {sizes.product(to[:count]): count for count in range(len(to), 0, -1)}
    for count in range(1, len(shape) + 1):
        match = runs.get(sizes.product(shape[:count]))
        if match is not None and (count, match) != (len(shape), len(to)):
            head = sizes.unravel(sizes.ravel(indices[:count], shape[:count]), to[:match])
            return head + reshaped_indices(indices[count:], shape[count:], to[match:])
    if shape[-1] == to[-1]:
        return (*reshaped_indices(indices[:-1], shape[:-1], to[:-1]), indices[-1])
    return sizes.unravel(sizes.ravel(indices, shape), to)


def transpose(g: Graph, x: Value, order: Sequence[int]) -> Value:
    if sorted(order) != list(range(x.rank)):
        raise g.error(f"{list(order)} is not an order of the axes of {x.type_text}")
    shape = [x.shape[dim] for dim in order]
    return g.compute(shape, lambda *i: x[[i[order.index(dim)] for dim in range(x.rank)]])


def narrow(g: Graph, x: Value, axis: int, start: Size, length: Size, step: Size = 1) -> Value:
    """A slice on one axis, which the caller knows to be in range."""
    shape = replaced(x.shape, axis, length)
    return g.compute(shape, lambda *i: x[replaced(i, axis, start + i[axis] * step)])


def pick(g: Graph, x: Value, axis: int, index: Size) -> Value:
    """The slice at one index, which the caller knows to be in range, without that axis."""
    return g.compute(replaced(x.shape, axis), lambda *i: x[(*i[:axis], index, *i[axis:])])


def full(g: Graph, shape: Sequence[Size], number: int | float, dtype: DType) -> Value:
    return g.compute(shape, lambda *_: const(number, dtype))


def cast(g: Graph, x: Value, dtype: DType) -> Value:
    return g.cast(x, dtype)


def widen(g: Graph, x: Value) -> Value:
    """`x` in a type that allows arithmetic, which narrow types such as float16 do not."""
    return cast(g, x, widened(x.dtype))


def broadcast_shape(g: Graph, *shapes: Sequence[Size]) -> Shape:
    rank = max(map(len, shapes))
    result: list[Size] = []
    for dim, column in enumerate(zip(*((1,) * (rank - len(s)) + tuple(s) for s in shapes))):
        merged = column[0]
        for size in column[1:]:
            if size not in (1, merged) and merged != 1:
                fits = sizes.equal(merged, size) | sizes.equal(merged, 1) | sizes.equal(size, 1)
                g.require(fits, f"cannot broadcast {{0}} with {{1}} on axis {dim}", merged, size)
            merged = sizes.broadcast(merged, size)
        result.append(merged)
    return tuple(result)


def broadcast_indices(own: Sequence[Size], shape: Sequence[Size], indices: Sequence[Size]) -> Shape:
    """Which element of a tensor of shape `own` lands at `indices` when broadcast to `shape`."""

    def index(size: Size, wanted: Size, i: Size) -> Size:
        if size == wanted or size == 1:
            return i if size == wanted else 0
        # With limit > 1, min(limit, wanted) is 1 only if `wanted` is, so it is never broadcast.
        if isinstance(size, Sym) and size.op is Op.MIN:
            limit, other = size.left, size.right
            if other == wanted and sizes.bounds(limit)[0] > 1:
                return i
        return i * sizes.is_zero(sizes.equal(size, 1))

    skipped = len(shape) - len(own)
    return tuple(map(index, own, shape[skipped:], indices[skipped:]))


def broadcast_element(x: Value, shape: Sequence[Size], indices: Sequence[Size]) -> Expr:
    return x[broadcast_indices(x.shape, shape, indices)]


def expand(g: Graph, x: Value, shape: Sequence[Size]) -> Value:
    """Broadcast `x` and `shape` against each other."""
    result = broadcast_shape(g, x.shape, shape)
    return g.compute(result, lambda *i: broadcast_element(x, result, i))


def elementwise(g: Graph, function: Callable[..., Expr], *operands: Value) -> Value:
    """Apply `function` with broadcasting. Narrow types are widened for it, and rounded back."""
    shape = broadcast_shape(g, *(x.shape for x in operands))
    narrow_type = next((x.dtype for x in operands if x.dtype in NARROW), None)

    def element(*i: Size) -> Expr:
        result = function(
            *(broadcast_element(x, shape, i).cast(widened(x.dtype)) for x in operands)
        )
        rounds_back = narrow_type is not None and result.dtype == widened(narrow_type)
        return result.cast(narrow_type) if narrow_type is not None and rounds_back else result

    return g.compute(shape, element)
