import numpy as np
import pytest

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


def grouped(
    *more, packed=False, held="p", last=lambda *_, b, t, p: p + t - 1, outputs=3, **attributes
):
    projections = (tokens(128), None, None) if packed else (tokens(64), tokens(32), tokens(32))
    past = Input("b", 2, held, 16)
    lengths = integers("b", fill=last), integers(fill=lambda *_, b, t, p: p + t)
    return fused(
        "GroupQueryAttention",
        *projections,
        past,
        past,
        *lengths,
        *more,
        num_heads=4,
        kv_num_heads=2,
        outputs=outputs,
        **attributes,
    )


@pytest.mark.parametrize(
    "node",
    [
        grouped(),
        grouped(*ANGLES, packed=True, do_rotary=1, softcap=2.0),
        grouped(*ANGLES, do_rotary=1, rotary_interleaved=1, local_window_size=3),
        grouped(None, None, None, Input(1, 4, "t", "p + t"), weights(4)),
        grouped(smooth_softmax=1, held=12),
    ],
)
def test_group_query_attention_on_a_prompt_a_step_and_a_chunk(node):
    node.check(b=[2, 2, 1], t=[5, 1, 3], p=[0, 6, 4])


def test_a_first_prompt_counts_on_from_its_first_position():
    node = grouped(*ANGLES, Input("b", "t", dtype=np.int64, fill=below(9)), do_rotary=1)
    node.check(b=[2, 2, 1], t=[5, 1, 3], p=[0, 6, 4])


def test_group_query_attention_steps_a_ragged_batch():
    node = grouped(*ANGLES, do_rotary=1, last=lambda *_, b, t, p: [p, 2, 1])
    node.check(b=[3], t=[1], p=[6])


def test_a_cache_that_is_too_short_is_an_error():
    grouped(held=2).refuses("past length", b=1, t=1, p=5)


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
