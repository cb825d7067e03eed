import ml_dtypes
import numpy as np
import pytest

import pliant
from tests.compiler.frontends.onnx.ops.single import Input, agree, compiled, node, noise, ramp
from tests.oracle import assert_same, check, parse


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16])
def test_ties_go_to_even_and_the_rest_saturates(dtype):
    x = np.float32([0.25, 0.75, -0.25, -0.75, 1e20, -1e20, np.inf, -np.inf])
    run = compiled(node("QuantizeLinear", Input(1), np.float32(0.5), dtype(3)))
    limits = np.iinfo(dtype)
    assert_same(run(x), np.array([3, 5, 3, 1, *[limits.max, limits.min] * 2], dtype))


def test_a_last_block_may_be_short():
    model = node("DequantizeLinear", Input(2, np.int8), Input(2), Input(2, np.int8), block_size=4)
    agree(model, (ramp(2, 9), noise(2, 3), ramp(2, 3)), (ramp(1, 1), noise(1, 1), ramp(1, 1)))
    with pytest.raises(pliant.Error, match="size 2 on axis 1, not 3"):
        compiled(model)(ramp(2, 9), noise(2, 2), ramp(2, 2))


def test_scales_must_match_their_axis():
    model = node("QuantizeLinear", Input(2), Input(1), opset=13, axis=0)
    agree(model, (ramp(3, 19), [1, 2, 4]), (ramp(3, 19), [2]))
    with pytest.raises(pliant.Error, match="2 scales or zero points for 3"):
        compiled(model)(ramp(3, 19), [1, 2])


def test_dynamic_quantisation_always_covers_zero():
    model = node("DynamicQuantizeLinear", Input(2), outputs=3)
    agree(model, noise(3, 37), ramp(2, 4) + 1, -ramp(2, 4) - 1, np.zeros((2, 2)))


@pytest.mark.parametrize(
    "dtype", [ml_dtypes.int4, ml_dtypes.uint4, np.int8, np.uint8, np.int16, np.uint16]
)
@pytest.mark.parametrize(("scale", "zero"), [(1e-4, 3), ([0.5, 0.01, 1e-5], [1, 7, 0])])
def test_the_microsoft_domain_has_more_types_at_an_old_opset(scale, zero, dtype):
    text = """g (float[3, n] x) => (y) {
        q = com.microsoft.QuantizeLinear<axis=0>(x, scale, zero)
        y = com.microsoft.DequantizeLinear<axis=0>(q, scale, zero)
    }"""
    model = parse(text, 13, scale=np.float32(scale), zero=np.array(zero, dtype))
    check(model, {"x": noise(3, 1)}, {"x": noise(3, 37)}, rtol=0, atol=0)


def test_the_microsoft_domain_dequantises_a_bias():
    model = parse("g (int32[3] x) => (y) { y = com.microsoft.DequantizeLinear(x, s) }", s=noise(1))
    check(model, {"x": np.int32([-70000, 0, 123456])})
