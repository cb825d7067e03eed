import math

import numpy as np
import pytest

import pliant
from tests.compiler.frontends.onnx.ops.single import AWKWARD, Input, agree, compiled, node, noise
from tests.oracle import assert_same

FINITE = np.concatenate([AWKWARD[np.isfinite(AWKWARD)], noise(37) * 4])


@pytest.mark.parametrize(
    ("name", "attributes"),
    [
        ("Sigmoid", {}),
        ("Softplus", {}),
        ("Mish", {}),
        ("HardSwish", {}),
        ("Gelu", {}),
        ("Gelu", {"approximate": "tanh"}),
        ("Elu", {"alpha": 0.3}),
        ("Celu", {"alpha": 2.0}),
        ("Selu", {}),
        ("LeakyRelu", {"alpha": 3.0}),
    ],
)
def test_large_inputs_do_not_overflow_and_nan_comes_out(name, attributes):
    model = node(name, Input(1), **attributes)
    vm = pliant.VirtualMachine(agree(model, FINITE, FINITE[:1], FINITE[:0]))
    assert np.isnan(vm.run({"x0": np.full(19, np.nan, "f4")})["y0"]).all()


def test_relu_keeps_nan():
    run = compiled(node("Relu", Input(1)))
    for x in AWKWARD, AWKWARD[-1:]:
        assert_same(run(x), np.maximum(x, 0))


def test_elu_and_softplus_are_accurate_near_zero():
    assert_same(compiled(node("Elu", Input(1)))([-1e-9]), np.float32([-1e-9]), 1e-6, 0)
    assert_same(compiled(node("Softplus", Input(1)))([-40]), np.float32([math.exp(-40)]), 1e-6, 0)


def test_an_unknown_gelu_form_is_refused():
    with pytest.raises(pliant.Error, match="approximate is 'fast'"):
        compiled(node("Gelu", Input(1), approximate="fast"))
