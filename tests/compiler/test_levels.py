"""A file with several levels holds its weights once, and each level is just what it is alone."""

import json
import os
import pickle
import platform
import shutil
import subprocess
import sys

import ml_dtypes
import numpy as np
import onnx
import pytest

import pliant
from pliant.kernels.base.target import CPU_LEVELS
from pliant.tuning import MemoryDatabase, Record, ScheduleFnDatabase
from pliant.vm.constants import host_constants
from pliant.vm.host import host_cpu
from pliant.vm.library import Library
from pliant.vm.runtime import runtime
from tests.cli.conftest import cli  # noqa: F401
from tests.compiler.helpers import kernels, levels, normal
from tests.oracle import assert_same, parse

ALL = f"cpu:{host_cpu().architecture.replace('_', '-')}-all"
PRODUCT = "g (float[n, 256] x) => (y) { y = MatMul(x, w) }"
BYTES = "g (uint8[n, 254] x) => (y) { y = MatMulInteger(x, w) }"
CONV = "g (float[1, 32, h, 12] x) => (y) { y = Conv<pads=[1, 1, 1, 1]>(x, w) }"
TIED = """g (int64[n] x) => (y) { rows = Gather(w, x)  turned = Transpose(w)
    y = MatMul(rows, turned) }"""
BLOCKS = """g (float[n, 256] x) => (y) { y = com.microsoft.MatMulNBits<
    K=256, N=200, bits=%d, block_size=32, accuracy_level=4>(x, w, scales) }"""
X = normal(7, 256)
# The text, its constants, an input, and options.
MODELS = {
    "floats": (PRODUCT, {"w": normal(256, 200)}, X, {}),
    "halves": (PRODUCT, {"w": normal(256, 200).astype(np.float16).astype("f") / 1024}, X, {}),
    "bfloat16": (PRODUCT, {"w": normal(256, 200).astype(ml_dtypes.bfloat16).astype("f")}, X, {}),
    "winograd": (CONV, {"w": normal(72, 32, 3, 3)}, normal(1, 32, 13, 12), {}),
    "bytes": (BYTES, {"w": levels(np.int8, 254, 200)}, levels(np.uint8, 7, 254), {}),
    "tied": (TIED, {"w": normal(2100, 128)}, np.int64([5, 2099]), {}),
    "rounded": (PRODUCT, {"w": normal(256, 200)}, X, {"quantize": "int4"}),
    **{
        f"{bits} bits": (
            BLOCKS % bits,
            {
                "w": levels(np.uint8, 200, 8, 4 * bits),
                "scales": normal(1600).astype("f2").astype("f"),
            },
            X,
            {},
        )
        for bits in (2, 8)
    },
}


def constants_of(program):
    library = Library(program.objects, {c.packer for c in program.constants if c.packer})
    return host_constants(program, library.__getitem__, runtime(), threads=2)


def assert_stored_once(stored):
    """A very small array is not worth the code that would make it."""
    large = [
        {c.data.ctypes.data for c in p.constants if c.data.nbytes >= 4096} for p in stored.levels
    ]
    assert large[0] and all(addresses <= large[0] for addresses in large)


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_each_level_is_as_it_would_be_alone(name, as_level, tmp_path):
    text, constants, x, options = MODELS[name]
    model = parse(text, **constants)
    pliant.compile(model, target=ALL, **options).save(tmp_path / "all.plx")
    stored = pliant.load(tmp_path / "all.plx")._stored
    assert_stored_once(stored)
    for level in {*host_cpu().levels} & {program.cpu.level for program in stored.levels}:
        as_level(level)
        exe, alone = pliant.load(tmp_path / "all.plx"), pliant.compile(model, **options)
        assert exe.target == alone.target == f"cpu:{level}"
        assert exe.packed_functions == alone.packed_functions
        for made, own in zip(constants_of(exe._program), alone._program.constants, strict=True):
            assert made.tobytes()[: own.data.nbytes] == own.data.tobytes()
        results = (pliant.VirtualMachine(each).run({"x": x})["y"] for each in (exe, alone))
        assert_same(*results, rtol=0, atol=0)


def test_rounded_weights_suit_every_level():
    model = parse(PRODUCT, w=normal(256, 200))
    both = pliant.compile(model, target=["cpu:x86-64-v3", "cpu:x86-64-v4-vnni"], quantize="int8")
    best, other = both._stored.levels
    assert [best.target, other.target] == ["cpu:x86-64-v4-vnni", "cpu:x86-64-v3"]
    assert max(other.constants, key=lambda constant: constant.data.nbytes).packer


def test_levels_for_bytes_are_left_out_of_a_float_model():
    def targets(text, target, **constants):
        names = pliant.compile(parse(text, **constants), target=target).targets
        return [name.removeprefix("cpu:").removesuffix("-linux") for name in names]

    plain = ["x86-64-v4", "x86-64-v3", "x86-64-v2", "x86-64"]
    assert targets(PRODUCT, "cpu:x86-64-all-linux", w=normal(256, 4)) == plain
    names = ["cpu:aarch64-all-linux", "cpu:x86-64-v3-vnni-macos"]
    expected = ["aarch64-dotprod", "aarch64", "x86-64-v3-vnni-macos"]
    assert targets(BYTES, names, w=levels(np.int8, 254, 4)) == expected


def test_a_pickle_keeps_every_level(as_level):
    exe = pliant.compile(parse(PRODUCT, w=normal(256, 200)), target=ALL)
    as_level(lowest := host_cpu().levels[-1])
    copy = pickle.loads(pickle.dumps(exe))
    assert copy.targets == exe.targets and copy.target == f"cpu:{lowest}"
    results = (pliant.VirtualMachine(each).run({"x": X})["y"] for each in [copy, copy])
    assert_same(sum(results) / 2, X @ normal(256, 200), atol=1e-4)


def test_records_apply_to_their_own_level():
    model, database = parse(PRODUCT, w=normal(256, 200)), MemoryDatabase()
    (kernel,) = kernels(pliant.compile(model, target="cpu:x86-64-v3"))
    for level, vectors in ("x86-64-v3", 1), ("x86-64-v4-vnni", 2):
        trace = [["tile", 0, {"vectors": vectors}], ["default"]]
        database.commit(Record(kernel.workload, f"cpu:{level}", trace))
    stored = pliant.compile(model, target="cpu:x86-64-all", database=database)._stored
    tuned = {p.cpu.level: p.packed_functions[0].schedule for p in stored.levels}
    tuned = {level for level, schedule in tuned.items() if schedule.startswith("tuned")}
    # The first release called a level with VNNI by the name of the one without.
    assert tuned == {"x86-64-v3", "x86-64-v3-vnni", "x86-64-v4-vnni"}
    assert_stored_once(stored)

    asked, functions = [], ScheduleFnDatabase()
    functions.register(target="cpu:x86-64-v4")(lambda s: asked.append(s.target) or False)
    with pytest.warns(UserWarning):
        pliant.compile(model, target="cpu:x86-64-v4-vnni", database=functions)
    assert asked == ["cpu:x86-64-v4-vnni"]


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ([], "unknown target"),
        (["cpu", 3], "unknown target 3"),
        ("cpu:x86-64-v3-plan9", "SYSTEM one of linux, macos, windows"),
        ("cpu:-linux", "unknown target"),
        ("cpu:aarch64-windows", "no code generator for windows on aarch64"),
        (["cpu", "opencl:portable"], "cannot share a file"),
    ],
)
def test_targets_that_are_refused(target, message):
    with pytest.raises(pliant.TargetError, match=message):
        pliant.compile(parse(PRODUCT, w=normal(256, 4)), target=target)


def test_a_machine_with_no_level_is_told_what_it_lacks(as_level):
    lowest = host_cpu().levels[-1]
    family = [n for n, cpu in CPU_LEVELS.items() if cpu.architecture == host_cpu().architecture]
    model = parse(BYTES, w=levels(np.int8, 254, 4))
    as_level(lowest)
    exe = pliant.compile(model, target=[f"cpu:{level}" for level in family[1:][-2:]])
    with pytest.raises(pliant.TargetError, match=rf'{family[1:][-2:][0]} uses .*"cpu:{lowest}"'):
        pliant.VirtualMachine(exe)
    as_level("x86-64-v9")
    with pytest.raises(pliant.TargetError, match=f"PLIANT_CPU is 'x86-64-v9'.*{lowest}"):
        pliant.VirtualMachine(exe)


def test_inspect_tells_the_levels_apart(cli):  # noqa: F811
    onnx.save(parse(BYTES, w=levels(np.int8, 254, 200)), "m.onnx")
    said = cli("compile m.onnx --target cpu:x86-64-v4-linux --target cpu:x86-64-v4-vnni-linux")
    assert "cpu:x86-64-v4-vnni" in said.words
    plain, vnni = (f"inspect m.plx --target cpu:x86-64-v4{end}" for end in ("", "-vnni"))
    assert "also for cpu:x86-64-v4-vnni-linux" in cli(plain).words
    assert "when a VM is" in cli(plain).words and "when a VM is" not in cli(vnni).words
    assert "vpdpbusd" in cli(f"{vnni} --function 0 --assembly").out
    assert "vpdpbusd" not in cli(f"{plain} --function 0 --assembly").out
    assert len(cli(f"{plain} --json").json["targets"]) == 2
    assert "has no code for cpu:x86-64" in cli("inspect m.plx --target cpu:x86-64", status=1).err


@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu-user"
)
def test_the_same_file_runs_on_a_cpu_without_avx2(tmp_path):
    text, constants, x, _ = MODELS["bytes"]
    pliant.compile(parse(text, **constants), target=ALL).save(tmp_path / "m.plx")
    script = f"""import pliant
exe = pliant.load("m.plx")
print([exe.target, pliant.VirtualMachine(exe).run({{"x": {x.tolist()}}})["y"].tolist()])"""
    # NumPy's BLAS must not inherit a choice of kernels that was made for the real CPU.
    env = os.environ | {"OPENBLAS_CORETYPE": "Nehalem", "PLIANT_CPU": ""}
    command = ["qemu-x86_64", "-cpu", "Nehalem", sys.executable, "-c", script]
    said = subprocess.check_output(command, cwd=tmp_path, env=env, text=True, timeout=300)
    expected = x.astype(np.int32) @ constants["w"].astype(np.int32)
    assert json.loads(said.replace("'", '"')) == ["cpu:x86-64-v2", expected.tolist()]
