"""Long sums do not drift on a device, and products fuse with sums only where that is meant."""

import re

import numpy as np
import pytest

import pliant
from tests.kernels.codegen.opencl.families import floats
from tests.oracle import assert_same, machine, parse

MANY = 3_000_001
TENTH = np.float32(0.1)


def with_infinities(x, axis):
    """The first three sums along `axis` become inf, -inf and NaN."""
    sums = np.moveaxis(x, axis, -1)
    sums[0, 5], sums[1, -1], sums[2, 5], sums[2, -5] = np.inf, -np.inf, np.inf, -np.inf
    return x


def exact_sum(x, axes):
    with np.errstate(invalid="ignore"):
        return x.sum(axes, np.float64).astype(x.dtype)


@pytest.mark.parametrize(
    ("dims", "shape", "axes"),
    [
        ("n", (MANY,), (0,)),
        ("4, n", (4, MANY), (1,)),
        ("n, m", (MANY, 4), (0,)),
        ("n, m, 3", (MANY // 3, 2, 3), (0, 2)),
        ("n, m, k", (1500, 1500, 2), (0, 1)),
    ],
)
def test_millions_of_equal_terms(dims, shape, axes):
    model = parse(f"g (float[{dims}] x) => (y) {{ y = ReduceSum<keepdims = 0>(x, a) }}", a=axes)
    x = np.full(shape, TENTH)
    x = with_infinities(x, axes[0]) if x.ndim == 2 else x
    y = machine(model, target="opencl:portable").run({"x": x})["y"]
    assert_same(y, exact_sum(x, axes), 5e-6, 0)


def test_the_statistics_of_a_large_image():
    text = "g (float[1, 1, h, w] x) => (y) { y = InstanceNormalization(x, one, zero) }"
    model = parse(text, one=np.float32([1]), zero=np.float32([0]))
    x = np.full((1, 1, 2048, 2048), 100.1, np.float32)
    x[..., ::2, :] += 1
    y = machine(model, target="opencl:portable").run({"x": x})["y"]
    assert_same(y, np.sign(x - 100.6), 0, 1e-3)


@pytest.mark.parametrize("target", ["opencl", "opencl:portable"])
def test_a_very_deep_product(target):
    model = parse("g (float[n, k] a, float[k, 5] b) => (y) { y = MatMul(a, b) }")
    a, b = with_infinities(np.full((5, 200_003), TENTH), 1), np.ones((200_003, 5), np.float32)
    y = machine(model, target=target).run({"a": a, "b": b})["y"]
    assert_same(y, np.tile(exact_sum(a, 1)[:, None], 5), 1e-5, 0)


def test_a_convolution_that_is_deep_in_its_taps():
    w = np.ones((4, 16, 60, 60), np.float32)
    model = parse("g (float[1, 16, h, w] x) => (y) { y = Conv(x, w) }", w=w)
    y = machine(model, target="opencl:portable").run({"x": np.full((1, 16, 61, 61), TENTH)})["y"]
    assert_same(y, np.full((1, 4, 2, 2), TENTH * w[0].size), 1e-5, 0)


@pytest.mark.parametrize(("name", "dtype"), [("float", "f4"), ("double", "f8")])
def test_equal_products_cancel(name, dtype):
    text = f"g ({name}[n] a, {name}[n] b) => (y) {{ p = Mul(a, a)  q = Mul(b, b)  y = Sub(p, q) }}"
    x = floats(99).astype(dtype) / 3
    vm = machine(parse(text), target="opencl")
    assert not vm.run({"a": x, "b": x})["y"].any()


def test_only_sums_of_products_and_polynomials_may_fuse():
    """PoCL fuses only within an expression, but a GPU's compiler does wherever it is let."""
    text = """g (float[n, m] a, float[n, m] b) => (product, squares) {
        product = MatMul(a, b)
        squares = ReduceSumSquare(a)
    }"""
    source = pliant.compile(parse(text), target="opencl:portable")._program.opencl.source
    prelude, *kernels = source.split("__kernel")
    assert re.findall(r"FP_CONTRACT (\w+)", prelude) == ["ON", "OFF"]
    assert sorted(("FP_CONTRACT ON" in k, "muladd" in k) for k in kernels) == [(0, 1), (1, 0)]
