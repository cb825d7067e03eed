"""A golden file with several levels and a state. `python -m tests.golden.levels` wrote it once."""

from pathlib import Path

import numpy as np

import pliant
from tests.golden.model import ramp
from tests.oracle import parse

PATH = Path(__file__).with_name("levels.plx")
TARGETS = ["cpu:x86-64-v4-linux", "cpu:x86-64-linux", "cpu:aarch64-linux"]
WEIGHTS = ramp(32, 64)
TEXT = """g (float[n, 32] x, float[past, 64] before) => (y, after) {
    new = MatMul(x, w)  after = Concat<axis=0>(before, new)  y = ReduceSum(after, zero) }"""

if __name__ == "__main__":
    model = parse(TEXT, w=WEIGHTS, zero=np.array([0]))
    pliant.compile(model, target=TARGETS, state={"before": "after"}).save(PATH)
