"""Files as users have them."""

import mmap
import os
import pickle
import zipfile

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import pliant
from pliant.compiler.frontends.onnx import import_model
from tests.oracle import assert_same, build, machine, parse

X = np.array([1, 2, 3], np.float32)


def with_external_data(folder, array, location="weights.bin", offset=0, data=None, length=None):
    tensor = numpy_helper.from_array(array, "w")
    (folder / "weights.bin").write_bytes(data or bytes(offset) + tensor.raw_data)
    onnx.external_data_helper.set_external_data(tensor, location, offset, length)
    tensor.ClearField("raw_data")
    model = parse("g () => (y) { y = Identity(w) }", opset=25)
    model.graph.initializer.append(tensor)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def only_constant(model):
    (result,) = import_model(model).functions["main"].results
    return result.data


@pytest.mark.parametrize("offset", [0, 3, 4096])
@pytest.mark.parametrize("dtype", [np.float32, np.int64, ml_dtypes.int4, ml_dtypes.uint2])
def test_external_data(tmp_path, offset, dtype):
    array = np.array([1, 0, 3, 2, 1]).astype(dtype)
    assert_same(machine(with_external_data(tmp_path, array, offset=offset)).run({})["y"], array)


def test_a_length_of_0_leaves_the_length_to_the_shape(tmp_path):
    assert_same(only_constant(with_external_data(tmp_path, X, offset=4, length=0)), X)
    with pytest.raises(pliant.ModelError, match="does not fit its type"):
        only_constant(with_external_data(tmp_path, X, length=8))


def test_external_data_beyond_two_gigabytes_is_mapped(tmp_path):
    path = with_external_data(tmp_path, X)
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].dims[:] = [3 << 28]
    path.write_bytes(model.SerializeToString())
    with open(tmp_path / "weights.bin", "r+b") as file:
        file.truncate(3 << 30)  # A hole, which takes no room.
    data = only_constant(path)
    assert data.shape == (3 << 28,) and list(data[:4]) == [1, 2, 3, 0]
    assert isinstance(data.base.base.obj, mmap.mmap)


@pytest.mark.parametrize("size", [12, 1 << 20])
def test_data_files_are_not_kept_open(tmp_path, size):
    names = [f"w{i}" for i in range(40)]
    model = parse(f"g () => ({', '.join(names)}) {{}}", **dict.fromkeys(names, X))
    for number, tensor in enumerate(model.graph.initializer):
        with open(tmp_path / tensor.name, "wb") as file:
            file.write((X + number).tobytes())
            file.truncate(size)
        onnx.external_data_helper.set_external_data(tensor, tensor.name)
        tensor.ClearField("raw_data")
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    before = len(os.listdir("/dev/fd"))
    results = import_model(tmp_path / "model.onnx").functions["main"].results
    assert len(os.listdir("/dev/fd")) <= before
    assert_same(np.stack([w.data for w in results]), X + np.arange(40, dtype=np.float32)[:, None])


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_external_data_may_not_leave_the_folder(tmp_path, way):
    folder, outside = tmp_path / "model", tmp_path / "other.bin"
    folder.mkdir()
    outside.write_bytes(X.tobytes())
    (folder / "link.bin").symlink_to(outside)
    location = {"relative": "../other.bin", "absolute": str(outside), "link": "link.bin"}[way]
    with pytest.raises(pliant.ModelError, match="outside the model's folder"):
        pliant.compile(with_external_data(folder, X, location))


def test_a_download_cache_may_link_both_files_into_one_store(tmp_path):
    store, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    store.mkdir()
    snapshot.mkdir()
    with_external_data(store, X, "model.data")
    (snapshot / "model.onnx").symlink_to(store / "model.onnx")
    (snapshot / "model.data").symlink_to(store / "weights.bin")
    assert_same(only_constant(snapshot / "model.onnx"), X)


LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 90000\n"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"location": "gone.bin"}, r"cannot read .*gone\.bin"),
        ({"data": b"short"}, "has only 5"),
        ({"data": LFS}, "Git LFS pointer"),
    ],
)
def test_a_bad_data_file_is_named(tmp_path, options, message):
    with pytest.raises(pliant.FileError, match=message):
        pliant.compile(with_external_data(tmp_path, X, **options))


def test_external_data_needs_a_path(tmp_path):
    with pytest.raises(pliant.ModelError, match="give the model's path"):
        pliant.compile(with_external_data(tmp_path, X).read_bytes())


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (LFS, "Git LFS pointer"),
        (pickle.dumps({"weight": 1}, 2), "PyTorch checkpoint"),
        (b'\x02\0\0\0\0\0\0\0{"a": 1}', "safetensors"),
        (b"", "empty"),
        (parse("g (float x) => (y) { y = Neg(x) }").SerializeToString()[:20], "cut short"),
        (3, "cannot compile a value of type int"),
    ],
)
def test_other_things_are_called_what_they_are(data, message):
    with pytest.raises(pliant.ModelError, match=message):
        pliant.compile(data)


def test_paths(tmp_path):
    with zipfile.ZipFile(tmp_path / "model.pt", "w") as archive:
        archive.writestr("data.pkl", "")
    with pytest.raises(pliant.ModelError, match=r"model\.pt.*PyTorch checkpoint"):
        pliant.compile(tmp_path / "model.pt")
    for path in tmp_path / "missing.onnx", tmp_path:
        with pytest.raises(pliant.FileError, match="cannot read"):
            pliant.compile(path)


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_initializers(indices):
    values, places = numpy_helper.from_array(X[:2], "w"), numpy_helper.from_array(np.array(indices))
    model = parse("g () => (y) { y = Identity(w) }")
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [2, 3]))
    assert only_constant(model).tolist() == [[0, 1, 0], [0, 0, 2]]


def test_data_must_fit_its_shape():
    model = parse("g () => (y) { y = Identity(w) }", w=X)
    model.graph.initializer[0].dims[0] = 4
    with pytest.raises(pliant.ModelError, match=r"'w' does not fit its type, float32\[4\]"):
        pliant.compile(model)


def test_an_old_file_lists_its_weights_among_its_inputs():
    text = """g (float[3] w, float[n, 3] x) => (y) {
        sum = Add(x, w)
        clipped = Clip<min=3.0>(sum)
        y = Unsqueeze<axes=[0]>(clipped)
    }"""
    exe = pliant.compile(parse(text, opset=7, w=X))
    assert [port.name for port in exe.inputs] == ["x"]
    assert pliant.VirtualMachine(exe).run({"x": X[None]})["y"].tolist() == [[[3, 4, 6]]]


def test_nodes_in_any_order_and_to_any_depth():
    nodes = [helper.make_node("Neg", [str(i)], [str(i + 1)]) for i in reversed(range(2501))]
    module = import_model(build(nodes, {"0": (np.float32, ["n"])}, ["2501"]))
    outputs = [node.output for node in module.functions["main"].nodes]
    assert [value.label for value in outputs] == [str(i + 1) for i in range(2501)]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("a = Add(x, y) y = Neg(a)", "cycle"),
        ("y = Neg(nowhere)", "nothing defines its input 'nowhere'"),
        ("z = Neg(x)", "nothing defines the output 'y'"),
        ("y = Neg(x) y = Abs(x)", "'y' is already defined"),
    ],
)
def test_broken_graphs(body, message):
    with pytest.raises(pliant.ModelError, match=message):
        pliant.compile(parse(f"g (float[3] x) => (y) {{ {body} }}"))
