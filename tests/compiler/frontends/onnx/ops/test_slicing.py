import itertools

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
    ramp,
)
from tests.oracle import assert_same

BOUNDS = [I64_MIN, -(2**31), -9, -3, -1, 0, 1, 4, 9, 2**31 - 1, I64_MAX]


def sliced(x, start, end, step):
    """As in Python, except that a backward slice from before the start takes the first element."""
    return x[max(start, -len(x)) if step < 0 else start : end : step]


def test_every_slice_with_bounds_that_arrive_at_run_time():
    bound = Input([1], np.int64)
    run = compiled(node("Slice", Input(1), bound, bound, [0], bound))
    for n, start, end, step in itertools.product(
        (0, 1, 7), BOUNDS, BOUNDS, (I64_MIN, -2, -1, 1, 3, I64_MAX)
    ):
        assert_same(run(ramp(n), [start], [end], [step]), sliced(ramp(n), start, end, step))
    with pytest.raises(pliant.Error, match="step must not be 0"):
        run(ramp(3), [0], [1], [0])


@pytest.mark.parametrize(
    "bounds",
    [
        (1, I64_MAX, 1),
        (-1, I64_MIN, -1),
        (I64_MAX, 0, -3),
        (-3, -1, 2),
        (I64_MIN, 10**9, I64_MAX),
        (-4, -(10**9), -2),
    ],
)
def test_constant_slices_of_a_dynamic_dim(bounds):
    start, end, step = bounds
    run = compiled(node("Slice", Input(1), [start], [end], [0], [step]))
    for n in 0, 1, 2, 7, 20:
        assert_same(run(ramp(n)), sliced(ramp(n), *bounds))


def test_old_opsets_take_attributes():
    agree(node("Slice", Input(2), opset=7, starts=[1], ends=[-1], axes=[1]), ramp(2, 5), ramp(2, 1))
    agree(node("Pad", Input(2), opset=7, pads=[1, 0, 0, 2], value=7.0), ramp(2, 3))
    agree(node("Split", Input(2), opset=7, outputs=2, axis=1, split=[1, 3]), ramp(2, 4))


def test_an_uneven_split_shortens_the_last_part():
    agree(node("Split", Input(1), outputs=3, num_outputs=3), ramp(3), ramp(7), ramp(8))
    with pytest.raises(pliant.Error, match="add up to 6"):
        compiled(node("Split", Input(1), outputs=3, opset=13))(ramp(7))


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pads_that_crop_or_exceed_the_size(mode):
    run = compiled(node("Pad", Input(1), Input([2], np.int64), mode=mode))
    for n, before, after in itertools.product((3, 4, 19), (-1, 0, 2, 11), (-1, 0, 9)):
        kept = (ramp(n) + 1)[max(-before, 0) : n + min(after, 0)]
        expected = np.pad(kept, (max(before, 0), max(after, 0)), mode)
        assert_same(run(ramp(n) + 1, [before, after]), expected)
    with pytest.raises(pliant.Error, match="negative pads"):
        run(ramp(3), [-2, -2])


def test_only_a_constant_can_pad_nothing():
    agree(node("Pad", Input(2), [1, 2], np.float32(5), [-1]), ramp(2, 0), ramp(0, 2), ramp(1, 30))
    with pytest.raises(pliant.Error, match="empty axis"):
        compiled(node("Pad", Input(1), [1, 1], mode="edge"))(ramp(0))


def test_concat_with_empty_parts():
    model = node("Concat", Input(2), Input(2), axis=-1)
    agree(model, (ramp(2, 0), ramp(2, 3)), (ramp(3, 17), ramp(3, 1)), (ramp(0, 1), ramp(0, 2)))


def test_trilu_with_a_diagonal_far_outside():
    run = compiled(node("Trilu", Input(2), Input(0, np.int64)))
    assert_same(run(ramp(3, 4), I64_MIN), ramp(3, 4))
    assert_same(run(ramp(3, 4), I64_MAX), ramp(3, 4) * 0)


def test_reverse_sequence_checks_its_lengths():
    model = node("ReverseSequence", Input(3), Input(1, np.int64))
    agree(model, (ramp(4, 2, 9), [4, 1]))
    with pytest.raises(pliant.Error, match="length 5"):
        compiled(model)(ramp(4, 2, 9), [5, 1])
