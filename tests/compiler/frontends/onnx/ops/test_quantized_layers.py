import numpy as np
import pytest

from tests.compiler.frontends.onnx.ops.levels import (
    column_grids,
    either_sign,
    grid,
    levels,
    microsoft,
)
from tests.compiler.frontends.onnx.ops.nodes import Input, below, weights

SIZES = {"b": [1, 3], "t": [1, 7]}
HIDDEN = 5


def attention(dtype=np.int8, scales=(), mask=None, past=None, **attributes):
    x_scale, x_zero = grid(0.013, 3, np.uint8)
    w_scale, w_zero = column_grids(*scales, dtype=dtype)
    operands = Input("b", "t", 10, dtype=np.uint8), levels(10, 24, dtype=dtype), weights(24)
    attributes.setdefault("num_heads", 2)
    return microsoft(
        "QAttention", *operands, x_scale, w_scale, mask, x_zero, w_zero, past, **attributes
    )


@either_sign
@pytest.mark.parametrize("scales", [(), (24,)])
def test_attention(scales, dtype):
    attention(dtype, scales).check(**SIZES)


@pytest.mark.parametrize(
    "mask",
    [
        Input("b", dtype=np.int32, fill=lambda rng, shape, b, t: rng.integers(1, t + 1, shape)),
        Input("b", "t", dtype=np.int32, fill=lambda rng, shape, b, t: np.arange(t) % 3 == 0),
    ],
)
def test_attention_with_padding(mask):
    attention(mask=mask, scale=0.3).check(**SIZES)


def test_causal_attention_with_a_cache():
    node = attention(past=Input(2, "b", 2, "p", 4), unidirectional=1, outputs=2)
    node.check(**SIZES, p=[4, 2])


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (attention(scales=(5,)), "weight_scale has 5 on axis 0"),
        (attention(num_heads=3), "3 heads"),
        (attention(do_rotary=1), "do_rotary"),
    ],
)
def test_bad_attention(node, message):
    node.refuses(message, b=1, t=2)


def embedding(dtype, has_segments=True, has_mask=True):
    def ids(end):
        return Input("b", "t", dtype=np.int32, fill=below(end))

    mask = Input("b", "t", dtype=np.int32, fill=lambda rng, shape, b, t: np.arange(t) < 4)
    tables = [levels(*shape, dtype=dtype) for shape in [(11, 8), (9, 8), (2, 8), (8,)]]
    tables.append(tables[-1][::-1])
    scales, zeros = map(list, column_grids(5, dtype=dtype))
    if not has_segments:
        tables[2] = scales[2] = zeros[2] = None
    return microsoft(
        "QEmbedLayerNormalization",
        ids(11),
        ids(2) if has_segments else None,
        *tables,
        mask if has_mask else None,
        *scales,
        *zeros,
        epsilon=1e-3,
        outputs=2,
    )


@either_sign
@pytest.mark.parametrize("is_full", [False, True])
def test_embedding(is_full, dtype):
    embedding(dtype, has_segments=is_full, has_mask=is_full).check(**SIZES)


def test_embedding_checks_its_tokens():
    node = embedding(np.uint8, has_segments=False, has_mask=False)
    node.refuses("input_ids holds 11", np.int32([[0, 11]]))
    node.refuses("10 tokens, but embeddings for only 9 positions", b=1, t=10)


def test_segments_need_their_scale():
    node = embedding(np.uint8)
    node.model.graph.node[0].input[10] = ""
    node.refuses("needs segment_embedding_scale", b=1, t=2)


def lstm(dtype, scales, optional=(None,) * 4, ways=1, bias=None, **attributes):
    """`optional` is the lengths, the two initial states and the peepholes."""
    w, r = (levels(ways, rows, 4 * HIDDEN, dtype=dtype) for rows in (3, HIDDEN))
    scale = column_grids(*scales, dtype=dtype)[0]
    # ONNX Runtime wants one zero point throughout, and 0 if it is signed.
    zero = np.full(scales, 125 if dtype == np.uint8 else 0, dtype)
    bias = weights(ways, 8 * HIDDEN) if bias is None else bias
    operands = Input("t", "b", 3), w, r, bias, *optional
    attributes.setdefault("hidden_size", HIDDEN)
    return microsoft(
        "DynamicQuantizeLSTM", *operands, scale, zero, scale * 2, zero, outputs=3, **attributes
    )


@either_sign
@pytest.mark.parametrize("scales", [(2,), (2, 4 * HIDDEN)])
def test_lstm_in_both_directions(scales, dtype):
    lstm(dtype, scales, ways=2, direction="bidirectional").check(**SIZES)


def test_lstm_with_states_peepholes_and_a_clip():
    state = Input(1, "b", HIDDEN)
    optional = None, state, state, weights(1, 3 * HIDDEN)
    lstm(np.int8, (1,), optional, direction="reverse", clip=0.9).check(**SIZES)


@pytest.mark.parametrize("lengths", [[4], [4, 4, 4]])
def test_steps_that_no_sequence_reaches_are_not_quantised(lengths):
    optional = np.int32(lengths), Input(2, "b", HIDDEN), None, None
    node = lstm(np.int8, (2,), optional, ways=2, direction="bidirectional")
    node.check(t=[6], b=[len(lengths)])


@pytest.mark.parametrize("lengths", [[6, 2, 4], [1, 0, 5]])
def test_lstm_over_sequences_of_unequal_length(lengths):
    """Engines differ in which rows share a range, so two units are held at its two ends."""
    bias, cell = weights(2, 8, HIDDEN), weights(2, 3, HIDDEN) / 4
    bias[:, :3, :2] = [[-50], [50], [50]]  # The gates for input, output and forgetting.
    cell[..., :2] = 3, -2
    optional = np.int32(lengths), np.tanh(cell), cell, None
    node = lstm(np.int8, (2,), optional, 2, bias.reshape(2, -1), direction="bidirectional")
    node.check(t=[6], b=[3])


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (lstm(np.int8, (1, 7)), "W_scale has 7 on axis 1, where 20 is expected"),
        (lstm(np.int8, (1,), hidden_size=4), "W has 20 on axis 2, where 16 is expected"),
        (lstm(np.int8, (1,), direction="bidirectional"), "W has 1 on axis 0, where 2 is expected"),
    ],
)
def test_bad_lstm(node, message):
    node.refuses(message, b=1, t=2)
