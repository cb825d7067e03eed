import numpy as np
import pytest
from onnx import TensorProto, numpy_helper

import pliant
from tests.compiler.frontends.onnx.ops.single import Input, agree, compiled, node, ramp


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.float32])
def test_ranges_that_rise_fall_or_are_empty(dtype):
    model = node("Range", *(Input(0, dtype) for _ in range(3)))
    agree(model, (0, 37, 1), (5, -6, -4), (3, 3, 1), (5, 0, 2), (0, 5, -1), (-2, 9, 100))
    with pytest.raises(pliant.Error, match=r"subject.*delta"):
        compiled(model)(0, 5, 0)


def test_a_range_to_infinity_is_an_error():
    with pytest.raises(pliant.Error, match="not finite"):
        compiled(node("Range", np.float32(0), Input(0), np.float32(1)))(np.inf)


def test_constant_of_shape_checks_its_dims():
    model = node(
        "ConstantOfShape", Input([2], np.int64), value=numpy_helper.from_array(np.int8([7]))
    )
    agree(model, [2, 35], [0, 3])
    with pytest.raises(pliant.Error, match="-1"):
        compiled(model)([2, -1])


def test_one_hot_ignores_indices_outside_its_depth():
    model = node("OneHot", Input(1, np.int64), Input(0, np.int64), np.float32([2, 5]), axis=0)
    agree(model, ([0, 2, -1, -3, 3, -4], 3), ([0], 1))


def test_eye_like_off_the_diagonal():
    agree(node("EyeLike", Input(2), k=-1, dtype=TensorProto.INT64), ramp(3, 19), ramp(1, 1))
