"""ONNX Runtime's mixtures of experts, with float or quantised weights, as its CPU provider runs."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from pliant.compiler.frontends.onnx.ops.attributes import one_of
from pliant.compiler.frontends.onnx.ops.microsoft import microsoft_op
from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.library import activations, experts, packed_weights
from pliant.compiler.library.checks import check_rank, check_shape, divide_exactly
from pliant.compiler.library.experts import Projection
from pliant.compiler.library.reductions import reduce_over
from pliant.compiler.library.softmax import softmax
from pliant.kernels.base.dtypes import F32
from pliant.kernels.ir import sizes
from pliant.kernels.ir.blocks import LONGEST_BLOCK
from pliant.kernels.ir.expr import Expr, maximum, minimum, select
from pliant.kernels.ir.operators import Op
from pliant.kernels.ir.sizes import Shape, Size

_POINTWISE: dict[str, Callable[[Expr], Expr]] = {
    "relu": activations.relu,
    "gelu": activations.tanh_gelu,
    "silu": activations.swish,
    "identity": lambda x: x,
}
_LEAST_SHARE = 1e-8  # ONNX Runtime skips a choice with no more, so also a negative one or a NaN.
_INT8_ACTIVATIONS = 4  # The accuracy level that allows them.


class _Activation(NamedTuple):
    """SwiGLU takes two neighbouring columns, a gate and a linear term, and gives one."""

    kind: str
    alpha: float
    beta: float
    limit: float

    @property
    def operands(self) -> int:
        return 2 if self.kind == "swiglu" else 1

    def check(self, g: Graph, fusion: int, limit_after_activation: int) -> None:
        if self.kind in ("relu2", "geglu"):
            raise g.unsupported(f"activation_type {self.kind!r} is not supported")
        one_of(g, "activation_type", self.kind, *_POINTWISE, "swiglu")
        if limit_after_activation:
            raise g.unsupported("swiglu_limit_after_activation is not supported")
        if self.kind == "swiglu" and fusion != 1:
            raise g.unsupported(f"swiglu_fusion is {fusion}, and only 1 is supported")
        if self.kind == "swiglu" and not self.limit >= 0:
            raise g.error(f"swiglu_limit is {self.limit}, but must not be negative")

    def apply(self, g: Graph, x: Value) -> Value:
        if self.kind != "swiglu":
            return tensors.elementwise(g, _POINTWISE[self.kind], x)

        def element(r: Size, n: Size) -> Expr:
            gate = minimum(x[r, 2 * n], self.limit)
            linear = maximum(minimum(x[r, 2 * n + 1], self.limit), -self.limit)
            return activations.swish(gate, self.alpha) * (linear + self.beta)

        return g.compute((x.shape[0], x.shape[1] // 2), element)


def _refuse_inputs(g: Graph, **inputs: Value | None) -> None:
    for name, given in inputs.items():
        if given is not None:
            raise g.unsupported(f"the input {name} is not supported")


def _bias(g: Graph, layer: str, bias: Value | None, shape: Shape) -> Value | None:
    if bias is None:
        return None
    return tensors.widen(g, check_shape(g, f"{layer}_experts_bias", bias, shape[:2]))


def _tokens(g: Graph, x: Value, logits: Value, count: Size, width: Size) -> tuple[Value, Value]:
    """Both widened, with a row for each token."""
    *outer, _ = check_rank(g, "input", x, 2, 3)
    tokens = sizes.product(outer)
    rows = tensors.reshape(g, check_shape(g, "input", x, (*outer, width)), (tokens, width))
    logits = check_shape(g, "router_probs", logits, (tokens, count))
    return tensors.widen(g, rows), tensors.widen(g, logits)


def _choose(g: Graph, logits: Value, k: int) -> Value:
    count = logits.shape[1]
    g.require(k >= 1, "k must be at least 1, but is {0}", k)
    g.require(sizes.non_negative(count - k), "k is {0}, but there are {1} experts", k, count)
    return experts.choose(g, logits, k)


def _of_chosen(g: Graph, table: Value, chosen: Value) -> Value:
    return g.compute(chosen.shape, lambda t, i: table[t, chosen[t, i].as_index()])


def _softmax_shares(g: Graph, logits: Value, chosen: Value, normalizes: bool) -> Value:
    if normalizes:
        return softmax(g, _of_chosen(g, logits, chosen), [1])
    return _of_chosen(g, softmax(g, logits, [1]), chosen)


def _given_shares(g: Graph, weights: Value, chosen: Value, normalizes: bool) -> Value:
    shares = _of_chosen(g, tensors.widen(g, weights), chosen)
    if not normalizes:
        return shares
    totals = reduce_over(g, Op.ADD, shares, [1])
    return tensors.elementwise(
        g, lambda a, total: select(total.eq(0), 0, a / total), shares, totals
    )


def _mixed(
    g: Graph,
    rows: Value,
    chosen: Value,
    shares: Value,
    count: Size,
    layers: tuple[Projection, _Activation, Projection],
) -> Value:
    up, activation, down = layers

    def network(x: Value, expert: Size) -> Value:
        return down.apply(g, activation.apply(g, up.apply(g, x, expert)), expert)

    return experts.mix(g, rows, chosen, shares, count, network, _LEAST_SHARE)


def _float_layer(g: Graph, layer: str, weights: Value, bias: Value | None, to: Shape) -> Projection:
    """Older files swap the last two dims of the weights, but order their elements the same."""
    name, (count, columns, depth) = f"{layer}_experts_weights", to
    is_swapped = check_rank(g, name, weights, 3) == (count, depth, columns)
    fitted = tensors.reshape(g, weights, to) if is_swapped else check_shape(g, name, weights, to)
    wide = tensors.widen(g, fitted)
    return Projection(lambda *i: wide[i], columns, _bias(g, layer, bias, to))


@microsoft_op("MoE")
def mixture_of_experts(
    g: Graph,
    x: Value,
    logits: Value,
    fc1_weights: Value,
    fc1_bias: Value | None,
    fc2_weights: Value,
    fc2_bias: Value | None = None,
    fc3_weights: Value | None = None,
    fc3_bias: Value | None = None,
    *,
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    activation_type: str = "relu",
    k: int = 1,
    normalize_routing_weights: int = 0,
    swiglu_fusion: int = 0,
    swiglu_limit: float = math.inf,
    swiglu_limit_after_activation: int = 0,
    use_sparse_mixer: int = 0,
) -> Value:
    """ONNX Runtime ignores `use_sparse_mixer` on a CPU."""
    _refuse_inputs(g, fc3_experts_weights=fc3_weights, fc3_experts_bias=fc3_bias)
    one_of(g, "use_sparse_mixer", use_sparse_mixer, 0, 1)
    normalizes = bool(one_of(g, "normalize_routing_weights", normalize_routing_weights, 0, 1))
    activation = _Activation(activation_type, activation_alpha, activation_beta, swiglu_limit)
    activation.check(g, swiglu_fusion, swiglu_limit_after_activation)
    count, width, inner = check_rank(g, "fc2_experts_weights", fc2_weights, 3)
    if check_rank(g, "input", x, 2, 3)[-1] == inner:
        width, inner = inner, width
    up = _float_layer(g, "fc1", fc1_weights, fc1_bias, (count, activation.operands * inner, width))
    down = _float_layer(g, "fc2", fc2_weights, fc2_bias, (count, width, inner))
    rows, logits = _tokens(g, x, logits, count, width)
    chosen = _choose(g, logits, k)
    shares = _softmax_shares(g, logits, chosen, normalizes)
    y = _mixed(g, rows, chosen, shares, count, (up, activation, down))
    return tensors.cast(g, tensors.reshape(g, y, x.shape), x.dtype)


def _quantized_layer(
    g: Graph,
    layer: str,
    operands: tuple[Value, Value | None, Value | None, Value | None],
    shape: Shape,
    bits: int,
    block_size: int,
    may_round: bool,
) -> Projection:
    """Scales of rank 2 serve whole columns, whatever the `block_size`."""
    (packed, scales, zeros, bias), (count, columns, depth) = operands, shape
    if scales is None:
        raise g.error(f"{layer}_scales is missing")
    row = divide_exactly(g, depth * bits, 8, f"bits in a row of {layer}", "bits of a byte")
    packed = check_shape(g, f"{layer}_experts_weights", packed, (count, columns, row))
    levels = packed_weights.unpack(g, packed, depth, bits)
    check_rank(g, f"{layer}_scales", scales, 2, 3)
    blocks = (
        divide_exactly(g, depth, block_size, "weights", "places in a block") if block_size else 1
    )
    grid = (count, columns, blocks)[: scales.rank]
    wide = tensors.cast(g, check_shape(g, f"{layer}_scales", scales, grid), F32)
    if zeros is not None:
        packed_grid = (*grid[:-1], sizes.ceildiv(grid[-1] * bits, 8))
        zeros = check_shape(g, f"{layer}_zero_points", zeros, packed_grid)
    middles = packed_weights.block_zero_points(g, zeros, grid, bits)

    def weight(expert: Size, n: Size, k: Size) -> Expr:
        at = (expert, n, k // block_size if block_size else 0)[: len(grid)]
        zero = tensors.broadcast_element(middles, grid, at)
        return (levels[expert, n, k].cast(F32) - zero.cast(F32)) * wide[at]

    rounds = may_round and scales.rank == 3 and g.data(packed) is not None
    run = min(block_size, LONGEST_BLOCK) if rounds else 0
    return Projection(weight, columns, _bias(g, layer, bias, shape), run)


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
    *float_format_scales: Value | None,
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
    if quant_type != "int":
        raise g.unsupported(f"quant_type is {quant_type!r}, and only 'int' is supported")
    if one_of(g, "weights_prepacked", weights_prepacked, -1, 0, 1) == 1:
        raise g.unsupported("weights_prepacked=1, a layout for CUDA, is not supported")
    if any(float_format_scales):
        raise g.error("global scales and activation scales do not go with quant_type 'int'")
    _refuse_inputs(g, fc3_experts_weights=fc3_weights, fc3_scales=fc3_scales)
    _refuse_inputs(g, fc3_experts_bias=fc3_bias, fc3_zero_points=fc3_zeros)
    if block_size and (block_size < 16 or block_size.bit_count() != 1):
        raise g.error(f"block_size is {block_size}, but must be a power of two, from 16 up")
    one_of(g, "use_sparse_mixer", use_sparse_mixer, 0, 1)
    normalizes = bool(one_of(g, "normalize_routing_weights", normalize_routing_weights, 0, 1))
    activation = _Activation(activation_type, activation_alpha, activation_beta, swiglu_limit)
    activation.check(g, swiglu_fusion, swiglu_limit_after_activation)
    up_bits, down_bits, _ = (
        one_of(g, "expert_weight_bits", expert_weight_bits if own is None else own, 2, 3, 4, 8)
        for own in (fc1_expert_weight_bits, fc2_expert_weight_bits, fc3_expert_weight_bits)
    )
    # ONNX Runtime runs a node with 3-bit weights by other code, which differs in two ways below.
    has_three_bits = 3 in (up_bits, down_bits)
    count, columns, _ = check_rank(g, "fc1_experts_weights", fc1_weights, 3)
    _, width, _ = check_rank(g, "fc2_experts_weights", fc2_weights, 3)
    inner = divide_exactly(g, columns, activation.operands, "columns of fc1", "terms of SwiGLU")
    rows, logits = _tokens(g, x, logits, count, width)

    def may_round(bits: int) -> bool:
        return bits == 8 or (bits == 4 and accuracy_level == _INT8_ACTIVATIONS)

    first = fc1_weights, fc1_scales, fc1_zeros, fc1_bias
    second = fc2_weights, fc2_scales, fc2_zeros, fc2_bias
    up, down = (
        _quantized_layer(g, layer, operands, (count, *shape), bits, block_size, may_round(bits))
        for layer, operands, shape, bits in [
            ("fc1", first, (columns, width), up_bits),
            ("fc2", second, (width, inner), down_bits),
        ]
    )
    chosen = _choose(g, logits, k)
    if router_weights is None:
        shares = _softmax_shares(g, logits, chosen, normalizes or not has_three_bits)
    else:
        given = check_shape(g, "router_weights", router_weights, logits.shape)
        shares = _given_shares(g, given, chosen, normalizes)
    rows, shares = tensors.cast(g, rows, F32), tensors.cast(g, shares, F32)
    y = _mixed(g, rows, chosen, shares, count, (up, activation, down))
    return tensors.cast(g, tensors.reshape(g, y, x.shape), x.dtype)
