"""Dims of one name must be equal only where the graph makes them meet."""

import numpy as np
import pytest

import pliant
from pliant.compiler.frontends.onnx import import_model
from tests.oracle import check, machine, parse

PAIR = "g (float[n, 4] a, float[n, 4] b) => (y) {{ {} }}"


def floats(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def symbols(model, **options):
    return len(import_model(model, **options).functions["main"].symbols)


@pytest.mark.parametrize(
    "nodes",
    [
        "t = Transpose(b) y = MatMul(a, t)",
        "y = Concat<axis=0>(a, b)",
        "c = Concat<axis=0>(a, b) y = Reshape(c, halves)",
        "s = Shape<end=1>(b) c = Slice(a, zero, s) y = Add(b, c)",
        "s = Shape<end=1>(b) t = Concat<axis=0>(s, rest) y = Reshape(a, t)",
    ],
)
def test_dims_that_need_not_be_equal_may_differ(nodes):
    model = parse(PAIR.format(nodes), zero=[0], halves=[2, -1, 4], rest=[-1])
    exe = check(model, {"a": floats(6, 4), "b": floats(2, 4)})
    assert [port.shape for port in exe.inputs] == [("n", 4), ("n", 4)]


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Add(a, b)",
        "t = Transpose(a) y = MatMul(t, b)",
        "y = Concat<axis=1>(a, b)",
        "s = Shape(b) y = Reshape(a, s)",
    ],
)
def test_dims_that_meet_are_one_symbol(nodes):
    assert symbols(parse(PAIR.format(nodes))) == 1


def test_dims_that_must_equal_one_thing_are_one_symbol():
    model = parse("""g (float[n] a, float[n] b, float[m] c) => (y, z) {
        y = Mul(a, c)
        z = Mul(b, c)
    }""")
    assert symbols(model) == 2


def test_two_axes_of_one_input_may_differ():
    text = "g (float[n, n] a, float[n, n] b) => (y) { s = Shape(b) y = Reshape(a, s) }"
    check(text, {"a": floats(2, 3), "b": floats(3, 2)})


def test_each_call_of_a_function_has_ties_of_its_own():
    model = parse("""<ir_version: 10, opset_import: ["": 21, "local": 1]>
    g (float[n] a, float[n] b, bool c) => (y) { y = local.Outer(a, b, c) }
    <domain: "local", opset_import: ["": 21, "local": 1]>
    Outer (a, b, c) => (y) {
        never = Xor(c, c)
        u = local.Inner(a, b, never)
        y = local.Inner(u, u, c)
    }
    <domain: "local", opset_import: ["": 21]>
    Inner (a, b, c) => (y) {
        y = If(c) <
            then_branch = t () => (u) { u = Add(a, b) }, else_branch = e () => (v) { v = Neg(a) }
        >
    }""")
    y = machine(model).run({"a": floats(3), "b": floats(2), "c": True})["y"]
    np.testing.assert_array_equal(y, -2 * floats(3))


def test_a_name_that_the_user_gives_ties_all_its_dims():
    model = parse(PAIR.format("y = Concat<axis=0>(a, b)"))
    assert symbols(model) == 2
    assert symbols(model, shapes={"n": "n"}) == symbols(model, state="auto") == 1
    assert import_model(model, {"n": 3}).outputs[0].shape == (6, 4)


MISFIT = "input 'b' has 3 on axis 0, but 'n' is 5 on axis 0 of input 'a'"


@pytest.mark.parametrize(
    "nodes", ["y = Add(a, b)", "s = Shape(a) n = Gather(s, o) r = Range(o, n, l) y = Gather(b, r)"]
)
def test_sizes_that_do_not_fit_are_named_in_the_inputs(nodes):
    vm = pliant.VirtualMachine(pliant.compile(parse(PAIR.format(nodes), o=0, l=1)))
    with pytest.raises(pliant.InputError, match=MISFIT):
        vm.run({"a": floats(5, 4), "b": floats(3, 4)})


def test_a_tie_holds_only_on_the_path_that_needs_it():
    """As in a merged decoder, whose first step is fed a stand-in for the cache."""
    model = parse("""g (float[n, 4] a, float[n, 4] b, bool cached) => (y) {
        y = If(cached) <
            then_branch = t () => (u) { u = Add(a, b) }, else_branch = e () => (v) { v = Neg(a) }
        >
    }""")
    a, yes, no = floats(5, 4), np.array(True), np.array(False)
    feeds = [{"a": a, "b": floats(n, 4), "cached": c} for n, c in ((0, no), (1, no), (5, yes))]
    exe = check(model, *feeds)
    assert exe.outputs[0].shape == ("n", 4)
    with pytest.raises(pliant.InputError, match=MISFIT):
        pliant.VirtualMachine(exe).run({"a": a, "b": floats(3, 4), "cached": yes})
