"""Builds small models, and checks Pliant's results against ONNX Runtime or ONNX's evaluator."""

import os

import numpy as np
import onnx
import onnx.parser
import onnx.reference
import pytest
from onnx import helper, numpy_helper

import pliant

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

OPSET = 21
IR_VERSION = 10
_OTHER_DOMAINS = {"ai.onnx.ml": 5, "com.microsoft": 1, "custom": 1}


def parse(text, opset=OPSET, **constants):
    """A model from onnx.parser's text, whose header may be left out. `constants` become weights."""
    if not text.lstrip().startswith("<"):
        domains = {"": opset} | {
            name: n for name, n in _OTHER_DOMAINS.items() if f"{name}." in text
        }
        imports = ", ".join(f'"{name}": {version}' for name, version in domains.items())
        text = f"<ir_version: {IR_VERSION}, opset_import: [{imports}]>\n{text}"
    model = onnx.parser.parse_model(text)
    model.graph.initializer.extend(_tensors(constants))
    return model


def build(nodes, inputs, outputs, constants=None, opset=OPSET):
    """A model from nodes. `inputs` maps a name to (dtype, shape), and `outputs` lists names."""
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
        for name, (dtype, shape) in inputs.items()
    ]
    results = [onnx.ValueInfoProto(name=name) for name in outputs]
    graph = helper.make_graph(nodes, "test", declared, results, _tensors(constants or {}))
    domains = {node.domain: 1 for node in nodes} | {"": opset}
    imports = [helper.make_opsetid(*entry) for entry in domains.items()]
    return helper.make_model(graph, opset_imports=imports, ir_version=IR_VERSION)


def machine(model, **options):
    """A VM that guards the ends of every storage, and reports leaks and writes after a kill."""
    return pliant.VirtualMachine(pliant.compile(model, **options), _checked=True)


def check(model, *feeds, rtol=1e-4, atol=1e-5, oracle="onnxruntime", **options):
    """Compile `model` (or its text) once, and compare each feed's results. Gives the executable.

    `oracle` is "onnxruntime" or "reference". The latter serves where the former has no kernel.
    """
    assert feeds, "nothing to check"
    model = parse(model) if isinstance(model, str) else model
    exe = pliant.compile(model, **options)
    vm = pliant.VirtualMachine(exe, _checked=True)
    results = [vm.run(feed) for feed in feeds]
    expect = _oracle(model, oracle)
    for number, (feed, result) in enumerate(zip(feeds, results)):
        for output, expected in zip(model.graph.output, expect.run(None, feed), strict=True):
            assert_same(result[output.name], expected, rtol, atol, f"{output.name}, feed {number}")
    return exe


def assert_same(actual, expected, rtol=1e-4, atol=1e-5, what=""):
    """Types and shapes must be equal, as must all values but floats."""
    if expected is None:
        assert actual is None, f"{what}: expected None"
        return
    if isinstance(expected, list):
        assert isinstance(actual, list) and len(actual) == len(expected), f"{what}: {actual}"
        for ours, theirs in zip(actual, expected):
            assert_same(ours, theirs, rtol, atol, what)
        return
    if isinstance(expected, dict):
        assert actual == pytest.approx(expected, rel=rtol, abs=atol), what
        return
    expected = np.asarray(expected)
    if expected.dtype.kind in "OUS":
        texts = [text.decode() if isinstance(text, bytes) else text for text in expected.flat]
        expected = np.array(texts, object).reshape(expected.shape)
    assert isinstance(actual, np.ndarray), f"{what}: {actual}"
    assert actual.dtype == expected.dtype, f"{what}: {actual.dtype}, not {expected.dtype}"
    assert actual.shape == expected.shape, f"{what}: {actual.shape}, not {expected.shape}"
    if "float" in expected.dtype.name:
        with np.errstate(invalid="ignore"):
            ours, theirs = actual.astype(np.float64), expected.astype(np.float64)
        np.testing.assert_allclose(ours, theirs, rtol, atol, err_msg=what)
    else:
        np.testing.assert_array_equal(actual, expected, err_msg=what)


def _oracle(model, name):
    import onnxruntime as ort

    assert name in ("onnxruntime", "reference")
    if name == "onnxruntime":
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        try:
            return ort.InferenceSession(model.SerializeToString(), options)
        except ort.capi.onnxruntime_pybind11_state.NotImplemented:
            pass
    return onnx.reference.ReferenceEvaluator(model)


def _tensors(arrays):
    return [numpy_helper.from_array(np.asarray(array), name) for name, array in arrays.items()]
