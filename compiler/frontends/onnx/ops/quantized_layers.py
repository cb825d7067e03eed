"""ONNX Runtime's attention, embedding and LSTM layers with quantised weights."""

from __future__ import annotations

from collections.abc import Sequence

from pliant.compiler.frontends.onnx.ops.attributes import Floats, one_of
from pliant.compiler.frontends.onnx.ops.microsoft import (
    embedded_rows,
    microsoft_op,
    normalize_embeddings,
)
from pliant.compiler.frontends.onnx.ops.microsoft_attention import attend_to_projection
from pliant.compiler.frontends.onnx.ops.qlinear import as_floats, single
from pliant.compiler.frontends.onnx.ops.quantized_products import (
    dynamic_quantize_matmul,
    matmul_integer_to_float,
)
from pliant.compiler.frontends.onnx.ops.recurrent import lstm
from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.library.checks import broadcast_to, check_rank, check_shape
from pliant.compiler.library.linalg import swap_last_axes
from pliant.compiler.library.reductions import reduce_over
from pliant.kernels.ir.expr import scalar, select
from pliant.kernels.ir.operators import Op


@microsoft_op("QAttention")
def quantized_attention(
    g: Graph,
    x: Value,
    weights: Value,
    bias: Value,
    x_scale: Value,
    w_scale: Value,
    padding: Value | None = None,
    x_zero: Value | None = None,
    w_zero: Value | None = None,
    past: Value | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
    outputs: Sequence[bool],
) -> list[Value]:
    check_rank(g, "input", x, 3)
    _, columns = check_rank(g, "weight", weights, 2)

    def by_column(name: str, parameter: Value) -> Value:
        return parameter if parameter.size == 1 else broadcast_to(g, name, parameter, [columns])

    projected = matmul_integer_to_float(
        g,
        x,
        weights,
        single(g, "input_scale", x_scale),
        by_column("weight_scale", w_scale),
        None if x_zero is None else single(g, "input_zero_point", x_zero),
        None if w_zero is None else by_column("weight_zero_point", w_zero),
        bias,
    )
    return attend_to_projection(
        g,
        projected,
        padding,
        past,
        num_heads=num_heads,
        do_rotary=do_rotary,
        mask_filter_value=mask_filter_value,
        past_present_share_buffer=past_present_share_buffer,
        scale=scale,
        unidirectional=unidirectional,
        outputs=outputs,
    )


@microsoft_op("QEmbedLayerNormalization")
def quantized_embed_layer_norm(
    g: Graph,
    input_ids: Value,
    segment_ids: Value | None,
    word_table: Value,
    position_table: Value,
    segment_table: Value | None,
    gamma: Value,
    beta: Value,
    mask: Value | None,
    word_scale: Value,
    position_scale: Value,
    segment_scale: Value | None,
    gamma_scale: Value,
    beta_scale: Value,
    word_zero: Value,
    position_zero: Value,
    segment_zero: Value | None,
    gamma_zero: Value,
    beta_zero: Value,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Value]:
    """Only the rows that are looked up are dequantised, so the tables stay 8-bit."""
    one_of(g, "mask_index_type", mask_index_type, 0, 1)
    words, positions, segments = embedded_rows(
        g, input_ids, segment_ids, word_table, position_table, segment_table
    )
    if segments is not None:
        if segment_scale is None:
            raise g.error("segment_embedding needs segment_embedding_scale")
        segments = as_floats(g, "segment_embedding", segments, segment_scale, segment_zero)
    return normalize_embeddings(
        g,
        as_floats(g, "word_embedding", words, word_scale, word_zero),
        as_floats(g, "position_embedding", positions, position_scale, position_zero),
        segments,
        as_floats(g, "gamma", gamma, gamma_scale, gamma_zero),
        as_floats(g, "beta", beta, beta_scale, beta_zero),
        mask,
        epsilon,
    )


@microsoft_op("DynamicQuantizeLSTM")
def dynamic_quantize_lstm(
    g: Graph,
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None,
    lengths: Value | None,
    initial_h: Value | None,
    initial_c: Value | None,
    peepholes: Value | None,
    w_scale: Value,
    w_zero: Value,
    r_scale: Value,
    r_zero: Value,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
) -> list[Value]:
    """The input is quantised once, and the hidden state at each step.

    W and R are the transposes of LSTM's. Each direction has a scale, or one for each column.
    """
    check_rank(g, "X", x, 3)
    directions, features, _ = check_rank(g, "W", w, 3)
    hidden = check_rank(g, "R", r, 3)[1] if hidden_size is None else hidden_size
    g.require(hidden >= 0, "hidden_size must not be negative, but is {0}", hidden)
    width = 4 * hidden
    w = check_shape(g, "W", w, (directions, features, width))
    r = check_shape(g, "R", r, (directions, hidden, width))

    def checked(name: str, parameter: Value) -> Value:
        check_rank(g, name, parameter, 1, 2)
        return check_shape(g, name, parameter, (directions, width)[: parameter.rank])

    parameters = {
        "W": (checked("W_scale", w_scale), checked("W_zero_point", w_zero)),
        "R": (checked("R_scale", r_scale), checked("R_zero_point", r_zero)),
    }

    def multiply(g: Graph, name: str, index: int, a: Value, weights: Value) -> Value:
        scale, zero = (tensors.pick(g, parameter, 0, index) for parameter in parameters[name])
        return dynamic_quantize_matmul(g, a, weights, scale, zero)

    return lstm(
        multiply,
        g,
        x if lengths is None else _without_unused_steps(g, x, lengths),
        swap_last_axes(g, w),
        swap_last_axes(g, r),
        bias,
        lengths,
        initial_h,
        initial_c,
        peepholes,
        activation_alpha=activation_alpha,
        activation_beta=activation_beta,
        activations=activations,
        clip=clip,
        direction=direction,
        hidden_size=hidden_size,
        input_forget=input_forget,
    )


def _without_unused_steps(g: Graph, x: Value, lengths: Value) -> Value:
    """Zero the steps after the longest sequence, so that they do not widen the quantised range."""
    longest = reduce_over(g, Op.MAX, lengths, range(lengths.rank), keep=False)
    return g.compute(
        x.shape, lambda t, n, k: select(scalar(t, lengths.dtype) < longest[()], x[t, n, k], 0)
    )
