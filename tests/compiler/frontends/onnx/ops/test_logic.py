import numpy as np
import pytest

from tests.compiler.frontends.onnx.ops.single import AWKWARD, Input, agree, node, noise, ramp


@pytest.mark.parametrize("name", ["Equal", "Less", "GreaterOrEqual"])
def test_comparisons_with_nan_are_false(name):
    agree(node(name, Input(2), Input(1)), (AWKWARD[:, None], AWKWARD))


def test_unsigned_comparisons_see_the_top_bit():
    agree(node("Greater", Input(1, np.uint64), np.uint64(5)), [2**63 + 1, 5, 6])


def test_where_broadcasts_all_three_operands():
    model = node("Where", Input(2, bool), Input(1), Input(2))
    agree(model, (noise(4, 1) > 0, ramp(9), noise(1, 1)), (noise(1, 9) > 0, ramp(1), noise(3, 9)))


@pytest.mark.parametrize("direction", ["LEFT", "RIGHT"])
def test_shifts_by_the_width_or_more(direction):
    model = node("BitShift", Input(2, np.int16), Input(1, np.int16), opset=28, direction=direction)
    agree(model, ([[-32768], [-3], [5]], [-1, 0, 1, 15, 16, 17, 300]), oracle="reference")
