"""Each family of kernel, shaped for this machine's device and for a GPU."""

import dataclasses
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import pliant
from pliant.tuning import ScheduleFnDatabase
from tests.kernels.codegen.opencl.families import FAMILIES, floats
from tests.oracle import check, machine, parse

needs_oclgrind = pytest.mark.skipif(
    not (shutil.which("oclgrind") or os.environ.get("CI")), reason="Oclgrind is not installed"
)


@pytest.mark.parametrize("name", FAMILIES)
def test_family(name):
    model, feeds = FAMILIES[name]
    exe = check(model, *feeds, rtol=1e-3, atol=1e-4, target="opencl")
    assert {row.device for row in exe.packed_functions if row.kind == "kernel"} == {"opencl"}


def job(name, target):
    """Each tensor gets a buffer of its own, so that Oclgrind knows where it ends."""
    model, feeds = FAMILIES[name]
    exe = pliant.compile(model, target=target, disable=["share_storage"])
    return name, exe, feeds, list(map(machine(model).run, feeds))


def under_oclgrind(jobs):
    limits = ["--local-mem-size", str(1 << 21), "--max-wgsize", "1024", "--num-threads", "1"]
    program = [sys.executable, "-m", "tests.kernels.codegen.opencl.families"]
    return subprocess.run(
        ["oclgrind", "--data-races", "--uniform-writes", *limits, *program],
        input=pickle.dumps(jobs),
        capture_output=True,
        cwd=Path(__file__).parents[4],
        env={**os.environ, "PLIANT_OPENCL_DEVICE": "oclgrind", "PYOPENCL_NO_CACHE": "1"},
        timeout=600,
    )


@needs_oclgrind
def test_every_family_is_clean_under_oclgrind():
    products = ["weights", "batched product", "convolutions"]
    jobs = [job(name, "opencl:portable") for name in FAMILIES]
    jobs += [job(name, "opencl") for name in products]
    done = under_oclgrind(jobs)
    assert done.stderr.decode() == ""
    assert done.stdout.decode().splitlines() == [*FAMILIES, *products]


@needs_oclgrind
def test_oclgrind_would_see_a_missing_barrier():
    name, exe, *rest = job("softmax", "opencl:portable")
    code = exe._program.opencl
    racy = dataclasses.replace(code, source="#define barrier(fences)\n" + code.source)
    exe = pliant.Executable(dataclasses.replace(exe._program, opencl=racy))
    assert b"data race" in under_oclgrind([(name, exe, *rest)]).stderr


def test_a_schedule_function_can_tile_and_bind():
    def schedule(sch):
        sch.tile(rows=2, vectors=1, depth=5, block_rows=6, block_panels=3)
        rows, _ = sch.loops()[:2]  # Each work-group goes through all the blocks of columns.
        sch.bind(rows, "group")

    model, feeds = FAMILIES["weights"]
    exe = check(model, *feeds, target="opencl:portable", database=ScheduleFnDatabase(schedule))
    (row,) = (row for row in exe.packed_functions if row.kind == "kernel")
    assert row.schedule.startswith("schedule_fn: tile") and row.schedule.endswith("bind rows group")


@pytest.mark.parametrize(
    ("target", "step", "message"),
    [
        ("cpu", lambda s: s.bind(s.loops()[0], "group"), "runs on the host"),
        ("opencl", lambda s: s.parallel(s.loops()[0]), "use bind"),
        ("opencl", lambda s: s.bind(s.loops()[0], "item"), "work-items to a group"),
        ("opencl", lambda s: s.bind(s.loops()[0], "warp"), "the level must be"),
    ],
)
def test_steps_that_do_not_fit_are_refused(target, step, message):
    model = parse("g (float[n] x) => (float[n] y) { y = Relu(x) }")
    with pytest.raises(pliant.Error, match=message):
        pliant.compile(model, target=target, database=ScheduleFnDatabase(step))


def test_integers_wrap_and_nan_survives():
    text = """g (int32[n] i, float[n] x) => (int32[n] j, bool[n] up, float[n] y) {
        j = Add(i, one)
        up = Greater(j, i)
        y = Max(x, zero)
    }"""
    model = parse(text, one=np.int32(1), zero=np.float32(0))
    x = floats(2) * np.float32([np.nan, 1])
    check(model, {"i": np.int32([2**31 - 1, 5]), "x": x}, target="opencl")
