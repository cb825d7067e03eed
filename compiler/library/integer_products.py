"""Matrix products and convolutions of quantised tensors.

Each is written as a product of levels minus their zero points. The `integer_arithmetic` pass turns
that into what a CPU's integer instructions take.
"""

from __future__ import annotations

from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.library.checks import broadcast_to, check_shape, only_element, per_channel
from pliant.compiler.library.convolution import convolve
from pliant.compiler.library.linalg import check_factors, matmul
from pliant.compiler.library.quantization import requantize
from pliant.compiler.library.windows import Window
from pliant.kernels.base.dtypes import F32, FLOATS, I16, I32, DType


def integer_matmul(
    g: Graph, a: Value, b: Value, a_zero: Value | None, b_zero: Value | None
) -> Value:
    """(a - a_zero) @ (b - b_zero) in int32. Zero points may differ by row of a and column of b."""
    product = _centred_product(g, *_as_matrices(g, a, b), a_zero, b_zero)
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
    left, right = _as_matrices(g, a, b)
    total = _centred_product(g, left, right, a_zero, b_zero)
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
    if x_zero is not None:
        only_element(g, x_zero, "x_zero_point")
        x_zero = tensors.reshape(g, x_zero, ())
    if w_zero is not None:
        filters = (
            1 if w_zero.size == 1 else check_shape(g, "w_zero_point", w_zero, w.shape[:1]).size
        )
        w_zero = tensors.reshape(g, w_zero, (filters, *[1] * (w.rank - 1)))
    return convolve(
        g, _centred(g, x, x_zero, I16), _centred(g, w, w_zero, I16), window, groups, I32
    )


def per_filter(g: Graph, name: str, parameter: Value, y: Value) -> Value:
    """A scale or a zero point of a convolution's weights, shaped to broadcast with its result."""
    if parameter.size == 1:
        return tensors.reshape(g, parameter, ())
    return per_channel(g, name, parameter, y)


def _centred(g: Graph, x: Value, zero: Value | None, dtype: DType) -> Value:
    if zero is None:
        return tensors.cast(g, x, dtype)
    return g.compute(
        x.shape,
        lambda *i: x[i].cast(dtype) - tensors.broadcast_element(zero, x.shape, i).cast(dtype),
    )


def _centred_product(
    g: Graph, a: Value, b: Value, a_zero: Value | None, b_zero: Value | None
) -> Value:
    """(a - a_zero) @ (b - b_zero) for operands of rank 2 or more. It is int32 if they are whole."""
    dtype, summed = (F32, F32) if {a.dtype, b.dtype} & FLOATS else (I16, I32)
    left = _centred(g, a, a_zero and _per_row(g, "a_zero_point", a_zero, a), dtype)
    right = _centred(g, b, b_zero and _per_column(g, "b_zero_point", b_zero, b), dtype)
    return matmul(g, left, right, summed)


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
    check_factors(g, a, b)
    return (
        tensors.reshape(g, a, (1, *a.shape)) if a.rank == 1 else a,
        tensors.reshape(g, b, (*b.shape, 1)) if b.rank == 1 else b,
    )


def _without_added_axes(g: Graph, product: Value, a: Value, b: Value) -> Value:
    *batch, rows, columns = product.shape
    return tensors.reshape(g, product, [*batch, *[rows] * (a.rank > 1), *[columns] * (b.rank > 1)])
