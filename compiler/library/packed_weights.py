"""Weights of a few bits each, packed into bytes, with a scale for each block along a row."""

from __future__ import annotations

from collections.abc import Callable

from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.kernels.base.dtypes import U8, DType
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, scalar
from pliant.kernels.ir.sizes import Size


def unpack(g: Graph, packed: Value, rows: int, width: int, bits: int) -> Value:
    """[rows, width] small integers from bytes, lowest bits first. Each row starts a new byte."""
    per_byte = 8 // bits
    data = tensors.reshape(g, packed, (rows, sizes.ceildiv(width, per_byte)))
    fields = g.compute(
        (*data.shape, per_byte),
        lambda row, byte, field: (data[row, byte] >> scalar(field * bits, U8)) & (1 << bits) - 1,
    )
    return tensors.narrow(
        g, tensors.reshape(g, fields, (rows, data.shape[1] * per_byte)), 1, 0, width
    )


def block_zero_points(
    g: Graph, given: Value | None, rows: int, blocks: int, bits: int, dtype: DType
) -> Value:
    """[rows, blocks] zero points. uint8 ones are packed, and the default is the middle level."""
    if given is None:
        return tensors.full(g, (rows, blocks), 1 << bits - 1, dtype)
    if given.dtype == U8:
        return unpack(g, given, rows, blocks, bits)
    return tensors.widen(g, tensors.reshape(g, given, (rows, blocks)))


def dequantize_rows(
    g: Graph,
    levels: Value,
    scales: Value,
    zero_points: Value,
    width: int,
    block_of: Callable[[Size], Size],
) -> Value:
    """The first `width` columns of `levels` as numbers. Column k is in the block `block_of(k)`."""
    dtype = scales.dtype

    def weight(n: Size, k: Size) -> Expr:
        block = block_of(k)
        return (levels[n, k].cast(dtype) - zero_points[n, block].cast(dtype)) * scales[n, block]

    return g.compute((levels.shape[0], width), weight)
