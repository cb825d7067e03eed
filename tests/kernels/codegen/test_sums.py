"""Sums have all their terms, and an error that does not grow with their length."""

import numpy as np
import pytest

from tests import oracle
from tests.compiler.helpers import ints, normal
from tests.property.test_random_graphs import TARGETS

TENTH = np.float32(0.1)
LONG = 1 << 22


@pytest.mark.parametrize("target", TARGETS)
def test_sums_of_bytes_have_all_their_terms(target):
    depths, rng = (8, 16, 32, 64), np.random.default_rng(0)
    weights = {f"w{k}": rng.integers(-128, 128, (k, 1 + k // 64), np.int8) for k in depths}
    feed = {f"{x}{k}": rng.integers(0, 256, (3, k), np.uint8) for k in depths for x in "ab"}
    inputs = ", ".join(f"uint8[m, {k}] a{k}, uint8[m, {k}] b{k}" for k in depths)
    outputs = ", ".join(f"l{k}, p{k}, s{k}, top{k}" for k in depths)
    nodes = "".join(
        f"""x{k} = Cast<to=6>(a{k})  z{k} = Cast<to=6>(b{k})  d{k} = Sub(x{k}, z{k})
        l{k} = ReduceL1(d{k}, one)  p{k} = MatMulInteger(a{k}, w{k})
        s{k} = ReduceSum(z{k}, one)  top{k} = ReduceMax(a{k}, one) """
        for k in depths
    )
    model = oracle.parse(f"g ({inputs}) => ({outputs}) {{ {nodes} }}", one=ints(1), **weights)
    results = oracle.machine(model, target=target).run(feed)
    for k in depths:
        a, b = (feed[f"{x}{k}"].astype(np.int64) for x in "ab")
        np.testing.assert_array_equal(results[f"l{k}"][:, 0], abs(a - b).sum(1))
        np.testing.assert_array_equal(results[f"p{k}"], a @ weights[f"w{k}"])
        np.testing.assert_array_equal(results[f"s{k}"][:, 0], b.sum(1))
        np.testing.assert_array_equal(results[f"top{k}"][:, 0], a.max(1))


@pytest.mark.parametrize(
    ("shape", "axes"),
    [((2, LONG), [1]), ((LONG // 4, 16), [0]), ((LONG, 3), [0]), ((LONG // 8, 2, 3), [0, 2])],
)
@pytest.mark.parametrize("is_fixed", [False, True])
def test_a_long_sum_does_not_drift(shape, axes, is_fixed):
    dims = ", ".join(map(str, shape if is_fixed else "abc"[: len(shape)]))
    model = oracle.parse(f"g (float[{dims}] x) => (y) {{ y = ReduceMean(x, axes) }}", axes=axes)
    y = oracle.machine(model).run({"x": np.full(shape, TENTH)})["y"]
    np.testing.assert_allclose(y, TENTH, rtol=4e-6)


def test_a_long_sum_keeps_infinities_and_nan():
    vm = oracle.machine(oracle.parse("g (float[4, n] x) => (y) { y = ReduceSum(x, a) }", a=[1]))
    x = np.ones((4, 100_000), np.float32)
    x[:3, 7], x[2, 50_000], x[3, 9] = [np.inf, -np.inf, np.inf], -np.inf, np.nan
    np.testing.assert_array_equal(vm.run({"x": x})["y"][:, 0], [np.inf, -np.inf, np.nan, np.nan])


@pytest.mark.parametrize("rows", [1, 7])
@pytest.mark.parametrize("has_weights", [False, True])
def test_a_deep_product_does_not_drift(rows, has_weights):
    right = np.ones((LONG // 2, 4), np.float32)
    given = "" if has_weights else ", float[k, 4] w"
    model = oracle.parse(
        f"g (float[m, k] x{given}) => (y) {{ y = MatMul(x, w) }}",
        **{"w": right} if has_weights else {},
    )
    feed = {"x": np.full((rows, len(right)), TENTH)} | ({} if has_weights else {"w": right})
    np.testing.assert_allclose(oracle.machine(model).run(feed)["y"] / len(right), TENTH, rtol=1e-5)


def test_a_long_sum_of_constants_does_not_drift():
    model = oracle.parse(
        "g () => (y) { y = ReduceMean(x, a) }", x=np.full((LONG // 4, 2), TENTH), a=[0]
    )
    np.testing.assert_allclose(oracle.machine(model).run({})["y"], TENTH, rtol=4e-6)


def test_instance_norm_of_a_large_flat_image():
    model = oracle.parse(
        "g (float[1, 1, h, w] x) => (y) { c = Conv(x, k)  y = InstanceNormalization(c, one, nil) }",
        k=np.ones((8, 1, 1, 1), np.float32),
        one=np.ones(8, np.float32),
        nil=np.zeros(8, np.float32),
    )
    page = np.where(normal(1, 1, 1024, 1024) > 1.6, TENTH, np.float32(0.93))
    expected = (page - page.mean(dtype=float)) / np.sqrt(page.var(dtype=float) + 1e-5)
    y = oracle.machine(model).run({"x": page})["y"]
    np.testing.assert_allclose(y[:, 3:4], expected, atol=1e-4)


@pytest.mark.parametrize("outputs", ["y", "y, q"])
def test_equal_products_cancel_exactly(outputs):
    model = oracle.parse(
        f"g (float[n] a, float[n] b) => ({outputs}) {{"
        "p = Mul(a, a)  q = Mul(b, b)  y = Sub(p, q) }"
    )
    assert not oracle.machine(model).run({"a": normal(100), "b": normal(100)})["y"].any()
