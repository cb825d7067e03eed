import itertools

import ml_dtypes
import numpy as np
import pytest

import pliant
from tests import oracle
from tests.compiler.frontends.onnx.ops.nodes import Input, below, weights
from tests.compiler.frontends.onnx.ops.test_microsoft_attention import (
    ANGLES,
    fused,
    integers,
    tokens,
)

BIAS = Input(1, 4, "t", "p + t")
WINDOWED = {"sliding_window_cache": 1, "local_window_size": 3}


def grouped(
    *more,
    packed=False,
    fresh="t",
    held="p",
    past=None,
    last=lambda *_, t, p, **dims: p + t - 1,
    outputs=3,
    **attributes,
):
    new = tokens(32, fresh)
    projections = (tokens(128), None, None) if packed else (tokens(64), new, new)
    past = past or Input("b", 2, held, 16)
    lengths = integers("b", fill=last), integers(fill=lambda *_, t, p, **dims: p + t)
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
        grouped(None, None, None, BIAS, weights(4)),
        grouped(smooth_softmax=1, held=12),
        grouped(local_window_size=0, k_quant_type="NONE", sliding_window_cache=0),
        grouped(None, None, None, BIAS, local_window_size=2, qk_output=1, outputs=4),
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


def by_onnxruntime(node, feed):
    return oracle._oracle(node.model, "onnxruntime").run(None, feed)


def test_a_layer_without_keys_of_its_own():
    node = grouped(*ANGLES, fresh=0, held="p + t + 1", do_rotary=1, local_window_size=3)
    node.check(b=[2, 2, 1], t=[5, 1, 3], p=[0, 6, 4])


def test_keys_that_are_empty_in_some_runs():
    node = grouped(*ANGLES, fresh="n", held="c", do_rotary=1)
    runs = (2, 5, 0, 0, 5), (2, 1, 0, 6, 7), (1, 3, 0, 4, 9), (1, 3, 3, 4, 4)
    exe = oracle.check(node.model, *(node.feed(**dict(zip("btnpc", run))) for run in runs))
    vm = pliant.VirtualMachine(exe)
    with pytest.raises(pliant.Error, match="holds only 4 of the 5 tokens"):
        vm.run(node.feed(b=1, t=1, n=0, p=4, c=4))
    with pytest.raises(pliant.Error, match="key has 2 tokens"):
        vm.run(node.feed(b=1, t=3, n=2, p=4, c=4))


def test_a_padded_chunk_takes_its_positions_as_given():
    ids, lengths = Input("b", "t", dtype=np.int64, fill=below(9)), np.int32([3, 2])
    node = grouped(
        *ANGLES, ids, *[None] * 6, lengths, held=3, last=lambda *_, **dims: lengths - 1, do_rotary=1
    )
    feed = node.feed(b=2, t=3, p=0)
    ours, theirs = node.run(*feed.values()), by_onnxruntime(node, feed)
    for row, length in enumerate(lengths):  # The results for padding are unspecified.
        oracle.assert_same(ours[0][row, :length], theirs[0][row, :length])
    oracle.assert_same(ours[1:], theirs[1:])


def test_a_cache_the_size_of_the_window():
    def ragged(*_, b, t, p, room):
        return np.maximum(p - 2 * np.arange(b), 0) + t - 1

    node = grouped(*ANGLES, None, BIAS, held="room", last=ragged, do_rotary=1, **WINDOWED)
    vm = oracle.machine(node.model)
    steps = (2, 2, 0), (2, 9, 0), (4, 1, 7), (1, 3, 2), (1, 8, 6)
    for room, (b, t, p) in itertools.product([3, 5], steps):
        feed = node.feed(b=b, t=t, p=p, room=room)
        (y, *caches), (expected, *theirs) = vm.run(feed).values(), by_onnxruntime(node, feed)
        oracle.assert_same(y, expected)
        for row, length in enumerate(feed["x5"] + 1):  # Only so many tokens are specified.
            while length > room:
                length -= room - 2
            for ours, cache in zip(caches, theirs, strict=True):
                oracle.assert_same(ours[row, :, :length], cache[row, :, :length])
    # A new state is empty, and gets room for one window.
    feed = node.feed(b=1, t=9, p=0, room=3)
    empty = {name: feed[name][:, :, :0] for name in ("x3", "x4")}
    oracle.assert_same([*vm.run(feed | empty).values()], by_onnxruntime(node, feed))
    with pytest.raises(pliant.Error, match="room for 2 tokens, but local_window_size is 3"):
        vm.run(node.feed(b=1, t=1, p=1, room=2))


def quantized(bits, kind, dtype, **attributes):
    scales = np.abs(weights(*([1] if kind == "PER_TENSOR" else [1, 2, 1, 16]))) / 2**bits + 0.02
    return grouped(
        *[None] * 5,
        scales,
        scales * 2,
        past=Input("b", 2, "p", 2 * bits, dtype=dtype),
        **{"k_quant_type": kind, "v_quant_type": kind, "kv_cache_bit_width": bits} | attributes,
    )


@pytest.mark.parametrize(
    "node", [quantized(8, "PER_TENSOR", np.int8, causal=0), quantized(4, "PER_CHANNEL", np.uint8)]
)
def test_a_quantized_cache(node):
    node.check(b=[2, 2, 1], t=[40, 1, 3], p=[0, 6, 4])


def test_norms_take_their_own_epsilons():
    q_weight, k_weight = weights(2, 16)
    node = grouped(*[None] * 7, q_weight, k_weight, qk_norm_epsilon=0.5, k_norm_epsilon=2.0)
    feed = node.feed(b=2, t=3, p=0)
    ours = node.run(*feed.values())
    for name, weight, epsilon in ("x0", q_weight, 0.5), ("x1", k_weight, 2.0):
        heads = feed[name].reshape(2, 3, -1, 16)
        heads = heads / np.sqrt((heads**2).mean(-1, keepdims=True) + epsilon) * weight
        feed[name] = heads.reshape(2, 3, -1)
    oracle.assert_same(ours, by_onnxruntime(grouped(), feed))


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (grouped(sliding_window_cache=1), "needs a positive local_window_size"),
        (grouped(qk_output=1, outputs=4, **WINDOWED), "qk_output is not supported"),
        (quantized(8, "PER_TENSOR", np.uint8), "8 bits need int8"),
        (quantized(8, "PER_TENSOR", np.int8, k_quant_type="NONE"), "k_quant_type is 'NONE'"),
        (quantized(8, "PER_TENSOR", np.int8, v_quant_type="PER_CHANNEL"), "PER_CHANNEL needs 32"),
        (quantized(8, "PER_TENSOR", ml_dtypes.float8_e4m3fn), "float8_e4m3fn is not supported"),
    ],
)
def test_refusals(node, message):
    node.refuses(message, b=1, t=3, p=4)
