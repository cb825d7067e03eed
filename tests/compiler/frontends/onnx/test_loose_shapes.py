"""Ranks and lengths that a file leaves open, and what users are shown of them."""

import re

import numpy as np
import pytest
from onnx import TensorProto, helper

import pliant
from pliant.compiler.frontends.onnx import import_model
from tests.compiler.frontends.onnx.test_control_flow import ramp
from tests.oracle import check, machine, parse


def test_the_nodes_after_a_squeeze_serve_each_rank():
    text = """g (float[n, 4, 1, 1] x) => (float[rows, 3] y, z) {
        s = Squeeze(x)
        z = MatMul(s, w)
        y = Add(z, b)
    }"""
    exe = check(parse(text, w=ramp(4, 3), b=ramp(1, 3)), *({"x": ramp(n, 4, 1, 1)} for n in (1, 2)))
    assert [port.shape for port in exe.outputs] == [("rows", 3), ("n", 3)]
    vm, z = pliant.VirtualMachine(exe), np.empty((2, 3), np.float32)
    assert vm.run({"x": ramp(2, 4, 1, 1)}, out={"z": z})["z"] is z
    np.testing.assert_allclose(z, ramp(2, 4) @ ramp(4, 3), 1e-6)
    for n, wrong in (2, z.reshape(3, 2)), (1, z):
        with pytest.raises(pliant.InputError, match=r"out\['z'\] has"):
            vm.run({"x": ramp(n, 4, 1, 1)}, out={"z": wrong})


def test_many_squeezes_do_not_multiply_the_graph():
    def nodes(dims):
        inputs = ", ".join(f"float[{dim}, 1] x{k}" for k, dim in enumerate(dims))
        heads = " ".join(f"s{k} = Squeeze(x{k}) y{k} = Neg(s{k})" for k in range(len(dims)))
        outputs = ", ".join(f"y{k}" for k in range(len(dims)))
        model = parse(f"g ({inputs}) => ({outputs}) {{ {heads} }}")
        return len([*import_model(model, {dims[0]: dims[0]}).all_nodes()])

    assert nodes("n" * 12) < 4 * nodes("n" * 4)
    assert nodes("abcdefghijkl") < 6 * nodes("abcd")


def test_state_last_and_keep_work_behind_a_squeeze():
    text = """g (float[b, t, 1, 2] x, float[b, 2] h) => (y, h2) {
        s = Squeeze(x)
        y = Neg(s)
        h2 = Squeeze(h)
    }"""
    vm = machine(parse(text), state={"h": "h2"}, last=["y"], keep=["s"])
    assert vm.run({"x": ramp(2, 3, 1, 2)}, state=vm.new_state())["y"].shape == (2, 1, 2)
    with pytest.raises(pliant.RunError, match="give Squeeze its `axes`"):
        vm.run({"x": ramp(2, 1, 1, 2)}, state=vm.new_state())
    assert "s" in import_model(parse(text), keep={"s", "h2"}).values_labelled({"s"}).pop().labels


def test_inputs_without_shapes_broadcast_without_a_kernel_for_each_rank():
    text = "g (float[] a, float[] b, float[] c) => (y) { y = Sum(a, b, c, w) }"
    shapes = ([], [3], [2, 1]), ([2, 1, 1, 1, 3], [], [0, 1]), ([], [], [])
    feeds = ({name: ramp(*shape) for name, shape in zip("abc", each)} for each in shapes)
    exe = check(parse(text, w=ramp(1)), *feeds)
    assert len(exe.packed_functions) < 20


def test_one_detection_loses_its_axis():
    text = """g (bool[n] found, float[n, 4] boxes) => (y) {
        places = NonZero(found)
        kept = Squeeze(places)
        y = Gather(boxes, kept)
    }"""
    check(text, *({"found": np.arange(3) < count, "boxes": ramp(3, 4)} for count in (0, 1, 2)))


STACKED = """g (float[t, k, 3] x) => (y) {
    y = Scan<num_scan_inputs=1, scan_output_axes=[1], body = b (row) => (s) { s = Squeeze(row) }>(x)
}"""


def test_a_scan_output_may_have_the_rank_that_the_run_gives_it():
    vm = machine(parse(STACKED))
    np.testing.assert_array_equal(vm.run({"x": ramp(4, 1, 3)})["y"], ramp(4, 3).T)
    np.testing.assert_array_equal(vm.run({"x": ramp(4, 2, 3)})["y"], ramp(4, 2, 3).swapaxes(0, 1))
    assert vm.run({"x": ramp(0, 2, 3)})["y"].shape == (3, 0)


def test_its_shape_must_not_change_between_trips():
    text = """g (float[6] x, int64[t, 2] shapes, int64 trips) => (y) {
        y = Loop(trips, "") <body = b (int64 i, bool go) => (go, s) {
            shape = Gather(shapes, i)
            r = Reshape(x, shape)
            s = Squeeze(r)
        }>
    }"""
    vm = machine(parse(text))
    assert vm.run({"x": ramp(6), "shapes": [[1, 6], [6, 1]], "trips": 2})["y"].shape == (2, 6)
    with pytest.raises(pliant.RunError, match="changes between iterations"):
        vm.run({"x": ramp(6), "shapes": [[1, 6], [2, 3]], "trips": 2})


def test_a_list_of_sizes_may_have_a_dynamic_length():
    text = """g (float[2, 6] x, int64[k] shape, int64[m] counts) => (y, z) {
        y = Reshape(x, shape)
        z = Tile(x, counts)
    }"""
    shapes = [12], [3, 2, -1]
    feeds = [{"x": ramp(2, 6), "shape": np.array(s), "counts": np.array([2, 1])} for s in shapes]
    vm = pliant.VirtualMachine(check(text, *feeds))
    with pytest.raises(pliant.RunError, match="the length 9, and the limit is 8"):
        vm.run(feeds[0] | {"shape": [1] * 8 + [12]})
    with pytest.raises(pliant.RunError, match="repeats"):
        vm.run(feeds[0] | {"counts": [2]})


def test_a_rank_that_the_file_claims_saves_building_the_others():
    model = parse("g (float[n] x, int64[k] shape) => (y) { r = Reshape(x, shape) y = Neg(r) }")
    assert import_model(model).outputs[0].kind == "unranked"
    model.graph.value_info.append(helper.make_tensor_value_info("r", TensorProto.FLOAT, [None] * 3))
    assert import_model(model).outputs[0].kind == "tensor"


def test_repeat_interleave_keeps_the_dims_that_it_leaves_alone():
    text = """g (float[1, t, 3] x, int64[t] counts, int64 trips) => (y) {
        size = Shape(counts)
        ones = ConstantOfShape<value = int64[1] {1}>(size)
        each = SplitToSequence(counts, ones)
        pieces = SplitToSequence<axis=1>(x, ones)
        none = SequenceEmpty()
        all = Loop(trips, "", none) <body = b (int64 i, bool go, done) => (bool again, more) {
            again = Identity(go)
            count = SequenceAt(each, i)
            piece = SequenceAt(pieces, i)
            target = Concat<axis=0>(one, count, three)
            repeated = Expand(piece, target)
            more = SequenceInsert(done, repeated)
        }>
        y = ConcatFromSequence<axis=1>(all)
    }"""
    exe = pliant.compile(parse(text, one=[1], three=[3]))
    assert exe.outputs[0].shape[::2] == (1, 3)
    y = pliant.VirtualMachine(exe).run({"x": ramp(1, 3, 3), "counts": [2, 0, 1], "trips": 3})["y"]
    np.testing.assert_array_equal(y, ramp(1, 3, 3).repeat([2, 0, 1], 1))


def test_readers_settle_the_rank_of_an_input_without_a_shape():
    text = (
        "g (float[] a, float[] b, float[] c) => (y) { s = Gemm(a, w) t = Gemm(b, c) y = Add(s, t) }"
    )
    exe = check(parse(text, w=ramp(3, 2)), {"a": ramp(4, 3), "b": ramp(4, 5), "c": ramp(5, 2)})
    assert [len(port.shape) for port in exe.inputs] == [2, 2, 2]


def test_otherwise_it_takes_any_rank_up_to_the_limit():
    feeds = ({"x": ramp(*shape)} for shape in ([3], [2, 3], [1, 2, 1, 2, 3]))
    vm = pliant.VirtualMachine(check("g (float[] x) => (y) { y = Softmax(x) }", *feeds))
    with pytest.raises(pliant.InputError, match="rank 6, but the model takes 5"):
        vm.run({"x": ramp(*[1] * 6)})
    with pytest.raises(pliant.RunError, match="axis -1 does not exist"):
        vm.run({"x": 1.0})


def test_an_empty_operand_of_a_concat_need_not_fit():
    text = """g (float[a, p, d] cache, float[b, s, 4] x) => (y, z) {
        y = Concat<axis=1>(cache, x)
        n = Neg(x)
        z = Concat<axis=1>(n, cache)
    }"""
    feeds = (
        {"cache": ramp(*shape), "x": ramp(2, 3, 4)} for shape in ([0, 0, 0], [7, 0, 1], [2, 5, 4])
    )
    vm = pliant.VirtualMachine(check(text, *feeds))
    for shape in (1, 5, 4), (0, 5, 4):  # For the second, ONNX Runtime leaves a gap unwritten.
        with pytest.raises(pliant.RunError, match="where they must agree"):
            vm.run({"cache": ramp(*shape), "x": ramp(2, 3, 4)})
    check(
        parse("g (float[n, 2] x) => (y) { y = Concat<axis=0>(x, e) }", e=ramp(0, 2)),
        {"x": ramp(1, 2)},
    )


def test_a_size_that_data_decides_goes_by_the_files_name_or_by_its_node():
    text = "g (float[n] x) => (int64[1, found] y, z) { [nz] y = NonZero(x) z = Neg(y) }"
    exe = pliant.compile(parse(text))
    assert [port.shape for port in exe.outputs] == [(1, "found"), (1, "<size from nz>")]
    rows = exe.packed_functions
    texts = [
        *(a.text for row in rows for a in row.arguments),
        *(t for r in rows for t in r.results),
    ]
    assert "int64[1, <size from nz>]" in texts and not any("%" in text for text in texts)
    with pytest.raises(pliant.ModelError, match=re.escape("int64[1, <size from nz>]")):
        pliant.compile(
            parse("g (float[n] x) => (z) { [nz] y = NonZero(x) z = Flatten<axis=5>(y) }")
        )


def test_a_model_that_is_laid_out_for_one_machine_says_how_to_save_it():
    header = '<ir_version: 10, opset_import: ["": 21, "com.microsoft.nchwc": 1]>'
    model = parse(
        header + "g (float[1, 8, 2, 2] x) => (y) { y = com.microsoft.nchwc.ReorderInput(x) }"
    )
    with pytest.raises(pliant.UnsupportedError, match="ORT_ENABLE_EXTENDED"):
        pliant.compile(model)
