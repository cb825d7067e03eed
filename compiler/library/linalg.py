"""Matrix products, distances between rows, the determinant and the inverse."""

from __future__ import annotations

import functools

from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph, RoutineBuilder
from pliant.compiler.ir.graph import Value
from pliant.compiler.library.checks import check_shape
from pliant.kernels.base.dtypes import F64, INTEGERS, DType, widened
from pliant.kernels.ir import sizes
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

    def element(m: Size, n: Size) -> Expr:
        return reduce(Op.ADD, [depth], lambda k: (a[m, k] - b[n, k]) * (a[m, k] - b[n, k]))

    return g.compute((a.shape[0], b.shape[0]), element)


def determinant(g: Graph, x: Value) -> Value:
    """Of the matrices on the last two axes."""
    n, batch = _order(g, x), x.shape[:-2]
    with g.routine([(F64, batch)], batch) as code:
        matrix = code.scratch(F64, (n, n))
        with code.loops((n, n)) as at:
            code.set(matrix[at], x[*code.indices, *at].cast(F64))
        code.set(code.outputs[0][code.indices], _eliminate(code, matrix))
    return tensors.cast(g, tensors.cast(g, code.outputs[0], widened(x.dtype)), x.dtype)


def inverse(g: Graph, x: Value) -> Value:
    """Of the matrices on the last two axes. A singular one gives infinities or NaNs."""
    n, batch, wide = _order(g, x), x.shape[:-2], widened(x.dtype)
    with g.routine([(wide, (*batch, n, n))], batch) as code:
        matrix = code.scratch(F64, (n, 2 * n))  # The identity on the right becomes the inverse.
        with code.loops((n, n)) as (i, j):
            code.set(matrix[i, j], x[*code.indices, i, j].cast(F64))
            code.set(matrix[i, n + j], scalar(sizes.equal(i, j), F64))
        _eliminate(code, matrix)
        with code.loop(n) as solved:
            row = n - 1 - solved
            with code.loop(solved) as below:
                known = row + 1 + below
                _subtract_row(code, matrix, row, known, matrix[row, known], n)
            pivot = code.variable(matrix[row, row])
            with code.loop(n) as j:
                element = matrix[row, n + j]
                targets = element, code.outputs[0][*code.indices, row, j]
                code.emit(Store(targets, (element / pivot, (element / pivot).cast(wide))))
    return tensors.cast(g, code.outputs[0], x.dtype)


def _order(g: Graph, x: Value) -> Size:
    """How many rows each of the square matrices in `x` has."""
    if x.rank < 2:
        raise g.error(f"X is {x.type_text}, but must have rank 2 or more")
    return g.same(x.shape[-2], x.shape[-1], "the matrices must be square, but are {0} by {1}")


def _eliminate(code: RoutineBuilder, matrix: Buffer) -> Expr:
    """Make the square at the left of `matrix` upper triangular, with partial pivoting.

    Returns the determinant of that square.
    """
    n, width = matrix.shape
    result = code.variable(const(1, F64))
    with code.loop(n) as k:
        best = code.variable(k)
        with code.loop(n - k - 1) as below:
            with code.when(abs(matrix[k + 1 + below, k]) > abs(matrix[best.as_index(), k])):
                code.set(best, k + 1 + below)
        with code.when(best.ne(scalar(k))), code.loop(width) as column:
            pair = matrix[k, column], matrix[best.as_index(), column]
            code.emit(Store(pair, pair[::-1]))
        pivot = matrix[k, k]
        code.set(result, select(best.eq(scalar(k)), result, -result) * pivot)
        with code.when(pivot.ne(0)), code.loop(n - k - 1) as below:
            _subtract_row(
                code,
                matrix,
                k + 1 + below,
                k,
                matrix[k + 1 + below, k] / pivot,
                k // _LANES * _LANES,
            )
    return result


def _subtract_row(
    code: RoutineBuilder, matrix: Buffer, row: Size, other: Size, factor: Expr, first: Size
) -> None:
    """Take `factor` times another row from `row`, from the column `first` on."""
    ratio, width = code.variable(factor), matrix.shape[1]
    kind = "vectorize" if estimate(width) >= _LANES else "serial"
    with code.loop(width - first, kind, _LANES) as column:
        element = matrix[row, first + column]
        code.set(element, element - ratio * matrix[other, first + column])
