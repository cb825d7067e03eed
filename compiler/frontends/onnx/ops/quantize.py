"""Linear quantisation."""

from __future__ import annotations

from pliant.compiler.frontends.onnx.ops.attributes import element_type
from pliant.compiler.frontends.onnx.ops.registry import op
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.library import quantization
from pliant.kernels.base.dtypes import U8, dtype_name


@op("QuantizeLinear")
@op("QuantizeLinear", domain="com.microsoft")
def quantize_linear(
    g: Graph,
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    implied = U8 if zero_point is None else zero_point.dtype
    dtype = element_type(g, output_dtype) if output_dtype else implied
    if zero_point is not None and dtype != implied:
        raise g.error(f"output_dtype is {dtype_name(dtype)}, but the zero point is {implied}")
    division_type = element_type(g, precision) if precision else None
    return quantization.quantize(
        g, x, scale, zero_point, dtype, axis, block_size, division_type, bool(saturate)
    )


@op("DequantizeLinear")
@op("DequantizeLinear", domain="com.microsoft")
def dequantize_linear(
    g: Graph,
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    dtype = element_type(g, output_dtype) if output_dtype else scale.dtype
    return quantization.dequantize(g, x, scale, zero_point, dtype, axis, block_size)


@op("DynamicQuantizeLinear")
def dynamic_quantize_linear(g: Graph, x: Value) -> list[Value]:
    scale, zero_point = quantization.dynamic_parameters(g, x)
    return [quantization.quantize(g, x, scale, zero_point, U8), scale, zero_point]
