import numpy as np
import pytest

from tests import oracle
from tests.compiler.frontends.onnx.ops.nodes import Input, Node, weights
from tests.oracle import assert_same


def test_matmul_broadcasts_dims_that_are_one_at_run_time():
    node = Node("MatMul", Input("a", "m", "k"), Input("b", "k", "n"))
    node.check(a=[1, 3, 2], b=[3, 1, 2], m=[7, 1, 0], k=[5, 33, 4], n=[17, 1, 3])


def test_gemm_over_an_empty_depth_gives_its_addend():
    node = Node(
        "Gemm", Input("k", 3), Input(2, "k"), weights(2), transA=1, transB=1, alpha=2.0, beta=0.5
    )
    node.check(k=[0, 1, 19])


def test_integer_gemm_keeps_a_fractional_alpha():
    node = Node("Gemm", Input(1, 1, dtype=np.int32), np.int32([[3]]), alpha=0.5)
    assert_same(node.run(np.int32([[4]])), [np.int32([[6]])])


def test_mismatched_products_are_errors():
    Node("MatMul", Input(2, "a"), Input("b", 2)).refuses("3 columns.* 4 rows", a=3, b=4)
    Node("Gemm", Input(1, 2), weights(2, 2), Input("n", 2)).refuses("C has 3", n=3)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_matmul_integer_with_run_time_zero_points(dtype):
    b = weights(37, 5, dtype=dtype)
    node = Node(
        "MatMulInteger",
        Input(2, "m", 37, dtype=np.uint8),
        b,
        Input(dtype=np.uint8),
        Input(5, dtype=dtype),
    )
    node.check(m=[0, 1, 9], against="reference")


def test_matmul_integer_with_a_zero_point_for_each_row():
    a, b, zero = (weights(*shape, dtype=np.uint8) for shape in ((3, 3), (3, 4), (3,)))
    node = Node("MatMulInteger", Input(3, 3, dtype=np.uint8), b, zero)
    assert_same(node.run(a), [(a.astype(np.int32) - zero[:, None]) @ b])


def test_determinants_need_pivots_and_may_be_zero():
    matrices = np.float32([[[0, 2], [3, 0]], [[0, 1], [0, 2]], [[1, 2], [2, 4]]])
    node = Node("Det", Input("b", "n", "n"))
    assert_same(node.run(matrices), [np.float32([-6, 0, 0])])
    node.check(b=[2, 1], n=[1, 7], rtol=1e-3)


def test_grouped_matmul_refuses_a_group_that_does_not_exist():
    node = Node(
        "GroupedMatMul", Input(1, 2), weights(3, 2, 2), Input(1, 1, dtype=np.int64), opset=29
    )
    node.refuses("group_indices holds 3", weights(1, 2), np.int64([[3]]))


def test_a_product_of_constants_is_computed_once_when_compiling():
    model = oracle.parse(
        """g (float[n, 2, 70, 90] x) => (y) {
            table = MatMul(positions, projection)
            y = Add(x, table)
        }""",
        positions=weights(2, 70, 80),
        projection=weights(80, 90),
    )
    exe = oracle.check(model, {"x": weights(3, 2, 70, 90)}, atol=1e-4)
    assert [f.name for f in exe.packed_functions if f.kind == "kernel"] == ["add"]
