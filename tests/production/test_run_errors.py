"""Bad values name their node, and leave the VM fit for the next run."""

import numpy as np
import pytest

import pliant
from tests.oracle import parse

GATHER = "g (int64[n] a) => (y) <float[3] t = {5, 6, 7}> { [culprit] y = Gather(t, a) }"
SCATTER = """g (int64[n] a) => (y) <int64[3] t = {5, 6, 7}> {
    [culprit] y = ScatterElements(t, a, a) }"""
DIVIDE = "g (int64[n] a) => (y) <int64 t = {7}> { [culprit] q = Div(t, a)  y = Neg(q) }"
MODULO = "g (int64[n] a) => (y) <int64 t = {7}> { [culprit] y = Mod(t, a) }"
DIVIDED_SIZE = """g (int64[n] a) => (y) <int64[1] t = {6}, int64[1] two = {2}> {
    count = Shape(a)  less = Sub(count, two)
    [culprit] q = Div(t, less)  y = ConstantOfShape(q) }"""
FILL = "g (int64[2] a) => (y) { [culprit] y = ConstantOfShape(a) }"
INSIDE = """g (int64[2] a) => (y) <int64 zero = {0}> {
    wide = ConstantOfShape(a)  [culprit] sums = CumSum(wide, zero)  y = ReduceMax(sums) }"""
RESHAPE = "g (int64[2] a) => (y) <float[4] t = {1, 2, 3, 4}> { [culprit] y = Reshape(t, a) }"
RANGE = """g (int64[1] a) => (y) <int64 zero = {0}, int64 one = {1}> {
    stop = Squeeze(a)  [culprit] y = Range(zero, stop, one) }"""
HUGE = "too large|64 bits"
CASES = {
    "index": (GATHER, [0, -3], {(0, 3): "index 3", (-4,): "index -4", (2**62,): "out of range"}),
    "scatter": (SCATTER, [1], {(3,): "index 3"}),
    "division": (DIVIDE, [1, -1], {(1, 0): "by zero"}),
    "modulo": (MODULO, [2], {(0,): "by zero"}),
    "division of sizes": (DIVIDED_SIZE, [0, 0, 0], {(0, 0): "by zero"}),
    "output": (FILL, [2, 3], {(2, -3): "negative", (2**62, 4): HUGE, (2**22, 2**22): "needs"}),
    "intermediate": (INSIDE, [2, 3], {(2**32, 2**32): HUGE, (2**22, 2**22): "needs"}),
    "reshape": (RESHAPE, [2, 2], {(3, 2): "", (-2, -2): "", (2**62 + 1, 4): ""}),
    "range": (RANGE, [3], {(2**63 - 1,): HUGE, (2**44,): "needs"}),
}


@pytest.mark.parametrize("name", CASES)
def test_the_node_is_named(name):
    text, good, bad = CASES[name]
    vm = pliant.VirtualMachine(pliant.compile(parse(text)))
    before = vm.run({"a": np.int64(good)})["y"]
    for values, message in bad.items():
        with pytest.raises(pliant.RunError, match=message or None) as caught:
            vm.run({"a": np.int64(values)})
        assert "'culprit'" in str(caught.value), values
        np.testing.assert_array_equal(vm.run({"a": np.int64(good)})["y"], before)


def test_the_one_division_that_overflows_wraps_instead_of_trapping():
    text = "g (int64[n] a, int64[n] b) => (q, r) { q = Div(a, b)  r = Mod(a, b) }"
    results = pliant.VirtualMachine(pliant.compile(parse(text))).run({"a": [-(2**63)], "b": [-1]})
    assert (results["q"][0], results["r"][0]) == (-(2**63), 0)
