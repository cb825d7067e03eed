import math

import numpy as np
import pytest

import pliant
from tests.compiler.frontends.onnx.ops.single import (
    AWKWARD,
    Input,
    agree,
    compiled,
    node,
    noise,
    ramp,
)
from tests.oracle import assert_same, parse

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def test_a_dynamic_dim_may_broadcast_in_some_runs_only():
    model = node("Sub", Input(2), Input(2))
    shapes = [((3, 17), (3, 17)), ((1, 17), (3, 1)), ((3, 1), (1, 9)), ((1, 5), (0, 1))]
    agree(model, *((noise(*a), ramp(*b)) for a, b in shapes))
    with pytest.raises(pliant.Error, match=r"subject.*cannot broadcast 2 with 3"):
        compiled(model)(noise(2, 2), noise(3, 2))


@pytest.mark.parametrize(("name", "function"), [("Max", np.maximum), ("Min", np.minimum)])
def test_nan_in_either_operand_comes_out(name, function):
    run = compiled(node(name, Input(2), Input(1)))
    assert_same(run(AWKWARD[:, None], AWKWARD), function(AWKWARD[:, None], AWKWARD))


def test_clip_keeps_nan_and_lets_max_win():
    run = compiled(node("Clip", Input(1), Input(0), Input(0)))
    for low, high in (-1, 2), (2, -1):
        assert_same(run(AWKWARD, low, high), np.minimum(np.maximum(AWKWARD, low), high))
    agree(node("Clip", Input(1, np.float32), opset=7, min=0.0), AWKWARD)


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.uint32])
def test_integer_division_is_exact_for_every_sign(dtype):
    limits = np.iinfo(dtype)
    a = [n for n in (limits.min, limits.min + 1, -7, -1, 0, 1, 7, limits.max) if n >= limits.min]
    b = [n for n in a if n]

    def truncated(x, y):
        return abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1)

    for name, attributes, rule in [
        ("Div", {}, truncated),
        ("Mod", {}, lambda x, y: x % y),
        ("Mod", {"fmod": 1}, lambda x, y: x - y * truncated(x, y)),
    ]:
        run = compiled(node(name, Input(2, dtype), Input(1, dtype), **attributes))
        expected = np.array([[rule(x, y) % 2**64 for y in b] for x in a], np.uint64).astype(dtype)
        assert_same(run([[x] for x in a], b), expected)
        with pytest.raises(pliant.Error, match=r"subject.*divided by zero"):
            run([[1]], [1, 0, 1])


def test_a_positive_constant_divisor_keeps_the_rounding_rules():
    agree(node("Div", Input(1, np.int64), 3), np.arange(-7, 8))
    agree(node("Mod", Input(1, np.int64), 3), np.arange(-7, 8))


def test_dividing_by_an_empty_dim_is_an_error():
    run = compiled(
        parse(
            """g (float[n] x) => (int64[1] y) {
            s = Shape(x)
            y = Div(twelve, s)
        }""",
            twelve=[12],
        )
    )
    assert_same(run(ramp(5)), np.array([2]))
    with pytest.raises(pliant.Error, match="divided by zero"):
        run(ramp(0))


def test_floored_remainder_of_floats():
    result = compiled(node("Mod", Input(2), Input(1), opset=28))(AWKWARD[:, None], AWKWARD)
    expected = np.mod(AWKWARD[:, None], AWKWARD)
    assert_same(result, expected)
    assert_same(np.signbit(result[expected == 0]), np.signbit(expected[expected == 0]))


@pytest.mark.parametrize("exponent", [0, 2, 3, 0.5, -0.5, -1, 2.5])
def test_constant_powers_treat_special_values_as_pow_does(exponent):
    result = compiled(node("Pow", Input(1), np.float32(exponent)))(AWKWARD)
    assert_same(result, np.power(AWKWARD, np.full_like(AWKWARD, exponent)))


def test_integer_powers_are_exact():
    run = compiled(node("Pow", Input(1, np.int64), Input(1, np.int64)))
    bases, exponents = [3, -3, 0, 0, -1, -1, 2, -1], [39, 39, 0, 64, 1001, 1000, -1, -3]
    assert_same(run(bases, exponents), np.array([3**39, -(3**39), 1, 0, -1, 1, 0, -1]))


def test_a_narrow_exponent_does_not_narrow_the_result():
    run = compiled(node("Pow", Input(1), Input(1, np.float16)))
    assert_same(run([1.2345678], [3]), np.float32([1.2345678**3]), rtol=1e-6, atol=0)


def test_a_sum_of_halves_rounds_once():
    run = compiled(node("Sum", *(Input(1, np.float16) for _ in range(3))))
    assert_same(run([2048], [1], [1]), np.float16([2050]))


@pytest.mark.parametrize("name", ["Exp", "Log", "Tanh", "Erf", "Sin", "Cos", "Sign", "Round"])
def test_functions_at_special_values(name):
    x = np.concatenate([AWKWARD, noise(70) * 5, np.float32([1e5, 3e7, -1e20, 1e-20])])
    exact = {"Erf": np.vectorize(math.erf), "Round": np.rint}.get(name) or getattr(np, name.lower())
    assert_same(compiled(node(name, Input(1)))(x), exact(x.astype("f8")).astype("f4"), 1e-6, 1e-44)


def test_a_dim_that_divides_a_product_of_dims_cancels():
    model = parse(
        """g (float[n, m] x) => (y) {
            count = Size(x)
            columns = Shape<start = 1>(x)
            rows = Div(count, columns)
            y = ConstantOfShape(rows)
        }"""
    )
    assert pliant.compile(model).outputs[0].shape == ("n",)
    assert compiled(model)(ramp(3, 2)).shape == (3,)
