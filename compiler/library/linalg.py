"""Matrix products, distances between rows, the determinant and the inverse."""

from __future__ import annotations

import functools
from contextlib import AbstractContextManager

from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph, RoutineBuilder
from pliant.compiler.ir.graph import Value
from pliant.compiler.library.checks import check_shape
from pliant.kernels.base.dtypes import F64, I64, INTEGERS, DType, widened
from pliant.kernels.ir.estimates import estimate
from pliant.kernels.ir.expr import Expr, const, reduce, scalar, select
from pliant.kernels.ir.loops import Buffer, Store
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size

_LANES = 8  # Rows are subtracted in whole vectors, which may start in columns that are done with.


def check_factors(g: Graph, a: Value, b: Value) -> None:
    if a.rank == 0 or b.rank == 0:
        raise g.error(f"cannot multiply {a.type_text} by {b.type_text}: neither may be a scalar")


def matmul(g: Graph, a: Value, b: Value, dtype: DType | None = None) -> Value:
    """numpy's matmul. With `dtype`, products and the result have that type."""
    check_factors(g, a, b)
    left, right = tensors.widen(g, a), tensors.widen(g, b)
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.rank > 1 else ()
    text = "the left operand has {0} columns, but the right one has {1} rows"
    depth = g.same(a.shape[-1], b.shape[-1 - len(columns)], text)
    batch = tensors.broadcast_shape(g, a.shape[:-2], b.shape[:-2])

    def element(*i: Size) -> Expr:
        outer = functools.partial(tensors.broadcast_indices, shape=batch, indices=i[: len(batch)])
        row, column = i[len(batch) :][: len(rows)], i[len(batch) + len(rows) :]
        a_at, b_at = outer(a.shape[:-2]), outer(b.shape[:-2])
        wide = dtype or left.dtype
        return reduce(
            Op.ADD,
            [depth],
            lambda k: left[*a_at, *row, k].cast(wide) * right[*b_at, k, *column].cast(wide),
        )

    return tensors.cast(g, g.compute((*batch, *rows, *columns), element), dtype or a.dtype)


def swap_last_axes(g: Graph, x: Value) -> Value:
    if x.rank < 2:
        return x
    return tensors.transpose(g, x, [*range(x.rank - 2), x.rank - 1, x.rank - 2])


def scale_and_add(
    g: Graph, product: Value, alpha: float, addend: Value | None, beta: float, dtype: DType
) -> Value:
    """GEMM's epilogue, `alpha * product + beta * addend`, as `dtype`. The shapes must be equal."""
    has_fractions = dtype in INTEGERS and (alpha % 1 or beta % 1)
    wide = F64 if has_fractions else product.dtype

    def element(*i: Size) -> Expr:
        scaled = product[i].cast(wide) * alpha
        return (scaled if addend is None else scaled + addend[i].cast(wide) * beta).cast(dtype)

    return g.compute(product.shape, element)


def grouped_matmul(g: Graph, left: Value, right: Value, chosen: Value, bias: Value | None) -> Value:
    """Multiply row m of `left` by each matrix `right[chosen[m, s]]`, as a mixture of experts does.

    The indices in `chosen` must be in range. `bias` has a row for each matrix.
    """
    groups, depth, columns = right.shape

    def element(m: Size, s: Size, n: Size) -> Expr:
        return reduce(Op.ADD, [depth], lambda k: left[m, k] * right[chosen[m, s].as_index(), k, n])

    y = products = g.compute((*chosen.shape, columns), element)
    if bias is not None:
        table = tensors.widen(g, check_shape(g, "bias", bias, (groups, columns)))
        y = g.compute(
            y.shape, lambda m, s, n: products[m, s, n] + table[chosen[m, s].as_index(), n]
        )
    return y


def squared_distances(g: Graph, a: Value, b: Value) -> Value:
    """From each row of `a` to each row of `b`. Neither may have a narrow type.

    A matrix product would be faster, but would cancel for the rows that are nearest to each other.
    """
    depth = g.same(a.shape[1], b.shape[1], "the rows have {0} and {1} elements")

    columns = swap_last_axes(g, b)

    def element(m: Size, n: Size) -> Expr:
        def square(k: Size) -> Expr:
            return (a[m, k] - columns[k, n]) * (a[m, k] - columns[k, n])

        return reduce(Op.ADD, [depth], square)

    return g.compute((a.shape[0], b.shape[0]), element)


def determinant(g: Graph, x: Value) -> Value:
    """Of the matrices on the last two axes, by Gaussian elimination."""
    n, batch = _order(g, x), x.shape[:-2]
    with g.routine([(F64, batch)], batch) as code:
        matrix, result = _in_float64(code, x), code.variable(const(1, F64))
        with code.loop(n) as k:
            best, pivot = _swap_in_pivot(code, matrix, k), matrix[k, k]
            code.set(result, select(best.eq(scalar(k)), result, -result) * pivot)
            with code.when(pivot.ne(0)), code.loop(n - k - 1) as below:
                row = k + 1 + below
                _subtract_row(code, matrix, row, k, matrix[row, k] / pivot, k // _LANES * _LANES)
        code.set(code.outputs[0][code.indices], result)
    return tensors.cast(g, tensors.cast(g, code.outputs[0], widened(x.dtype)), x.dtype)


def inverse(g: Graph, x: Value) -> Value:
    """Of the matrices on the last two axes. A singular one gives infinities or NaNs.

    This is Gauss-Jordan elimination in place: each column that is cleared takes one of the inverse.
    """
    n, batch, wide = _order(g, x), x.shape[:-2], widened(x.dtype)
    with g.routine([(wide, (*batch, n, n))], batch) as code:
        matrix, origins = _in_float64(code, x), code.scratch(I64, [n])
        with code.loop(n) as k:
            code.set(origins[k], k)
        with code.loop(n) as k:
            pair = origins[k], origins[_swap_in_pivot(code, matrix, k).as_index()]
            code.emit(Store(pair, pair[::-1]))
            pivot = code.variable(matrix[k, k])
            code.set(matrix[k, k], const(1, F64))
            with _along_row(code, matrix, 0) as column:
                code.set(matrix[k, column], matrix[k, column] / pivot)
            with code.loop(n) as row, code.when(scalar(row).ne(scalar(k))):
                factor = code.variable(matrix[row, k])
                _subtract_row(code, matrix, row, k, factor, 0)
                code.set(matrix[row, k], 0 - factor * matrix[k, k])
        with code.loops((n, n)) as (i, j):
            place = code.outputs[0][*code.indices, i, origins[j].as_index()]
            code.set(place, matrix[i, j].cast(wide))
    return tensors.cast(g, code.outputs[0], x.dtype)


def _order(g: Graph, x: Value) -> Size:
    """How many rows each of the square matrices in `x` has."""
    if x.rank < 2:
        raise g.error(f"X is {x.type_text}, but must have rank 2 or more")
    return g.same(x.shape[-2], x.shape[-1], "the matrices must be square, but are {0} by {1}")


def _in_float64(code: RoutineBuilder, x: Value) -> Buffer:
    matrix = code.scratch(F64, x.shape[-2:])
    with code.loops(matrix.shape) as at:
        code.set(matrix[at], x[*code.indices, *at].cast(F64))
    return matrix


def _swap_in_pivot(code: RoutineBuilder, matrix: Buffer, k: Size) -> Expr:
    """Swap row `k` with the one below that is largest in column `k`. Gives that one's number."""
    n, best, largest = matrix.shape[0], code.variable(k), code.variable(abs(matrix[k, k]))
    with code.loop(n - k - 1) as below, code.when(abs(matrix[k + 1 + below, k]) > largest):
        code.set(best, k + 1 + below)
        code.set(largest, abs(matrix[k + 1 + below, k]))
    with code.when(best.ne(scalar(k))), code.loop(n) as column:
        pair = matrix[k, column], matrix[best.as_index(), column]
        code.emit(Store(pair, pair[::-1]))
    return best


def _along_row(code: RoutineBuilder, matrix: Buffer, first: Size) -> AbstractContextManager[Size]:
    kind = "vectorize" if estimate(matrix.shape[1]) >= _LANES else "serial"
    return code.loop(matrix.shape[1] - first, kind, _LANES)


def _subtract_row(
    code: RoutineBuilder, matrix: Buffer, row: Size, other: Size, factor: Expr, first: Size
) -> None:
    """Take `factor` times another row from `row`, from the column `first` on."""
    ratio = code.variable(factor)
    with _along_row(code, matrix, first) as column:
        element = matrix[row, first + column]
        code.set(element, element - ratio * matrix[other, first + column])
