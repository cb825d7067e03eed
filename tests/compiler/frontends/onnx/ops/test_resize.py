import itertools
import math
from fractions import Fraction

import numpy as np
import pytest

from tests.compiler.frontends.onnx.ops import single
from tests.compiler.frontends.onnx.ops.nodes import Input, Node, weights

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


HALF = Fraction(1, 2)
POSITIONS = {
    "half_pixel": lambda i, s, n, m: (i + HALF) / s - HALF,
    "pytorch_half_pixel": lambda i, s, n, m: (i + HALF) / s - HALF if m > 1 else 0,
    "half_pixel_symmetric": lambda i, s, n, m: n * HALF * (1 - m / (s * n)) + (i + HALF) / s - HALF,
    "tf_half_pixel_for_nn": lambda i, s, n, m: i if s == 1 else (i + HALF) / s,
    "asymmetric": lambda i, s, n, m: i / s,
    "align_corners": lambda i, s, n, m: Fraction(i * (n - 1), max(m - 1, 1)),
}
ROUNDINGS = {
    "round_prefer_floor": lambda x: math.ceil(x - HALF),
    "round_prefer_ceil": lambda x: math.floor(x + HALF),
    "floor": math.floor,
    "ceil": math.ceil,
}


def nearest_pixels(mapping, rounding, scale, length, count):
    positions = (POSITIONS[mapping](i, scale, length, count) for i in range(count))
    return [min(max(ROUNDINGS[rounding](x), 0), length - 1) for x in positions]


def nearest(mapping, rounding, *operands, rank=1, **attributes):
    attributes |= {"coordinate_transformation_mode": mapping, "nearest_mode": rounding}
    return single.compiled(single.node("Resize", single.Input(rank), None, *operands, **attributes))


@pytest.mark.parametrize("mapping", POSITIONS)
def test_nearest_pixels_are_exact_for_given_sizes(mapping):
    pairs = [*itertools.product([1, 2, 6, 14, 22, 26], range(1, 42, 2)), (26, 22), (8191, 9001)]
    for rounding in ROUNDINGS:
        run = nearest(mapping, rounding, None, single.Input([1], np.int64))
        for n, m in pairs:
            expected = nearest_pixels(mapping, rounding, Fraction(m, n), n, m)
            assert run(np.arange(n), [m]).tolist() == expected, (rounding, n, m)


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_nearest_pixels_are_exact_for_given_scales(rounding):
    run = nearest("half_pixel_symmetric", rounding, single.Input([1]))
    for n, scale in itertools.product(range(2, 30), np.float32([0.75, 1.25, 2.5, 0.6, 1.1])):
        result = run(np.arange(n), [scale]).tolist()
        exact = Fraction(float(scale))
        assert result == nearest_pixels("half_pixel_symmetric", rounding, exact, n, len(result))


@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil"])
def test_a_decimal_scale_meets_its_ties_as_in_onnxruntime(rounding):
    for scale in 0.3, 0.6, 2 / 3, 1.2, 19 / 14, 2.2:
        Node("Resize", Input("w"), None, np.float32([scale]), nearest_mode=rounding).check(w=[40])


def test_a_kept_aspect_ratio_is_exact():
    run = nearest(
        "half_pixel",
        "round_prefer_floor",
        None,
        single.Input([2], np.int64),
        rank=2,
        keep_aspect_ratio_policy="not_larger",
    )
    for rows, columns, wanted in itertools.product([14, 22], [7, 11, 33], range(1, 30)):
        scale = Fraction(wanted, rows)
        result = run(single.ramp(rows, columns), [wanted, 999])
        assert result.shape == (wanted, math.floor(columns * scale + HALF))
        expected = nearest_pixels("half_pixel", "round_prefer_floor", scale, rows, wanted)
        assert all((column // columns).tolist() == expected for column in result.T)


def test_an_axis_that_keeps_its_size_does_not_mix_its_slices():
    x = np.float32([[1, 2], [np.nan, np.inf]])
    node = Node("Resize", Input("n", 2), None, None, Input(2, dtype=np.int64), mode="linear")
    assert node.run(x, np.int64([2, 4]))[0][0].tolist() == [1, 1.25, 1.75, 2]
