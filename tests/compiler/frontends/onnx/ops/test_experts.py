import ml_dtypes
import numpy as np
import onnx
import pytest

import pliant
from tests import oracle
from tests.compiler.frontends.onnx.ops.nodes import Input, Node, weights
from tests.compiler.helpers import constant_bytes, kernels, levels, notes

EXPERTS, WIDTH, INNER = 5, 64, 32
SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1}
CLAMPED = {**SWIGLU, "activation_alpha": 1.7, "activation_beta": 1.0, "swiglu_limit": 1.0}
TOKENS = [1, 7, 70]  # An expert's rows stream its weights, take one tile, or widen them first.


def tied(rng, shape, **dims):
    return rng.integers(0, 3, shape)


def columns(attributes, inner=INNER):
    return inner * (2 if attributes.get("activation_type") == "swiglu" else 1)


def dense(logits=None, experts=EXPERTS, **attributes):
    up = columns(attributes)
    return Node(
        "com.microsoft.MoE",
        Input("t", WIDTH),
        logits or Input("t", experts),
        weights(experts, up, WIDTH) / 8,
        weights(experts, up),
        weights(experts, WIDTH, INNER) / 6,
        weights(experts, WIDTH),
        **{"k": 2} | attributes,
    )


def quantized(
    bits=4,
    block=0,
    zeros=False,
    inner=INNER,
    dtype=np.float32,
    fill=None,
    scale=lambda x: x,
    more=(),
    **attributes,
):
    def layer(n, k):
        grid = (EXPERTS, n, k // block) if block else (EXPERTS, n)
        scales = scale(((np.abs(weights(*grid)) + 0.5) / (4 << bits)).astype(dtype))
        points = levels(np.uint8, *grid[:-1], -(-grid[-1] * bits // 8)) if zeros else None
        return (
            levels(np.uint8, EXPERTS, n, k * bits // 8),
            scales,
            weights(EXPERTS, n, dtype=dtype),
            points,
        )

    (*up, up_zeros), (*down, down_zeros) = (
        layer(columns(attributes, inner), WIDTH),
        layer(WIDTH, inner),
    )
    return Node(
        "com.microsoft.QMoE",
        Input("t", WIDTH, dtype=dtype),
        Input("t", EXPERTS, dtype=dtype, fill=fill),
        *up,
        *down,
        *[None] * 3,
        up_zeros,
        down_zeros,
        None,
        *more,
        expert_weight_bits=bits,
        **{"k": 2} | ({"block_size": block} if block else {}) | attributes,
    )


@pytest.mark.parametrize(
    "node",
    [
        dense(Input("t", EXPERTS, fill=tied), k=3),
        dense(normalize_routing_weights=1, **CLAMPED),
        dense(experts=1, k=1, activation_type="gelu"),
    ],
)
def test_float_experts(node):
    node.check(t=[0, *TOKENS])


def test_an_older_file_with_a_batch_and_swapped_dims():
    operands = Input("b", "t", 8), Input("b * t", 3), Input(3, 8, 6), None, Input(3, 6, 8)
    Node("com.microsoft.MoE", *operands, activation_type="silu").check(b=[2, 1], t=[9, 1])


@pytest.mark.parametrize(
    "node",
    [
        quantized(4, 16, zeros=True, fill=tied, **CLAMPED),
        quantized(2, 32, zeros=True, activation_type="identity"),
        quantized(4, zeros=True, more=[Input("t", EXPERTS)], normalize_routing_weights=1),
        quantized(8, more=[Input("t", EXPERTS)], **SWIGLU),
        quantized(4, 32, inner=64, fill=tied, weights_prepacked=1, **SWIGLU),
        quantized(2, 64, inner=64, more=[Input("t", EXPERTS)], weights_prepacked=1, **SWIGLU),
    ],
)
def test_quantized_experts(node):
    node.check(t=TOKENS)


@pytest.mark.parametrize("node", [quantized(4, 32, accuracy_level=4), quantized(8, 16, zeros=True)])
def test_activations_are_rounded_where_onnxruntime_rounds_them(node):
    exe = oracle.check(node.model, node.feed(t=1), node.feed(t=7))
    assert not any("float32" in note for note in notes(exe))


def test_three_bits():
    node = quantized(3, 32, dtype=np.float16, weights_prepacked=0, **SWIGLU)
    node.check(t=TOKENS, rtol=2e-3, atol=2e-3)  # ONNX Runtime rounds the weights to float16.


@pytest.mark.parametrize(
    ("kind", "block", "dtype"),
    [("fp4", 32, ml_dtypes.float8_e8m0fnu), ("nvfp4", 16, ml_dtypes.float8_e4m3fn)],
)
def test_float4(kind, block, dtype):
    """ONNX Runtime rounds the weights to bfloat16, which a power of two as a gain makes exact."""

    def node(held):
        gains = np.float32([1, 2, 0.5, 4, 1])
        return quantized(
            4,
            block,
            scale=lambda x: x.astype(dtype).astype(held),
            more=[None, gains, gains / 2],
            quant_type=kind,
            weights_prepacked=1,
            **SWIGLU,
        )

    ours = node(np.float32)
    vm, theirs = oracle.machine(ours.model), oracle._oracle(node(dtype).model, "onnxruntime")
    for feed in (ours.feed(t=t) for t in TOKENS):
        oracle.assert_same(vm.run(feed)["y0"], theirs.run(None, feed)[0])


def test_a_token_reads_only_the_experts_that_it_chose():
    node = dense(k=1)
    for tensor in node.model.graph.initializer:
        poisoned = onnx.numpy_helper.to_array(tensor).copy()
        poisoned[1:] = np.nan
        tensor.CopyFrom(onnx.numpy_helper.from_array(poisoned, tensor.name))
    y, *_ = node.run(weights(3, WIDTH), np.eye(EXPERTS, dtype=np.float32)[[0, 1, 0]])
    assert np.isnan(y).any(axis=1).tolist() == [False, True, False]


def is_packed(exe):
    """Whether both products read panels that were laid out when the model was compiled."""
    roles = [argument.name for row in kernels(exe) for argument in row.arguments]
    print(roles, [a.text for row in kernels(exe) for a in row.arguments])
    return not any("unpacks" in note for note in notes(exe))


def test_weights_stay_quantized_in_panels():
    node = quantized(4, 32, inner=128, **SWIGLU)
    exe = pliant.compile(node.model)
    assert constant_bytes(exe) < 1.05 * node.model.ByteSize()
    assert is_packed(exe)


def test_quantize_rounds_float_experts():
    node = dense(experts=40, **SWIGLU)
    exe = oracle.check(node.model, node.feed(t=9), atol=0.03, quantize="int8")
    assert constant_bytes(exe) < 0.4 * node.model.ByteSize()


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (dense(k=6), "k is 6, but there are 5 experts"),
        (dense(Input(2, EXPERTS)), "router_probs has 2 on axis 0"),
        (dense(activation_type="geglu"), "'geglu' is not supported"),
        (dense(activation_type="swiglu", swiglu_fusion=2), "swiglu_fusion is 2"),
        (dense(**SWIGLU, swiglu_limit=-1.0), "must not be negative"),
        (quantized(4, 8), "block_size is 8"),
        (quantized(quant_type="fp8"), "'fp8' is not supported"),
        (quantized(4, 32, quant_type="fp4"), "only with weights_prepacked=1"),
        (quantized(4, 32, weights_prepacked=1), "not 64 by 32"),
        (quantized(fc2_expert_weight_bits=8), "own width"),
    ],
)
def test_refusals(node, message):
    node.refuses(message, t=3)
