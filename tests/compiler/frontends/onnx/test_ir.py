"""Graphs built with pliant.ir."""

import numpy as np
import pytest

import pliant
from pliant import ir
from tests.compiler.frontends.onnx.test_control_flow import ramp
from tests.oracle import assert_same, machine

INT, VECTOR = ("int64", []), ("float32", [None])


def test_ops_constants_and_tuples():
    b = ir.Builder()
    x = b.input("x", "float32", ["n", 4])
    left, right = b.op("Split", x, outputs=2, axis=1, num_outputs=2)
    b.output("y", b.op("LeakyRelu", b.op("Sub", left, b.op("Mul", right, 2.0)), alpha=3))
    x = ramp(3, 4)
    assert_same(machine(b).run({"x": x})["y"], 3 * (x[:, :2] - 2 * x[:, 2:]))


def test_recursion_with_results_that_grow():
    b = ir.Builder()

    @b.function([INT, ("float32", ["n"])], [VECTOR, ("float32", ["n"])])
    def powers(count, x):
        def deeper():
            rest, last = powers(b.op("Sub", count, 1), x)
            product = b.op("Mul", last, x)
            return b.op("Concat", rest, product, axis=0), product

        return b.if_(b.op("Greater", count, 1), deeper, lambda: (x, x))

    every, last = powers(b.input("count", *INT), b.input("x", *VECTOR))
    b.output("every", every)
    b.output("last", last)
    vm = machine(b)
    for count, n in (1, 3), (4, 2), (3, 0):
        expected = [ramp(n) ** k for k in range(1, count + 1)]
        results = vm.run({"count": count, "x": ramp(n)})
        assert_same(list(results.values()), [np.concatenate(expected), expected[-1]])


def test_mutual_recursion_and_its_limit():
    b = ir.Builder()

    @b.function([INT], [("bool", [])])
    def is_even(n):
        return b.if_(b.op("Equal", n, 0), lambda: True, lambda: is_odd(b.op("Sub", n, 1)))

    @b.function([INT], [("bool", [])])
    def is_odd(n):
        return b.if_(b.op("Equal", n, 0), lambda: False, lambda: is_even(b.op("Sub", n, 1)))

    b.output("even", is_even(b.input("n", *INT)))
    vm = pliant.VirtualMachine(pliant.compile(b))
    with pytest.raises(pliant.RunError, match="deep"):
        vm.run({"n": -1})
    assert [bool(vm.run({"n": n})["even"]) for n in (0, 7, 1000)] == [True, False, True]


def test_arguments_are_checked():
    def model(dtype):
        b = ir.Builder()
        negate = b.function([("float32", [3])], [VECTOR])(lambda x: b.op("Neg", x))
        b.output("y", negate(b.input("x", dtype, ["n"])))
        return b

    with pytest.raises(pliant.ModelError, match=r"argument 0 is int64\[n\], not float32\[3\]"):
        pliant.compile(model("int64"))
    with pytest.raises(pliant.RunError, match="argument 0 has 2 on axis 0, not 3"):
        machine(model("float32")).run({"x": ramp(2)})


def test_values_stay_in_their_scopes():
    b = ir.Builder()
    x = b.input("x", *VECTOR)
    with pytest.raises(pliant.ModelError, match="'x' belongs to another function"):
        b.function([VECTOR], [VECTOR])(lambda y: b.op("Add", x, y))(x)
    with pytest.raises(pliant.ModelError, match="already an input"):
        b.output("x", x)
