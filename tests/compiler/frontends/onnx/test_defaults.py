"""An initializer that is also an input is a default, which a run may replace."""

import pickle

import numpy as np
import onnx
import onnxruntime
import pytest

import pliant
from pliant.compiler.frontends.onnx import import_model
from pliant.compiler.ir.parser import parse_module
from pliant.compiler.ir.printer import format_module
from tests.oracle import assert_same, check, parse

MODEL = parse(
    """g (float[n] x, float[k] w, float scale, int64[2] shape) => (y) {
        joined = Concat<axis=0>(x, w)
        scaled = Mul(joined, scale)
        y = Reshape(scaled, shape)
    }""",
    w=np.float32([1, 2]),
    scale=np.float32(3),
    shape=[2, -1],
)
X = {"x": np.float32([4, 5, 6, 7])}
OTHERS = {"w": np.float32([8] * 5), "scale": np.array(-1, np.float32), "shape": np.array([3, 3])}


def test_each_default_can_be_replaced_or_left():
    exe = check(MODEL, X, X | OTHERS, X | {"scale": OTHERS["scale"]}, overridable=True)
    exe = pickle.loads(pickle.dumps(exe))
    assert [port.optional for port in exe.inputs] == [False, True, True, True]
    session = pliant.InferenceSession(exe)
    assert [arg.name for arg in session.get_inputs()] == ["x"]
    scale = session.get_overridable_initializers()[1]
    assert (scale.name, scale.type, scale.shape) == ("scale", "tensor(float)", [])


def test_a_folded_default_says_how_to_open_it():
    exe = check(MODEL, X | {"scale": OTHERS["scale"]}, overridable=["scale"])
    with pytest.raises(pliant.InputError, match=r"'w' is compiled in.*overridable=\['w'\]"):
        pliant.InferenceSession(exe).run(None, X | {"w": OTHERS["w"]})
    module = import_model(MODEL, overridable={"scale"})
    parsed = parse_module(format_module(module))
    assert (parsed.inputs, parsed.folded_inputs) == (module.inputs, module.folded_inputs)


def test_only_a_default_can_be_opened():
    with pytest.raises(pliant.Error, match=r"'x', which is not both.*'w', 'scale', 'shape'"):
        pliant.compile(MODEL, overridable=["x"])
    old = onnx.ModelProto.FromString(MODEL.SerializeToString())
    old.ir_version = 3
    assert len(import_model(old, overridable=True).inputs) == 1


def test_a_session_compiles_again_for_a_default_that_it_is_fed(tmp_path):
    onnx.save(MODEL, path := tmp_path / "model.onnx")
    ours, theirs = pliant.InferenceSession(path), onnxruntime.InferenceSession(path)
    listed = (
        [(a.name, a.type, a.shape) for a in s.get_overridable_initializers()]
        for s in (ours, theirs)
    )
    assert next(listed) == next(listed)
    for feed in X, X | {"scale": np.float32([2])}, X:
        assert_same(ours.run(None, feed), theirs.run(None, feed))
    path.unlink()
    assert ours.run(None, X | {"scale": [0.0]})[0].sum() == 0
    with pytest.raises(pliant.FileError, match=r"has changed or gone.*'shape'"):
        ours.run(None, X | OTHERS)
