import numpy as np
import pytest

from tests import oracle
from tests.compiler.frontends.onnx.ops.nodes import Input, Node, weights
from tests.oracle import assert_same

IMAGE = Input("n", 4, "h", 3)
SIZES = {"n": [1, 3], "h": [1, 11]}


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax"])
@pytest.mark.parametrize("opset", [11, 13])
def test_softmax_flattens_only_in_old_opsets(op, opset):
    Node(op, IMAGE, axis=1, opset=opset).check(n=[1, 3, 0, 2], h=[1, 11, 2, 0])


def test_softmax_under_masks():
    lowest = np.finfo(np.float32).min
    x = np.float32([[1e4, 1e4, -np.inf], [lowest] * 3, [-np.inf] * 3])
    expected = np.float32([[0.5, 0.5, 0], [1 / 3] * 3, [np.nan] * 3])
    assert_same(Node("Softmax", Input(3, 3)).run(x), [expected])
    with np.errstate(divide="ignore"):
        assert_same(Node("LogSoftmax", Input(3, 3)).run(x), [np.log(expected)])


def test_layer_norm_of_rows_with_a_large_mean():
    x = np.float32([[4096] * 4, [4095, 4097] * 2])
    node = Node("LayerNormalization", Input(2, 4), np.ones(4, np.float32))
    assert_same(node.run(x), [np.float32([[0] * 4, [-1, 1] * 2])])


@pytest.mark.parametrize(
    "node",
    [
        Node("LayerNormalization", IMAGE, Input("h", 3), Input("h", 3), axis=2, outputs=3),
        Node("RMSNormalization", IMAGE, weights(3), opset=23),
        Node("SimplifiedLayerNormalization", IMAGE, weights(3), opset=14),
        Node("InstanceNormalization", IMAGE, weights(4), Input(4)),
        Node("GroupNormalization", IMAGE, weights(4), Input(4), num_groups=2),
        Node("BatchNormalization", IMAGE, Input(4), weights(4), Input(4), abs(weights(4)), opset=9),
        Node("LpNormalization", IMAGE, axis=1, p=1),
        Node("LRN", IMAGE, size=3, alpha=0.5),
    ],
    ids=lambda node: node.model.graph.node[0].op_type,
)
def test_norms(node):
    node.check(**SIZES)


def test_old_batch_norm_may_have_statistics_for_each_position():
    each = Input(2, 3)
    node = Node(
        "BatchNormalization",
        Input("n", 2, 3),
        each,
        each,
        each,
        abs(weights(2, 3)),
        spatial=0,
        opset=7,
    )
    node.check(n=[1, 4])


def test_old_group_norm_scales_by_group():
    node = Node(
        "GroupNormalization",
        Input(1, 4, 1),
        np.float32([1, 2]),
        np.float32([0, 10]),
        num_groups=2,
        opset=18,
    )
    assert_same(
        node.run(np.float32([[[0], [2], [5], [3]]])), [np.float32([[[-1], [1], [12], [8]]])]
    )


def test_a_scale_of_the_wrong_length_is_an_error():
    Node("LayerNormalization", Input(2, "d"), weights(4)).refuses("Scale has 4", d=5)
    Node("InstanceNormalization", Input(2, "c", 3), weights(4), weights(4)).refuses(
        "scale has 4", c=5
    )


@pytest.mark.parametrize("groups", [1, 2, 4, 6])
def test_group_norm_spelled_as_instance_norm_of_a_reshape(groups):
    """4 groups cut across the 6 channels."""
    model = oracle.parse(
        f"""g (float[n, 6, 2, w] x) => (y) {{
            flat = Constant<value_ints = [0, {groups}, -1]>()
            grouped = Reshape(x, flat)
            unit = InstanceNormalization(grouped, scale, bias)
            shape = Shape(x)
            y = Reshape(unit, shape)
        }}""",
        scale=weights(groups),
        bias=weights(groups) + 1,
    )
    oracle.check(model, {"x": weights(2, 6, 2, 19)}, {"x": weights(1, 6, 2, 3)})


def test_layer_norm_before_opset_17_gives_the_type_of_its_scale():
    scale = weights(8, dtype=np.float16)
    Node("LayerNormalization", Input(2, 8), scale, scale, opset=11).check(rtol=1e-3)


def test_the_default_axes_of_mean_variance_normalization_suit_a_lower_rank():
    Node("MeanVarianceNormalization", Input("n", 2, 3)).check(n=[2])
