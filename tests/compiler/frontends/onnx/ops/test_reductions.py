import numpy as np
import pytest

import pliant
from tests.compiler.frontends.onnx.ops.single import Input, agree, compiled, node, noise, ramp
from tests.oracle import assert_same, check, parse

NAMES = ["Sum", "Prod", "Max", "Min", "Mean", "L1", "L2", "SumSquare", "LogSumExp"]


@pytest.mark.parametrize("name", NAMES)
def test_reductions_at_awkward_sizes(name):
    model = node(f"Reduce{name}", Input(3), opset=11, axes=[0, -1], keepdims=0)
    agree(model, noise(2, 3, 37), noise(1, 1, 1), noise(2, 0, 3))


@pytest.mark.parametrize(
    ("name", "expected"), [("Sum", 0), ("Prod", 1), ("Max", -np.inf), ("LogSumExp", -np.inf)]
)
def test_reducing_nothing(name, expected):
    assert_same(
        compiled(node(f"Reduce{name}", Input(2), [1]))(ramp(2, 0)), np.full((2, 1), expected, "f4")
    )


def test_axes_that_arrive_at_run_time():
    model = node("ReduceMean", Input(3), Input([2], np.int64), keepdims=0)
    agree(model, *((noise(2, 3, 5), axes) for axes in ([0, 1], [-1, 0], [1, 2])))
    with pytest.raises(pliant.Error, match="axis 3"):
        compiled(model)(noise(2, 3, 5), [0, 3])


def test_log_sum_exp_is_stable():
    run = compiled(node("ReduceLogSumExp", Input(2), [1], keepdims=0))
    rows = np.float32([[1e4, 1e4], [-1e4, -1e4], [-np.inf, -np.inf], [np.inf, 0], [np.nan, 0]])
    with np.errstate(invalid="ignore"):
        assert_same(run(rows), np.logaddexp(*rows.T), 1e-7)


def test_narrow_types_accumulate_widely():
    assert_same(
        compiled(node("ReduceSum", Input(1, np.float16)))(np.ones(5000)), np.float16([5000])
    )
    assert_same(
        compiled(node("ReduceMean", Input(1, np.int32)))([2**31 - 1] * 3), np.int32([2**31 - 1])
    )


@pytest.mark.parametrize("last", [0, 1])
def test_arg_max_breaks_ties(last):
    model = node("ArgMax", Input(2), axis=1, keepdims=0, select_last_index=last)
    agree(model, noise(5, 43).round(), np.full((2, 9), -np.inf), noise(3, 1))


def test_arg_min_finds_nan_and_refuses_an_empty_axis():
    run = compiled(node("ArgMin", Input(1)))
    assert_same(run([3, np.nan, -1, np.nan]), np.array([1]))
    with pytest.raises(pliant.Error, match="axis 0 is empty"):
        run([])


@pytest.mark.parametrize("opset", [11, 13])
def test_hardmax_flattens_only_in_old_opsets(opset):
    agree(node("Hardmax", Input(3), opset=opset, axis=1), noise(2, 3, 4))


@pytest.mark.parametrize("backward", [0, 1])
def test_running_sums_on_any_axis(backward):
    model = node("CumSum", Input(3), Input(0, np.int64), exclusive=backward, reverse=backward)
    agree(model, *((noise(2, 3, 5), axis) for axis in (0, 1, -1)), (noise(2, 0, 5), 1))


@pytest.mark.parametrize("backward", [0, 1])
def test_a_long_running_sum_does_not_drift_or_fall(backward):
    run = compiled(node("CumSum", Input(1), np.int64(0), exclusive=backward, reverse=backward))
    terms = np.full(1_000_003, 0.1, np.float32)
    terms[5::3] = 1e-7
    order = slice(None, None, -1 if backward else 1)
    sums = run(terms[order])[order]
    exact = np.cumsum(terms, dtype=np.float64) - backward * terms
    assert_same(sums, exact.astype(np.float32), rtol=5e-6, atol=0)
    assert (np.diff(sums) >= 0).all()
    terms[200] = np.inf
    assert np.isposinf(run(terms[order])[order][201:]).all()


@pytest.mark.parametrize(("exclusive", "reverse"), [(0, 0), (1, 1)])
def test_cumsum_down_an_outer_axis_in_strips(exclusive, reverse):
    node = f"y = CumSum<exclusive = {exclusive}, reverse = {reverse}>(x, one)"
    shapes = (2, 130, 11), (2, 3, 2100), (2, 0, 4), (2, 2, 0)
    feeds = ({"x": np.random.default_rng(0).normal(size=shape)} for shape in shapes)
    check(parse(f"g (double[2, n, m] x) => (y) {{ {node} }}", one=1), *feeds)
