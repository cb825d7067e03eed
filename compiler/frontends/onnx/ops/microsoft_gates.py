"""ONNX Runtime's ops for the gates and the short convolution of a recurrent language model."""

from __future__ import annotations

from collections.abc import Sequence

from pliant.compiler.frontends.onnx.ops.attributes import look_up, one_of
from pliant.compiler.frontends.onnx.ops.convolution import causal_conv_with_state
from pliant.compiler.frontends.onnx.ops.microsoft import microsoft_op
from pliant.compiler.ir import tensors
from pliant.compiler.ir.builder import Graph
from pliant.compiler.ir.graph import Value
from pliant.compiler.ir.tensors import elementwise
from pliant.compiler.library import norms
from pliant.compiler.library.activations import sigmoid, softplus, swish
from pliant.compiler.library.checks import check_rank, check_shape, divide_exactly
from pliant.compiler.library.linalg import swap_last_axes
from pliant.kernels.ir import sizes


def _last_axis(g: Graph, x: Value) -> int:
    return tensors.normal_axis(g, -1, x.rank)


@microsoft_op("GatedAdd")
def gated_add(g: Graph, x: Value, y: Value, gate: Value) -> Value:
    gate = check_shape(g, "gate", gate, tensors.replaced(x.shape, _last_axis(g, x), 1))
    return elementwise(g, lambda a, b, c: a + b * c, x, check_shape(g, "Y", y, x.shape), gate)


@microsoft_op("GatedRMSNorm")
def gated_rms_norm(
    g: Graph,
    x: Value,
    scale: Value,
    gate: Value,
    *,
    activation: str = "silu",
    epsilon: float = 1e-5,
) -> Value:
    """Normalises each run of as many elements as `scale` has."""
    opens = look_up(
        g, "activation", activation, {"silu": swish, "swish": swish, "sigmoid": sigmoid}
    )
    last, (width,) = _last_axis(g, x), check_rank(g, "scale", scale, 1)
    heads = divide_exactly(g, x.shape[last], width, "channels", "elements of the scale")
    by_head, gate = (
        tensors.widen(g, tensors.reshape(g, value, (*x.shape[:last], heads, width)))
        for value in (x, check_shape(g, "gate", gate, x.shape))
    )
    unit, _ = norms.divide_by_rms(g, by_head, [last + 1], epsilon)
    y = elementwise(g, lambda v, s, z: v * s * opens(z), unit, tensors.widen(g, scale), gate)
    return tensors.cast(g, tensors.reshape(g, y, x.shape), x.dtype)


@microsoft_op("LinearAttentionGate")
def linear_attention_gate(
    g: Graph,
    a: Value,
    dt_bias: Value,
    decay_scale: Value,
    b: Value | None = None,
    *,
    outputs: Sequence[bool],
) -> list[Value]:
    heads = a.shape[_last_axis(g, a) :]
    decay = elementwise(
        g,
        lambda v, bias, scale: softplus(v + bias.cast(v.dtype)) * scale.cast(v.dtype),
        a,
        check_shape(g, "dt_bias", dt_bias, heads),
        check_shape(g, "decay_scale", decay_scale, heads),
    )
    if not any(outputs[1:]):
        return [decay]
    if b is None:
        raise g.error("the output beta needs the input 'b'")
    return [decay, elementwise(g, sigmoid, check_shape(g, "b", b, a.shape))]


@microsoft_op("CausalConvWithState")
def causal_conv(
    g: Graph,
    x: Value,
    w: Value,
    bias: Value | None = None,
    past: Value | None = None,
    *,
    activation: str = "none",
    channels_last: int = 0,
    dilation: int = 1,
    ndim: int = 1,
    input_channel_offset: int = 0,
    input_channels: int = 0,
    state_channels_last: int = -1,
    state_length: int = 0,
    state_update_capacity: int = 0,
    state_window: int = 0,
) -> list[Value]:
    one_of(g, "channels_last", channels_last, 0, 1)
    if ndim != 1:
        raise g.unsupported(f"ndim is {ndim}, and only 1 is supported")
    for name, is_used in {
        "input_channel_offset": input_channel_offset,
        "input_channels": input_channels,
        "state_channels_last": state_channels_last not in (-1, channels_last),
        "state_length": state_length,
        "state_update_capacity": state_update_capacity,
        "state_window": state_window,
    }.items():
        if is_used:
            raise g.unsupported(f"the attribute {name!r} is supported only at its default")
    if not channels_last:
        return causal_conv_with_state(g, x, w, bias, past, activation=activation, dilation=dilation)
    channels = x.shape[tensors.normal_axis(g, 2, x.rank) :]

    def channels_first(name: str, value: Value) -> Value:
        leading = check_rank(g, name, value, x.rank)[:2]
        value = check_shape(g, name, value, (*leading, *channels))
        return swap_last_axes(g, tensors.reshape(g, value, (*leading, sizes.product(channels))))

    past = None if past is None else channels_first("past_state", past)
    results = causal_conv_with_state(
        g, channels_first("input", x), w, bias, past, activation=activation, dilation=dilation
    )
    return [
        tensors.reshape(g, swap_last_axes(g, y), (y.shape[0], y.shape[2], *channels))
        for y in results
    ]
