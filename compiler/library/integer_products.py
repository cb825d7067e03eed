"""Matrix products and convolutions of quantised tensors.

The main product is of the raw 8-bit levels, which is what the CPU's integer instructions take. The
zero points are taken out afterwards, by way of row and column sums.
"""

from __future__ import annotations

import operator
from dataclasses import replace

from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.library.checks import broadcast_to, only_element, per_channel
from pliant.compiler.library.convolution import convolve
from pliant.compiler.library.linalg import matmul
from pliant.compiler.library.quantization import requantize
from pliant.compiler.library.windows import Window
from pliant.kernels.base.dtypes import F32, FLOATS, I32
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, guard, reduce, scalar
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size


def integer_matmul(
    g: Graph, a: Value, b: Value, a_zero: Value | None, b_zero: Value | None
) -> Value:
    """(a - a_zero) @ (b - b_zero) in int32. Zero points may differ by row of a and column of b."""
    product = _integer_product(g, *_as_matrices(g, a, b), a_zero, b_zero)
    return _without_added_axes(g, product, a, b)


def quantized_matmul(
    g: Graph,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    y_scale: Value,
    y_zero: Value,
) -> Value:
    """The product of two quantised tensors, quantised by `y_scale` and `y_zero`."""

    def centred(x: Value, zero: Value) -> Value:
        return tensors.elementwise(g, operator.sub, *(tensors.cast(g, t, F32) for t in (x, zero)))

    left, right = _as_matrices(g, a, b)
    if a.dtype in FLOATS or b.dtype in FLOATS:
        total = matmul(
            g,
            centred(left, _per_row(g, "a_zero_point", a_zero, left)),
            centred(right, _per_column(g, "b_zero_point", b_zero, right)),
        )
    else:
        total = _integer_product(g, left, right, a_zero, b_zero)
    result = requantize(
        g,
        total,
        _per_row(g, "a_scale", a_scale, left),
        _per_column(g, "b_scale", b_scale, right),
        _per_row(g, "y_scale", y_scale, total),
        _per_row(g, "y_zero_point", y_zero, total),
    )
    return _without_added_axes(g, result, a, b)


def integer_convolution(
    g: Graph,
    x: Value,
    w: Value,
    x_zero: Value | None,
    w_zero: Value | None,
    window: Window,
    groups: int,
) -> Value:
    """Convolve x - x_zero with w - w_zero in int32. `w_zero` may differ by filter."""
    input_zero = (
        None if x_zero is None or _is_zero(g, x_zero) else only_element(g, x_zero, "x_zero_point")
    )
    if input_zero is not None:
        x, window = _padded(g, x, window, input_zero)
    raw = y = convolve(g, x, w, window, groups, I32)
    filters, depth = w.shape[0], sizes.product(w.shape[1:])
    sums = _integer_sums(g, tensors.reshape(g, w, (filters, depth)), 1)
    sums = per_channel(g, "the weights", tensors.reshape(g, sums, (filters,)), y)
    if w_zero is not None and not _is_zero(g, w_zero):
        zero = tensors.cast(g, per_filter(g, "w_zero_point", w_zero, y), I32)
        ones = tensors.full(g, (groups, *w.shape[1:]), 1, w.dtype)
        window_sums = convolve(g, x, ones, window, groups, I32)
        width = sizes.floordiv(filters, groups)
        sums_by_filter = g.compute(
            y.shape, lambda n, m, *at: window_sums[n, sizes.floordiv(m, width), *at]
        )
        y = tensors.elementwise(g, lambda total, c, z: total - c * z, raw, sums_by_filter, zero)
        sums = tensors.elementwise(g, lambda s, z: s - z * scalar(depth, I32), sums, zero)
    if input_zero is None:
        return y
    return tensors.elementwise(g, lambda total, s: total - s * input_zero.cast(I32), y, sums)


def per_filter(g: Graph, name: str, parameter: Value, y: Value) -> Value:
    """A scale or a zero point of a convolution's weights, shaped to broadcast with its result."""
    if parameter.size == 1:
        return tensors.reshape(g, parameter, ())
    return per_channel(g, name, parameter, y)


def _padded(g: Graph, x: Value, window: Window, padding: Expr) -> tuple[Value, Window]:
    """`x` with its padding written out, and the window that then needs none."""
    axes = tuple(
        replace(a, length=a.before + a.length + a.after, before=0, after=0) for a in window.axes
    )

    def element(n: Size, c: Size, *at: Size) -> Expr:
        sources = [i - axis.before for i, axis in zip(at, window.axes)]
        return guard(window.covers(sources), x[n, c, *sources], padding)

    return g.compute((*x.shape[:2], *(axis.length for axis in axes)), element), Window(axes)


def _integer_product(
    g: Graph, a: Value, b: Value, a_zero: Value | None, b_zero: Value | None
) -> Value:
    """(a - a_zero) @ (b - b_zero) for operands of rank 2 or more, multiplied out."""

    def minus_product(total: Value, sums: Value, zero: Value) -> Value:
        return tensors.elementwise(g, lambda t, s, z: t - s * z.cast(I32), total, sums, zero)

    product = matmul(g, a, b, I32)
    if b_zero is not None and not _is_zero(g, b_zero):
        b_zero = _per_column(g, "b_zero_point", b_zero, b)
        product = minus_product(product, _integer_sums(g, a, a.rank - 1), b_zero)
    if a_zero is not None and not _is_zero(g, a_zero):
        columns = _integer_sums(g, b, b.rank - 2)
        if b_zero is not None and not _is_zero(g, b_zero):
            columns = minus_product(
                columns, g.compute((), lambda: scalar(a.shape[-1], I32)), b_zero
            )
        product = minus_product(product, columns, _per_row(g, "a_zero_point", a_zero, a))
    return product


def _integer_sums(g: Graph, x: Value, axis: int) -> Value:
    """Sums over one axis, which stays with size 1, in 32 bits."""

    def element(*i: Size) -> Expr:
        return reduce(Op.ADD, [x.shape[axis]], lambda k: x[tensors.replaced(i, axis, k)].cast(I32))

    return g.compute(tensors.replaced(x.shape, axis, 1), element)


def _is_zero(g: Graph, x: Value) -> bool:
    data = g.data(x)
    return data is not None and not data.any()


def _per_row(g: Graph, name: str, parameter: Value, a: Value) -> Value:
    """A scale or a zero point of the left operand, in the shape of that operand's first column."""
    if parameter.size == 1:
        return tensors.reshape(g, parameter, ())
    if parameter.rank == 1:
        parameter = tensors.reshape(g, parameter, (*parameter.shape, 1))
    return broadcast_to(g, name, parameter, (*a.shape[:-1], 1))


def _per_column(g: Graph, name: str, parameter: Value, b: Value) -> Value:
    """A scale or a zero point of the right operand, in the shape of that operand's first row."""
    if parameter.size == 1:
        return tensors.reshape(g, parameter, ())
    return broadcast_to(g, name, parameter, (*b.shape[:-2], 1, b.shape[-1]))


def _as_matrices(g: Graph, a: Value, b: Value) -> tuple[Value, Value]:
    """A vector on the left as a row, and one on the right as a column."""
    return (
        tensors.reshape(g, a, (1, *a.shape)) if a.rank == 1 else a,
        tensors.reshape(g, b, (*b.shape, 1)) if b.rank == 1 else b,
    )


def _without_added_axes(g: Graph, product: Value, a: Value, b: Value) -> Value:
    *batch, rows, columns = product.shape
    return tensors.reshape(g, product, [*batch, *[rows] * (a.rank > 1), *[columns] * (b.rank > 1)])
