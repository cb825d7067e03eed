"""`quantize=` rounds a float model, and says what it rounded."""

import numpy as np
import pytest

import pliant
from tests import oracle
from tests.compiler.helpers import TARGETS, argument_texts, constant_bytes, normal

# Rounding a normal variable to 7, 8 or 4 bits of its block's range costs about 1.2%, 0.6% and 8%.
ERRORS = {"int8": 0.02, "int4": 0.1}
BYTES_PER_WEIGHT = {"int8": 1.04, "int4": 0.66}  # Scales and zero points included.


def distance(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def dense(depth, columns):
    weights = normal(depth, columns)
    return oracle.parse(
        f"g (float[n, {depth}] x) => (y) {{ y = MatMul(x, w) }}", w=weights
    ), weights


def rounded_weights(exe):
    return [text for text in argument_texts(exe) if "int8" in text or "uint4" in text]


@pytest.mark.parametrize("target", [*TARGETS, "opencl"])
@pytest.mark.parametrize("quantize", ERRORS)
def test_a_product_is_small_and_close(target, quantize):
    model, weights = dense(512, 192)
    vm = oracle.machine(model, quantize=quantize, target=target)
    for rows in 1, 3, 40:
        x = normal(rows, 512)
        assert 1e-4 < distance(vm.run({"x": x})["y"], x @ weights) < ERRORS[quantize]
    exe = pliant.compile(model, quantize=quantize, target=target)
    assert constant_bytes(exe) < BYTES_PER_WEIGHT[quantize] * weights.size


@pytest.mark.parametrize("quantize", ERRORS)
@pytest.mark.parametrize("depth", [48, 96, 100, 192, 1111])
def test_any_depth(quantize, depth):
    model, weights = dense(depth, 130)
    vm = oracle.machine(model, quantize=quantize)
    for rows in 1, 20:
        x = normal(rows, depth)
        assert 1e-4 < distance(vm.run({"x": x})["y"], x @ weights) < ERRORS[quantize]
    assert vm.run({"x": normal(0, depth)})["y"].shape == (0, 130)


def test_an_outlier_costs_only_its_own_block_and_row():
    model, weights = dense(1024, 512)
    x = normal(4, 1024) * np.float32([[1e-20], [1], [1], [1e20]])
    x[2, 5] = 60
    y = oracle.machine(model, quantize="int8").run({"x": x})["y"]
    for actual, row in zip(y.astype("d"), x.astype("d")):
        assert distance(actual, row @ weights) < ERRORS["int8"]


@pytest.mark.parametrize("quantize", ERRORS)
def test_what_is_not_finite_is_not_hidden(quantize):
    model, weights = dense(128, 64)
    x = normal(3, 128)
    x[0, 7], x[1] = np.inf, 0
    y = oracle.machine(model, quantize=quantize).run({"x": x})["y"]
    assert not np.isfinite(y[0]).any() and not y[1].any() and np.isfinite(y[2]).all()
    weights[3, 3] = np.inf
    model = oracle.parse("g (float[n, 128] x) => (y) { y = MatMul(x, w) }", w=weights)
    assert not rounded_weights(oracle.check(model, {"x": x[2:]}, quantize=quantize))


@pytest.mark.parametrize("quantize", ERRORS)
@pytest.mark.parametrize(
    ("op", "shape"),
    [
        ("Conv<pads=[1, 1, 1, 1]>", (40, 64, 3, 3)),
        ("Conv<strides=[2, 1]>", (96, 64, 1, 1)),
        ("Conv<group=2, pads=[0, 1, 1, 0]>", (48, 32, 2, 2)),
        ("ConvTranspose<strides=[2, 2]>", (64, 32, 2, 2)),
    ],
)
def test_convolutions(quantize, op, shape):
    text = f"g (float[1, 64, h, 9] x) => (y) {{ y = {op}(x, w) }}"
    model, feed = oracle.parse(text, w=normal(*shape)), {"x": normal(1, 64, 10, 9)}
    expected = oracle.machine(model).run(feed)["y"]
    actual = oracle.machine(model, quantize=quantize).run(feed)["y"]
    assert 1e-4 < distance(actual, expected) < ERRORS[quantize]


@pytest.mark.parametrize("target", ["cpu", "opencl"])
@pytest.mark.parametrize("quantize", ERRORS)
def test_a_shared_table_keeps_eight_bits_and_is_stored_once(target, quantize):
    table, ids = normal(2100, 128), np.int64([0, 2099, -5, 77])
    model = oracle.parse(
        "g (int64[n] ids) => (e, y) { e = Gather(t, ids)  u = Transpose(t)  y = MatMul(e, u) }",
        t=table,
    )
    exe = pliant.compile(model, quantize=quantize, target=target)
    results = pliant.VirtualMachine(exe).run({"ids": ids})
    assert 1e-4 < distance(results["e"], table[ids]) < 0.01
    assert distance(results["y"], table[ids] @ table.T) < ERRORS["int8"]
    assert constant_bytes(exe) < 1.2 * table.size
    with pytest.raises(pliant.RunError, match="2100"):
        pliant.VirtualMachine(exe).run({"ids": np.int64([2100])})


@pytest.mark.parametrize("quantize", ERRORS)
def test_weights_in_a_loop(quantize):
    model = oracle.parse(
        """g (float[t, 1, 64] x) => (y) { y = LSTM<hidden_size=64>(x, w, r) }""",
        w=normal(1, 256, 64) / 8,
        r=normal(1, 256, 64, seed=1) / 8,
    )
    feed = {"x": normal(7, 1, 64)}
    exe = pliant.compile(model, quantize=quantize)
    actual, expected = (
        vm.run(feed)["y"] for vm in (pliant.VirtualMachine(exe), oracle.machine(model))
    )
    assert 1e-4 < distance(actual, expected) < 1.5 * ERRORS[quantize]
    assert constant_bytes(exe) < 1.5 * 2 * 256 * 64


def test_a_float16_model():
    weights, x = normal(256, 64).astype(np.float16), normal(5, 256).astype(np.float16)
    model = oracle.parse("g (float16[n, 256] x) => (y) { y = MatMul(x, w) }", w=weights)
    exe = pliant.compile(model, quantize="int8")
    y = pliant.VirtualMachine(exe).run({"x": x})["y"]
    assert y.dtype == np.float16 and rounded_weights(exe)
    assert distance(y.astype("f"), x.astype("f") @ weights.astype("f")) < ERRORS["int8"]


def test_small_weights_and_products_of_two_inputs_stay_exact():
    model = oracle.parse(
        "g (float[n, 16] x, float[64, 80] z) => (y) { h = MatMul(x, w)  y = MatMul(h, z) }",
        w=normal(16, 64),
    )
    oracle.check(model, {"x": normal(3, 16), "z": normal(64, 80)}, atol=1e-4, quantize="int4")


@pytest.mark.parametrize("given", ["int3", 8, True])
def test_an_unknown_format_is_refused(given):
    with pytest.raises(pliant.Error, match="'int8' or 'int4'"):
        pliant.compile(dense(64, 64)[0], quantize=given)
