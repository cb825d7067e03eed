import numpy as np
import pytest

from tests.ops.nodes import Input, Node, weights

IMAGE = Input("n", 2, "h", "w")
SIZES = {"n": [1, 2, 1], "h": [2, 10, 7], "w": [3, 5, 16]}


def scales(*factors):
    return np.float32([1, 1, *factors])


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize(
    "mapping", ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
)
def test_scales(mode, mapping):
    node = Node(
        "Resize", IMAGE, None, scales(0.7, 3), mode=mode, coordinate_transformation_mode=mapping
    )
    node.check(**SIZES)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_antialiasing_to_a_fixed_size(mode):
    node = Node("Resize", IMAGE, None, None, np.int64([3, 4]), axes=[2, -1], mode=mode, antialias=1)
    node.check(**SIZES, against="reference")


@pytest.mark.parametrize(("op", "opset", "factor"), [("Upsample", 9, 1.5), ("Resize", 10, 0.6)])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_early_forms(op, opset, factor, mode):
    Node(op, IMAGE, scales(2, factor), mode=mode, opset=opset).check(**SIZES)


def test_scales_as_an_attribute_and_empty_operands():
    Node("Upsample", IMAGE, scales=[1.0, 1.0, 2.0, 3.0], opset=7).check(**SIZES)
    nothing = np.float32([])
    Node("Resize", Input(1, "w"), nothing, nothing, np.int64([1, 5]), opset=11).check(w=[1, 3, 12])


def test_integers_round_and_saturate():
    node = Node("Resize", Input(1, 1, 4, 4, dtype=np.uint8), None, scales(2, 2), mode="cubic")
    node.check(against="reference")


def test_errors():
    node = Node("Resize", Input(4), None, Input(1))
    for scale in (0, -1, np.nan, np.inf):
        node.refuses("scale must be positive", weights(4), np.float32([scale]))
    Node("Resize", Input("w"), None, None, np.int64([3])).refuses("empty axis", w=0)
