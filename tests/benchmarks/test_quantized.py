"""How the benchmarks judge quantised models."""

import json
import math
import subprocess
import sys

import numpy as np
import onnx
import pytest

from benchmarks import quantize, targets, zoo
from benchmarks.race import Race, Result
from benchmarks.speed_report import check_targets
from benchmarks.worker import ROOT
from tests import oracle

X = np.ones(4, np.float32)


def in_zoo(folder, body="y = Relu(x)"):
    for part in "cases", "float":
        (folder / part).mkdir(parents=True)
    header = '<ir_version: 10, opset_import: ["": 21, "unknown": 1]>'
    model = oracle.parse(f"{header} g (float[n] x) => (float[n] y) {{ {body} }}")
    onnx.save(model, folder / "model.onnx")
    np.savez(folder / "cases" / "only.npz", x=X)
    np.save(folder / "float" / "only.npy", X)
    return zoo.get(folder.name, folder.parent)


class OffBy:
    """Stands for both a worker and its engine."""

    def __init__(self, error):
        self.error = error

    def call(self, job, *args):
        return job(self, *args)

    def run(self, feed):
        return [feed["x"] + self.error]


@pytest.mark.parametrize(("error", "fails"), [(-0.14, False), (0.16, True), (math.nan, True)])
def test_an_engine_is_judged_by_its_distance_from_float32(tmp_path, error, fails):
    race = Race(in_zoo(tmp_path / "model"), threads=1, reference="onnxruntime")
    race.workers = {"pliant": OffBy(error), "onnxruntime": OffBy(0.1), "openvino": OffBy(0.4)}
    result = race.repeat("only", seconds=0)
    assert list(result.failures) == ["pliant"] * fails
    assert (result.ratio is None) == fails
    assert result.far_off == ["openvino"]


def test_a_refused_file_is_a_failed_row_and_the_run_goes_on(tmp_path):
    in_zoo(tmp_path / "refused", "y = unknown.Op(x)")
    in_zoo(tmp_path / "taken")
    command = [sys.executable, "-m", "benchmarks.speed", "refused", "taken", "--threads=1"]
    command += ["--seconds=0", f"--zoo={tmp_path}", f"--out={tmp_path}"]
    assert subprocess.run(command, cwd=ROOT).returncode == 1
    refused, taken = json.loads((tmp_path / "speed-same.json").read_text())["cases"]
    assert "unknown.Op" in refused["failures"]["pliant"]
    assert taken["ratio"] > 0 and taken["file_bytes"] == (tmp_path / "taken.plx").stat().st_size


@pytest.mark.parametrize(
    ("ratio", "first", "missed"),
    [
        (2, {}, []),
        (
            targets.FILES_MEAN_RATIO - 0.1,
            {},
            ["geometric mean over cases", "geometric mean over files"],
        ),
        (2, {"seconds": {"pliant": 1, "onnxruntime": 2, "openvino": 0.9}}, ["worst ratio"]),
        (2, {"file_bytes": 116}, ["largest size"]),
        (2, {"limit_seconds": 1.01}, ["largest share of the limit"]),
        (2, {"seconds": {}, "failures": {"pliant": "refused"}}, ["failed quantised cases"]),
    ],
)
def test_each_target_can_be_missed(ratio, first, missed):
    usual = {"seconds": {"pliant": 1, "onnxruntime": ratio}, "file_bytes": 100, "source_bytes": 100}
    fields = [usual | first, *[usual] * (len(zoo.QUANTIZED) - 1)]
    results = [Result(name, "case", 1, "quantized", **f) for name, f in zip(zoo.QUANTIZED, fields)]
    checks = check_targets(results)
    assert [check.what.partition(" (")[0] for check in checks if not check.met] == missed


def test_divergence_is_from_float32_and_leaves_out_padding():
    exact = np.log([[[0.9, 0.1], [0.5, 0.5]]])
    rounded = np.log([[[0.1, 0.9], [0.25, 0.75]]]) + 7
    feed = {"past_key_values.0.key": X, "attention_mask": np.array([[1, 0, 1]])}
    assert quantize.divergences(rounded, exact, feed) == pytest.approx([math.log(4 / 3) / 2])
    assert quantize.divergences(rounded, exact, {"x": X}) == []
