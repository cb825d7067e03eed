"""The operations on whole tensors that ops are made from: views, broadcasting, products."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Compute, Value
from pliant.kernels.base.dtypes import NARROW, DType, widened
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, const, reduce
from pliant.kernels.ir.maths import exp_flush
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Shape, Size, Sym

_LONGEST_SERIAL_REDUCTION = 1 << 16


def normal_axis(g: Graph, axis: int, rank: int) -> int:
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
    """Where the element at `indices` in `shape` is in `to`, taking matching runs of dims apart."""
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
        # A size that only ever is 1 together with the result's needs no stride of 0.
        if isinstance(size, Sym) and size.op is Op.MIN and size.args[1] == wanted:
            if sizes.bounds(size.args[0])[0] > 1:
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
    """Apply `function` with broadcasting. It sees narrow types widened, and they round back."""
    shape = broadcast_shape(g, *(x.shape for x in operands))
    narrow_type = next((x.dtype for x in operands if x.dtype in NARROW), None)

    def element(*i: Size) -> Expr:
        result = function(
            *(broadcast_element(x, shape, i).cast(widened(x.dtype)) for x in operands)
        )
        rounds_back = narrow_type is not None and result.dtype == widened(narrow_type)
        return result.cast(narrow_type) if narrow_type is not None and rounds_back else result

    return g.compute(shape, element)


def reduce_over(g: Graph, kind: Op, x: Value, axes: Sequence[int], keep: bool = True) -> Value:
    """Combine a tensor that is not narrow over `axes`, which must be in [0, rank)."""
    dims = sorted(set(axes))
    if 1 < len(dims) == x.rank and sizes.estimate(x.size) > _LONGEST_SERIAL_REDUCTION:
        x = reduce_over(g, kind, x, dims[-1:])  # Rows first, which threads can share.
    kept = [dim for dim in range(x.rank) if keep or dim not in dims]

    def element(*outer: Size) -> Expr:
        def at(*inner: Size) -> Expr:
            index = dict(zip(kept, outer)) | dict(zip(dims, inner))
            return x[[index[dim] for dim in range(x.rank)]]

        return reduce(kind, [x.shape[dim] for dim in dims], at)

    return g.compute([1 if dim in dims else x.shape[dim] for dim in kept], element)


def softmax(g: Graph, x: Value, axes: Sequence[int]) -> Value:
    wide = widen(g, x)
    peak = reduce_over(g, Op.MAX, wide, axes)
    powers = elementwise(g, lambda a, b: exp_flush(a - b), wide, peak)
    # The sum is at least 1, so its reciprocal is safe, and multiplying is far cheaper.
    scale = elementwise(g, lambda total: 1 / total, reduce_over(g, Op.ADD, powers, axes))
    return cast(g, elementwise(g, lambda a, b: a * b, powers, scale), x.dtype)


def matmul(g: Graph, a: Value, b: Value, dtype: DType | None = None) -> Value:
    """numpy's matmul. With `dtype`, products and the result have that type."""
    if a.rank == 0 or b.rank == 0:
        raise g.error(f"cannot multiply {a.type_text} by {b.type_text}: neither may be a scalar")
    left, right = widen(g, a), widen(g, b)
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.rank > 1 else ()
    text = "the left operand has {0} columns, but the right one has {1} rows"
    depth = g.same(a.shape[-1], b.shape[-1 - len(columns)], text)
    batch = broadcast_shape(g, a.shape[:-2], b.shape[:-2])

    def element(*i: Size) -> Expr:
        outer = functools.partial(broadcast_indices, shape=batch, indices=i[: len(batch)])
        row, column = i[len(batch) :][: len(rows)], i[len(batch) + len(rows) :]
        a_at, b_at = outer(a.shape[:-2]), outer(b.shape[:-2])
        wide = dtype or left.dtype
        return reduce(
            Op.ADD,
            [depth],
            lambda k: left[*a_at, *row, k].cast(wide) * right[*b_at, k, *column].cast(wide),
        )

    return cast(g, g.compute((*batch, *rows, *columns), element), dtype or a.dtype)
