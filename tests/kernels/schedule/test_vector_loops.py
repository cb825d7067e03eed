"""Loops that are jammed, partitioned or turned, at sizes on both sides of each block's edge."""

import platform

import numpy as np
import pytest

import pliant
from pliant.tuning import ScheduleFnDatabase
from tests import oracle
from tests.compiler.frontends.onnx.ops.nodes import random, weights

SIDES = [(1, 1), (3, 9), (8, 8), (13, 17), (20, 70)]
LEVELS = ["cpu", "cpu:x86-64-v2"] if platform.machine() == "x86_64" else ["cpu"]


def check(nodes, shape, dtype=np.float32, sides=SIDES, target="cpu", **constants):
    name = {"float32": "float", "float64": "double"}.get(np.dtype(dtype).name, dtype.__name__)
    model = oracle.parse(f"g ({name}[{shape}] x) => (y) {{ {nodes} }}", **constants)
    rng = np.random.default_rng(0)
    feeds = [{"x": random(rng, eval(shape, {"h": h, "w": w}), dtype)} for h, w in sides]
    exe = oracle.check(model, *feeds, atol=1e-4, target=target)
    return " ".join(row.schedule for row in exe.packed_functions)


@pytest.mark.parametrize("target", LEVELS)
@pytest.mark.parametrize(("taps", "stride", "filters"), [(3, 2, 6), (5, 1, 12)])
def test_depthwise_planes(taps, stride, filters, target):
    window = f"group = 6, strides = [{stride}, {stride}], pads = {[taps // 2] * 4}"
    f = weights(filters, 1, taps, taps)
    assert "unroll" in check(f"y = Conv<{window}>(x, f)", "2, 6, h, w", target=target, f=f)


@pytest.mark.parametrize(("groups", "filters"), [(20, 20), (20, 60), (5, 20)])
def test_small_groups_between_convolutions(groups, filters):
    nodes = f"""a = Conv(x, f)  b = Conv<group = {groups}, pads = [1, 2, 1, 2]>(a, g)
        c = Relu(b)  y = Conv(c, e)"""
    f, g, e = weights(20, 8, 1, 1), weights(filters, 20 // groups, 3, 5), weights(9, filters, 1, 1)
    assert "unroll" in check(nodes, "2, 8, h, w", f=f / 3, g=g / 4, e=e / 4)


@pytest.mark.parametrize(("channels", "filters", "taps"), [(1, 19, 3), (3, 8, 3), (33, 21, 2)])
def test_a_convolution_into_planes_with_an_operand_there(channels, filters, taps):
    nodes = f"a = Conv<pads = {[taps // 2] * 4}>(x, f)  b = Conv<pads = {[taps // 2] * 4}>(x, g)"
    f = weights(filters, channels, taps, taps)
    check(f"{nodes}  y = Add(a, b)", f"3, {channels}, h, w", f=f, g=f[:1] / 2)


@pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.int64])
@pytest.mark.parametrize(("shape", "order"), [("2, h, w", [0, 2, 1]), ("3, h, w", [1, 2, 0])])
def test_transposes(shape, order, dtype):
    assert "unroll" in check(f"y = Transpose<perm = {order}>(x)", shape, dtype)


@pytest.mark.parametrize("target", LEVELS)
@pytest.mark.parametrize(("mode", "dtype"), [("constant", np.uint8), ("edge", np.float32)])
def test_borders_round_whole_pixels(mode, dtype, target):
    nodes = f'y = Pad<mode = "{mode}">(x, pads)'
    check(nodes, "h, w, 3", dtype, SIDES[1:], target, pads=[1, 17, 0, 2, -1, 0])


@pytest.mark.parametrize("step", [-1, 2, 3, -4])
def test_strided_loads_stay_within_the_tensor(step):
    ends = {"start": [0 if step > 0 else -1], "end": [step * 1000], "axis": [1], "step": [step]}
    check("y = Slice(x, start, end, axis, step)", "h, w", **ends)


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
def test_a_large_pool_takes_one_axis_at_a_time(op):
    window = "kernel_shape = [5, 6], strides = [2, 1], pads = [2, 3, 2, 2], ceil_mode = 1"
    check(f"y = {op}<{window}>(x)", "1, 2, h, w")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("depth", "columns"), [(5, 21), (17, 72), (300, 21)])
def test_products_in_registers_and_by_calls(depth, columns, dtype):
    sides = [(rows, 0) for rows in (1, 11, 12, 25, 200)]
    f = weights(depth, columns, dtype=dtype) / 4
    check("a = MatMul(x, f)  y = Relu(a)", f"h, {depth}", dtype, sides, f=f)


def test_typical_sizes_choose_the_code_and_pin_nothing():
    model = oracle.parse("g (float[n, 5] a, float[5, m] b) => (y) { y = MatMul(a, b) }")
    feeds = [{"a": weights(30, 5), "b": weights(5, m)} for m in (3, 100)]
    widths = []
    database = ScheduleFnDatabase(lambda sch: widths.append(sch.tiles[0]["vectors"]) or True)
    usual, narrow = (
        oracle.check(model, *feeds, typical=sizes, database=database) for sizes in (None, {"m": 3})
    )
    assert widths[0] > widths[-1] == 1 and usual.inputs == narrow.inputs
    assert usual.packed_functions[0].workload == narrow.packed_functions[0].workload
    with pytest.raises(pliant.Error, match="'k', which is no dynamic dim"):
        pliant.compile(model, typical={"k": 3})
    with pytest.raises(pliant.Error, match="typical size of 'n' must be an int"):
        pliant.compile(model, typical={"n": 0})


@pytest.mark.parametrize("shape", ["h, w", "h, 21"])
def test_a_transposed_operand_whose_depth_is_no_multiple_of_a_vector(shape):
    check("y = Gemm<transB = 1>(x, x)", shape)


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
def test_joined_columns_are_stored_together(dtype):
    nodes = "a = Add(x, x)  b = Concat<axis = -1>(x, a)  y = Concat<axis = -1>(a, b, x)"
    assert "unroll" in check(nodes, "h, w, 1", dtype)


@pytest.mark.parametrize("shape", ["h, w", "h, 21"])
def test_axes_that_a_reshape_has_merged_are_taken_apart(shape):
    nodes = "a = Tile(x, twice)  y = Neg(a)"
    assert "i1_in" in check(nodes, shape, sides=[*SIDES, (2, 0)], twice=np.array([2, 3]))


@pytest.mark.parametrize("op", ["GlobalMaxPool", "GlobalAveragePool"])
def test_a_plane_is_reduced_as_one_run(op):
    check(f"y = {op}(x)", "2, 3, h, w")
