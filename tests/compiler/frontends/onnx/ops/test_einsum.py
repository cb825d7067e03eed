import pytest

from tests.compiler.frontends.onnx.ops.nodes import Input, Node


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhid,bhjd->bhij", [("n", 2, "m", 4), ("n", 2, 3, 4)]),
        ("...ij,...jk", [("n", 1, 2, "m"), (3, "m", 2)]),
        ("ij,jk,kl->li", [("n", 3), (3, "m"), ("m", 2)]),
        ("iij,k->k", [("n", "n", 2), ("m",)]),
        ("bA", [("n", "m")]),
        ("ij,ij->i", [("n", 1), (1, "m")]),
    ],
)
def test_equations(equation, shapes):
    node = Node("Einsum", *(Input(*shape) for shape in shapes), equation=equation)
    node.check(n=[3, 1, 0], m=[5, 0, 1], against="reference")


def test_a_summed_axis_of_1_is_broadcast_in_any_run():
    node = Node("Einsum", Input(2, "a"), Input("b", 3), equation="ij,jk")
    node.check(a=[1, 20, 20, 1], b=[20, 1, 20, 0])


@pytest.mark.parametrize(
    ("equation", "message"),
    [
        ("ij", "1 terms"),
        ("ijk,jk", "rank 2"),
        ("ij,jk->x", "no input has"),
        ("i1,jk", "letters"),
        ("ij,jk", "3 and 4"),
    ],
)
def test_bad_equations(equation, message):
    Node("Einsum", Input(2, "a"), Input("b", 2), equation=equation).refuses(message, a=3, b=4)
