"""DequantizePacked, which reads the block formats of GGUF files."""

from __future__ import annotations

from collections.abc import Sequence

from pliant.compiler.frontends.onnx.ops.attributes import element_type
from pliant.compiler.frontends.onnx.ops.registry import op
from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.library import block_formats
from pliant.compiler.library.checks import check_shape, divide_exactly
from pliant.kernels.ir import sizes

FORMATS = {f"gguf:{name}": layout for name, layout in block_formats.GGUF_FORMATS.items()}


@op("DequantizePacked")
def dequantize_packed(
    g: Graph, x: Value, *, format: str, shape: Sequence[int], output_dtype: int = 1
) -> Value:
    if format not in FORMATS:
        raise g.unsupported(f"the format {format!r} is not supported", f"use {', '.join(FORMATS)}")
    if not shape or min(shape) < 0:
        raise g.error(f"{list(shape)} is not the shape of a packed tensor")
    length, stride, _ = FORMATS[format]
    blocks = sizes.product(shape[:-1]) * divide_exactly(
        g, shape[-1], length, "columns", "places in a block"
    )
    payload = check_shape(g, "the payload", x, [blocks * stride])
    dtype = element_type(g, output_dtype)
    return tensors.reshape(
        g, block_formats.decode(g, payload, FORMATS[format], blocks, dtype), shape
    )
