import numpy as np
import pytest

import pliant
from pliant.compiler.frontends.onnx.ops.gguf import FORMATS
from tests.compiler.frontends.onnx.ops.single import Input, agree, compiled, node, ramp

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.parametrize("name", FORMATS)
def test_random_blocks_decode_as_the_reference_does(name):
    length, stride, _ = FORMATS[name]
    payload = np.random.default_rng(stride).integers(0, 256, 24 * stride)
    model = node(
        "DequantizePacked", Input(1, np.uint8), opset=29, format=name, shape=[12, 2 * length]
    )
    agree(model, payload, oracle="reference", rtol=0, atol=0)


def test_a_short_payload_and_an_unknown_format_are_errors():
    def model(name):
        return node("DequantizePacked", Input(1, np.uint8), opset=29, format=name, shape=[32])

    with pytest.raises(pliant.Error, match="payload has 17"):
        compiled(model("gguf:q4_0"))(ramp(17))
    with pytest.raises(pliant.Error, match="'gguf:q9_9' is not supported"):
        compiled(model("gguf:q9_9"))
