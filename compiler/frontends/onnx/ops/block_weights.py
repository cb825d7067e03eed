"""ONNX Runtime's ops on weights of a few bits, with a scale for each block."""

from __future__ import annotations

import numpy as np

from pliant.compiler.frontends.onnx.ops.attributes import one_of
from pliant.compiler.frontends.onnx.ops.microsoft import add_terms, microsoft_op
from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.library import packed_weights
from pliant.compiler.library.block_rounding import round_activations
from pliant.compiler.library.checks import check_indices, check_rank
from pliant.compiler.library.gather import gather, take_unchecked
from pliant.compiler.library.linalg import matmul, swap_last_axes
from pliant.compiler.library.quantization import dequantize
from pliant.kernels.base.dtypes import F32, U8
from pliant.kernels.ir import sizes
from pliant.kernels.ir.blocks import LONGEST_BLOCK, SHORTEST_BLOCK

_INT8_ACTIVATIONS = 4  # The accuracy level that allows them. Lower ones keep float32.
_FP4 = np.array([0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4])
_NF4_NEGATIVE = [-1, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036]
_NF4_POSITIVE = [0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1]
_BNB4_TABLES = np.concatenate([_FP4, -_FP4]), np.array([*_NF4_NEGATIVE, 0, *_NF4_POSITIVE])


def _check_sizes(g: Graph, block_size: int, depth: int = 0, columns: int = 0) -> None:
    g.require(block_size > 0, "block_size must be positive, but is {0}", block_size)
    text = "K and N must not be negative, but are {0} and {1}"
    g.require(min(depth, columns) >= 0, text, depth, columns)


@microsoft_op("MatMulNBits")
def matmul_nbits(
    g: Graph,
    a: Value,
    b: Value,
    scales: Value,
    zero_points: Value | None = None,
    group_indices: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    accuracy_level: int = 0,
    bits: int = 4,
    weight_prepacked: int = 0,
) -> Value:
    one_of(g, "accuracy_level", accuracy_level, 0, 1, 2, 3, 4)
    one_of(g, "bits", bits, 2, 4, 8)
    one_of(g, "weight_prepacked", weight_prepacked, 0)
    _check_sizes(g, block_size, K, N)
    left, blocks = tensors.widen(g, a), -(-K // block_size)
    if a.rank:
        g.same(a.shape[-1], K, "A has {0} columns, but K is {1}")
    levels = packed_weights.unpack_rows(g, b, (N, blocks * block_size), bits)
    levels = tensors.narrow(g, levels, 1, 0, K)
    scales = tensors.cast(g, tensors.reshape(g, scales, (N, blocks)), left.dtype)
    zeros = packed_weights.block_zero_points(g, zero_points, (N, blocks), bits)
    if group_indices is not None:
        (given,) = check_rank(g, "g_idx", group_indices, 1)
        g.require(given >= K, f"g_idx has {{0}} elements, not {K}", given)
        group_indices = check_indices(g, "g_idx", tensors.narrow(g, group_indices, 0, 0, K), blocks)
        order = packed_weights.order_by_block(g.data(group_indices), block_size)
        if order is not None and a.rank:
            if (order != np.arange(K)).any():
                places = g.constant(order)
                left = take_unchecked(g, left, a.rank - 1, places)
                levels = take_unchecked(g, levels, 1, places)
            group_indices = None
    if group_indices is not None:
        weights = packed_weights.dequantize_scattered(g, levels, scales, zeros, group_indices)
    else:
        weights = dequantize(g, levels, scales, zeros, left.dtype, 1, block_size)
        may_round = accuracy_level == _INT8_ACTIVATIONS and a.rank and left.dtype == F32
        if may_round and block_size >= SHORTEST_BLOCK and g.data(b) is not None:
            run = next(n for n in range(LONGEST_BLOCK, 0, -1) if block_size % n == 0)
            left = round_activations(g, left, a.rank - 1, run)
    product = matmul(g, left, swap_last_axes(g, weights))
    return tensors.cast(g, add_terms(g, product, bias=bias), a.dtype)


@microsoft_op("MatMulBnb4")
def matmul_bnb4(
    g: Graph,
    a: Value,
    b: Value,
    absmax: Value,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    training_mode: int = 0,
    transB: int = 1,
) -> Value:
    table = _BNB4_TABLES[one_of(g, "quant_type", quant_type, 0, 1)]
    _check_sizes(g, block_size, K, N)
    packed = tensors.reshape(g, b, [sizes.ceildiv(N * K, 2)])
    codes = tensors.reshape(g, packed_weights.unpack(g, packed, N * K, 4, high_first=True), (N, K))
    scales = tensors.reshape(g, absmax, [sizes.ceildiv(N * K, block_size)])
    weights = packed_weights.decode_blocks(g, codes, table, scales, block_size)
    product = matmul(g, tensors.cast(g, a, F32), swap_last_axes(g, weights) if transB else weights)
    return tensors.cast(g, product, a.dtype)


@microsoft_op("GatherBlockQuantized")
def gather_block_quantized(
    g: Graph,
    data: Value,
    indices: Value,
    scales: Value,
    zero_points: Value | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    _check_sizes(g, block_size)
    axis = tensors.normal_axis(g, quantize_axis, data.rank)
    if data.dtype == U8:
        one_of(g, "bits", bits, 2, 4, 8)
        if bits < 8 and axis != data.rank - 1:
            raise g.error("packed uint8 data must be quantised along its last axis")
        check_rank(g, "scales", scales, data.rank)
        data = packed_weights.unpack(g, data, data.shape[-1] * (8 // bits), bits)
        zero_points = packed_weights.block_zero_points(g, zero_points, scales.shape, bits)
    table = dequantize(g, data, scales, zero_points, scales.dtype, axis, block_size)
    return gather(g, table, indices, tensors.normal_axis(g, gather_axis, data.rank))
