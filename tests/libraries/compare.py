"""Libraries give the same results on Pliant as on ONNX Runtime. Run by `make test-libraries`."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

HERE = Path(__file__).parent
QUIET = {
    "ANONYMIZED_TELEMETRY": "False",
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "ORT_DISABLE_TELEMETRY": "1",
}
# The largest difference, as a share of the largest value. Integers and text must be equal.
TOLERANCES = {
    "fastembed": 1e-5,
    "chromadb": 1e-5,
    "faster_whisper": 1e-4,
    "piper": 1e-3,
    "optimum_features": 1e-5,
    "optimum_generation": 1e-5,
    "optimum_generation_unmerged": 1e-5,
    "sentence_transformers": 1e-5,
    "silero_vad": 1e-4,
    "magika": 1e-5,
    "rapidocr": 1e-4,
    "skl2onnx": 1e-5,
    "quantization": 1e-5,
}


@pytest.mark.parametrize("use", TOLERANCES)
def test_a_library_gives_the_same_results(use, tmp_path, cache):
    # transformers would take the repository's `kernels` for a package that it knows.
    (tmp_path / "pliant").symlink_to(HERE.parents[1] / "pliant")
    environment = os.environ | QUIET | {"PYTHONPATH": str(tmp_path)}

    def results(runtime, *launcher):
        saved = tmp_path / f"{runtime}.npz"
        command = [sys.executable, *launcher, HERE / "uses.py", use, cache.mkdir("models"), saved]
        printed = subprocess.check_output(command, env=environment, cwd=tmp_path, text=True)
        assert printed.splitlines()[-1].startswith(f"{runtime}.")
        return np.load(saved)

    theirs, ours = results("onnxruntime"), results("pliant", "-m", "pliant.onnxruntime")
    assert ours.files == theirs.files != []
    for name, expected in theirs.items():
        assert (ours[name].dtype, ours[name].shape) == (expected.dtype, expected.shape), name
        if expected.dtype.kind == "f":
            error = np.abs(ours[name] - expected).max() / np.abs(expected).max()
            print(f"{use}, {name}: {error:.1e}")
            assert error <= TOLERANCES[use], name
        else:
            np.testing.assert_array_equal(ours[name], expected, name)
