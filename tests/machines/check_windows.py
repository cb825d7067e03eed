"""Windows under Wine, with Pliant installed from a wheel."""

import json
import os
import shutil

import numpy as np
import onnx
import pytest

import pliant
from pliant._cli import main
from pliant.vm.host import host_cpu
from tests.golden import model as golden
from tests.machines import foreign, suites
from tests.oracle import assert_same, parse
from tests.vm.c.test_programs import run

TARGET = f"cpu:{host_cpu().level}-windows"
SESSION = """
import sys, numpy, pliant
options = pliant.SessionOptions()
options.intra_op_num_threads = 2
session = pliant.InferenceSession(sys.argv[1], options)
numpy.save("out.npy", session.run(None, dict(numpy.load("in.npz")))[0])
print("compiled" if "onnx" in sys.modules else "cached")
"""
THREADS = """
import ctypes, time, numpy, pliant, cffi
from concurrent.futures import ThreadPoolExecutor
ffi, seen = cffi.FFI(), set()
body_type = "void(*)(int64_t*, void*, int64_t, int64_t, int64_t)"
@ffi.callback(body_type)
def body(args, context, begin, end, thread):
    seen.add((thread, ctypes.windll.kernel32.GetCurrentThreadId()))
    time.sleep(0.2)
@ffi.callback("int32_t(int64_t*, void*)")
def spread(args, context):
    launch = ffi.cast(f"void(**)(void*, {body_type}, int64_t*, int64_t, int64_t)", context)[0]
    launch(context, body, args, 2, 1)
    return 0
external = pliant.External("Spread", lambda x: (x.dtype, x.shape))
exe = pliant.compile("spread.onnx", externals=[external])
vm = pliant.VirtualMachine(exe, 2, externals={"Spread": spread})
for _ in range(3):  # The worker falls asleep in between.
    vm.run({"x": [1]})
    time.sleep(0.1)
assert sorted(thread for thread, _ in seen) == [0, 1] and len({id for _, id in seen}) == 2, seen

vm, feed = pliant.VirtualMachine(pliant.compile("m.onnx"), 2), dict(numpy.load("in.npz"))
with ThreadPoolExecutor(4) as callers:
    first, *others = callers.map(lambda _: vm.run(feed)["convolved"], range(40))
assert all((other == first).all() for other in others)
assert 0 < sum(call.seconds for call in vm.profile(feed).calls) < 10
"""


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "naïve földer").mkdir()
    onnx.save(golden.model(), folder / "m.onnx")
    np.savez(folder / "in.npz", **golden.inputs(70))
    return folder


@pytest.mark.parametrize("shard", range(suites.SHARDS))
def test_node_cases(shard):
    suites.check_node_cases(foreign.windows(), TARGET, shard)


@pytest.mark.parametrize("shard", range(suites.SHARDS))
def test_random_graphs(shard):
    suites.check_random_graphs(foreign.windows(), (TARGET, "cpu:x86-64-windows")[shard % 2], shard)


def test_minilm_is_compiled_once_and_then_cached(tmp_path):
    path, feed, expected = suites.minilm()
    shutil.copyfile(path, tmp_path / "minilm.onnx")
    np.savez(tmp_path / "in.npz", **feed)

    def python(*arguments):
        return foreign.windows().python(*arguments, cwd=tmp_path)

    python("-m", "pliant", "cache", "--clear")
    for how in "compiled", "cached":
        assert python("-c", SESSION, "minilm.onnx").strip() == how
        suites.assert_near([{"y": np.load(tmp_path / "out.npy")}], expected)
    assert "minilm.onnx" in python("-m", "pliant", "cache")


def test_threads(folder):
    onnx.save(parse("g (float[n] x) => (y) { y = custom.Spread(x) }"), folder / "spread.onnx")
    (folder / "threads.py").write_text(THREADS)
    foreign.windows().python("threads.py", cwd=folder)


def test_the_command_line(folder):
    def command(text):
        script = foreign.windows().interpreter.with_name("Scripts") / "pliant.exe"
        return " ".join(foreign.windows().run(script, *text.split(), cwd=folder).split())

    assert "kernels" in command("compile m.onnx --target cpu:x86-64-all")
    command("run m.plx --inputs in.npz -o out.npz")
    expected = pliant.VirtualMachine(pliant.compile(golden.model())).run(golden.inputs(70))
    for name, found in np.load(folder / "out.npz").items():
        assert_same(found, expected[name], atol=1e-4, what=name)
    assert "x86_64-pc-windows-msvc" in command("inspect m.plx")
    assert "ret" in command("inspect m.plx --function 1 --assembly")
    assert json.loads(command("bench m.plx --inputs in.npz --seconds 0.1 --json"))["cases"]
    assert "conv" in command("profile m.plx --inputs in.npz")
    assert "cpu:x86-64" in command("devices")
    assert "beat the default" in command("tune m.onnx --inputs in.npz --database db --budget 5")
    command("compile m.onnx --database db")
    with pytest.raises(pliant.TargetError, match="compiled for x86_64-pc-windows-msvc"):
        pliant.VirtualMachine(pliant.load(folder / "m.plx"))


def test_windows_compiles_for_linux(folder):
    command = "-m", "pliant", "compile", "m.onnx", "--target", "cpu:x86-64-v2-linux"
    foreign.windows().python(*command, cwd=folder)
    ours = pliant.compile(golden.model(), target="cpu:x86-64-v2")
    assert pliant.load(folder / "m.plx")._program.objects == ours._program.objects


def test_a_checkout_without_symbolic_links_runs_in_place(folder):
    source = foreign.copy_of_checkout(folder)
    script = "import pliant; print(pliant.compile('../m.onnx'), pliant.vm.__file__)"
    assert "source\\vm\\" in foreign.windows().python("-c", script, cwd=source)


@pytest.mark.parametrize("library", ["model.lib", "libmodel.a"])
def test_an_exported_library(folder, library):
    export = "export", folder / "m.onnx", "-o", folder, "--target", "cpu:x86-64-all-windows"
    assert main([*map(os.fspath, export), "--dim", "n=70"]) == 0
    zig = *suites.ZIG, "cc", "-target", "x86_64-windows-gnu"
    run(*zig, "example.c", "-I.", library, "-o", "example.exe", cwd=folder)
    assert "product: float32[70, 20]" in foreign.windows().run(folder / "example.exe", cwd="/")
