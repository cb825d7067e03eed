"""Matrix products, on floats and on quantised integers, and Einsum and Det."""

from __future__ import annotations

from pliant.compiler.frontends.onnx.ops.registry import op
from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.library import einsum, integer_products, linalg
from pliant.compiler.library.checks import broadcast_to, check_indices, check_rank, check_shape


@op("MatMul")
def matmul(g: Graph, a: Value, b: Value) -> Value:
    return linalg.matmul(g, a, b)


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
    check_rank(g, "B", b, 2)
    if opset < 29:
        check_rank(g, "A", a, 2)
    left = tensors.widen(g, linalg.swap_last_axes(g, a) if transA else a)
    product = linalg.matmul(g, left, linalg.swap_last_axes(g, b) if transB else b)
    addend = None if c is None or beta == 0 else broadcast_to(g, "C", c, product.shape)

    return linalg.scale_and_add(g, product, alpha, addend, beta, a.dtype)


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
    right = tensors.widen(g, linalg.swap_last_axes(g, weights) if transB else weights)
    groups, depth, _ = check_rank(g, "weights", right, 3)
    rows, _ = check_rank(g, "group_indices", choices, 2)
    left = tensors.widen(g, check_shape(g, "input", x, (rows, depth)))
    chosen = check_indices(g, "group_indices", choices, groups)

    return tensors.cast(g, linalg.grouped_matmul(g, left, right, chosen, bias), x.dtype)


@op("MatMulInteger")
def matmul_integer(
    g: Graph, a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value:
    return integer_products.integer_matmul(g, a, b, a_zero, b_zero)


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
    return integer_products.quantized_matmul(
        g, a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero
    )


@op("Einsum")
def einsum_(g: Graph, *operands: Value, equation: str) -> Value:
    return einsum.einsum(g, equation, operands)


@op("Det")
def determinant(g: Graph, x: Value) -> Value:
    return linalg.determinant(g, x)
