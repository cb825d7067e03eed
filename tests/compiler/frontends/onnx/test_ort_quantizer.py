"""Float models go through ONNX Runtime's quantiser, and what it writes is compiled."""

from types import SimpleNamespace

import numpy as np
import onnx
import pytest

from tests import oracle
from tests.compiler.frontends.onnx.ops.nodes import weights

CNN = oracle.parse(
    """g (float[n, 3, 8, 8] x, bool[n, 1, 1, 1] keep) => (float[n, 5] y) {
        c = Conv<pads=[1, 1, 1, 1]>(x, w, b)
        leaky = LeakyRelu<alpha=0.1>(c)
        gate = Sigmoid(c)
        gated = Mul(leaky, gate)
        sum = Add(gated, c)
        chosen = Where(keep, sum, leaky)
        both = Concat<axis=1>(chosen, gate)
        small = AveragePool<kernel_shape=[3, 3], strides=[2, 2]>(both)
        pooled = GlobalAveragePool(small)
        flat = Flatten(pooled)
        scores = Gemm<transB=1>(flat, v, d)
        y = Softmax(scores)
    }""",
    17,
    w=weights(4, 3, 3, 3) / 4,
    b=weights(4),
    v=weights(5, 8),
    d=weights(5),
)
ENCODER = oracle.parse(
    """g (int32[b, t] ids, int32[b, t] kinds, int32[b, t] mask) => (float[b, 1, t, 4] y)
    <float[b, t, 8] e, float[b, t, 8] a> {
        e, lengths = com.microsoft.EmbedLayerNormalization(
            ids, kinds, words, positions, segments, gamma, beta, mask
        )
        a = com.microsoft.Attention<num_heads=2>(e, qkv, bias, lengths)
        y = LSTM<hidden_size=4>(a, w, r)
    }""",
    17,
    words=weights(11, 8),
    positions=weights(9, 8),
    segments=weights(2, 8),
    gamma=weights(8),
    beta=weights(8)[::-1],
    qkv=weights(8, 24) / 3,
    bias=weights(24),
    w=weights(1, 16, 8) / 3,
    r=weights(1, 16, 4) / 3,
)


@pytest.fixture
def quantizer():
    from onnxruntime import quantization  # After tests.oracle has turned telemetry off.

    return quantization


def check_written(path, feed, expected_ops):
    model = onnx.load(path)
    assert {node.op_type for node in model.graph.node if node.domain} == set(expected_ops.split())
    oracle.check(model, feed)


def quantize_cnn(quantizer, folder, **options):
    """The path of the quantised model, and the feed that it was calibrated on."""
    feed = {"x": weights(3, 3, 8, 8), "keep": np.reshape([True, False, True], (3, 1, 1, 1))}
    feeds = iter([feed])
    reader = SimpleNamespace(get_next=lambda: next(feeds, None))
    onnx.save(CNN, folder / "float.onnx")
    quantizer.quantize_static(folder / "float.onnx", folder / "q.onnx", reader, **options)
    return folder / "q.onnx", feed


@pytest.mark.parametrize(("activations", "per_channel"), [("QUInt8", True), ("QInt8", False)])
def test_the_operator_format(activations, per_channel, quantizer, tmp_path):
    written = quantize_cnn(
        quantizer,
        tmp_path,
        quant_format=quantizer.QuantFormat.QOperator,
        activation_type=quantizer.QuantType[activations],
        per_channel=per_channel,
        reduce_range=True,
        extra_options={"ForceQuantizeNoInputCheck": True},
    )
    check_written(
        *written,
        "QLinearLeakyRelu QLinearSigmoid QLinearMul QLinearAdd QLinearWhere QLinearConcat "
        "QLinearAveragePool QLinearGlobalAveragePool QGemm QLinearSoftmax",
    )


def test_sixteen_bit_activations_and_four_bit_weights(quantizer, tmp_path):
    written = quantize_cnn(
        quantizer,
        tmp_path,
        activation_type=quantizer.QuantType.QUInt16,
        weight_type=quantizer.QuantType.QInt4,
        extra_options={"UseQDQContribOps": True},
    )
    check_written(*written, "QuantizeLinear DequantizeLinear")


@pytest.mark.parametrize("per_channel", [False, True])
def test_dynamic_quantisation(per_channel, quantizer, tmp_path):
    onnx.save(ENCODER, tmp_path / "float.onnx")
    quantizer.quantize_dynamic(
        tmp_path / "float.onnx",
        tmp_path / "q.onnx",
        per_channel=per_channel,
        reduce_range=True,
    )
    ids = np.arange(10, dtype=np.int32).reshape(2, 5)
    feed = {"ids": ids, "kinds": ids % 2, "mask": np.int32(ids < 8)}
    check_written(
        tmp_path / "q.onnx", feed, "QEmbedLayerNormalization QAttention DynamicQuantizeLSTM"
    )
