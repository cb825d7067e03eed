import numpy as np
import pytest

import pliant
from tests import oracle
from tests.compiler.helpers import constant_bytes, ints, kernels, names, normal


def profile(model, feed, **options):
    exe = oracle.check(model, feed, atol=1e-4, **options)
    return exe, pliant.VirtualMachine(exe).profile(feed)


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("batch", [1, 7])
def test_heads_write_through_views_into_their_slices(axis, batch):
    heads = "".join(
        f"p{i} = MatMul(x, w{i})  r{i} = Relu(p{i})  h{i} = Reshape(r{i}, shape)\n"
        for i in range(5)
    )
    model = oracle.parse(
        f"g (float[n, 16] x) => (y) {{ {heads} y = Concat<axis={axis}>(h0, h1, h2, h3, h4) }}",
        shape=ints(-1, 4, 6),
        **{f"w{i}": normal(16, 24, seed=i) for i in range(5)},
    )
    exe, result = profile(model, {"x": normal(batch, 16)})
    assert (result.copied_bytes, result.peak_bytes < 8192, len(kernels(exe))) == (0, True, 5)


def test_nested_concats_transposes_and_other_readers_need_no_copy():
    model = oracle.parse(
        """g (float[n, 8] x, float[m, 8] z) => (y, other) {
            a = MatMul(x, u)  b = MatMul(z, v)  c = MatMul(x, v)  other = MatMul(a, v)
            inner = Concat<axis=0>(a, b)
            t = Transpose(c)  back = Transpose(t)
            y = Concat<axis=0>(back, inner)
        }""",
        u=normal(8, 8),
        v=normal(8, 8, seed=1),
    )
    exe, result = profile(model, {"x": normal(5, 8), "z": normal(3, 8)})
    assert (result.copied_bytes, len(kernels(exe))) == (0, 4)


def test_a_concat_behind_a_reshape_lies_inside_the_next():
    model = oracle.parse(
        """g (float[n, 8] x) => (y) {
            a = MatMul(x, u)  b = MatMul(x, v)  s = Softmax(x)  c = Flatten<axis=0>(s)
            inner = Concat<axis=0>(a, b)  flat = Flatten<axis=0>(inner)
            y = Concat<axis=1>(c, flat)
        }""",
        u=normal(8, 8),
        v=normal(8, 8, seed=1),
    )
    exe, result = profile(model, {"x": normal(5, 8)})
    assert (result.copied_bytes, len(kernels(exe))) == (0, 3)


def test_a_routine_writes_into_its_slice():
    model = oracle.parse(
        "g (float[n, 8] x) => (y) { a = CumSum(x, one)  b = Relu(x)  y = Concat<axis=1>(a, b) }",
        one=np.int64(1),
    )
    assert profile(model, {"x": normal(5, 8)})[1].copied_bytes == 0


def test_readers_of_a_split_read_in_place():
    model = oracle.parse(
        """g (float[n, 8] x) => (y) {
            p = MatMul(x, w)  a, b = Split<axis=1, num_outputs=2>(p)
            c = MatMul(a, u)  d = Tanh(b)  y = Add(c, d)
        }""",
        w=normal(8, 32),
        u=normal(16, 16),
    )
    exe, result = profile(model, {"x": normal(5, 8)})
    assert (result.copied_bytes, len(kernels(exe))) == (0, 2)


def test_a_copy_that_stays_says_why():
    text = "g (float[n, 8] x) => (y) { r = Relu(x)  y = Concat<axis=0>(x, r) }"
    exe, result = profile(text, {"x": normal(5, 8)})
    assert result.copied_bytes == 5 * 8 * 4
    (note,) = (note for kernel in kernels(exe) for note in kernel.notes)
    assert "is an input" in note


def test_results_overwrite_operands_that_die():
    model = oracle.parse(
        """g (float[n, 256] x) => (y) {
            a = Softmax<axis=0>(x)  s = ReduceSum(a, first)  b = Sub(a, s)
            t = ReduceMax(b, first)  y = Mul(b, t)
        }""",
        first=ints(0),
    )
    feed = {"x": normal(64, 256)}
    assert profile(model, feed)[1].peak_bytes < 1.1 * feed["x"].nbytes
    assert profile(model, feed, disable=["in_place"])[1].peak_bytes >= 2 * feed["x"].nbytes


def test_a_scatter_updates_a_dying_operand_in_place_but_never_an_input():
    text = "g (float[n, 4] x, int64[1, 1] i, float[1, 4] u) => (y) {{ {} y = ScatterND({}, i, u) }}"
    feed = {"x": normal(9, 4), "i": np.array([[2]]), "u": normal(1, 4)}
    assert profile(text.format("r = Relu(x)", "r"), feed)[1].copied_bytes == 0
    assert profile(text.format("", "x"), feed)[1].copied_bytes == feed["x"].nbytes
    np.testing.assert_array_equal(feed["x"], normal(9, 4))


def test_memory_follows_the_shape_and_not_the_depth():
    layers = "".join(f"h{i + 1} = MatMul(h{i}, w)\n" for i in range(20))
    model = oracle.parse(f"g (float[n, 64] h0) => (h20) {{ {layers} }}", w=normal(64, 64) / 8)
    exe = pliant.compile(model)
    vm = pliant.VirtualMachine(exe, threads=1)
    for rows in 2000, 100, 500:
        assert vm.profile({"h0": normal(rows, 64)}).peak_bytes <= 2.1 * rows * 64 * 4
    assert constant_bytes(exe) == 64 * 64 * 4


@pytest.mark.parametrize("to", [2, 5, 6])
def test_a_narrowing_store_with_a_tail_of_one_stays_in_bounds(to):
    text = f"g (int64[49] x) => (y) {{ y = Cast<to={to}>(x) }}"
    oracle.check(text, {"x": np.arange(49)})


def test_what_no_output_needs_is_not_run():
    text = "g (float[n] x) => (y) { dead = Exp(x)  s = Shape(dead)  y = Reshape(x, s) }"
    assert names(oracle.check(text, {"x": normal(3)})) == ["copy"]


@pytest.mark.parametrize("operands", ["a, b", "b, a"])
def test_a_result_overwrites_only_one_of_two_operands_that_die(operands):
    model = oracle.parse(
        f"""g (float[8, 8] x) => (y) {{
            a = CumSum(x, zero)  b = CumSum(x, one)  s = Sub({operands})  y = CumSum(s, zero)
        }}""",
        zero=np.int64(0),
        one=np.int64(1),
    )
    oracle.check(model, {"x": normal(8, 8)})
