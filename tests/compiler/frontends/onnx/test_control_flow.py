"""If, Loop and Scan."""

import numpy as np
import pytest

import pliant
from pliant.compiler.frontends.onnx import import_model
from pliant.compiler.ir.graph import Branch
from tests.oracle import assert_same, check, machine, parse


def ramp(*shape):
    return np.arange(1, 1 + np.prod(shape, dtype=int), dtype=np.float32).reshape(shape)


def test_branches_of_different_lengths_read_outer_values():
    model = """g (bool c, float[n] x) => (float[?] y) {
        r = Relu(x)
        picked = If(c) <then_branch = a () => (float[?] t) { t = Concat<axis=0>(x, r) },
                        else_branch = b () => (float[?] e) { e = Identity(x) }>
        y = Neg(picked)
    }"""
    check(model, *({"c": np.array(c), "x": ramp(n) - 2} for c in (True, False) for n in (0, 1, 5)))


SQUEEZE_IF_ONE = """
    length = Shape<start=1>(x)
    is_one = Equal(length, one)
    s = If(is_one) <then_branch = a () => (t) { t = Squeeze(x, one) },
                    else_branch = b () => (e) { e = Identity(x) }>
"""


def test_what_follows_branches_of_different_rank_is_built_for_each():
    text = f"""g (float[n, m] x) => (s, y, shape) {{
        {SQUEEZE_IF_ONE}
        shape = Shape(s)
        ones = ConstantOfShape<value = float[1] {{1}}>(shape)
        sum = Add(s, ones)
        y = Transpose(sum)
    }}"""
    check(parse(text, one=[1]), *({"x": ramp(n, m)} for n in (0, 3) for m in (1, 2)))


def test_a_rank_that_does_not_fit_fails_only_its_own_runs():
    text = f"g (float[n, m] x) => (y) {{ {SQUEEZE_IF_ONE} y = Transpose<perm=[1, 0]>(s) }}"
    vm = machine(parse(text, one=[1]))
    with pytest.raises(pliant.RunError, match="Transpose node"):
        vm.run({"x": ramp(3, 1)})
    assert_same(vm.run({"x": ramp(3, 2)})["y"], ramp(3, 2).T)


def test_many_such_branches_do_not_multiply():
    steps = (
        f"""s{i} = If(is_one) <then_branch = a () => (t) {{ t = Squeeze(x{i}, one) }},
                               else_branch = b () => (e) {{ e = Identity(x{i}) }}>
            n{i} = Neg(s{i})
            shape{i} = Shape(n{i})
            r{i} = Reshape(n{i}, shape{i})
            x{i + 1} = Reshape(r{i}, whole)"""
        for i in range(30)
    )
    text = f"""g (float[2, m] x0) => (y) {{
        whole = Shape(x0)
        length = Shape<start=1>(x0)
        is_one = Equal(length, one)
        {" ".join(steps)}
        y = Add(x29, x0)
    }}"""
    assert len(list(import_model(parse(text, one=[1])).all_nodes())) < 10_000
    check(parse(text.replace("Add(x29", "Add(x4"), one=[1]), {"x0": ramp(2, 1)}, {"x0": ramp(2, 3)})


FAULTY_ELSE = """
    y = If(c) <then_branch = a () => (t) { t = Neg(x) },
               else_branch = b () => (e) { [bad] e = MatMul(x, x) }>
"""


def test_an_invalid_branch_fails_only_when_taken():
    vm = machine(parse(f"g (bool c, float[2, 3] x) => (y) {{ {FAULTY_ELSE} }}"))
    with pytest.raises(pliant.RunError, match=r"'bad'.* 3 columns"):
        vm.run({"c": False, "x": ramp(2, 3)})
    assert_same(vm.run({"c": True, "x": ramp(2, 3)})["y"], -ramp(2, 3))


def test_a_constant_condition_leaves_no_branch():
    text = f"g (float[2, 3] x) => (y) {{ {FAULTY_ELSE} }}"
    assert not any(isinstance(n, Branch) for n in import_model(parse(text, c=True)).all_nodes())
    with pytest.raises(pliant.ModelError, match="'bad'"):
        import_model(parse(text, c=False))


COUNTED = """g (int64 trips, bool go, float[3] x) => (last, all) {
    last, all = Loop(trips, go, x) <body = b (int64 i, bool c, float[3] v) => (d, w, float[3] s) {
        d = Identity(c)
        step = Cast<to=1>(i)
        w = Add(v, step)
        s = Mul(w, x)
    }>
}"""


def test_counted_loop():
    check(
        COUNTED, *({"trips": np.array(n), "go": np.array(True), "x": ramp(3)} for n in (4, 1, 37))
    )


@pytest.mark.parametrize(("trips", "go"), [(0, True), (-2, True), (5, False)])
def test_a_loop_that_never_runs_keeps_its_trailing_dims(trips, go):
    results = machine(parse(COUNTED)).run({"trips": trips, "go": go, "x": ramp(3)})
    assert_same(results["last"], ramp(3))
    assert_same(results["all"], ramp(0, 3))


def test_carried_values_grow_shrink_and_swap():
    text = """g (int64 trips, float[n] x, float[m] y) => (p, q, r, s) {
        p, q, r, s = Loop(trips, "", x, y, x, y) <body = b (
            int64 i, bool c, float[?] grows, float[?] shrinks, float[?] u, float[?] v
        ) => (d, grown, shrunk, v2, u2) {
            d = Identity(c)
            grown = Concat<axis=0>(grows, shrinks)
            shrunk = Slice(shrinks, one, end)
            u2 = Identity(u)
            v2 = Identity(v)
        }>
    }"""
    cases = [(0, 2, 3), (1, 0, 3), (3, 1, 3), (6, 2, 4)]
    feeds = ({"trips": np.array(t), "x": ramp(n), "y": -ramp(m)} for t, n, m in cases)
    check(parse(text, one=[1], end=[1 << 40]), *feeds)


def test_a_loop_ends_on_its_data():
    text = """g (float[n] x, float bound) => (last, sums) {
        twice = Add(x, x)
        last, sums = Loop("", yes, x) <body = b (int64 i, bool c, float[n] v) => (again, w, sum) {
            w = Add(v, twice)
            sum = ReduceSum<keepdims=0>(w)
            again = Less(sum, bound)
        }>
    }"""
    feeds = ({"x": ramp(n), "bound": np.array(b, np.float32)} for n, b in [(3, 0), (2, 500)])
    check(parse(text, yes=True), *feeds)


def test_a_carried_value_may_change_rank():
    text = """g (int64 trips, float[2, 3] x) => (y) {
        y = Loop(trips, "", x) <body = b (int64 i, bool c, v) => (d, w) {
            d = Identity(c)
            w = ReduceSum<keepdims=0>(v)
        }>
    }"""
    vm = machine(parse(text))
    assert_same(vm.run({"trips": 0, "x": ramp(2, 3)})["y"], ramp(2, 3))
    assert_same(vm.run({"trips": 2, "x": ramp(2, 3)})["y"], np.float32(21))


def test_a_scan_output_may_not_change_size():
    text = """g (int64 trips) => (y) {
        y = Loop(trips, "") <body = b (int64 i, bool c) => (d, r) {
            d = Identity(c)
            r = Range(zero, i, one)
        }>
    }"""
    with pytest.raises(pliant.RunError, match="changes from 0 to 1"):
        machine(parse(text, zero=0, one=1)).run({"trips": 2})


def test_scan_on_any_axis_in_either_direction():
    model = """g (float[m] start, float[m, n] x, float[n, m] w) => (last, a, b) {
        last, a, b = Scan(start, x, w) <
            num_scan_inputs = 2, scan_input_axes = [-1, 0], scan_input_directions = [1, 0],
            scan_output_axes = [1, 0], scan_output_directions = [0, 1],
            body = b (float[m] s, float[m] u, float[m] v) => (t, p, q) {
                p = Mul(u, v)
                t = Add(s, p)
                q = Neg(t)
            }>
    }"""
    shapes = [(2, 3), (1, 1), (5, 4)]
    check(model, *({"start": ramp(m), "x": ramp(m, n), "w": ramp(n, m)} for m, n in shapes))


def test_scan_8_pads_short_rows_with_zeros():
    text = """g (int64[b] lengths, float[b, 2] start, float[b, n, 2] x) => (last, all) {
        last, all = Scan(lengths, start, x) <num_scan_inputs = 1, directions = [1],
            body = b (float[2] s, float[2] u) => (float[2] t, float[2] p) {
                t = Add(s, u)
                p = Identity(t)
            }>
    }"""
    feed = {"lengths": np.array([4, 1, 2]), "start": ramp(3, 2), "x": ramp(3, 4, 2)}
    check(parse(text, opset=8), feed)
