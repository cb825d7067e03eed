"""Matrix products, on floats and on quantised integers."""

from __future__ import annotations

import operator

import ml_dtypes
import numpy as np

from pliant.compiler.frontends.onnx.ops._checks import shape_of, shaped, stretched, within
from pliant.compiler.frontends.onnx.ops.registry import op
from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.kernels.base.dtypes import F32, F64, FLOATS, I32, INTEGERS, widened
from pliant.kernels.ir.expr import Expr, const, maximum, minimum, reduce, scalar, select
from pliant.kernels.ir.loops import Store
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size


@op("MatMul")
def matmul(g: Graph, a: Value, b: Value) -> Value:
    return tensors.matmul(g, a, b)


def swap_last_axes(g: Graph, x: Value) -> Value:
    if x.rank < 2:
        return x
    return tensors.transpose(g, x, [*range(x.rank - 2), x.rank - 1, x.rank - 2])


@op("Gemm")
def gemm(
    g: Graph,
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    opset: int,
) -> Value:
    shape_of(g, "B", b, 2)
    if opset < 29:
        shape_of(g, "A", a, 2)
    left = tensors.widen(g, swap_last_axes(g, a) if transA else a)
    product = tensors.matmul(g, left, swap_last_axes(g, b) if transB else b)
    has_fractions = a.dtype in INTEGERS and (alpha % 1 or beta % 1)
    wide = F64 if has_fractions else product.dtype
    addend = None if c is None or beta == 0 else stretched(g, "C", c, product.shape)

    def element(*i: Size) -> Expr:
        scaled = product[i].cast(wide) * alpha
        return (scaled if addend is None else scaled + addend[i].cast(wide) * beta).cast(a.dtype)

    return g.compute(product.shape, element)


@op("GroupedMatMul")
def grouped_matmul(
    g: Graph,
    x: Value,
    weights: Value,
    choices: Value,
    bias: Value | None = None,
    *,
    transB: int = 0,
) -> Value:
    right = tensors.widen(g, swap_last_axes(g, weights) if transB else weights)
    groups, depth, columns = shape_of(g, "weights", right, 3)
    rows, _ = shape_of(g, "group_indices", choices, 2)
    left = tensors.widen(g, shaped(g, "input", x, (rows, depth)))
    chosen = within(g, "group_indices", choices, groups)

    def element(m: Size, s: Size, n: Size) -> Expr:
        return reduce(Op.ADD, [depth], lambda k: left[m, k] * right[chosen[m, s].as_index(), k, n])

    y = products = g.compute((*chosen.shape, columns), element)
    if bias is not None:
        table = tensors.widen(g, shaped(g, "bias", bias, (groups, columns)))
        y = g.compute(
            y.shape, lambda m, s, n: products[m, s, n] + table[chosen[m, s].as_index(), n]
        )
    return tensors.cast(g, y, x.dtype)


def is_zero(g: Graph, x: Value) -> bool:
    data = g.data(x)
    return data is not None and not data.any()


def _per_row(g: Graph, name: str, parameter: Value, a: Value) -> Value:
    """A scale or a zero point of the left operand, shaped as that with one column."""
    if parameter.size == 1:
        return tensors.reshape(g, parameter, ())
    if parameter.rank == 1:
        parameter = tensors.reshape(g, parameter, (*parameter.shape, 1))
    return stretched(g, name, parameter, (*a.shape[:-1], 1))


def _per_column(g: Graph, name: str, parameter: Value, b: Value) -> Value:
    """A scale or a zero point of the right operand, shaped as that with one row."""
    if parameter.size == 1:
        return tensors.reshape(g, parameter, ())
    return stretched(g, name, parameter, (*b.shape[:-2], 1, b.shape[-1]))


def _as_matrices(g: Graph, a: Value, b: Value) -> tuple[Value, Value]:
    """A vector on the left as a row, and one on the right as a column."""
    return (
        tensors.reshape(g, a, (1, *a.shape)) if a.rank == 1 else a,
        tensors.reshape(g, b, (*b.shape, 1)) if b.rank == 1 else b,
    )


def _without_added_axes(g: Graph, product: Value, a: Value, b: Value) -> Value:
    *batch, rows, columns = product.shape
    return tensors.reshape(g, product, [*batch, *[rows] * (a.rank > 1), *[columns] * (b.rank > 1)])


def integer_sums(g: Graph, x: Value, axis: int) -> Value:
    """Sums over one axis, which stays with size 1, in 32 bits."""

    def element(*i: Size) -> Expr:
        return reduce(Op.ADD, [x.shape[axis]], lambda k: x[tensors.replaced(i, axis, k)].cast(I32))

    return g.compute(tensors.replaced(x.shape, axis, 1), element)


def _integer_product(
    g: Graph, a: Value, b: Value, a_zero: Value | None, b_zero: Value | None
) -> Value:
    """(a - a_zero)(b - b_zero), multiplied out so that the main product sees the raw 8 bits."""

    def less(total: Value, sums: Value, zero: Value) -> Value:
        return tensors.elementwise(g, lambda t, s, z: t - s * z.cast(I32), total, sums, zero)

    product = tensors.matmul(g, a, b, I32)
    if b_zero is not None and not is_zero(g, b_zero):
        b_zero = _per_column(g, "b_zero_point", b_zero, b)
        product = less(product, integer_sums(g, a, a.rank - 1), b_zero)
    if a_zero is not None and not is_zero(g, a_zero):
        columns = integer_sums(g, b, b.rank - 2)
        if b_zero is not None and not is_zero(g, b_zero):
            columns = less(columns, g.compute((), lambda: scalar(a.shape[-1], I32)), b_zero)
        product = less(product, columns, _per_row(g, "a_zero_point", a_zero, a))
    return product


@op("MatMulInteger")
def matmul_integer(
    g: Graph, a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value:
    product = _integer_product(g, *_as_matrices(g, a, b), a_zero, b_zero)
    return _without_added_axes(g, product, a, b)


def requantize(
    g: Graph, total: Value, a_scale: Value, b_scale: Value, y_scale: Value, y_zero: Value
) -> Value:
    """Take a sum of products to the scale and the type of the result."""
    scales = [tensors.widen(g, scale) for scale in (a_scale, b_scale, y_scale)]
    factor = tensors.elementwise(g, lambda a, b, y: a * b / y, *scales)
    is_float = y_zero.dtype in FLOATS
    limits = ml_dtypes.finfo(y_zero.dtype) if is_float else np.iinfo(y_zero.dtype)  # type: ignore[no-untyped-call]

    def element(sum_: Expr, multiplier: Expr, zero: Expr) -> Expr:
        scaled = sum_.cast(F32) * multiplier
        shifted = (scaled if is_float else scaled.apply(Op.RINT)) + zero.cast(F32)
        return minimum(maximum(shifted, float(limits.min)), float(limits.max))

    return tensors.cast(g, tensors.elementwise(g, element, total, factor, y_zero), y_zero.dtype)


@op("QLinearMatMul")
def qlinear_matmul(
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
    def centred(x: Value, zero: Value) -> Value:
        return tensors.elementwise(g, operator.sub, *(tensors.cast(g, t, F32) for t in (x, zero)))

    left, right = _as_matrices(g, a, b)
    if a.dtype in FLOATS or b.dtype in FLOATS:
        total = tensors.matmul(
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


@op("Det")
def determinant(g: Graph, x: Value) -> Value:
    """Gaussian elimination with partial pivoting."""
    if x.rank < 2:
        raise g.error(f"X is {x.type_text}, but must have rank 2 or more")
    n = g.same(x.shape[-2], x.shape[-1], "the matrices must be square, but are {0} by {1}")
    batch = x.shape[:-2]
    with g.routine([(F64, batch)], batch) as code:
        matrix = code.scratch(F64, (n, n))
        with code.loops((n, n)) as at:
            code.set(matrix[at], x[*code.indices, *at].cast(F64))
        result = code.variable(const(1, F64))
        with code.loop(n) as k:
            best = code.variable(k)
            with code.loop(n - k - 1) as below:
                with code.when(abs(matrix[k + 1 + below, k]) > abs(matrix[best.as_index(), k])):
                    code.set(best, k + 1 + below)
            with code.loop(n) as column:
                pair = matrix[k, column], matrix[best.as_index(), column]
                code.emit(Store(pair, pair[::-1]))
            pivot = matrix[k, k]
            code.set(result, select(best.eq(scalar(k)), result, -result) * pivot)
            with code.when(pivot.ne(0)), code.loop(n - k - 1) as below:
                ratio = code.variable(matrix[k + 1 + below, k] / pivot)
                with code.loop(n) as column:
                    element = matrix[k + 1 + below, column]
                    code.set(element, element - ratio * matrix[k, column])
        code.set(code.outputs[0][code.indices], result)
    return tensors.cast(g, tensors.cast(g, code.outputs[0], widened(x.dtype)), x.dtype)
