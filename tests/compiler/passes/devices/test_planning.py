"""What runs where, and which values cross over."""

import numpy as np
import pytest

import pliant
from tests.kernels.codegen.opencl.families import floats
from tests.oracle import check, parse

LOOP = """g (float[n, 80] x, float[n, 80] step, int64 trips) => (float[n, 80] y) {
    y = Loop(trips, , x) <body = b (int64 i, bool go, float[n, 80] a) => (bool on, float[n, 80] b) {
        on = Identity(go)
        scaled = Mul(a, scale)
        b = Add(scaled, step)
    }>
}"""
CHAIN = """g (float[n] x) => (float[n] y) {
    [first] a = Relu(x)
    [second] b = Exp(a)
    [third] y = Add(a, b)
}"""


def places(exe):
    rows = (row for row in exe.packed_functions if row.kind == "kernel")
    return {op: row.device for row in rows for op in row.op_types}


def notes(exe):
    return " ".join(note for row in exe.packed_functions for note in row.notes)


def test_a_loop_stays_on_the_device():
    feeds = [{"x": floats(2, 80), "step": floats(2, 80), "trips": np.array(n)} for n in (0, 1, 9)]
    exe = check(parse(LOOP, scale=floats(80)), *feeds, target="opencl")
    vm = pliant.VirtualMachine(exe)
    assert [vm.profile(feed).device_copies for feed in feeds] == [3, 3, 3]
    assert {row.device for row in exe.packed_functions if row.kind == "shape_func"} == {"cpu"}


def test_a_condition_on_device_data_brings_back_only_itself():
    text = """g (float[n] x) => (float[n] y) {
        total = ReduceSum<keepdims = 0>(x)
        positive = Greater(total, zero)
        y = If(positive) <
            then_branch = t () => (float[n] a) { a = Neg(x) },
            else_branch = e () => (float[n] b) { b = Identity(x) }>
    }"""
    feeds = [{"x": np.full(100, sign, np.float32)} for sign in (1, -1)]
    exe = check(parse(text, zero=np.float32(0)), *feeds, target="opencl")
    events = pliant.VirtualMachine(exe).profile(feeds[0]).events
    assert [event.bytes for event in events if event.function is None] == [400, 1, 400]


@pytest.mark.parametrize("name", ["second", "Exp"])
def test_a_pinned_node_runs_alone_on_the_host(name):
    exe = check(CHAIN, {"x": floats(5)}, target="opencl", pin={name: "cpu"})
    assert places(exe) == {"Relu": "opencl", "Exp": "cpu", "Add": "opencl"}
    assert "pinned" in notes(exe)
    assert exe.disassemble().count("device_copy") == 4


def test_a_node_that_the_passes_remove_may_be_pinned():
    text = """g (int64 n, float[3] x) => (float[3] y) {
        y, unused = Loop(n, "", x) <body = b (int64 i, bool go, float[3] v) => (bool on, w, s) {
            on = Identity(go)  w = Sin(v)  s = Cos(v)
        }>
    }"""
    check(text, {"n": np.array(2), "x": floats(3)}, target="opencl", pin={"Cos": "cpu"})


@pytest.mark.parametrize(
    ("target", "pin", "message"),
    [
        ("opencl", {"fourth": "cpu"}, "'fourth'"),
        ("opencl", {"first": "gpu"}, "'cpu' or 'opencl'"),
        ("opencl", ["first"], "must map"),
        ("cpu", {"first": "opencl"}, "for this target"),
    ],
)
def test_bad_pins(target, pin, message):
    with pytest.raises(pliant.Error, match=message):
        pliant.compile(parse(CHAIN), target=target, pin=pin)


def test_float64_stays_on_the_host_if_the_device_lacks_it():
    model = parse("g (double[n] x) => (double[n] y) { [root] y = Sqrt(x) }")
    exe = check(model, {"x": np.arange(3.0)}, target="opencl:portable")
    assert places(exe) == {"Sqrt": "cpu"} and "no float64" in notes(exe)
    assert "device_copy" not in exe.disassemble()
    with pytest.raises(pliant.Error, match="'root' is pinned to the device, but"):
        pliant.compile(model, target="opencl:portable", pin={"root": "opencl"})


def test_a_serial_op_stays_on_the_host():
    text = "g (float[n] x) => (int64[1, k] y) { a = Relu(x) \n y = NonZero(a) }"
    exe = check(text, {"x": floats(99)}, {"x": -np.ones(2, np.float32)}, target="opencl")
    assert places(exe)["Relu"] == "opencl" and "one after another" in notes(exe)


def test_constant_memory_is_used_within_the_limits_of_the_device():
    tables = {f"c{i}": floats(64) for i in range(12)} | {"large": floats(64, 64)}
    model = parse(f"g (float[n, 64, 64] x) => (y) {{ y = Sum(x, {', '.join(tables)}) }}", **tables)
    source = pliant.compile(model, target="opencl:portable")._program.opencl.source
    assert source.count("__kernel") == 1 and source.count("__constant char") == 7


def test_a_profile_has_the_times_of_the_device():
    vm = pliant.VirtualMachine(pliant.compile(parse(CHAIN), target="opencl"))
    profile = vm.profile({"x": floats(1000)})
    steps = [e for e in profile.events if e.function is None or e.function.device == "opencl"]
    assert [e.bytes for e in steps] == [4000, 8000, 4000] and profile.peak_bytes >= 4000
    assert 0 < steps[1].seconds < profile.seconds
