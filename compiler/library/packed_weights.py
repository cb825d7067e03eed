"""Weights of a few bits each, packed into bytes, with a scale for each block along a row."""

from __future__ import annotations

import math

import numpy as np

from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.kernels.base.dtypes import BY_NAME, F32, U8, U16, Array
from pliant.kernels.ir import sizes
from pliant.kernels.ir.expr import Expr, scalar
from pliant.kernels.ir.sizes import Size

_UINT4 = BY_NAME["uint4"]


def unpack(g: Graph, packed: Value, width: Size, bits: int, high_first: bool = False) -> Value:
    """The first `width` unsigned integers in each row of bytes."""
    if 8 % bits:
        return _unpack_across_bytes(g, packed, width, bits)
    per_byte, (*rows, count) = 8 // bits, packed.shape

    def field(*i: Size) -> Expr:
        shift = scalar((per_byte - 1 - i[-1] if high_first else i[-1]) * bits, U8)
        return ((packed[i[:-1]] >> shift) & (1 << bits) - 1).cast(BY_NAME[f"uint{bits}"])

    if bits < 8:
        fields = g.compute((*rows, count, per_byte), field)
        packed = tensors.reshape(g, fields, (*rows, count * per_byte))
    return tensors.narrow(g, packed, len(rows), 0, width)


def _unpack_across_bytes(g: Graph, packed: Value, width: Size, bits: int) -> Value:
    """Fields of 3 bits, lowest first, as uint4. One may start in a byte and end in the next."""

    def field(*i: Size) -> Expr:
        first = i[-1] * bits
        low, high = (packed[*i[:-1], bit // 8].cast(U16) for bit in (first, first + bits - 1))
        return ((low | high << 8) >> scalar(first % 8, U16) & (1 << bits) - 1).cast(_UINT4)

    return g.compute((*packed.shape[:-1], width), field)


def from_sm80_order(g: Graph, levels: Value, bits: int) -> Value:
    """Undoes the order in which CUDA's kernels want matrices of [matrix, column, depth].

    Runs of 64 along the depth from 16 / bits columns take turns. Within a run, each 16 bytes hold
    their levels transposed, as 8 rows. The sizes must be whole numbers of such runs and columns.
    """
    count, columns, depth = levels.shape
    turns, span = 16 // bits, 128 // bits
    stored = tensors.reshape(
        g, levels, (count, columns // turns, depth // 64, turns, 64 // span, 8, span // 8)
    )
    return tensors.reshape(g, tensors.transpose(g, stored, (0, 1, 3, 2, 4, 6, 5)), levels.shape)


def unpack_rows(g: Graph, packed: Value, shape: sizes.Shape, bits: int) -> Value:
    """Integers of `shape`, from bytes of any shape. Each row starts a new byte."""
    rows = tensors.reshape(g, packed, (*shape[:-1], sizes.ceildiv(shape[-1] * bits, 8)))
    return unpack(g, rows, shape[-1], bits)


def block_zero_points(g: Graph, given: Value | None, shape: sizes.Shape, bits: int) -> Value:
    """uint8 ones are packed, and the default is the middle level."""
    if given is None:
        return g.constant(1 << bits - 1, U8)
    if given.dtype == U8:
        return unpack_rows(g, given, shape, bits)
    return tensors.widen(g, tensors.reshape(g, given, shape))


def order_by_block(blocks: Array | None, block_size: int) -> Array | None:
    """The order of columns in which each of the `blocks` that they belong to is one run."""
    if blocks is None:
        return None
    order = np.argsort(blocks, kind="stable")
    return order if (blocks[order] == np.arange(len(order)) // block_size).all() else None


def dequantize_scattered(
    g: Graph, levels: Value, scales: Value, zeros: Value, blocks: Value
) -> Value:
    """A matrix whose column k has the scales and zero points of block `blocks[k]`."""

    def weight(n: Size, k: Size) -> Expr:
        block, dtype = blocks[k].as_index(), scales.dtype
        zero = tensors.broadcast_element(zeros, scales.shape, (n, block))
        return (levels[n, k].cast(dtype) - zero.cast(dtype)) * scales[n, block]

    return g.compute(levels.shape, weight)


def decode_blocks(g: Graph, codes: Value, table: Array, scales: Value, block_size: int) -> Value:
    """table[codes] * scale, for a matrix whose blocks run on from each row into the next."""
    (rows, width), entries = codes.shape, g.constant(table, F32)
    assert isinstance(width, int)
    run = math.gcd(width, block_size)  # No run crosses the end of a block or of a row.
    by_run = g.compute(
        (rows, width // run), lambda n, j: scales[(n * width + j * run) // block_size].cast(F32)
    )
    return g.compute(
        codes.shape, lambda n, k: entries[codes[n, k].as_index()] * by_run[n, k // run]
    )
