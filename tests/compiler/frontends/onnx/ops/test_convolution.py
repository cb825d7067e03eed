import numpy as np
import pytest

from tests import oracle
from tests.compiler.frontends.onnx.ops.graphs import refused
from tests.compiler.frontends.onnx.ops.nodes import Input, Node, weights

IMAGE = Input("n", 4, "h", "w")
SIZES = {"n": [1, 2, 0], "h": [5, 8, 7], "w": [6, 13, 5]}


@pytest.mark.parametrize(
    ("kernel", "attributes"),
    [
        ((5, 4, 3, 3), {"pads": [1, 1, 1, 1]}),
        ((5, 4, 3, 2), {"strides": [2, 3]}),
        ((6, 2, 3, 4), {"auto_pad": "SAME_UPPER", "strides": [2, 2], "group": 2}),
        ((8, 1, 1, 4), {"auto_pad": "SAME_LOWER", "strides": [2, 3], "group": 4}),
        ((4, 1, 3, 3), {"dilations": [2, 2], "pads": [0, 2, 3, 1], "group": 4}),
    ],
)
def test_conv(kernel, attributes):
    Node("Conv", IMAGE, weights(*kernel), weights(kernel[0]), **attributes).check(**SIZES)


def test_conv_with_a_kernel_of_run_time_size():
    Node("Conv", Input(1, 2, "w"), Input("m", 2, "k"), pads=[1, 2]).check(
        w=[1, 9], m=[3, 1], k=[4, 1]
    )


def test_conv_in_three_dimensions():
    node = Node("Conv", Input(1, 2, "d", 4, 5), weights(3, 2, 2, 3, 2), pads=[1, 0, 1, 0, 1, 1])
    node.check(d=[1, 4])


def test_conv_errors():
    node = Node("Conv", Input(1, "c", "w"), weights(2, 4, 5))
    node.refuses("3 channels", c=3, w=9)
    node.refuses("too few for a window", c=4, w=2)
    Node("Conv", Input(1, 4, 9), weights(2, 4, 5), strides=[0]).refuses("strides")


@pytest.mark.parametrize(
    ("kernel", "attributes"),
    [
        ((4, 3, 2, 2), {"strides": [2, 2]}),
        ((4, 3, 3, 4), {"strides": [2, 3], "pads": [1, 4, 1, 0], "output_padding": [1, 2]}),
        ((4, 2, 3, 2), {"strides": [1, 4], "dilations": [3, 2], "group": 2}),
        ((4, 1, 4, 3), {"strides": [2, 2], "auto_pad": "SAME_UPPER", "group": 4}),
        ((4, 2, 3, 4), {"strides": [2, 1], "auto_pad": "SAME_LOWER"}),
    ],
)
def test_conv_transpose(kernel, attributes):
    bias = weights(kernel[1] * attributes.get("group", 1))
    node = Node("ConvTranspose", IMAGE, weights(*kernel), bias, **attributes)
    node.check(n=[1, 2], h=[1, 6], w=[2, 7])


@pytest.mark.parametrize(
    ("kernel", "attributes"),
    [
        ((3,), {"strides": [2]}),
        ((2,), {"strides": [5], "output_padding": [3]}),
        ((4,), {"strides": [2], "dilations": [3], "pads": [3, 1], "group": 2}),
        ((5,), {"strides": [6], "dilations": [4], "pads": [7, 0]}),
        ((3, 4), {"strides": [2, 3], "pads": [1, 0, 1, 2], "group": 2}),
    ],
)
def test_an_infinity_reaches_only_the_results_of_its_taps(kernel, attributes):
    x, w = weights(1, 2, *[5] * len(kernel)), weights(2, 3, *kernel)
    x.flat[x.size // 3] = np.inf
    bias = weights(3 * attributes.get("group", 1))
    node = Node("ConvTranspose", Input(1, 2, *"hw"[: len(kernel)]), w, bias, **attributes)
    oracle.check(node.model, {"x0": x})


def test_conv_transpose_with_any_kernel_and_infinite_weights():
    node = Node("ConvTranspose", Input(1, 1, "w"), Input(1, 2, "k"), strides=[3], dilations=[2])
    feeds = []
    for taps in 1, 3, 4, 8:
        feeds += [{"x0": weights(1, 1, 4), "x1": weights(1, 2, taps)} for _ in range(2)]
        feeds[-1]["x1"][0, 0, 0] = feeds[-2]["x0"][0, 0, 1] = np.inf
    oracle.check(node.model, *feeds)


def test_col2im_cannot_add_strings():
    Node("Col2Im", Input(1, 2, 2, dtype=object), np.int64([3]), np.int64([2])).refuses(
        "strings cannot be added", np.full((1, 2, 2), "a", object)
    )


def test_conv_transpose_crops_to_a_given_shape():
    node = Node("ConvTranspose", Input(1, 2, "w"), weights(2, 3, 5), strides=[3], output_shape=[12])
    node.check(w=[4, 5])


def test_conv_integer_pads_with_the_zero_point():
    x, zero = Input(2, 4, "h", 5, dtype=np.uint8), Input(dtype=np.uint8)
    w = weights(6, 2, 3, 2, dtype=np.uint8)
    node = Node("ConvInteger", x, w, zero, zero, group=2, pads=[1, 0, 2, 1], strides=[2, 1])
    node.check(h=[1, 6])


def test_qlinear_conv_with_a_scale_for_each_filter():
    x, w = Input(1, 3, "w", dtype=np.uint8), weights(2, 3, 3, dtype=np.int8) // 2
    scales, bias = np.float32([1 / 64, 1 / 128]), np.int32([900, -300])
    operands = (
        np.float32(0.5),
        np.uint8(120),
        w,
        scales,
        np.int8([0, 0]),
        np.float32(1),
        np.uint8(99),
    )
    Node("QLinearConv", x, *operands, bias, pads=[1, 1]).check(w=[1, 23])


def test_col2im_sums_overlapping_blocks():
    node = Node(
        "Col2Im",
        Input("n", 12, 12),
        np.int64([6, 5]),
        np.int64([3, 2]),
        strides=[2, 1],
        dilations=[1, 2],
        pads=[1, 0, 1, 1],
    )
    node.check(n=[1, 3])


def test_causal_conv_keeps_state_that_is_longer_than_the_input():
    operands = Input(2, 3, "t"), weights(3, 1, 3), weights(3), Input(2, 3, 4)
    node = Node(
        "CausalConvWithState", *operands, outputs=2, opset=29, dilation=2, activation="silu"
    )
    node.check(t=[0, 1, 9], against="reference")


def test_pads_beside_auto_pad_are_refused():
    node = 'Conv<pads=[1, 0], auto_pad="VALID">(x, x)'
    refused("float[1, 1, 3] x", {node: "give only one of them"})


@pytest.mark.parametrize(("stride", "dilation"), [(4, 1), (4, 6), (3, 2), (7, 1)])
def test_col2im_with_any_stride_and_dilation(stride, dilation):
    blocks = (40 + 3 - 4 * dilation - 1) // stride + 1
    window = {"strides": [2, stride], "dilations": [1, dilation], "pads": [0, 2, 1, 1]}
    x = Input("n", 2 * 3 * 5, 3 * blocks)
    Node("Col2Im", x, np.int64([6, 40]), np.int64([3, 5]), **window).check(n=[2])
