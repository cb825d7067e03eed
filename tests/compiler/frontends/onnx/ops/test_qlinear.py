"""The scales here leave no result halfway between two levels, where engines may differ."""

import numpy as np
import pytest
from onnx import helper

import pliant
from tests import oracle
from tests.compiler.frontends.onnx.ops.levels import either_sign, grid, microsoft
from tests.compiler.frontends.onnx.ops.nodes import Input

BYTES = Input(2, 3, dtype=np.uint8)
SCALE, ZERO = USUAL = grid(0.5, 0, np.uint8)


@either_sign
@pytest.mark.parametrize("op", ["QLinearAdd", "QLinearMul"])
@pytest.mark.parametrize("b_shape", [("n", "m"), ("n", 1), ()])
def test_binary_ops_broadcast(op, b_shape, dtype):
    a = Input("n", "m", dtype=dtype), *grid(0.05, 3, dtype)
    b = Input(*b_shape, dtype=dtype), *grid(0.02, -7, dtype)
    microsoft(op, *a, *b, *grid(0.047, 10, dtype)).check(n=[0, 1, 5], m=[3, 1, 67])


@either_sign
def test_zero_points_may_be_left_out(dtype):
    x = Input(4, 33, dtype=dtype)
    (a, b, c), zero = np.float32([0.05, 0.02, 0.067]), dtype(0)
    # ONNX Runtime needs them, although its schema does not.
    spelled = microsoft("QLinearAdd", x, a, zero, x, b, zero, c, zero)
    spelled.check()
    oracle.assert_same(microsoft("QLinearAdd", x, a, None, x, b, None, c).run(), spelled.run())


def test_scales_may_come_at_run_time():
    x, zero = Input("n", dtype=np.uint8), Input(dtype=np.uint8)
    scale = Input(fill=lambda rng, shape, **dims: rng.uniform(0.01, 0.1))
    microsoft("QLinearAdd", *[x, scale, zero] * 2, scale, zero).check(n=[7, 40])


@either_sign
@pytest.mark.parametrize(
    ("op", "y_scale", "attributes"),
    [
        ("QLinearSigmoid", 1 / 256, {}),
        ("QLinearLeakyRelu", 0.023, {}),
        ("QLinearLeakyRelu", 0.023, {"alpha": 0.2}),
    ],
)
def test_activations_at_every_level(op, y_scale, attributes, dtype):
    x = Input(256, dtype=dtype, fill=lambda rng, shape: np.arange(256))
    microsoft(op, x, *grid(0.05, 9, dtype), *grid(y_scale, -100, dtype), **attributes).check()


@either_sign
@pytest.mark.parametrize("opset", [11, 13])
@pytest.mark.parametrize("axis", [{}, {"axis": 1}, {"axis": -3}])
def test_softmax_follows_its_own_opset(opset, axis, dtype):
    x = Input("n", 3, "m", dtype=dtype), *grid(0.03, 5, dtype)
    node = microsoft("QLinearSoftmax", *x, *grid(1 / 256, -128, dtype), **axis)
    node.model.graph.node[0].attribute.append(helper.make_attribute("opset", opset))
    node.check(n=[1, 2], m=[1, 19])


@either_sign
@pytest.mark.parametrize(("axes", "keepdims"), [([1], 1), ([0, -1], 0)])
def test_reduce_mean(axes, keepdims, dtype):
    """ONNX Runtime defines this op but cannot run it, so it runs the three that it stands for."""
    grids = dict(zip("sztu", (*grid(0.05, 3, dtype), *grid(0.023, -4, dtype))))
    x = Input("n", 5, 7, dtype=dtype)
    node = microsoft("QLinearReduceMean", x, *grids.values(), axes=axes, keepdims=keepdims)
    spelled = oracle.parse(
        f"""g ({dtype.__name__}[n, 5, 7] x0) => (y) {{
            numbers = DequantizeLinear(x0, s, z)
            mean = ReduceMean<keepdims={keepdims}>(numbers, axes)
            y = QuantizeLinear(mean, t, u)
        }}""",
        axes=axes,
        **grids,
    )
    feed = node.feed(n=3)
    expected = pliant.VirtualMachine(oracle.check(spelled, feed)).run(feed)["y"]
    oracle.assert_same(node.run(feed["x0"]), [expected])


@either_sign
def test_where_broadcasts_and_rescales_both_choices(dtype):
    x = Input("n", "m", dtype=dtype), *grid(0.05, 3, dtype)
    y = Input("m", dtype=dtype), *grid(0.02, -7, dtype)
    node = microsoft("QLinearWhere", Input("n", 1, dtype=bool), *x, *y, *grid(0.047, 10, dtype))
    node.check(n=[1, 9], m=[1, 21])


@either_sign
@pytest.mark.parametrize("axis", [1, -1])
def test_concat_rescales_each_part(axis, dtype):
    result = grid(0.047, 10, dtype)
    first = Input(2, "n", dtype=dtype), *grid(0.05, 3, dtype)
    second = Input(2, "m", dtype=dtype), *result
    microsoft("QLinearConcat", *result, *first, *second, axis=axis).check(n=[1, 19], m=[4, 0])


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (
            microsoft("QLinearSigmoid", BYTES, np.float32([1, 2, 3]), ZERO, *USUAL),
            "the scale of X must have one element, but has 3",
        ),
        (
            microsoft("QLinearSigmoid", BYTES, *USUAL, SCALE, np.uint8([1, 2])),
            "the zero point of the result must have one element, but has 2",
        ),
        (microsoft("QLinearSigmoid", Input(2), *USUAL, *USUAL), "'X'.*float32"),
        (microsoft("QLinearSigmoid", BYTES, SCALE, np.int8(0), *USUAL), "uint8.*int8"),
        (
            microsoft("QLinearAdd", BYTES, *USUAL, Input(4, dtype=np.uint8), *USUAL, *USUAL),
            "broadcast",
        ),
        (microsoft("QLinearSoftmax", BYTES, *USUAL, *USUAL), "'opset' is missing"),
        (microsoft("QLinearReduceMean", BYTES, *USUAL, *USUAL, axes=[2]), "axis 2"),
        (microsoft("QLinearConcat", *USUAL, BYTES, SCALE, axis=0), "each part needs three"),
        (microsoft("QLinearConcat", *USUAL, BYTES, SCALE, None, BYTES, *USUAL, axis=0), "missing"),
        (
            microsoft("QLinearConcat", *USUAL, BYTES, ZERO, SCALE, axis=0),
            "must be uint8, float32 and uint8",
        ),
    ],
)
def test_bad_nodes(node, message):
    node.refuses(message)
