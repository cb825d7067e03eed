"""The processes and the plots of `bench`."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from matplotlib.figure import Figure

import pliant
from pliant._cli import engines

DOUBLE = "g (float[b, n] x) => (float[b, n] y) { y = Add(x, x) }"
# It says when its rival is there, and then asks for a turn that outlasts the test.
TIMING = """
import pathlib, signal, numpy
from pliant._cli import engines
signal.signal(signal.SIGINT, signal.default_int_handler)
with engines.rival("onnxruntime", pathlib.Path("model.onnx"), 1) as engine:
    print("ready", flush=True)
    engine.turn({"x": numpy.ones((1, 1), "f")}, 60)
"""


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_rival_ends_with_the_command(write_model, ending):
    write_model(DOUBLE)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", TIMING], **pipes) as command:
        assert command.stdout.readline() == b"ready\n"
        time.sleep(0.05)
        command.send_signal(ending)
        command.communicate(timeout=30)  # The rival holds the same pipe for errors until it ends.
    assert command.returncode == -ending


def test_a_rival_that_crashes_or_refuses_is_an_error(write_model, monkeypatch):
    write_model(DOUBLE)
    with engines.rival("onnxruntime", Path("model.onnx"), 1) as engine:
        with pytest.raises(pliant.Error, match=r"onnxruntime failed: .*'x'"):
            engine.run({})
    Path("onnxruntime.py").write_text("import os; os._exit(3)")
    monkeypatch.syspath_prepend(Path.cwd())
    with pytest.raises(pliant.Error, match="onnxruntime crashed, with status 3"):
        with engines.rival("onnxruntime", Path("model.onnx"), 1):
            pass


def test_an_engine_settles_only_when_its_threads_do(monkeypatch):
    clock = iter([0, 0.01, 0.01, 0.02, 0.02, 0.02, "not read"])
    monkeypatch.setattr(time, "process_time", lambda: next(clock))
    engines.Engine(dict, 0).settle()
    assert next(clock) == "not read"


def test_a_sweep_is_drawn_as_time_against_the_dim(cli, write_model, monkeypatch):
    write_model(DOUBLE)
    drawn = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, _: drawn.extend(figure.axes))
    command = "bench model.onnx --seconds 0.001 --plot plot.png --json"
    cases = cli(f"{command} --dim n=64,1,8 --dim b=1,2").json["cases"]
    medians = {case["case"]: 1e3 * case["timings"]["pliant"]["p50"] for case in cases}
    assert drawn[0].get_xlabel() == "n"
    assert {line.get_label(): line.get_xydata().tolist() for line in drawn[0].lines} == {
        f"pliant b={b}": [[n, medians[f"n={n} b={b}"]] for n in (1, 8, 64)] for b in (1, 2)
    }
    cli(f"{command} --dim n=4 --dim b=n+1")
    assert [label.get_text() for label in drawn[1].get_yticklabels()] == ["n=4 b=n+1"]
