import numpy as np
import pytest

from tests import oracle
from tests.compiler.frontends.onnx.ops.nodes import Input, Node


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_top_k_breaks_ties_by_index(largest, dtype):
    x = Input(2, "n", 3, dtype=dtype, fill=lambda rng, shape, **_: rng.integers(-9, 9, shape))
    k = Input(1, dtype=np.int64, fill=lambda *_, n, k: k)
    node = Node("TopK", x, k, axis=1, largest=largest, outputs=2)
    node.check(n=[1, 50, 50, 300, 4], k=[1, 1, 50, 77, 0])


def test_top_k_puts_nan_first_and_holds_zeros_equal():
    x = np.float32([-0.0, np.inf, 0, np.nan, -np.inf])
    _, indices = Node("TopK", Input(5), k=5, outputs=2, opset=9).run(x)
    assert indices.tolist() == [3, 1, 0, 2, 4]


def test_k_may_not_exceed_the_axis():
    Node("TopK", Input("n"), np.int64([4]), outputs=2).refuses("k is 4, but the axis has 3", n=3)


@pytest.mark.parametrize("centred", [0, 1])
def test_non_max_suppression(centred):
    boxes = Input("b", "n", 4, fill=lambda rng, shape, **_: rng.random(shape))
    limit = Input(1, dtype=np.int64, fill=lambda *_, limit, **dims: limit)
    thresholds = np.float32([0.3]), np.float32([0.5])
    node = Node(
        "NonMaxSuppression", boxes, Input("b", 3, "n"), limit, *thresholds, center_point_box=centred
    )
    node.check(b=[2, 1, 1, 1, 1], n=[200, 200, 1, 0, 9], limit=[1 << 62, 4, 5, 5, 0])


@pytest.mark.parametrize(("dtype", "largest"), [(np.float32, 1), (np.int64, 0), (np.uint8, 1)])
def test_an_unsorted_top_k_takes_the_same_elements(dtype, largest):
    k = Input(1, dtype=np.int64, fill=lambda *_, n, k: k)
    options = {"axis": 1, "largest": largest, "outputs": 2}
    nodes = [Node("TopK", Input(2, "n", 2, dtype=dtype), k, sorted=s, **options) for s in (0, 1)]
    feeds = [nodes[0].feed(n=n, k=k) for n, k in [(999, 300), (300, 300), (999, 5), (4, 0)]]
    feeds[0]["x0"][0, ::7] = np.nan if dtype == np.float32 else 0
    unsorted, in_order = (oracle.machine(node.model) for node in nodes)
    for feed in feeds:
        (values, indices), (_, expected) = (vm.run(feed).values() for vm in (unsorted, in_order))
        np.testing.assert_array_equal(np.sort(indices, 1), np.sort(expected, 1))
        np.testing.assert_array_equal(values, np.take_along_axis(feed["x0"], indices, 1))
