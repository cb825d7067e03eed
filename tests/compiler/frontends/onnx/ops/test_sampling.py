import numpy as np
import pytest

from tests.compiler.frontends.onnx.ops.nodes import Input, Node, weights

IMAGE = Input(2, 4, "h", "w")
BOXES = np.float32([[0, 1, 9, 7], [-6, -3, 2.5, 30], [4, 4, 4, 4], [40, 40, 50, 50]])


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize(
    ("padding", "corners"), [("zeros", 0), ("border", 1), ("reflection", 0), ("reflection", 1)]
)
def test_grid_sample(mode, padding, corners):
    node = Node(
        "GridSample",
        IMAGE,
        Input(2, "m", 3, 2),
        mode=mode,
        padding_mode=padding,
        align_corners=corners,
    )
    node.check(h=[2, 6], w=[5, 3], m=[1, 9], atol=1e-4)


def test_a_wild_grid_reads_nothing():
    grid = np.float32([np.nan, 0, np.inf, 0, 0, -1e30]).reshape(1, 1, 3, 2)
    (y,) = Node("GridSample", Input(1, 1, 2, 2), Input(1, 1, 3, 2)).run(weights(1, 1, 2, 2), grid)
    assert not np.nan_to_num(y).any()


def test_deform_conv_with_groups():
    operands = (
        Input(2, 4, "h", 5),
        weights(6, 2, 2, 3),
        Input(2, 24, "h", 2),
        weights(6),
        Input(2, 12, "h", 2),
    )
    node = Node("DeformConv", *operands, group=2, offset_group=2, pads=[1, 0, 0, 0], strides=[1, 2])
    node.check(h=[2, 3], against="reference")


@pytest.mark.parametrize(
    ("opset", "mode", "ratio"), [(10, "avg", 0), (16, "avg", 2), (16, "max", 0)]
)
def test_roi_align(opset, mode, ratio):
    node = Node(
        "RoiAlign",
        IMAGE,
        BOXES,
        np.int64([1, 0, 1, 0]),
        opset=opset,
        mode=mode,
        sampling_ratio=ratio,
        output_height=2,
        output_width=3,
        spatial_scale=0.5,
    )
    node.check(h=[1, 6], w=[4, 7])


def test_roi_align_does_not_drift_in_a_large_bin():
    node = Node("RoiAlign", Input(1, 1, 900, 900), np.float32([[1, 1, 899, 899]]), np.int64([0]))
    (mean,) = node.run(np.full((1, 1, 900, 900), 0.1, np.float32))
    np.testing.assert_allclose(mean, 0.1, rtol=5e-6)


def test_roi_align_sees_zeros_beyond_an_infinite_border():
    node = Node("RoiAlign", Input(1, 1, 2, 2), np.float32([[5, 5, 7, 7]]), np.int64([0]))
    assert node.run(np.full((1, 1, 2, 2), np.inf, np.float32))[0].item() == 0


def test_roi_align_refuses_bad_regions():
    node = Node("RoiAlign", Input(1, 1, 3, 3), Input(1, 4), Input(1, dtype=np.int64))
    node.refuses("batch_indices holds 1", weights(1, 1, 3, 3), BOXES[:1], np.int64([1]))
    node.refuses("far too large", weights(1, 1, 3, 3), BOXES[:1] * 1e20, np.int64([0]))


def test_max_roi_pool():
    rois = np.hstack([np.float32([[1], [0], [1], [0]]), BOXES])
    Node("MaxRoiPool", IMAGE, rois, pooled_shape=[2, 3], spatial_scale=0.5).check(
        h=[1, 6], w=[4, 7]
    )
