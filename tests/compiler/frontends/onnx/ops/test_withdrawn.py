import numpy as np
import pytest

import pliant
from tests import oracle
from tests.compiler.frontends.onnx.ops.graphs import refused, side_by_side
from tests.compiler.helpers import ints, normal


def test_those_that_onnx_runtime_runs():
    model = side_by_side(
        "float[n, 2, h, w] x, int64[2] starts",
        "Affine<alpha=0.5, beta=2.0>(x)",
        "Scale<scale=3.0>(x)",
        "ScaledTanh<alpha=2.0, beta=0.5>(x)",
        "ParametricSoftplus<alpha=2.0, beta=-90.0>(x)",
        "ThresholdedRelu<alpha=0.3>(x)",
        "ImageScaler<scale=0.25, bias=[1.0, -2.0]>(x)",
        "Crop<border=[1, 0, 2, 1]>(x)",
        "Crop<border=[2, 1, 2, 2], scale=[2, 1]>(x)",
        "DynamicSlice(x, starts, ends, axes)",
        "MeanVarianceNormalization(x)",
        "MeanVarianceNormalization<across_channels=1, normalize_variance=0>(x)",
        "MemcpyToHost(x)",
        opset=8,
        ends=ints(99, -1),
        axes=ints(3, 2),
    )
    feeds = ({"x": normal(n, 2, h, w), "starts": ints(-2, 1)} for n, h, w in [(2, 4, 7), (1, 3, 3)])
    vm = pliant.VirtualMachine(oracle.check(model, *feeds))
    with pytest.raises(pliant.Error, match="has 2 on axis 3, but the crop needs 3"):
        vm.run({"x": normal(1, 2, 4, 2), "starts": ints(0, 0)})


def test_constant_fill():
    model = side_by_side(
        "float[n, 2] x, int64[1] s",
        "like = ConstantFill<value=1.5>(x)",
        "sized = ConstantFill<input_as_shape=1, extra_shape=[2], dtype=7, value=4.0>(s)",
        "fixed = ConstantFill<shape=[2]>()",
        opset=6,
    )
    results = oracle.machine(model).run({"x": normal(3, 2), "s": ints(5)})
    expected = [np.full((3, 2), 1.5, "f4"), np.full((5, 2), 4), np.zeros(2, "f4")]
    oracle.assert_same(list(results.values()), expected)


def test_bad_nodes():
    messages = {
        "ImageScaler<bias=[1.0]>(x)": "bias has 1 on axis 0, where 2",
        "Crop<border=[1, -1, 0, 0]>(x)": "border is",
        "Crop<border=[1, 1, 0, 0], scale=[4, 1]>(x)": "the crop needs 5",
        "ScaledTanh<alpha=1.0>(x)": "'beta' is missing",
    }
    refused("float[1, 2, 4, 4] x", messages, opset=8)
