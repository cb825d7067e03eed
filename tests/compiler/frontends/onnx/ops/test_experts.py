import ml_dtypes
import numpy as np
import pytest

import pliant
from tests import oracle
from tests.compiler.frontends.onnx.ops.nodes import Input, Node, weights
from tests.compiler.helpers import argument_texts, constant_bytes, levels, notes

EXPERTS, WIDTH, INNER = 5, 64, 32
SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1}
CLAMPED = {**SWIGLU, "activation_alpha": 1.7, "activation_beta": 1.0, "swiglu_limit": 1.0}
PREPACKED = {**SWIGLU, "weights_prepacked": 1}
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


def test_float_experts_with_scores_that_tie_and_the_swapped_dims_of_older_files():
    up, down = weights(EXPERTS, WIDTH, INNER) / 8, weights(EXPERTS, INNER, WIDTH) / 6
    operands = (
        Input("b", "t", WIDTH),
        Input("b * t", EXPERTS, fill=tied),
        up,
        weights(EXPERTS, INNER),
        down,
    )
    node = Node("com.microsoft.MoE", *operands, k=3, activation_type="gelu")
    node.check(b=[1, 1, 2, 1], t=[0, *TOKENS])


@pytest.mark.parametrize(
    "node",
    [
        quantized(2, zeros=True, more=[Input("t", EXPERTS)], normalize_routing_weights=1),
        quantized(4, 32, inner=64, fill=tied, more=[Input("t", EXPERTS)], **PREPACKED),
    ],
)
def test_router_weights(node):
    node.check(t=TOKENS)


def test_weights_stay_quantized_in_panels():
    node = quantized(4, 16, zeros=True, **CLAMPED)
    exe = oracle.check(node.model, *(node.feed(t=t) for t in TOKENS))
    assert sum(text.startswith("packed uint4") for text in argument_texts(exe)) == 2
    assert constant_bytes(exe) < 1.1 * node.model.ByteSize()


def test_activations_are_rounded_for_bytes_in_blocks():
    node = quantized(8, 16, activation_type="identity")
    exe = oracle.check(node.model, node.feed(t=1), node.feed(t=7))
    assert not any("float32" in note for note in notes(exe))


def test_three_bits():
    node = quantized(3, 32, dtype=np.float16, weights_prepacked=0, **SWIGLU)
    node.check(t=TOKENS, rtol=2e-3, atol=2e-3)  # ONNX Runtime rounds the weights to float16.


def test_float4():
    """ONNX Runtime rounds the weights to bfloat16, which a power of two as a gain makes exact."""

    def node(held):
        gains = np.float32([1, 2, 0.5, 4, 1])
        return quantized(
            4,
            32,
            scale=lambda x: x.astype(ml_dtypes.float8_e8m0fnu).astype(held),
            more=[None, gains, gains / 2],
            quant_type="fp4",
            **PREPACKED,
        )

    ours, model = node(np.float32), node(ml_dtypes.float8_e8m0fnu).model
    vm, theirs = oracle.machine(ours.model), oracle._oracle(model, "onnxruntime")
    for feed in (ours.feed(t=t) for t in TOKENS):
        oracle.assert_same(vm.run(feed)["y0"], theirs.run(None, feed)[0])


def test_quantize_rounds_float_experts():
    node = dense(experts=40, normalize_routing_weights=1, **SWIGLU)
    exe, feed = pliant.compile(node.model, quantize="int8"), node.feed(t=9)
    (exact,) = oracle._oracle(node.model, "onnxruntime").run(None, feed)
    error = pliant.VirtualMachine(exe).run(feed)["y0"] - exact
    assert np.linalg.norm(error) < 0.02 * np.linalg.norm(exact)
    assert constant_bytes(exe) < 0.4 * node.model.ByteSize()


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (dense(k=6), "k is 6, but there are 5 experts"),
        (dense(Input("t", 4)), "router_probs has 4 on axis 1"),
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
