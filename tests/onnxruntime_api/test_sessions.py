"""What a session does, beside what ONNX Runtime's does."""

import json
import pickle
import queue
import threading
from dataclasses import replace

import ml_dtypes
import numpy as np
import onnx
import onnxruntime as real
import pytest
from onnx import parser

import pliant
import pliant.onnxruntime as ort
from pliant.compiler.frontends.onnx import import_model
from pliant.compiler.ir.parser import parse_module
from pliant.compiler.ir.printer import format_module
from pliant.onnxruntime.capi import _pybind_state as native
from tests.oracle import parse
from tests.vm.assembler import identity, port, tripler


def parsed(text):
    return parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> {text}')


MODEL = parsed("""
    g (float[n, ?] x, int64[k] i) => (float[rows, ?] y, float[?, ?] z, float[q, 2] v, float[] u)
    <float[2] w = {1, 2}> {
        y = Relu(x)
        z = Gather(x, i)
        v = Add(x, w)
        u = Neg(i2)
        i2 = Cast<to = 1>(i)
    }""")
MODEL.graph.node.insert(0, MODEL.graph.node.pop())
MODEL.graph.input[0].type.tensor_type.shape.dim[1].denotation = "DATA_FEATURE"
MODEL.producer_name, MODEL.doc_string, MODEL.graph.doc_string = "tests", "A 'model'.\n", "A graph."
MODEL.domain, MODEL.model_version = "example", 7
BYTES = MODEL.SerializeToString()
X = np.float32([[1, -2], [3, 4]])
FEED = {"x": X, "i": np.array([1])}


@pytest.fixture(scope="module")
def exe():
    return pickle.loads(pickle.dumps(pliant.compile(MODEL)))


def described(session):
    return [(x.name, x.type, x.shape) for x in (*session.get_inputs(), *session.get_outputs())]


def test_a_saved_model_is_described_as_its_onnx_file_is(exe):
    ours, theirs = ort.InferenceSession(exe), real.InferenceSession(BYTES)
    assert described(ours) == described(theirs)
    for name, value in vars(ours.get_modelmeta()).items():
        assert value == getattr(theirs.get_modelmeta(), name), name
    assert pliant.InferenceSession(exe).get_inputs()[0].shape == ["n", "x_dim1"]
    older = pliant.Executable(replace(exe._program, listed=()))
    assert ort.InferenceSession(older).get_inputs()[0].shape == ["n", None]


def test_the_description_survives_the_text_of_the_ir():
    module = import_model(MODEL)
    again = parse_module(format_module(module))
    assert (again.header, again.listed) == (module.header, module.listed)


@pytest.mark.parametrize(
    ("call", "released"),
    [
        (lambda new, _: new("no such file.onnx"), pliant.FileError),
        (lambda new, _: new(b"rubbish"), pliant.ModelError),
        (lambda new, _: new(b""), pliant.ModelError),
        (lambda new, _: new(3), pliant.ModelError),
        (lambda new, _: new(BYTES.replace(b"Relu", b"Nope")), pliant.UnsupportedError),
        (lambda new, _: new(BYTES.replace(b"Add", b"And")), pliant.ModelError),
        (lambda _, run: run(None, {"x": X}), pliant.InputError),
        (lambda _, run: run(["w"], FEED), pliant.InputError),
        (lambda _, run: run(None, FEED | {"other": X}), pliant.InputError),
        (lambda _, run: run(None, FEED | {"x": X.astype(float)}), pliant.InputError),
        (lambda _, run: run(None, FEED | {"i": np.array([2])}), pliant.RunError),
        (lambda _, run: run(None, FEED | {"x": np.ones((2, 3), "f")}), pliant.RunError),
    ],
)
def test_an_error_is_of_both_classes(call, released, exe):
    with pytest.raises(Exception) as theirs:
        call(real.InferenceSession, real.InferenceSession(BYTES).run)
    with pytest.raises(released) as ours:
        call(ort.InferenceSession, ort.InferenceSession(exe).run)
    for error in ours.value, pickle.loads(pickle.dumps(ours.value)):
        assert isinstance(error, getattr(native, theirs.type.__name__, theirs.type))
        assert isinstance(error, released) and str(error) == str(ours.value)


def test_dims_and_initializers_are_overridden(tmp_path):
    def session(runtime):
        options, value = runtime.SessionOptions(), runtime.OrtValue.ortvalue_from_numpy(X[1])
        options.add_free_dimension_override_by_name("n", 2)
        options.add_free_dimension_override_by_name("unused", 5)
        options.add_free_dimension_override_by_denotation("data_feature", 2)
        options.add_initializer("w", value)
        options.optimized_model_filepath = str(tmp_path / f"{runtime.__name__}.onnx")
        made = runtime.InferenceSession(BYTES, options)
        return described(made), made.run(None, FEED)

    np.testing.assert_equal(session(ort), session(real))
    written = real.InferenceSession(tmp_path / "pliant.onnxruntime.onnx")
    np.testing.assert_equal(written.run(["v"], FEED), [X + X[1]])


def test_a_constant_in_a_branch_is_replaced_too():
    model = parsed("""g (bool c) => (float[2] y) { y = If(c) <
        then_branch = a () => (float[2] p) <float[2] w = {1, 2}> { p = Identity(w) },
        else_branch = b () => (float[2] q) {
            k = Constant<value = float[2] {0, 0}>()
            q = Identity(k)
        }>
    }""").SerializeToString()  # fmt: skip
    found = []
    for runtime in ort, real:
        options, values = (
            runtime.SessionOptions(),
            list(map(runtime.OrtValue.ortvalue_from_numpy, X)),
        )
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_initializer("w", values[0])
        options.add_initializer("k", values[1])
        session = runtime.InferenceSession(model, options)
        found.append([session.run(None, {"c": np.array(c)})[0].tolist() for c in (True, False)])
    assert found[0] == found[1] == X.tolist()


@pytest.mark.parametrize("source", ["values", "memory", "folder"])
def test_external_data_is_given_through_the_options(source, tmp_path):
    model = parsed("g (float[2] x) => (float[2] y) { y = Add(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(X[1], "w"))
    onnx.save(model, tmp_path / "m", save_as_external_data=True, location="w", size_threshold=0)
    options = ort.SessionOptions()
    if source == "values":
        options.add_external_initializers(["w"], [ort.OrtValue.ortvalue_from_numpy(X[1])])
    elif source == "memory":
        options.add_external_initializers_from_files_in_memory(["w"], [X[1].tobytes()], [8])
    else:
        key = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(key, str(tmp_path))
    options.optimized_model_filepath = str(tmp_path / "out.onnx")
    prefix = "session.optimized_model_external_initializers"
    options.add_session_config_entry(f"{prefix}_file_name", "out.data")
    options.add_session_config_entry(f"{prefix}_min_size_in_bytes", "0")
    ours = ort.InferenceSession((tmp_path / "m").read_bytes(), options)
    assert (tmp_path / "out.data").read_bytes() == X[1].tobytes()
    for session in ours, real.InferenceSession(tmp_path / "out.onnx"):
        assert session.run(None, {"x": X[0]})[0].tolist() == [4, 2]


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x.add_session_config_entry("session.enable_quant_qdq_cleanup", "1"),
        lambda x: x.add_initializer("w", ort.OrtValue.ortvalue_from_numpy(X[0])),
        lambda x: x.add_free_dimension_override_by_name("n", 2),
        lambda x: setattr(x, "optimized_model_filepath", "model.ort"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused(change, exe):
    with pytest.raises(pliant.UnsupportedError):
        change(options := ort.SessionOptions())
        ort.InferenceSession(exe, options)


def test_the_real_runtimes_options_are_refused(exe):
    with pytest.raises(TypeError, match="SessionOptions"):
        ort.InferenceSession(exe, real.SessionOptions())


def test_a_binding_uses_the_callers_memory(exe):
    session, x, y = ort.InferenceSession(exe), X.copy(), np.zeros_like(X)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("z")
    binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
    for rows in [1], [0, 1, 0]:
        x *= -2
        binding.bind_cpu_input("i", np.array(rows))
        session.run_with_iobinding(binding)
        np.testing.assert_equal(binding.copy_outputs_to_cpu(), [x[rows], np.maximum(x, 0)])
        assert binding.get_outputs()[1].data_ptr() == y.ctypes.data
    binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_shape_and_type([4], np.float32))
    with pytest.raises(RuntimeError, match="shape"):
        session.run_with_iobinding(binding)
    with pytest.raises(RuntimeError, match="null"):
        binding.bind_input("x", "cpu", 0, np.float32, [2, 2], 0)


def test_an_output_may_be_bound_to_its_input():
    session = ort.InferenceSession(tripler())
    binding, value = session.io_binding(), ort.OrtValue.ortvalue_from_numpy(X[0].copy())
    binding.bind_ortvalue_input("x", value)
    binding.bind_ortvalue_output("y", value)
    session.run_with_iobinding(binding)
    session.run_with_iobinding(binding)
    assert value.numpy().tolist() == [9, -18]


@pytest.mark.parametrize("dtype", [np.float32, np.bool_, ml_dtypes.bfloat16])
def test_a_value_shares_its_memory_and_is_an_input(dtype):
    array = np.ones(3, dtype)
    value = ort.OrtValue.from_dlpack(ort.OrtValue.ortvalue_from_numpy(array))
    value.update_inplace(np.array([0, 1, 0], dtype))
    assert (array.tolist(), value.data_ptr()) == ([0, 1, 0], array.ctypes.data)
    assert value.element_type() == onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
    session = ort.InferenceSession(identity(port("x", "n", dtype=array.dtype)))
    (result,) = session.run_with_ort_values(None, {"x": value})
    assert result.data_type() == session.get_outputs()[0].type
    assert session.run(None, {"x": result})[0].tolist() == [0, 1, 0]


def test_a_value_of_strings_is_an_input():
    session = ort.InferenceSession(identity(port("x", "n", dtype=np.dtype(object))))
    (result,) = session.run_with_ort_values(None, {"x": ort.OrtValue(["a", "b"])})
    assert session.run(None, {"x": result})[0].tolist() == ["a", "b"]


def test_terminate_stops_a_run_that_is_under_way():
    session = ort.InferenceSession(parsed("""
        g (int64 count, float x) => (float y) {
            y = Loop(count, , x) <body = b (int64 i, bool go, float a) => (bool on, float b) {
                on = Identity(go)
                b = Cos(a)
            }>
        }"""))  # fmt: skip
    options, answers = ort.RunOptions(), queue.Queue()
    session.run_async(None, {"count": 1, "x": 0.0}, lambda *x: answers.put(x), "data", options)
    assert answers.get(timeout=10) == ([1], "data", "")
    threading.Timer(0.05, setattr, (options, "terminate", True)).start()
    with pytest.raises(native.Fail, match="terminate"):
        session.run(None, {"count": 2**62, "x": 0.0}, options)
    session.run_async(None, {"count": 1, "x": 0.0}, lambda *x: answers.put(x), None, options)
    assert "terminate" in answers.get(timeout=10)[2]
    assert session.run(None, {"count": 1, "x": 0.0}) == [1]


def test_a_profile_is_a_chrome_trace(tmp_path):
    options = ort.SessionOptions(enable_profiling=True, profile_file_prefix=str(tmp_path / "p"))
    session = ort.InferenceSession(tripler(), options)
    assert session.run(None, {"x": X[0]})[0].tolist() == [3, -6]
    with open(session.end_profiling()) as file:
        events = json.load(file)
    assert [(x["name"], x["args"].get("op_name")) for x in events if x["name"][:4] != "/mul"] == [
        ("session_initialization", None),
        *[("/add_kernel_time", "Add")] * 2,
        ("model_run", None),
    ]
    assert session.end_profiling() == ""


def test_a_seed_makes_sessions_repeat(monkeypatch):
    monkeypatch.setattr("pliant.onnxruntime._settings.seed", None)
    exe = pliant.compile(parsed("g () => (float[4] y) { y = RandomUniform<shape = [4]>() }"))
    draws = []
    for seed in 1, 1, 2:
        ort.set_seed(seed)
        draws.append(ort.InferenceSession(exe).run(None, {})[0].tolist())
    assert draws[0] == draws[1] != draws[2]


def test_the_backend_runs_an_example():
    x = np.float32([[1, 2], [3, 4], [5, 6]])
    np.testing.assert_equal(ort.backend.run(ort.datasets.get_example("mul_1.onnx"), x), [x * x])


@pytest.mark.parametrize("setting", ["0", "1"])
def test_denormals_count_as_zero_if_the_session_says_so(setting):
    options, x = ort.SessionOptions(), np.float32([1e-40])
    options.add_session_config_entry("session.set_denormal_as_zero", setting)
    model = parse("g (float[n] x) => (y) { y = Add(x, x) }").SerializeToString()
    (y,) = ort.InferenceSession(model, options).run(None, {"x": x})
    assert y == (0 if setting == "1" else x + x)
