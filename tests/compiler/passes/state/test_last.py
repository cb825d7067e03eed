import numpy as np
import pytest

import pliant
from tests import oracle
from tests.compiler.helpers import normal
from tests.decoders import decoder, feed

ROWS = "rows = Reshape(x, flat)  h = MatMul(rows, w)  shape = Shape(x)  r = Reshape(h, shape)"
BRANCH = """y = If(c) <then_branch = a () => (p) { p = MatMul(x, w) },
    else_branch = b () => (q) { n = Neg(x)  q = MatMul(n, w) }>"""


def flops(vm, inputs):
    return sum(calls.flops for calls in vm.profile(inputs).calls)


@pytest.mark.parametrize(
    ("body", "shrinks"),
    [
        ("h = MatMul(x, w)  n = LayerNormalization(h, g)  y = MatMul(n, w)", True),
        (f"{ROWS}  y = MatMul(r, w)", True),
        ("h = MatMul(x, w)  y = Concat<axis=2>(h, x)", True),
        (BRANCH, True),
        ("h = MatMul(x, w)  y = Concat<axis=1>(x, h)", False),
        ("h = MatMul(x, w)  y = CumSum(h, one)", False),
        ("h = MatMul(x, w)  y = Softmax<axis=1>(h)", False),
    ],
)
def test_only_what_the_last_position_needs_is_computed(body, shrinks):
    model = oracle.parse(
        f"g (float[b, s, 32] x, bool c) => (y) {{ {body} }}",
        w=normal(32, 32) / 4,
        g=normal(32),
        flat=np.array([-1, 32]),
        one=np.array(1),
    )
    whole = pliant.VirtualMachine(pliant.compile(model))
    exe = pliant.compile(model, last=["y"])
    vm = pliant.VirtualMachine(exe, _checked=True)
    assert exe.outputs[0].shape[1] == 1
    for b, s, c in (1, 1, True), (3, 2, False), (2, 50, True):
        inputs = {"x": normal(b, s, 32), "c": c}
        oracle.assert_same(vm.run(inputs)["y"], whole.run(inputs)["y"][:, -1:])
    assert (flops(vm, inputs) < flops(whole, inputs) / 20) == shrinks


def test_another_output_still_gets_every_position():
    text = "g (float[b, s, 8] x) => (h, y) { h = Tanh(x)  y = Neg(h) }"
    x = normal(2, 5, 8)
    results = pliant.VirtualMachine(pliant.compile(oracle.parse(text), last="y")).run({"x": x})
    oracle.assert_same(results["h"], np.tanh(x))
    oracle.assert_same(results["y"], -np.tanh(x)[:, -1:])


@pytest.mark.parametrize("target", ["cpu", "opencl"])
@pytest.mark.parametrize("cache", ["concat", "grouped"])
def test_a_decoder_still_fills_its_whole_cache(cache, target):
    options = {"state": "auto", "target": target}
    vms = [
        pliant.VirtualMachine(pliant.compile(decoder(cache), **options, last=n))
        for n in ((), "logits")
    ]
    states = [vm.new_state() for vm in vms]
    for past, count in (0, 70), (70, 1), (71, 5):
        whole, last = (
            vm.run(feed(past, count, 2), state=s)["logits"] for vm, s in zip(vms, states)
        )
        oracle.assert_same(last, whole[:, -1:], atol=1e-4)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [("s, 8", 0), ("b, 5, 8", 1), ("b, 1, 8", 1), ("s, batch, 8", 0), ("b, s, 2, 8", 1)],
)
def test_which_axis_counts_positions(shape, axis):
    exe = pliant.compile(oracle.parse(f"g (float[{shape}] x) => (y) {{ y = Neg(x) }}"), last="y")
    x = normal(*(int(n) if n.isdigit() else 3 for n in shape.split(", ")))
    oracle.assert_same(pliant.VirtualMachine(exe).run({"x": x})["y"], -x.take([-1], axis))


def test_a_batch_is_not_taken_for_positions():
    with pytest.raises(pliant.Error, match="needs positions and features"):
        pliant.compile(oracle.parse("g (float[batch, 8] x) => (y) { y = Neg(x) }"), last="y")


def test_what_has_no_last_position_is_explained():
    model = oracle.parse("g (float[b, s, 8] x) => (y, z) { y = Neg(x)  z = Shape(x) }")
    with pytest.raises(pliant.Error, match="`last` names 'q', which is no output"):
        pliant.compile(model, last=["q"])
    with pytest.raises(pliant.Error, match=r"needs positions and features, but 'z' is int64\[3\]"):
        pliant.compile(model, last=["z"])
    with pytest.raises(pliant.RunError, match="output 'y' has no positions"):
        pliant.VirtualMachine(pliant.compile(model, last=["y"])).run({"x": normal(1, 0, 8)})
