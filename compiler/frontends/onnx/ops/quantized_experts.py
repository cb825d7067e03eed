"""ONNX Runtime's mixture of experts with quantised weights."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from pliant.compiler.frontends.onnx.ops.attributes import one_of
from pliant.compiler.frontends.onnx.ops.experts import (
    Activation,
    Routing,
    checked_bias,
    refuse_inputs,
    run_experts,
)
from pliant.compiler.frontends.onnx.ops.microsoft import microsoft_op
from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.library import packed_weights
from pliant.compiler.library.checks import check_rank, check_shape, divide_exactly
from pliant.compiler.library.experts import Projection
from pliant.kernels.base.dtypes import BY_NAME, F32, U8
from pliant.kernels.ir import sizes
from pliant.kernels.ir.blocks import LONGEST_BLOCK
from pliant.kernels.ir.expr import Expr
from pliant.kernels.ir.sizes import Shape, Size

_INT8_ACTIVATIONS = 4  # The accuracy level that allows them.
_FLOAT4_BLOCKS = {"fp4": 32, "nvfp4": 16}
_FLOAT4_VALUES = np.arange(16, dtype=U8).view(BY_NAME["float4_e2m1fn"]).astype(F32)


class _Operands(NamedTuple):
    """The inputs of one layer, "fc1" or "fc2"."""

    name: str
    weights: Value
    scales: Value
    zeros: Value | None
    bias: Value | None
    global_scale: Value | None


class _Format(NamedTuple):
    """How a layer's weights are stored. A `block_size` of 0 gives each column one scale."""

    bits: int
    block_size: int
    is_float: bool
    is_prepacked: bool

    @property
    def is_cuda_like(self) -> bool:
        """Whether ONNX Runtime reads it as CUDA does. It takes bytes as they are, always."""
        return self.bits == 3 or (self.is_prepacked and self.bits < 8)


def _format(g: Graph, quant_type: str, bits: int, block_size: int, prepacked: int) -> _Format:
    if quant_type in ("fp8", "wfp4afp8"):
        raise g.unsupported(f"quant_type {quant_type!r} is not supported")
    is_float = one_of(g, "quant_type", quant_type, "int", *_FLOAT4_BLOCKS) != "int"
    is_prepacked = one_of(g, "weights_prepacked", prepacked, -1, 0, 1) == 1
    if is_float:
        if not is_prepacked:
            raise g.unsupported(
                f"quant_type {quant_type!r} is supported only with weights_prepacked=1"
            )
        one_of(g, "expert_weight_bits", bits, 4)
        one_of(g, "block_size", block_size, 0, _FLOAT4_BLOCKS[quant_type])
        return _Format(bits, _FLOAT4_BLOCKS[quant_type], is_float, is_prepacked)
    if one_of(g, "expert_weight_bits", bits, 2, 3, 4, 8) == 3 and is_prepacked:
        raise g.error("3-bit weights cannot be prepacked")
    if block_size and (block_size < 16 or block_size.bit_count() != 1):
        raise g.error(f"block_size is {block_size}, but must be a power of two, from 16 up")
    return _Format(bits, block_size, is_float, is_prepacked)


def _levels(g: Graph, layer: _Operands, form: _Format, shape: Shape) -> Value:
    """Prepacked weights may be declared as [expert, depth, bytes], whatever their order."""
    (count, columns, depth), name, bits = shape, f"{layer.name}_experts_weights", form.bits
    row = divide_exactly(g, depth * bits, 8, f"bits in a row of {name}", "bits of a byte")
    packed = layer.weights
    if (
        form.is_prepacked
        and form.is_cuda_like
        and packed.shape == (count, depth, columns * bits // 8)
    ):
        packed = tensors.reshape(g, packed, (count, columns, row))
    levels = packed_weights.unpack(
        g, check_shape(g, name, packed, (count, columns, row)), depth, bits
    )
    if form.is_float or not (form.is_prepacked and form.is_cuda_like):
        return levels
    text = f"prepacked, {name} must be a multiple of {16 // bits} by one of 64, not {{0}} by {{1}}"
    g.require(sizes.is_zero(columns % (16 // bits) + depth % 64), text, columns, depth)
    return packed_weights.from_sm80_order(g, levels, bits)


def _layer(g: Graph, layer: _Operands, form: _Format, shape: Shape, accuracy: int) -> Projection:
    """Scales of rank 2 serve whole columns, whatever the `block_size`."""
    (count, columns, depth), bits = shape, form.bits
    levels = _levels(g, layer, form, shape)
    block = form.block_size if layer.scales.rank == 3 else 0
    blocks = divide_exactly(g, depth, block, "terms of a sum", "places in a block") if block else 1
    grid = (count, columns, blocks)[: layer.scales.rank]
    scales = tensors.cast(g, check_shape(g, f"{layer.name}_scales", layer.scales, grid), F32)
    zeros, gain = layer.zeros, layer.global_scale
    if zeros is not None:
        if form.is_prepacked and form.is_cuda_like:
            raise g.unsupported(f"{layer.name}_zero_points is not supported with prepacked weights")
        packed_grid = (*grid[:-1], sizes.ceildiv(grid[-1] * bits, 8))
        zeros = check_shape(g, f"{layer.name}_zero_points", zeros, packed_grid)
    if gain is not None:
        if not form.is_float:
            raise g.error(f"{layer.name}_global_scale does not go with quant_type 'int'")
        gain = tensors.cast(g, check_shape(g, f"{layer.name}_global_scale", gain, [count]), F32)
    middles = packed_weights.block_zero_points(g, zeros, grid, bits)

    def weight(expert: Size, n: Size, k: Size) -> Expr:
        level, at = levels[expert, n, k], (expert, n, k // block if block else 0)[: len(grid)]
        if form.is_float:
            return g.constant(_FLOAT4_VALUES)[level.as_index()] * scales[at]
        zero = tensors.broadcast_element(middles, grid, at)
        return (level.cast(F32) - zero.cast(F32)) * scales[at]

    # For bytes in blocks, ONNX Runtime rounds the activations at every accuracy level.
    may_round = bits == 8 or (bits == 4 and accuracy == _INT8_ACTIVATIONS and not form.is_cuda_like)
    run = min(block, LONGEST_BLOCK) if may_round and g.data(layer.weights) is not None else 0
    return Projection(weight, columns, checked_bias(g, layer.name, layer.bias, shape), gain, run)


@microsoft_op("QMoE")
def quantized_mixture_of_experts(
    g: Graph,
    x: Value,
    logits: Value,
    fc1_weights: Value,
    fc1_scales: Value | None,
    fc1_bias: Value | None,
    fc2_weights: Value,
    fc2_scales: Value | None = None,
    fc2_bias: Value | None = None,
    fc3_weights: Value | None = None,
    fc3_scales: Value | None = None,
    fc3_bias: Value | None = None,
    fc1_zeros: Value | None = None,
    fc2_zeros: Value | None = None,
    fc3_zeros: Value | None = None,
    router_weights: Value | None = None,
    fc1_global_scale: Value | None = None,
    fc2_global_scale: Value | None = None,
    *activation_scales: Value | None,
    accuracy_level: int = 0,
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    activation_type: str = "relu",
    block_size: int = 0,
    expert_weight_bits: int = 4,
    fc1_expert_weight_bits: int | None = None,
    fc2_expert_weight_bits: int | None = None,
    fc3_expert_weight_bits: int | None = None,
    k: int = 1,
    normalize_routing_weights: int = 0,
    quant_type: str = "int",
    swiglu_fusion: int = 0,
    swiglu_limit: float = math.inf,
    swiglu_limit_after_activation: int = 0,
    use_sparse_mixer: int = 0,
    weights_prepacked: int = -1,
) -> Value:
    """ONNX Runtime ignores `use_sparse_mixer` on a CPU."""
    refuse_inputs(g, fc3_experts_weights=fc3_weights, fc3_scales=fc3_scales)
    refuse_inputs(g, fc3_experts_bias=fc3_bias, fc3_zero_points=fc3_zeros)
    if any(scale is not None for scale in activation_scales):
        raise g.unsupported("the scales of float8 activations are not supported")
    if {fc1_expert_weight_bits, fc2_expert_weight_bits, fc3_expert_weight_bits} - {
        None,
        expert_weight_bits,
    }:
        raise g.unsupported("a layer's own width that is not expert_weight_bits is not supported")
    form = _format(g, quant_type, expert_weight_bits, block_size, weights_prepacked)
    if one_of(g, "use_sparse_mixer", use_sparse_mixer, 0, 1) and form.is_cuda_like:
        raise g.unsupported("use_sparse_mixer is not supported with 3-bit or prepacked weights")
    normalizes = bool(one_of(g, "normalize_routing_weights", normalize_routing_weights, 0, 1))
    # For the other formats, ONNX Runtime takes a softmax over the chosen experts in any case.
    normalizes |= router_weights is None and not form.is_cuda_like
    activation = Activation(activation_type, activation_alpha, activation_beta, swiglu_limit)
    activation.check(g, swiglu_fusion, swiglu_limit_after_activation)
    if fc1_scales is None or fc2_scales is None:
        raise g.error("fc1_scales and fc2_scales must be given")
    count, columns, *_ = check_rank(g, "fc1_scales", fc1_scales, 2, 3)
    _, width, *_ = check_rank(g, "fc2_scales", fc2_scales, 2, 3)
    inner = divide_exactly(g, columns, activation.operands, "columns of fc1", "terms of SwiGLU")
    first = _Operands("fc1", fc1_weights, fc1_scales, fc1_zeros, fc1_bias, fc1_global_scale)
    second = _Operands("fc2", fc2_weights, fc2_scales, fc2_zeros, fc2_bias, fc2_global_scale)
    layers = (
        _layer(g, first, form, (count, columns, width), accuracy_level),
        activation,
        _layer(g, second, form, (count, width, inner), accuracy_level),
    )
    routing = Routing(k, normalizes, form.is_cuda_like)
    y = run_experts(g, tensors.cast(g, x, F32), logits, router_weights, count, routing, layers)
    return tensors.cast(g, y, x.dtype)
