import pickle

import numpy as np
import onnxruntime
import pytest

import pliant
from tests.oracle import check, machine, parse


def ml(text):
    return parse('<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 1]>' + text)


def test_zip_map_gives_a_dict_for_each_row():
    model = ml("""g (float[n, m] x) => (words, numbers) {
        words = ai.onnx.ml.ZipMap<classlabels_strings=["no", "maybe", "yes"]>(x)
        numbers = ai.onnx.ml.ZipMap<classlabels_int64s=[5, -1, 2]>(x)
    }""")
    x = np.random.default_rng(0).random((4, 3), np.float32)
    exe = pickle.loads(pickle.dumps(check(model, {"x": x}, {"x": x[:0]})))
    ours, theirs = (
        pliant.InferenceSession(exe),
        onnxruntime.InferenceSession(model.SerializeToString()),
    )
    assert [(o.type, o.shape) for o in ours.get_outputs()] == [
        (o.type, o.shape) for o in theirs.get_outputs()
    ]
    assert ours.run(None, {"x": x}) == theirs.run(None, {"x": x})
    with pytest.raises(pliant.RunError, match="2 scores in a row, but there are 3 labels"):
        ours.run(None, {"x": x[:, :2]})


def test_a_map_passes_through_a_branch_on_rank():
    model = ml("""g (float[n, 1, 2] x) => (y) {
        s = Squeeze(x)
        y = ai.onnx.ml.ZipMap<classlabels_int64s=[0, 1]>(s)
    }""")
    check(model, *({"x": np.ones((n, 1, 2), np.float32)} for n in (1, 3)))


WORDS = ml("""g (map(string, float) m) => (y) {
    y = ai.onnx.ml.DictVectorizer<string_vocabulary=["b", "a", "c", "a"]>(m)
}""")


def test_dict_vectorizer():
    exe = check(WORDS, {"m": {"a": 1.5, "unknown": 2.0, "c": -3.0}}, {"m": {"b": 1.0}})
    assert pliant.VirtualMachine(exe).run({"m": {}})["y"].tolist() == [[0, 0, 0, 0]]
    model = ml("""g (map(int64, string) m) => (y) {
        y = ai.onnx.ml.DictVectorizer<int64_vocabulary=[9, 1000000, -4]>(m)
    }""")
    found = machine(model).run({"m": {-4: "x", 5: "y", 1000000: "z"}})
    assert found["y"].tolist() == [["", "z", "x"]]


def test_cast_map_orders_by_key():
    model = ml("""g (map(int64, float) m, map(int64, string) t) => (dense, sparse, parsed, texts) {
        dense = ai.onnx.ml.CastMap(m)
        sparse = ai.onnx.ml.CastMap<cast_to="TO_INT64", map_form="SPARSE", max_map=5>(m)
        parsed = ai.onnx.ml.CastMap<map_form="SPARSE", max_map=3>(t)
        texts = ai.onnx.ml.CastMap<cast_to="TO_STRING", map_form="SPARSE", max_map=3>(t)
    }""")
    vm = machine(model)
    found = vm.run({"m": {3: 1.5, 0: -2.5, 9: 4.0}, "t": {2: "0.5", 0: "7"}}).values()
    expected = [-2.5, 1.5, 4], [-2, 0, 0, 1, 0], [7, 0, 0.5], ["7", "0", "0.5"]
    assert [y.tolist() for y in found] == [[row] for row in expected]
    with pytest.raises(pliant.RunError, match="negative key -1"):
        vm.run({"m": {-1: 1.0}, "t": {}})


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (np.ones(3), "is a map, but a ndarray was passed"),
        ({1: 1.0}, "keys of input 'm' must hold strings"),
        ({"a": "b"}, "values of input 'm' must hold float32"),
        ({"a": [1.0, 2.0]}, "one number or string for each key"),
    ],
)
def test_what_is_no_such_map_is_refused(value, message):
    with pytest.raises(pliant.InputError, match=message):
        pliant.VirtualMachine(pliant.compile(WORDS)).run({"m": value})
