"""The limit on a kernel's arguments."""

import re

import numpy as np
import pytest
from onnx import helper

import pliant
from tests.kernels.codegen.opencl.families import floats
from tests.oracle import build, check, parse

COUNT = 300
NAMES = [f"x{i}" for i in range(COUNT)]


def wide_model(kind):
    """Every operand of the Concat has a size of its own."""
    if kind == "Concat":
        nodes = [helper.make_node("Concat", NAMES, ["y"], axis=1)]
        inputs = {name: (np.float32, ["n", f"m_{name}"]) for name in NAMES}
        return build(nodes, inputs, ["y"]), {x: floats(2, i % 3) for i, x in enumerate(NAMES)}
    sums = [NAMES[0], *(f"s{i}" for i in range(COUNT - 2)), "y"]
    nodes = [helper.make_node("Add", [a, b], [c]) for a, b, c in zip(sums, NAMES[1:], sums[1:])]
    nodes = nodes if kind == "Add" else [helper.make_node("Sum", NAMES, ["y"])]
    inputs = dict.fromkeys(NAMES, (np.float32, ["n", "m"]))
    return build(nodes, inputs, ["y"]), {name: floats(2, 3) for name in NAMES}


@pytest.mark.parametrize(("target", "limit"), [("opencl", None), ("opencl", 24), ("cpu", 24)])
@pytest.mark.parametrize("kind", ["Add", "Sum", pytest.param("Concat", marks=pytest.mark.slow)])
def test_wide_models_fuse_into_full_kernels(kind, target, limit):
    model, feed = wide_model(kind)
    exe = check(model, feed, atol=1e-4, target=target, max_function_args=limit)
    counts = [row.num_args for row in exe.packed_functions if row.kind == "kernel"]
    assert max(counts) <= (limit or 128)
    assert len(counts) <= 8 * COUNT / (limit or 128) + 2
    if target == "opencl":
        signatures = re.findall(r"__kernel void \w+\((.*)\)", exe._program.opencl.source)
        assert {signature.count(",") + 1 for signature in signatures} == set(counts)


@pytest.mark.parametrize("target", ["cpu", "opencl"])
def test_a_limit_that_no_kernel_fits(target):
    model = parse("g (float[n] a, float[n] b) => (float[n] y) { [plus] y = Add(a, b) }")
    with pytest.raises(pliant.Error, match=r"'plus' needs .* the limit is 3.*max_function_args"):
        pliant.compile(model, target=target, max_function_args=3)
