"""Portable source is plain OpenCL C 1.2, without the optional types or any extension."""

import re

import numpy as np
import pytest

import pliant
from tests.compiler.passes.devices.test_planning import places
from tests.conformance import node_cases
from tests.oracle import assert_same, check, machine, parse

OPTIONAL = re.compile(
    r"double|half|EXTENSION|\bcl_\w+|\batom_\w+|sub_group|image\dd"
    r"|(?<![\w.])\d+(\.\d*(e[-+]?\d+)?|e[-+]?\d+)(?![\w.])"  # Without an f, it is a double.
)


def optional_in(exe):
    found = OPTIONAL.search(exe._program.opencl.source)
    return found and found[0]


def test_the_search_finds_what_it_should():
    assert optional_in(pliant.compile(parse("g (double x) => (y) {y = Neg(x)}"), target="opencl"))
    assert all(map(OPTIONAL.search, ["(0.5)", "(1e-05)", "(1.5e+30)"]))


def test_no_operator_needs_anything_optional():
    listed, tried = node_cases.listed(), {}
    for case in node_cases.cases():
        nodes = case.model.graph.node
        if len(nodes) == 1 and nodes[0].op_type not in tried and case.name not in listed:
            exe = pliant.compile(case.model, target="opencl:portable")
            tried[nodes[0].op_type] = optional_in(exe)
    assert len(tried) > 180 and {"Sin", "Cos", "HannWindow"} <= tried.keys()
    assert {op: found for op, found in tried.items() if found} == {}


@pytest.mark.parametrize("source", ["int32", "int64", "uint64", "float16", "bfloat16"])
def test_nor_does_a_cast_or_a_normal_sample(source):
    text = f"""g ({source}[n] x) => (a, b, c) {{
        a = Cast<to = 10>(x)
        b = Cast<to = 16>(x)
        c = RandomNormalLike<dtype = 1>(x)
    }}"""
    assert not optional_in(pliant.compile(parse(text, 22), target="opencl:portable"))


def test_sines_stay_on_the_device_and_are_accurate_at_any_angle():
    model = parse("g (float[n] x) => (s, c) { s = Sin(x)  c = Cos(x) }")
    assert set(places(pliant.compile(model, target="opencl:portable")).values()) == {"opencl"}
    every_scale = np.arange(0, 1 << 32, 40009, dtype=np.uint64).astype(np.uint32).view("f")
    zeros = np.arange(100_000) * np.pi / 2
    x = np.concatenate([every_scale, zeros, [np.inf, -np.inf]], dtype="f")
    results = machine(model, target="opencl:portable").run({"x": x})
    with np.errstate(invalid="ignore"):
        for name, function in ("s", np.sin), ("c", np.cos):
            assert_same(results[name], function(x.astype("f8")).astype("f"), 4 * 2.0**-23, 1e-38)


@pytest.mark.parametrize("op", ["HannWindow", "HammingWindow", "BlackmanWindow"])
def test_so_do_windows(op):
    text = f"g (int64 n) => (y) {{ y = {op}(n) }}"
    exe = check(text, {"n": np.array(400)}, atol=1e-6, oracle="reference", target="opencl:portable")
    assert places(exe)[op] == "opencl" and not optional_in(exe)
