import numpy as np
import pytest

from tests.compiler.frontends.onnx.ops.single import (
    I64_MIN,
    Input,
    agree,
    compiled,
    node,
    noise,
    ramp,
)
from tests.oracle import assert_same, check


def test_non_zero_finds_several_one_or_none():
    model = node("NonZero", Input(3))
    agree(model, noise(2, 3, 11).round(), np.zeros((2, 2, 2)), np.ones((1, 1, 1)), ramp(2, 0, 3))


def test_non_zero_counts_nan_but_not_minus_zero():
    assert_same(compiled(node("NonZero", Input(1)))([-0.0, np.nan]), np.array([[1]]))


def test_compress_with_a_condition_of_another_length():
    model = node("Compress", Input(2), Input(1, bool), axis=1)
    agree(model, *((ramp(2, 3), keep) for keep in ([0, 1], [0, 0, 0], [1, 0, 1, 0])))


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_unique_agrees_with_numpy(axis):
    run = compiled(node("Unique", Input(2), outputs=4, axis=axis))
    for x in noise(37, 2).round(), noise(2, 21).round(), noise(1, 1):
        values, firsts, inverse, counts = np.unique(x, True, True, True, axis)
        assert_same(run(x), [values, firsts, inverse.ravel(), counts])


def test_unique_in_order_of_appearance():
    agree(node("Unique", Input(1, np.int64), outputs=4, sorted=0), [5, 2, 5, -1, 2, 2, I64_MIN], [])
    agree(node("Unique", Input(1, object), outputs=4, sorted=0), ["b", "", "b", "a"])


def test_unique_puts_one_nan_last():
    run = compiled(node("Unique", Input(1)))
    assert_same(run([np.nan, 2, np.inf, np.nan, 2]), np.float32([2, np.inf, np.nan]))


@pytest.mark.parametrize("axis", [None, 0])
def test_unique_sorts_strings_by_their_letters(axis):
    rows = [["b", "é"], ["B", ""], ["b", "ab"], ["b", "é"], ["\U00010000", "\uffff"]]
    agree(node("Unique", Input(2, object), outputs=4, axis=axis), rows)


@pytest.mark.parametrize("in_order", [0, 1])
def test_unique_among_many_values(in_order):
    node = f"y, first, inverse, counts = Unique<sorted = {in_order}>(x)"
    draws = (np.random.default_rng(0).integers(-n, n, 5000) << 40 for n in (1, 7, 4000))
    check(f"g (int64[n] x) => (y, first, inverse, counts) {{ {node} }}", *({"x": x} for x in draws))
