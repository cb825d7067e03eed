"""Top-k, and sorting the slices of a tensor."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from pliant.compiler.ir import control, tensors
from pliant.compiler.ir.builder import Graph, RoutineBuilder
from pliant.compiler.ir.graph import Value
from pliant.compiler.library.heap import Heap, key_type, sort_key
from pliant.kernels.base.dtypes import I64
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, Tensor, const, minimum, neutral, reduce, scalar, select
from pliant.kernels.ir.loops import Store
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size

_TOO_MANY = "k is {0}, but the axis has {1} elements"
_FEW = 256  # Up to so many, or one element in so many, a heap is the faster.


def top_k(g: Graph, x: Value, axis: int, count: Size, largest: bool) -> list[Value]:
    """The `count` largest or smallest elements along `axis`, best first, and their indices.

    A heap holds the best `count` so far, with the worst of them at its root.
    """
    length = x.shape[axis]
    g.require(sizes.non_negative(length - count), _TOO_MANY, count, length)
    shape = tensors.replaced(x.shape, axis, count)
    if count == 0:
        return [tensors.full(g, shape, 0, dtype) for dtype in (x.dtype, I64)]
    with g.routine([(x.dtype, shape), (I64, shape)], tensors.replaced(shape, axis)) as code:

        def at(index: Size) -> tuple[Size, ...]:
            return (*code.indices[:axis], index, *code.indices[axis:])

        def key(index: Size) -> Expr:
            return sort_key(x[at(index)]) if largest else ~sort_key(x[at(index)])

        heap = Heap(code, key_type(x.dtype), count, best_first=False)
        with code.loop(count) as i:
            heap.append(key(i), i)
        heap.heapify()
        with code.when(sizes.non_negative(count - 1)), code.loop(length - count) as i:
            with code.when(key(count + i) > heap.keys[0]):
                heap.replace_root(key(count + i), count + i)
        values, indices = code.outputs
        with code.loop(count) as i:
            index = heap.pop()
            code.set(values[at(count - 1 - i)], x[at(index)])
            code.set(indices[at(count - 1 - i)], index)
    return [values, indices]


def top_k_unsorted(g: Graph, x: Value, axis: int, count: Size, largest: bool) -> list[Value]:
    """The same elements, in their own order if there are many. Then the time is linear.

    The key of the worst of them is found one bit at a time, by counting the keys that reach it.
    """

    def selected() -> list[Value]:
        length, shape = x.shape[axis], tensors.replaced(x.shape, axis, count)
        g.require(sizes.non_negative(length - count), _TOO_MANY, count, length)
        dtype = key_type(x.dtype)
        with g.routine([(x.dtype, shape), (I64, shape)], tensors.replaced(shape, axis, 1)) as code:
            at, keys = partial(tensors.replaced, code.indices, axis), code.scratch(dtype, [length])
            with code.loop(length) as i:
                code.set(keys[i], sort_key(x[at(i)]) if largest else ~sort_key(x[at(i)]))

            def count_of(test: Callable[[Expr], Expr]) -> Expr:
                return reduce(Op.ADD, [length], lambda i: test(keys[i]).cast(I64))

            worst, bits = code.variable(neutral(Op.MAX, dtype)), 8 * dtype.itemsize
            with code.loop(bits) as bit:
                tried = code.variable(worst ^ (const(1, dtype) << scalar(bits - 1 - bit, dtype)))
                code.set(worst, select(count_of(tried.__le__) >= scalar(count), tried, worst))
            ties, done = code.variable(scalar(count) - count_of(worst.__lt__)), code.variable(0)
            with code.loop(length) as i, code.when(done < scalar(count)):
                # To avoid a branch, write every element, and advance only past those that count.
                targets = tuple(output[at(done.as_index())] for output in code.outputs)
                code.emit(Store(targets, (x[at(i)], scalar(i))))
                is_tie = keys[i].eq(worst) & (ties > 0)
                taken = (keys[i] > worst) | is_tie
                code.emit(Store((done, ties), (done + taken.cast(I64), ties - is_tie.cast(I64))))
        return list(code.outputs)

    is_many = sizes.non_negative(count - sizes.maximum(x.shape[axis] // _FEW, _FEW))
    return control.branch(g, is_many, selected, lambda: top_k(g, x, axis, count, largest))


def sort_slices(code: RoutineBuilder, x: Value, axis: int) -> Tensor:
    """The indices along `axis` in the order of their slices, by a stable bottom-up merge sort."""
    size = x.shape[axis]
    order, merged = code.scratch(I64, [size]), code.scratch(I64, [size])
    with code.loop(size) as step:
        code.set(order[step], step)
    width, left, right, middle, end = (code.variable(n) for n in (1, 0, 0, 0, 0))
    with code.while_(width < scalar(size)):
        code.set(end, 0)
        with code.loop(size) as step:
            with code.when(end.eq(scalar(step))):
                code.set(left, end)
                code.set(middle, minimum(left + width, scalar(size)))
                code.set(right, middle)
                code.set(end, minimum(middle + width, scalar(size)))
            from_left = code.variable(left < middle)
            with code.when(from_left & (right < end)):
                heads = order[left.as_index()], order[right.as_index()]
                code.set(from_left, compare_slices(code, x, axis, *heads) <= 0)
            code.set(merged[step], order[select(from_left, left, right).as_index()])
            code.set(left, left + from_left.cast(I64))
            code.set(right, right + (~from_left).cast(I64))
        with code.loop(size) as step:
            code.set(order[step], merged[step])
        code.set(width, width * 2)
    return order


def compare_slices(code: RoutineBuilder, x: Value, axis: int, a: Expr, b: Expr) -> Expr:
    """-1, 0 or 1 for the lexicographic order of two slices of integers."""
    order = code.variable(0)
    with code.loops(tensors.replaced(x.shape, axis, 1)) as at:
        left, right = (x[tensors.replaced(at, axis, side.as_index())] for side in (a, b))
        sign = (right < left).cast(I64) - (left < right).cast(I64)
        code.set(order, select(order.eq(0), sign, order))
    return order
