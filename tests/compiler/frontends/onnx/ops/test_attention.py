import numpy as np
import pytest

from tests.compiler.frontends.onnx.ops.nodes import Input, Node, below, weights
from tests.oracle import assert_same


def heads(count, tokens, depth=4):
    return Input("b", count, tokens, depth)


@pytest.mark.parametrize(
    "attributes",
    [{"is_causal": 1}, {"left_window_size": 2, "right_window_size": 1, "softcap": 1.5}],
)
def test_grouped_heads_with_a_cache(attributes):
    mask = Input("t", "p + t", dtype=bool)
    operands = heads(4, "t"), heads(2, "t"), heads(2, "t", 3), mask, heads(2, "p"), heads(2, "p", 3)
    node = Node("Attention", *operands, outputs=3, opset=25, **attributes)
    node.check(b=[1, 2, 1], t=[5, 1, 19], p=[0, 7, 3], against="reference")


def test_a_query_with_no_key_gives_zeros_but_nan_stays_nan():
    node = Node(
        "Attention", *[Input(1, 1, 2, 1)] * 3, np.array([[False, False], [True, True]]), opset=23
    )
    ones = np.ones((1, 1, 2, 1), np.float32)
    (y,) = node.run(np.float32([1, np.nan]).reshape(ones.shape), ones, ones)
    assert_same(y.ravel(), np.float32([0, np.nan]))


def test_heads_must_divide():
    node = Node("Attention", heads("h", 2), heads(2, 2), heads(2, 2), opset=23)
    node.refuses("3 query heads cannot be divided among 2", b=1, h=3)


@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary_embedding_of_part_of_each_head(interleaved):
    positions = Input("b", "t", dtype=np.int64, fill=below(9))
    operands = Input("b", "t", 12), weights(9, 2), weights(9, 2)[::-1], positions
    node = Node(
        "RotaryEmbedding",
        *operands,
        opset=23,
        num_heads=2,
        rotary_embedding_dim=4,
        interleaved=interleaved,
    )
    node.check(b=[1, 3], t=[1, 5])
    node.refuses("position_ids holds 9", weights(1, 1, 12), np.int64([[9]]))
