"""Matrix products and the determinant."""

from __future__ import annotations

import functools

from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.library.checks import check_shape
from pliant.kernels.base.dtypes import F64, INTEGERS, DType, widened
from pliant.kernels.ir.expr import Expr, const, reduce, scalar, select
from pliant.kernels.ir.loops import Store
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Size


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


def determinant(g: Graph, x: Value) -> Value:
    """Of the matrices on the last two axes, by Gaussian elimination with partial pivoting."""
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
