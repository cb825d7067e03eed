"""The commands on a .plx file. It is assembled by hand, so that every figure is known."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import pliant
from pliant.vm.program.program import Constant
from tests.vm.assembler import identity, port, tripler

TRIPLE = "g (float[n] x) => (float[n] y) { twice = Add(x, x)  y = Add(twice, x) }"


@pytest.fixture(autouse=True)
def saved(cli):
    """y = 3x, by two calls of row 0, `add`."""
    program = tripler()._program
    add = program.packed_functions[0]
    arguments = tuple(replace(each, text=each.text or "f32[n]") for each in add.arguments)
    add = replace(add, arguments=arguments, shape_func=3, notes=("a remark",))
    program = replace(
        program,
        packed_functions=(add, *program.packed_functions[1:]),
        constants=(Constant("few", np.zeros(2, np.int64)), Constant("many", np.zeros(500))),
        fused_away={"hidden": 0},
    )
    pliant.Executable(program).save("model.plx")


def test_run_shows_and_saves_results(cli):
    np.save("x", np.float32([1, 2]))
    assert "y float32[2] 3 6" in cli("run model.plx --inputs x.npy -o out.npz").words
    assert np.load("out.npz")["y"].tolist() == [3, 6]


def test_running_and_inspecting_need_no_compiler():
    program = """
import sys
from pliant._cli import main
assert main(["inspect", "model.plx"]) == 0
assert "llvmlite" not in sys.modules  # So none of the file's code can have run.
assert main(["run", "model.plx", "--dim", "n=3"]) == 0
assert not {"onnx", "pliant.compiler", "matplotlib"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)


def test_an_error_is_a_message_and_a_status():
    command = [sys.executable, "-m", "pliant", "run", "absent.plx"]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert (finished.returncode, finished.stdout) == (1, "")
    assert finished.stderr.startswith("error: ")
    assert "absent.plx" in finished.stderr
    assert "Traceback" not in finished.stderr


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run model.plx --dim n=1 -o absent/out.npz", "absent/out.npz"),
        ("run model.plx --dim n=1 --target cpu", "--target is for compiling"),
        ("run model.plx --dim n=1 --dump hidden", "fused into #0 add"),
        ("run model.plx --dim n=1 --dump hidden", "--keep hidden"),
        ("run model.plx --dim n=1 --dump hiden", "did you mean 'hidden'?"),
        ("inspect model.plx --function adds", "did you mean 'add'"),
        ("inspect model.plx --node /ad", "did you mean '/add'"),
        ("bench model.plx --dim n=1 --against onnxruntime", "needs the model as model.onnx"),
        ("bench model.plx --dim n=1 --plot plot.txt", "end its name with .png"),
        ("compile model.plx", "compiled already"),
        ("verify model.plx", "compiled already"),
    ],
)
def test_mistakes_are_explained(cli, command, message):
    assert message in cli(command, status=1).err


def test_names_are_neither_markup_nor_control_codes(cli):
    identity(port("[/bold]:smile:\x1b[2J", "n")).save("odd.plx")
    for finished in (
        cli("inspect odd.plx"),
        cli("run odd.plx --dim n=1"),
        cli("run odd.plx --dim n=1 --dump bold", status=1),
    ):
        assert r"[/bold]:smile:\x1b[2J" in finished.out + finished.err


def test_a_name_may_be_outside_the_terminals_encoding(monkeypatch):
    identity(port("café", "n")).save("odd.plx")
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    command = [sys.executable, "-m", "pliant", "inspect", "odd.plx"]
    assert rb"caf\xe9" in subprocess.run(command, capture_output=True, check=True).stdout


def test_inspect_shows_the_table(cli):
    finished = cli("inspect model.plx")
    assert "input x: float32[n] output y: float32[n]" in finished.words
    assert "4.02 kB in 2 tensors" in finished.words
    rows = [" ".join(line.split()) for line in finished.out.splitlines()]
    assert {"# function result ONNX nodes", "0 add f32[n] /add", "note a remark: #0"} <= set(rows)
    indices = [int(row.split()[0]) for row in rows if row[:1].isdigit()]
    assert indices == list(range(len(pliant.load("model.plx").packed_functions)))
    words = cli("inspect model.plx --details").words
    assert "shape_func #3 mul nodes /add" in words and "note a remark" in words
    assert "#3 mul (shape_func, cpu)" in words


@pytest.mark.parametrize(
    "choice", ["--function add", "--function 0", "--node /add", "--node hidden"]
)
def test_inspect_finds_one_function(cli, choice):
    words = cli(f"inspect model.plx {choice}").words
    assert words.startswith("#0 add")
    assert "fused away hidden schedule default" in words
    assert "#1" not in words


def test_inspect_lists_bytecode_and_constants(cli):
    assert cli("inspect model.plx --bytecode").out == pliant.load("model.plx").disassemble()
    words = cli("inspect model.plx --constants").words
    assert words.endswith("1 many float64[500] 4.00 kB 0 few int64[2] 16 B")


def test_every_key_of_the_json_is_documented(cli):
    document = cli("inspect model.plx --json").json
    assert document["inputs"][0]["shape"] == ["n"]
    assert document["constants"][1]["bytes"] == 4000
    add = document["packed_functions"][0]
    assert (add["nodes"], add["shape_func"], document["fused_away"]) == (["/add"], 3, {"hidden": 0})
    bench = cli("bench model.plx --dim n=1 --seconds 0.01 --json").json
    profile = cli("profile model.plx --dim n=1 --json").json
    parts = [document, document["inputs"][0], document["constants"][0], add, add["arguments"][0]]
    parts += [bench, bench["cases"][0], bench["cases"][0]["timings"]["pliant"]]
    parts += [profile, profile["cases"][0], profile["cases"][0]["calls"][0]]
    manual = (Path(__file__).parents[2] / "docs" / "command-line.md").read_text()
    assert [key for part in parts for key in part if f"`{key}`" not in manual] == []


def test_profile_counts_work_and_writes_a_trace(cli):
    (case,) = cli("profile model.plx --dim n=1000 --json --trace trace.json").json["cases"]
    totals = [(call["name"], call["count"], call["flops"]) for call in case["calls"]]
    assert (totals, case["peak_bytes"]) == ([("mul", 1, 0), ("add", 2, 2000)], 4000)
    run, *spans = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert [(span["name"], span["ph"]) for span in spans] == [("mul", "X"), *[("add", "X")] * 2]
    assert all(0 <= span["ts"] <= span["ts"] + span["dur"] <= run["dur"] for span in spans)
    words = cli("profile model.plx --dim n=1000").words
    assert "#0: a remark" in words
    assert "for 2 kernel calls" in words


def test_bench_sweeps_and_checks_against_a_rival(cli, write_model):
    write_model(TRIPLE)
    command = "bench model.plx --dim n=4,400 --seconds 0.01 --against onnxruntime"
    cases = cli(f"{command} --json --plot plot.png").json["cases"]
    assert [(case["case"], case["peak_bytes"]) for case in cases] == [("n=4", 16), ("n=400", 1600)]
    for case in cases:
        assert case["errors"] == {"onnxruntime": 0}
        assert list(case["timings"]) == ["pliant", "onnxruntime"]
        assert all(0 < t["p50"] <= t["p90"] <= t["p99"] for t in case["timings"].values())
    assert Path("plot.png").read_bytes().startswith(b"\x89PNG")

    write_model(TRIPLE.replace("Add(twice, x)", "Add(twice, twice)"))
    finished = cli(command, status=1)
    assert "against onnxruntime" in finished.words
    assert "differ from onnxruntime's by 2.5e-01 on n=4" in finished.err
