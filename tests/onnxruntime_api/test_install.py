"""`install`, which changes a whole process, so each test has its own."""

import os
import subprocess
import sys
from pathlib import Path

import pliant

ROOT = Path(pliant.__file__).parents[1]


def python(*arguments):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(
        command, env=os.environ | {"PYTHONPATH": str(ROOT)}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_a_script_and_its_children_get_pliant_and_nothing_heavy(tmp_path):
    (script := tmp_path / "script.py").write_text("""
import importlib.metadata, importlib.util, multiprocessing, subprocess, sys
import onnxruntime.capi.onnxruntime_pybind11_state
from onnxruntime.capi._pybind_state import Fail

def report():
    print(onnxruntime.__name__, flush=True)

if __name__ == "__main__":
    assert Fail is onnxruntime.capi.onnxruntime_pybind11_state.Fail
    assert importlib.util.find_spec("onnxruntime")
    assert not importlib.util.find_spec("onnxruntime.training")
    assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__
    assert not {"onnx", "llvmlite", "ml_dtypes", "pliant.compiler"} & sys.modules.keys()
    print(*sys.argv[1:], flush=True)
    (child := multiprocessing.get_context("spawn").Process(target=report)).start()
    child.join()
    subprocess.run([sys.executable, "-c", "import onnxruntime as x; print(x.__name__)"])
""")
    printed = python("-m", "pliant.onnxruntime", script, "-x")
    assert printed == ["-x", "pliant.onnxruntime", "pliant.onnxruntime"]


def test_it_needs_no_real_one():
    printed = python("-c", """
import importlib.metadata, sys, pliant.onnxruntime as ort
sys.path[:] = [entry for entry in sys.path if "-packages" not in entry]
ort.install()
import onnxruntime.capi._pybind_state as native
print(importlib.metadata.version("onnxruntime") == ort.__version__, hasattr(ort, "quantization"))
print(hasattr(native, "quantize_matmul_4bits"))
""")  # fmt: skip
    assert printed == ["True", "False", "False"]


def test_it_warns_of_the_real_one_and_keeps_its_tools():
    printed = python("-c", """
import importlib.util, warnings, onnxruntime as real, pliant.onnxruntime as ort
with warnings.catch_warnings(record=True) as caught:
    ort.install()
    ort.install()
from onnxruntime import InferenceSession
from onnxruntime.capi._pybind_state import quantize_matmul_4bits
print(len(caught), InferenceSession is ort.InferenceSession is not real.InferenceSession)
print(importlib.util.find_spec("onnxruntime.tools").origin.startswith(real.__path__[0]))
print(callable(quantize_matmul_4bits))
""")  # fmt: skip
    assert printed == ["1", "True", "True", "True"]
