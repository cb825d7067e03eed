import itertools

import numpy as np
import pytest

import pliant
from pliant.compiler.frontends.onnx import import_model
from tests.compiler.frontends.onnx.ops.single import Input, agree, compiled, node, noise, ramp
from tests.oracle import assert_same, check, parse


def output_dims(model):
    return [str(dim) for dim in import_model(model).functions["main"].results[0].shape]


def test_an_exported_shape_chain_gives_plain_sizes():
    text = """g (float[batch, seq, 8] x, float[batch, past] cache) => (y) {
        s = Shape(x)
        b = Gather(s, zero)
        first = Unsqueeze(b, front)
        n = Shape<start=1, end=2>(x)
        p = Shape<start=1>(cache)
        total = Add(n, p)
        flat = Concat<axis=0>(first, rest, one)
        rows = Reshape(x, flat)
        wanted = Concat<axis=0>(first, rest, total)
        keep = Equal(wanted, rest)
        target = Where(keep, one, wanted)
        wide = Expand(rows, target)
        y = Slice(wide, front, far, last)
    }"""
    model = parse(text, zero=0, front=[0], rest=[-1], one=[1], far=[10**9], last=[2])
    assert output_dims(model) == ["batch", "8*seq", "past + seq"]
    check(
        model,
        {"x": noise(2, 3, 8), "cache": noise(2, 0)},
        {"x": noise(1, 1, 8), "cache": noise(1, 4)},
    )


def test_a_checked_lower_bound_keeps_later_sizes_plain():
    text = """g (float[n] x) => (y) {
        cropped = Pad(x, crop)
        y = Pad(cropped, grow)
    }"""
    model = parse(text, crop=[0, -3], grow=[3, 0])
    assert output_dims(model) == ["n"]
    with pytest.raises(pliant.Error, match="size -1"):
        compiled(model)(ramp(2))
    check(model, *({"x": ramp(n)} for n in (3, 4, 9)))


def test_a_target_that_arrives_at_run_time():
    model = node("Reshape", Input(3), Input([2], np.int64))
    x = ramp(2, 3, 4)
    agree(model, (x, [0, -1]), (x, [-1, 0]), (x, [24, 1]), (ramp(0, 3, 4), [0, 7]))
    run = compiled(model)
    for target, complaint in ([-1, -1], "more than once"), ([5, -1], "24"), ([-2, 12], "-2"):
        with pytest.raises(pliant.Error, match=f"subject.*{complaint}"):
            run(x, target)


def test_allowzero_takes_zero_as_it_is():
    agree(node("Reshape", Input(2), Input([2], np.int64), allowzero=1), (ramp(3, 0), [0, 5]))


def test_a_computed_zero_is_never_silently_misread():
    text = """g (float[a, b, c] x) => (y) {
        first = Shape<start=1>(x)
        second = Shape<end=1>(x)
        target = Concat<axis=0>(first, second)
        y = Reshape(x, target)
    }"""
    run = compiled(parse(text))
    assert run(ramp(2, 3, 4)).shape == (3, 4, 2)
    assert run(ramp(2, 0, 4)).shape == (0, 4, 2)
    with pytest.raises(pliant.Error, match="copy"):
        run(ramp(2, 0, 0))


def test_squeeze_checks_a_dynamic_dim():
    run = compiled(node("Squeeze", Input(3), opset=11, axes=[-2]))
    assert_same(run(ramp(2, 1, 5)), ramp(2, 5))
    with pytest.raises(pliant.Error, match="axis 1, whose size is 3"):
        run(ramp(2, 3, 5))


def test_squeeze_without_axes_drops_whatever_is_1_in_the_run():
    run = compiled(node("Squeeze", Input(["a", 1, "b", 2, "c"])))
    for a, b, c in itertools.product([0, 1, 3], [1, 4], [1, 5]):
        assert_same(run(ramp(a, 1, b, 2, c)), ramp(a, 1, b, 2, c).squeeze())


def test_axes_that_arrive_at_run_time():
    model = node("Unsqueeze", Input(2), Input([2], np.int64))
    agree(model, *((ramp(2, 3), axes) for axes in ([0, 1], [3, 0], [-2, 1])))
    for axes, complaint in ([1, -3], "more than once"), ([0, 4], "axis 4"):
        with pytest.raises(pliant.Error, match=complaint):
            compiled(model)(ramp(2, 3), axes)
    agree(
        node("Squeeze", Input(3), Input([1], np.int64)), (ramp(1, 3, 1), [0]), (ramp(1, 3, 1), [-1])
    )


@pytest.mark.parametrize("op", ["Tile", "Expand"])
def test_an_empty_result_with_an_absurd_dim_is_refused(op):
    text = f"g (float[0, 1] x) => (y) {{ y = {op}(x, counts) }}"
    with pytest.raises(pliant.ModelError, match="is empty, but its strides overflow"):
        pliant.compile(parse(text, counts=np.int64([1, 1 << 62])))


def test_tile_and_expand_with_empty_and_unit_sizes():
    sizes = Input([2], np.int64)
    agree(
        node("Tile", Input(2), sizes),
        (ramp(2, 3), [2, 3]),
        (ramp(2, 3), [0, 1]),
        (ramp(0, 1), [2, 9]),
    )
    agree(node("Expand", Input(2), sizes), (ramp(2, 1), [1, 19]), (ramp(1, 3), [0, 3]))


@pytest.mark.parametrize("name", ["DepthToSpace", "SpaceToDepth"])
def test_blocks_of_dynamic_images(name):
    model = node(name, Input(4), blocksize=2, opset=11)
    agree(model, ramp(2, 8, 2, 6), ramp(1, 4, 4, 2))
    with pytest.raises(pliant.Error, match="cannot be divided"):
        compiled(model)(ramp(1, 3, 3, 3))


def test_dims_computed_from_the_input_are_taken_as_they_are_without_a_proof():
    model = parse(
        """g (float[n, m] x) => (y) {
            rows = Shape<end = 1>(x)
            columns = Shape<start = 1>(x)
            half = Div(columns, two)
            target = Concat<axis = 0>(rows, half, two)
            y = Reshape(x, target)
        }""",
        two=[2],
    )
    assert output_dims(model) == ["n", "m // 2", "2"]
    check(model, {"x": ramp(3, 4)})
    with pytest.raises(pliant.Error, match="cannot reshape 15 elements"):
        compiled(model)(ramp(3, 5))
