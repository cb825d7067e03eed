import numpy as np
import pytest

import pliant
from tests.compiler.frontends.onnx.ops.single import Input, agree, compiled, node, noise, ramp
from tests.oracle import assert_same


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
