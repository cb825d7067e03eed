import numpy as np
import pytest

import pliant
from tests.compiler.frontends.onnx.ops.single import (
    I64_MAX,
    I64_MIN,
    Input,
    agree,
    compiled,
    node,
    noise,
    ramp,
)
from tests.oracle import assert_same

ROWS = Input(["n", 1], np.int64)


@pytest.mark.parametrize("reduction", ["add", "mul", "max", "min"])
def test_repeated_indices_all_count(reduction):
    indices = np.random.default_rng(0).integers(-3, 3, (9, 17))
    model = node("ScatterElements", Input(2), Input(2, np.int64), Input(2), reduction=reduction)
    agree(model, (noise(3, 17), indices, noise(9, 17)), (noise(3, 2), indices[:0, :2], noise(0, 2)))


def test_bad_indices_and_updates_are_errors():
    run = compiled(node("ScatterND", Input(2), ROWS, Input(2)))
    assert_same(run(ramp(2, 2), [[-1]], [[7, 8]]), np.float32([[0, 1], [7, 8]]))
    for bad in 2, -3, I64_MIN:
        with pytest.raises(pliant.Error, match=f"subject.*index {bad}"):
            run(ramp(2, 2), [[bad]], [[7, 8]])
    with pytest.raises(pliant.Error, match="updates has 3 on axis 1"):
        run(ramp(2, 2), [[0]], [[7, 8, 9]])


def test_a_constant_that_is_scattered_into_stays_as_it_was():
    agree(node("ScatterND", ramp(4), ROWS, Input(1)), ([[0]], [9]), ([[3]], [8]))


def test_an_integer_mean_rounds_down_and_cannot_overflow():
    vector = Input(1, np.int64)
    run = compiled(node("ScatterND", vector, ROWS, vector, opset=29, reduction="mean"))
    result = run([I64_MAX, -2, 5], [[0], [0], [1]], [I64_MAX, I64_MAX - 1, -1])
    assert_same(result, np.array([I64_MAX - 1, -2, 5]))


def test_a_cache_is_not_overrun():
    operands = Input(3), Input(3), Input(1, np.int64)
    with pytest.raises(pliant.Error, match="2 entries at 3 overruns a cache of 4"):
        compiled(node("TensorScatter", *operands, opset=24))(ramp(1, 4, 2), ramp(1, 2, 2), [3])
    circular = node("TensorScatter", *operands, opset=24, mode="circular")
    agree(circular, (ramp(2, 4, 3), noise(2, 2, 3), [3, 9]), oracle="reference")


@pytest.mark.parametrize("op", ["ScatterND", "ScatterElements"])
def test_very_many_updates_of_one_element_do_not_drift(op):
    indices = ROWS if op == "ScatterND" else Input(1, np.int64)
    run = compiled(node(op, Input(1), indices, Input(1), reduction="add"))
    for count in 1_000_000, 129, 128, 3:
        places, updates = np.arange(count) % 2 * 2, np.full(count, 0.1, np.float32)
        exact = np.array([1, 2, np.inf]) + np.bincount(places, updates)
        places = places[:, None] if op == "ScatterND" else places
        assert_same(run([1, 2, np.inf], places, updates), exact.astype(np.float32), 2e-6, 0)
