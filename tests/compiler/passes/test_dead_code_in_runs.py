"""What no output needs costs a run neither kernel calls nor memory."""

import numpy as np

import pliant
from tests import oracle
from tests.compiler.helpers import normal


def calls(profile):
    return {c.function.name: c.count for c in profile.calls if c.function.kind == "kernel"}


def test_an_unused_scan_output_and_carried_value_are_not_computed():
    model = oracle.parse(
        """g (int64 n, float[256] x) => (y) {
            y, unused, stack = Loop<body = b (int64 i, bool c, float[256] a, float[256] other)
                => (bool c, next, sine, each) {
                    next = Neg(a)  sine = Sin(other)  each = Cos(a)
                }>(n, yes, x, x)
        }""",
        yes=True,
    )
    feed = {"n": np.array(1001), "x": normal(256)}
    profile = pliant.VirtualMachine(oracle.check(model, feed)).profile(feed)
    assert {name: n for name, n in calls(profile).items() if n > 1} == {"neg": 1001}
    assert profile.peak_bytes <= 2 * 1024


def test_a_carried_value_that_only_another_one_reads_stays():
    model = oracle.parse(
        """g (int64 n, float[k] x) => (y) {
            y, unused = Loop<body = b (int64 i, bool c, a, grown) => (bool c, next, longer) {
                s = ReduceSum(grown)  next = Add(a, s)  longer = Concat<axis=0>(grown, x)
            }>(n, yes, x, x)
        }""",
        yes=True,
    )
    for value in model.graph.node[0].attribute[0].g.input[2:]:
        value.type.tensor_type.elem_type = 1
    oracle.check(model, {"n": np.array(4), "x": normal(3)})


def test_an_lstm_does_not_stack_the_steps_that_nothing_reads():
    def peak(outputs):
        model = oracle.parse(
            f"g (float[n, 1, 2] x) => ({outputs}) {{ y, h = LSTM<hidden_size=8>(x, w, r) }}",
            w=normal(1, 32, 2),
            r=normal(1, 32, 8),
        )
        feed = {"x": normal(1000, 1, 2)}
        return pliant.VirtualMachine(oracle.check(model, feed), 1).profile(feed).peak_bytes

    projections, stack = 1000 * 32 * 4, 1000 * 8 * 4
    assert peak("h") < projections + stack <= peak("y, h")
