import numpy as np
import pytest
from onnx import TensorProto, helper

import pliant
from tests.compiler.frontends.onnx.ops.single import (
    AWKWARD,
    Input,
    agree,
    compiled,
    node,
    noise,
    ramp,
)
from tests.oracle import assert_same, parse

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def test_lossy_casts_are_not_merged():
    text = """g (float[n] x) => (float[n] a, float[n] b, float[n] c) {
        i = Cast<to=6>(x)
        a = Cast<to=1>(i)
        f = Cast<to=9>(x)
        b = Cast<to=1>(f)
        h = Cast<to=10>(x)
        c = Cast<to=1>(h)
    }"""
    x = np.float32([0, -0.0, 0.3, -1.7, 2049, 1e5])
    for result, through in zip(compiled(parse(text))(x), (np.int32, bool, np.float16), strict=True):
        assert_same(result, x.astype(through).astype("f4"), 0, 0)


@pytest.mark.parametrize(
    "to",
    [
        TensorProto.FLOAT16,
        TensorProto.BFLOAT16,
        TensorProto.FLOAT8E4M3FN,
        TensorProto.FLOAT8E5M2FNUZ,
    ],
)
@pytest.mark.parametrize("source", [np.float32, np.float64])
def test_kernels_round_as_ml_dtypes_does(to, source):
    x = np.concatenate([AWKWARD, noise(999, dtype=source) * 2.0 ** (ramp(999) % 50 - 30)])
    run = compiled(node("Cast", Input(1, source), to=to, saturate=0))
    assert_same(run(x), x.astype(helper.tensor_dtype_to_np_dtype(to)), 0, 0)


def test_saturation_stops_infinities_and_keeps_nan():
    run = compiled(node("Cast", Input(1), to=TensorProto.FLOAT8E5M2))
    assert_same(run([np.inf, -1e9, np.nan]).astype("f4"), np.float32([57344, -57344, np.nan]), 0, 0)


@pytest.mark.parametrize(
    ("mode", "saturate", "expected"),
    [
        ("up", 1, [2, 2, 4, 2.0**-127, 2.0**127]),
        ("down", 1, [1, 1, 4, 2.0**-127, 2.0**127]),
        ("nearest", 0, [1, 2, 4, np.nan, np.nan]),
    ],
)
def test_round_modes_of_powers_of_two(mode, saturate, expected):
    to = TensorProto.FLOAT8E8M0
    run = compiled(node("Cast", Input(1), opset=24, to=to, round_mode=mode, saturate=saturate))
    assert_same(run([1.1, 1.5, 4, 0, np.inf]).astype("f4"), np.float32(expected), 0, 0)


def test_numbers_to_text_and_back():
    agree(node("Cast", Input(1, np.int64), to=TensorProto.STRING), [0, -5, 2**60 + 1])
    agree(node("Cast", Input(1, object), to=TensorProto.FLOAT), ["1e-5", "-INF", "2.5"])


def test_a_bit_cast_must_keep_the_width():
    with pytest.raises(pliant.Error, match="subject"):
        compiled(node("BitCast", Input(1), opset=26, to=TensorProto.INT64))
