import numpy as np
import onnx
import pytest

import pliant
from tests import oracle
from tests.compiler.frontends.onnx.ops.nodes import Input, Node, below, weights

SIZES = {"b": [1, 3], "t": [1, 6], "p": [4, 2]}
ANGLES = np.cos(weights(20, 8)), np.sin(weights(20, 8))


def fused(op, *operands, **attributes):
    return Node(f"com.microsoft.{op}", *operands, **attributes)


def tokens(features, count="t"):
    return Input("b", count, features)


def integers(*shape, fill):
    return Input(*shape, dtype=np.int32, fill=fill)


def ends_then_starts(rng, shape, b, t, p):
    return [t] * b + [t // 2] * b


@pytest.mark.parametrize(
    "mask",
    [
        integers("b", fill=below("t + 1")),
        integers("2 * b", fill=ends_then_starts),
        integers("b", "t", fill=below(2)),
        integers("b", "t", "t", fill=below(2)),
    ],
)
def test_attention_masks(mask):
    node = fused(
        "Attention",
        tokens(5),
        weights(5, 22) / 2,
        weights(22),
        mask,
        None,
        Input(1, 2, "t", "t"),
        num_heads=2,
        qkv_hidden_sizes=[8, 8, 6],
    )
    node.check(**SIZES, atol=5e-3)  # Scores near -10000, where no key is seen, keep three digits.


def test_causal_attention_with_a_past():
    node = fused(
        "Attention",
        tokens(8),
        weights(8, 24) / 2,
        weights(24),
        None,
        Input(2, "b", 2, "p", 4),
        num_heads=2,
        unidirectional=1,
        outputs=2,
    )
    node.check(**SIZES)


def test_multi_head_attention():
    past, mask = (
        Input("b", 2, "p", 4),
        integers("b", "p + t", fill=lambda _, shape, **dims: np.arange(shape[1]) != 1),
    )
    operands = *[tokens(8)] * 3, weights(24), mask, Input("b", 1, "t", "p + t"), past, past
    fused("MultiHeadAttention", *operands, num_heads=2, unidirectional=1, outputs=3).check(**SIZES)


def test_cross_attention_with_keys_by_head():
    cache = Input("b", 2, "p", 4)
    fused("MultiHeadAttention", tokens(8), cache, cache, weights(24), num_heads=2, scale=0.3).check(
        **SIZES
    )


def test_the_last_causal_query_sees_all_the_keys_that_are_left():
    lengths_and_offsets = integers("3 * b + 2", fill=lambda *_, b, t, p: p - np.arange(3 * b + 2))
    operands = tokens(8), tokens(8, "p"), tokens(8, "p"), None, lengths_and_offsets
    node = fused("MultiHeadAttention", *operands, num_heads=2, unidirectional=1, outputs=4)
    node.model.graph.output[3].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    node.check(b=[1, 2, 1, 1], t=[1, 3, 4, 3], p=[4, 5, 2, 3])


def test_beams_in_a_cache_of_fixed_size():
    def most(rng, shape, **dims):
        return (rng.random(shape) > 0.3) | (np.arange(shape[1]) == 0)

    mask, beams = integers("b", "p + t", fill=most), integers("b // w", "w", 7, fill=below("w"))
    cache, past = Input("b", 2, 7, 4), integers(1, fill=lambda *_, p, **dims: p)
    bias = Input("rows", 2, "t", "p + t")
    operands = *[tokens(8)] * 3, weights(24), mask, bias, cache, cache, past, beams
    node = fused("MultiHeadAttention", *operands, num_heads=2, unidirectional=1, outputs=3)
    runs = (6, 3, 1, 6), (2, 2, 1, 0), (1, 1, 1, 2), (4, 2, 3, 2)
    feeds = [node.feed(rows=1, **dict(zip("bwtp", run))) for run in runs]
    vm = pliant.VirtualMachine(oracle.check(node.model, *feeds))
    for message, changes in {
        "room for 7 tokens, but 7 are past": node.feed(rows=1, b=6, w=3, t=1, p=7),
        "attention_bias must have a batch of 1": node.feed(rows=6, b=6, w=3, t=1, p=6),
        "past_sequence_length is -1": {"x8": np.int32([-1])},
        "cache_indirection holds 3": {"x9": np.full((2, 3, 7), 3, np.int32)},
    }.items():
        with pytest.raises(pliant.Error, match=message):
            vm.run(feeds[0] | changes)


@pytest.mark.parametrize(
    ("x", "positions", "attributes"),
    [
        (tokens(32), (1,), {}),
        (tokens(40), ("b", "t"), {"num_heads": 2, "rotary_embedding_dim": 16, "interleaved": 1}),
        (Input("b", 2, "t", 16), ("b", "t"), {}),
    ],
)
def test_rotary_embedding(x, positions, attributes):
    ids = Input(*positions, dtype=np.int64, fill=below(9))
    fused("RotaryEmbedding", x, ids, *ANGLES, **attributes).check(**SIZES)
