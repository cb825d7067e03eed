import numpy as np
import pytest

from tests.compiler.frontends.onnx.ops.levels import (
    column_grids,
    each_pairing,
    either_sign,
    grid,
    levels,
    microsoft,
)
from tests.compiler.frontends.onnx.ops.nodes import Input

either_layout = pytest.mark.parametrize("channels_last", [0, 1])
SIZES = {"n": [1, 2], "h": [4, 9]}
USUAL = grid(0.5, 0, np.uint8)


def image(channels_last, dtype, sides=("h", 7)):
    shape = ("n", *sides, 6) if channels_last else ("n", 6, *sides)
    return Input(*shape, dtype=dtype), *grid(0.048, 3, dtype)


@either_layout
@pytest.mark.parametrize(
    ("dtype", "window"),
    [
        (np.uint8, {"kernel_shape": [3]}),
        (np.int8, {"kernel_shape": [3, 3], "pads": [1, 0, 2, 1]}),
        (np.uint8, {"kernel_shape": [3, 3], "pads": [1, 0, 2, 1], "count_include_pad": 1}),
        (np.int8, {"kernel_shape": [3, 2], "strides": [2, 2], "ceil_mode": 1}),
        (
            np.int8,
            {"kernel_shape": [3, 2], "strides": [2, 2], "ceil_mode": 1, "count_include_pad": 1},
        ),
        (np.uint8, {"kernel_shape": [2, 3, 2], "strides": [1, 2, 1], "auto_pad": "SAME_UPPER"}),
    ],
)
def test_average_pool(dtype, window, channels_last):
    x = image(channels_last, dtype, ("h", 7, 3)[: len(window["kernel_shape"])])
    y = grid(0.0317, -4, dtype)  # No mean lies halfway between two levels.
    microsoft("QLinearAveragePool", *x, *y, channels_last=channels_last, **window).check(**SIZES)


@either_sign
@either_layout
def test_global_average_pool(channels_last, dtype):
    operands = *image(channels_last, dtype), *grid(0.0117, -4, dtype)
    microsoft("QLinearGlobalAveragePool", *operands, channels_last=channels_last).check(**SIZES)


@either_sign
@pytest.mark.parametrize(
    "window", [{"pads": [1, 1, 1, 0], "dilations": [1, 2]}, {"strides": [2, 2], "ceil_mode": 1}]
)
def test_max_pool(window, dtype):
    x = Input("n", "h", 7, 6, dtype=dtype)
    microsoft("NhwcMaxPool", x, kernel_shape=[3, 2], **window).check(**SIZES)


@each_pairing
@either_layout
@pytest.mark.parametrize("group", [1, 6])
def test_convolution(group, channels_last, dtype, weight_type):
    scales, zeros = column_grids(12, dtype=weight_type)
    # ONNX Runtime wants the same zero point for every filter.
    w = levels(12, 6 // group, 3, 2, dtype=weight_type), scales, zeros[0]
    microsoft(
        "QLinearConv",
        *image(channels_last, dtype),
        *w,
        *grid(0.173, -4, dtype),
        np.arange(-6, 6, dtype=np.int32) * 500,
        channels_last=channels_last,
        group=group,
        pads=[1, 0, 1, 1],
        strides=[2, 1],
    ).check(**SIZES)


def test_an_image_needs_a_batch_channels_and_a_side():
    x = Input(2, 3, dtype=np.uint8)
    node = microsoft("QLinearGlobalAveragePool", x, *USUAL, *USUAL, channels_last=1)
    node.refuses(r"uint8\[2, 3\], but must have rank 3 or more")


def test_channels_are_looked_for_on_the_last_axis():
    x, w = Input(1, 6, 5, 5, dtype=np.uint8), levels(4, 6, 1, 1, dtype=np.uint8)
    microsoft("QLinearConv", x, *USUAL, w, *USUAL, *USUAL, channels_last=1).refuses("5 channels")
