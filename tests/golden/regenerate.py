"""Writes the golden files. Do so only with a new format version: old files must keep running."""

from pathlib import Path

import numpy as np

import pliant
from tests.golden.model import inputs, model

HERE = Path(__file__).parent
LEVELS = ("x86-64-v2", "aarch64")

if __name__ == "__main__":
    import onnxruntime  # Only now that tests.oracle has turned its telemetry off.

    for level in LEVELS:
        pliant.compile(model(), target=f"cpu:{level}").save(HERE / f"{level}.plx")
    session = onnxruntime.InferenceSession(model().SerializeToString())
    names = [output.name for output in session.get_outputs()]
    np.savez_compressed(HERE / "inputs.npz", **inputs())
    np.savez_compressed(HERE / "expected.npz", **dict(zip(names, session.run(names, inputs()))))
