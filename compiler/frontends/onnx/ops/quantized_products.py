"""ONNX Runtime's products of quantised matrices. Each is exact in int32, and is then scaled."""

from __future__ import annotations

import operator

from pliant.compiler.frontends.onnx.ops.microsoft import add_terms, microsoft_op
from pliant.compiler.frontends.onnx.ops.qlinear import single
from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.ir.tensors import elementwise
from pliant.compiler.library import quantization
from pliant.compiler.library.checks import broadcast_to, check_rank
from pliant.compiler.library.integer_products import integer_matmul
from pliant.compiler.library.linalg import swap_last_axes
from pliant.kernels.base.dtypes import F32, U8


def _fitted(g: Graph, name: str, scale: Value, total: Value) -> Value:
    """A scale in float32, which must broadcast to the shape of `total`."""
    scale = tensors.cast(g, scale, F32)
    if scale.size == 1:
        return tensors.reshape(g, scale, ())
    # Only the scale's own axes are spelled out, so that a product of scales stays small.
    return broadcast_to(g, name, scale, total.shape[-scale.rank :])


def _scaled(g: Graph, total: Value, a_scale: Value, b_scale: Value) -> Value:
    scales = _fitted(g, "a_scale", a_scale, total), _fitted(g, "b_scale", b_scale, total)
    factor = elementwise(g, operator.mul, *scales)
    return elementwise(g, lambda sum_, by: sum_.cast(F32) * by, total, factor)


@microsoft_op("MatMulIntegerToFloat")
def matmul_integer_to_float(
    g: Graph,
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Value | None = None,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    total = integer_matmul(g, a, b, a_zero, b_zero)
    if a.rank == 1 and b_scale.rank == b.rank > 1:  # The product has no axis for the rows.
        row = broadcast_to(g, "b_scale", b_scale, tensors.replaced(b.shape, b.rank - 2, 1))
        b_scale = tensors.reshape(g, row, total.shape)
    y = add_terms(g, _scaled(g, total, a_scale, b_scale), bias=bias)
    return tensors.cast(g, y, a_scale.dtype)


@microsoft_op("DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    g: Graph,
    a: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    a_scale, a_zero = quantization.dynamic_parameters(g, a)
    levels = quantization.quantize(g, a, a_scale, a_zero, U8)
    return matmul_integer_to_float(g, levels, b, a_scale, b_scale, a_zero, b_zero, bias)


@microsoft_op("QGemm")
def qgemm(
    g: Graph,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    c: Value | None = None,
    y_scale: Value | None = None,
    y_zero: Value | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    """C has the scale of the product, with alpha in it. The result is float32 without y_scale."""
    check_rank(g, "A", a, 2)
    check_rank(g, "B", b, 2)
    left, right = (swap_last_axes(g, x) if swaps else x for x, swaps in ((a, transA), (b, transB)))
    total = integer_matmul(g, left, right, single(g, "a_zero_point", a_zero), b_zero)
    if c is not None:
        total = elementwise(g, operator.add, total, broadcast_to(g, "C", c, total.shape))
    a_scale = elementwise(g, lambda scale: scale * alpha, single(g, "a_scale", a_scale))
    if y_scale is None and y_zero is None:
        return _scaled(g, total, a_scale, b_scale)
    if y_scale is None or y_zero is None:
        raise g.error("y_scale and y_zero_point must be given together")
    return quantization.requantize(
        g,
        total,
        a_scale,
        _fitted(g, "b_scale", b_scale, total),
        single(g, "y_scale", y_scale),
        single(g, "y_zero_point", y_zero),
    )
