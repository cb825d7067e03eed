"""An argument of the wrong kind gives a `pliant.Error` that says what was expected."""

import subprocess
import sys
import tomllib
import traceback
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest

import pliant
from pliant import backend, ir
from pliant.tuning import MemoryDatabase, tune

HEADER = '<ir_version: 10, opset_import: ["": 21]>'
MODEL = onnx.parser.parse_model(f"{HEADER} g (float[n] x) => (float[n] y) {{ y = Relu(x) }}")
FEED = {"x": np.float32([-1, 2])}
VECTOR = ("float32", ["n"])


@pytest.fixture(scope="module")
def exe():
    return pliant.compile(MODEL, max_function_args=np.int64(24), externals=None, keep=None)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: pliant.compile(MODEL, dump_ir=True), "`dump_ir` must be"),
        (lambda: pliant.compile(MODEL, progress=True), "`progress` must be"),
        (lambda: pliant.compile(MODEL, max_function_args=True), "`max_function_args` must be"),
        (lambda: tune(MODEL, FEED, MemoryDatabase(), progress=True), "`progress` must be"),
        (lambda: tune(MODEL, FEED, MemoryDatabase(), max_function_args="9"), "must be an int"),
        (lambda: tune(MODEL, {"x": iter(x for x in [1])}, MemoryDatabase()), "cannot be sent"),
        (lambda: pliant.Executable("model.plx"), "pliant.load"),
        (lambda: pliant.External("F", nodes=3), "`nodes` of external function 'F'"),
        (lambda: pliant.InferenceSession(MODEL, ["CPUExecutionProvider"]), "`providers=`"),
        (lambda: backend.prepare(MODEL, None), "device None"),
        (lambda: backend.run_node(MODEL.graph.node[0], {"z": FEED["x"]}), "the node takes"),
        (lambda: ir.Builder("23"), "`opset` must be"),
        (lambda: ir.Builder().input("x", "float32", 3), "not a shape"),
        (lambda: ir.Builder().input("x", "float32", "batch"), "not a shape"),
        (lambda: ir.Builder().input("x", None, [3]), "not an element type"),
        (lambda: ir.Builder().input("x", "f4,,", [3]), "not an element type"),
        (lambda: ir.Builder().output("y", None), "output 'y' is None"),
        (lambda: ir.Builder().op(np.add, 1, 2), "a string such as"),
        (lambda: ir.Builder().op("Relu", 1.0, outputs=["y"]), "`outputs` is how many"),
        (lambda: ir.Builder().if_(True, 1, 2), "function of 0 arguments"),
        (lambda: ir.Builder().function(VECTOR, [VECTOR]), "pairs"),
        (lambda: ir.Builder().function([VECTOR], [VECTOR])(lambda: 1)([1.0]), "of 1 argument,"),
    ],
)
def test_a_wrong_argument_is_named(call, words):
    with pytest.raises(pliant.Error, match=words):
        call()


def test_a_session_checks_the_names_of_outputs(exe):
    session = pliant.InferenceSession(exe)
    for names in 3, [["y"]], session.get_outputs():
        with pytest.raises(pliant.InputError, match="output"):
            session.run(names, FEED)
    assert session.run(np.array(["y", "y"]), FEED)[1].tolist() == [0, 2]


def test_a_lone_provider_is_not_read_letter_by_letter(exe):
    with warnings.catch_warnings(action="error"):
        pliant.InferenceSession(exe, providers="CPUExecutionProvider")


def test_any_large_timeout_is_taken(exe):
    assert pliant.VirtualMachine(exe).run(FEED, timeout=10**400)["y"].tolist() == [0, 2]


def test_a_node_takes_its_inputs_by_name():
    assert backend.run_node(MODEL.graph.node[0], FEED)[0].tolist() == [0, 2]


def test_an_attribute_may_be_an_array():
    b = ir.Builder()
    b.output("y", b.op("Transpose", b.input("x", "float32", [1, "n"]), perm=np.array([1, 0])))
    assert pliant.compile(b).outputs[0].shape == ("n", 1)


def test_an_external_that_takes_no_outputs_is_told_how_it_is_called():
    exe = pliant.compile(MODEL, externals=[pliant.External("Relu")])
    with pytest.raises(pliant.RunError, match="must take 2 arrays: 1 for its inputs, then 1"):
        pliant.VirtualMachine(exe, externals={"Relu": lambda x: x}).run(FEED)
    with pytest.raises(TypeError, match="has no len"):
        pliant.VirtualMachine(exe, externals={"Relu": lambda x, y: len(1)}).run(FEED)


def test_the_public_modules_need_no_import_of_their_own():
    code = "import pliant; pliant.ir.Builder, pliant.backend.prepare, pliant.tuning.tune"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_version_is_the_packages():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert pliant.__version__ == project["version"]


def test_a_traceback_shows_an_error_by_its_public_name():
    errors = [name for name in pliant.__all__ if name.endswith("Error")]
    shown = [traceback.format_exception_only(getattr(pliant, name)("why"))[0] for name in errors]
    assert shown == [f"pliant.{name}: why\n" for name in errors] and "InputError" in errors
