import numpy as np
import pytest

from tests import oracle
from tests.compiler.frontends.onnx.ops.graphs import side_by_side
from tests.compiler.frontends.onnx.ops.nodes import Input, Node, weights
from tests.compiler.helpers import normal
from tests.oracle import assert_same

IMAGE = Input("n", 3, "h", "w")
SIZES = {"n": [1, 2, 1, 0], "h": [4, 5, 6, 4], "w": [9, 7, 8, 7]}
WINDOWS = [
    {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 1, 1, 1], "ceil_mode": 1},
    {"kernel_shape": [1, 3], "strides": [2, 3], "dilations": [1, 2], "ceil_mode": 1},
    {"kernel_shape": [3, 4], "strides": [2, 2], "auto_pad": "SAME_LOWER"},
    {"kernel_shape": [2, 2], "strides": [2, 2], "auto_pad": "VALID", "ceil_mode": 1},
]


@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize(
    ("op", "attributes"),
    [("MaxPool", {"outputs": 2}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1})],
)
def test_windows(op, attributes, window):
    Node(op, IMAGE, **attributes, **window).check(**SIZES)


def test_lp_pools():
    Node("LpPool", IMAGE, p=3, **WINDOWS[2]).check(**SIZES)
    Node("GlobalLpPool", IMAGE, p=1).check(n=[2], h=[1], w=[5])


def test_padding_never_wins_a_maximum():
    node = Node("MaxPool", Input(1, 1, 2, dtype=np.int8), outputs=2, kernel_shape=[2], pads=[1, 1])
    expected = [np.int8([[[-128, -5, -5]]]), np.int64([[[0, 1, 1]]])]
    assert_same(node.run(np.int8([[[-128, -5]]])), expected)


def test_a_nan_is_the_maximum_of_its_window():
    node = Node("MaxPool", Input(1, 1, 3), outputs=2, kernel_shape=[3])
    assert_same(
        node.run(np.float32([[[1, np.nan, 2]]])), [np.float32([[[np.nan]]]), np.int64([[[1]]])]
    )


def test_unpool_refuses_an_index_out_of_range():
    node = Node("MaxUnpool", Input(1, 1, 1), Input(1, 1, 1, dtype=np.int64), kernel_shape=[2])
    node.refuses("index 2 is out of range", weights(1, 1, 1), np.int64([[[2]]]))


def test_auto_pad_overrides_pads():
    given = "kernel_shape=[3], pads=[2, 1], auto_pad"
    model = side_by_side(
        "float[1, 2, n] x",
        f'MaxPool<{given}="SAME_UPPER">(x)',
        f'AveragePool<{given}="SAME_LOWER", count_include_pad=1, strides=[2]>(x)',
        f'LpPool<{given}="VALID">(x)',
    )
    oracle.check(model, *({"x": normal(1, 2, n)} for n in (3, 8)))
