"""`inspect --memory`, and the dims that its size steps let the commands work out."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import pliant
from pliant.vm.program import size_steps

CHAIN = """
    g (float[n, m] x, float[k, m] more) => (y) <int64[1] one = {1}, int64[1] two = {2}> {
        both = Concat<axis=0>(x, more)
        sums = CumSum(both, one)
        odd = Slice(sums, one, two, one)
        turned = Transpose(sums)
        square = MatMul(sums, turned)
        scaled = Mul(square, odd)
        y = CumSum(scaled, one)
    }"""
GROWING = """
    g (float[n] x) => (y) <int64 zero = {0}> {
        trips = Size(x)
        grown = Loop<body = b (int64 i, bool go, float[?] a) => (bool still, float[?] c) {
            still = Identity(go)
            longer = Concat<axis=0>(a, x)
            c = CumSum(longer, zero)
        }>(trips, , x)
        y = Neg(grown)
    }"""
CACHED = """
    g (float[batch, past] cache, float[batch, seq] x, float[batch, total] mask) => (y) {
        both = Concat<axis=1>(cache, x)
        y = Mul(both, mask)
    }"""


def measured(feed):
    return pliant.VirtualMachine(pliant.load("model.plx"), threads=2).profile(feed).peak_bytes


def test_the_plan_is_what_a_run_does_and_needs_no_machine_code(cli, write_model, monkeypatch):
    write_model(CHAIN)
    cli("compile model.onnx")
    peaks = [measured({"x": np.ones((n, 7), "f"), "more": np.ones((3, 7), "f")}) for n in (0, 70)]
    monkeypatch.delattr("pliant.vm.linker.LinkedProgram")
    command = "inspect model.plx --dim n=0,70 --dim m=7 --dim k=3 --threads 2"
    plans = cli(f"{command} --json").json["memory"]
    assert [(plan["peak_bytes"], plan["exact"]) for plan in plans] == [(p, True) for p in peaks]
    assert plans[1]["output_bytes"] == 73 * 73 * 4
    tensors = {t["name"]: t for storage in plans[1]["storages"] for t in storage["tensors"]}
    assert tensors["sums"]["bytes"] == 73 * 7 * 4
    assert tensors["sums"]["first"] < tensors["scaled"]["first"] <= tensors["sums"]["last"]
    assert "21.3 kB of outputs" in cli(command).out

    manual = (Path(__file__).parents[2] / "docs" / "command-line.md").read_text()
    keys = [*plans[1], *plans[1]["storages"][0], *tensors["sums"]]
    assert [key for key in keys if f"`{key}`" not in manual] == []


def test_sizes_beyond_this_machine_are_planned(cli, write_model):
    write_model(CHAIN)
    cli("compile model.onnx")
    (plan,) = cli("inspect model.plx --dim n=1000000 --dim m=2 --dim k=0 --json").json["memory"]
    assert plan["output_bytes"] == 4 * 10**12
    absurd = cli(f"inspect model.plx --dim n={2**40} --dim m=2 --dim k=0", status=1)
    assert "too large for any memory" in absurd.err


def test_a_loop_over_sizes_is_followed(cli, write_model):
    write_model(GROWING)
    cli("compile model.onnx")
    (plan,) = cli("inspect model.plx --dim n=40 --threads 2 --json").json["memory"]
    assert (plan["peak_bytes"], plan["exact"]) == (measured({"x": np.ones(40, "f")}), True)


def test_what_values_decide_is_marked(cli, write_model):
    write_model("g (float[n] x) => (y) { y = NonZero(x) }")
    cli("compile model.onnx")
    words = cli("inspect model.plx --dim n=9").words
    assert "output y ?" in words and "a run may differ" in words


@pytest.mark.parametrize(("past", "seq"), [(0, 1), (1, 1), (16, 1), (5, 3)])
def test_a_dim_that_the_model_ties_to_others_may_be_left_out(cli, write_model, past, seq):
    write_model(CACHED)
    cli(f"run model.onnx --dim batch=2 --dim past={past} --dim seq={seq} --dump mask -o out.npz")
    assert np.load("out.npz")["mask"].shape == (2, past + seq)


def test_a_dim_that_only_a_kernel_checks_is_the_least_that_runs(cli, write_model):
    write_model("""
        g (float[past] cache, float[seq] x, float[total] mask) => (y)
        <int64 zero = {0}, int64 one = {1}> {
            both = Concat<axis=0>(cache, x)
            count = Size(both)
            places = Range(zero, count, one)
            y = Gather(mask, places)
        }""")
    cli("run model.onnx --dim past=16 --dim seq=1 --dump mask -o out.npz")
    assert np.load("out.npz")["mask"].shape == (17,)


def test_a_free_dim_may_not_and_sizes_that_clash_name_their_node(cli, write_model):
    write_model(CHAIN)
    assert "no size is given for k" in cli("run model.onnx --dim n=2 --dim m=3", status=1).err
    write_model(CACHED)
    cli("compile model.onnx")
    sizes = "--dim batch=1 --dim past=4 --dim seq=2 --dim total=5"
    planned = cli(f"inspect model.plx {sizes}", status=1).err.strip()
    assert "'/y'" in planned and planned in cli(f"run model.plx {sizes}", status=1).err


def test_damaged_steps_are_an_error(cli, write_model):
    write_model(CHAIN)
    row = next(row for row in pliant.compile("model.onnx").packed_functions if row.size_steps)
    rng, refused = np.random.default_rng(0), 0
    for _ in range(500):
        words = list(row.size_steps)
        words[rng.integers(len(words))] = int(rng.choice([-1, 0, 1, 4, 7, 13, 99, 2**62]))
        try:
            size_steps.run_shape_function(
                replace(row, size_steps=tuple(words)), [3] * row.num_args, 1
            )
        except pliant.Error:
            refused += 1
    assert 0 < refused < 500
