"""aarch64 Linux, under QEMU. Models are compiled here, since that is slow there."""

import numpy as np
import onnx
import pytest

import pliant
from pliant._cli import main
from pliant.vm.program.listings import Listings
from tests.golden import model as golden
from tests.golden.regenerate import HERE as GOLDEN
from tests.machines import foreign, suites
from tests.oracle import assert_same
from tests.vm.c.test_programs import run

DOT, PLAIN = "cpu:aarch64-dotprod-linux", "cpu:aarch64-linux"


@pytest.mark.parametrize("shard", range(suites.SHARDS))
def test_node_cases(shard):
    suites.check_node_cases(foreign.arm(), DOT, shard)


@pytest.mark.parametrize("shard", range(suites.SHARDS))
def test_random_graphs(shard):
    suites.check_random_graphs(foreign.arm(), (DOT, PLAIN)[shard % 2], shard)


def test_minilm():
    path, feed, expected = suites.minilm()
    (results,) = foreign.arm().results([(pliant.compile(path, target=DOT), [feed])])
    suites.assert_near(results, expected)


@pytest.mark.parametrize("quantize", ["int8", "int4"])
def test_one_file_of_a_rounded_minilm_serves_x86_and_both_levels(quantize):
    path, feed, exact = suites.minilm()
    exe = pliant.compile(path, target=["cpu", "cpu:aarch64-all-linux"], quantize=quantize)
    here = pliant.VirtualMachine(exe).run(feed)["last_hidden_state"]
    distance = np.linalg.norm(here - exact[0])
    for cpu in "neoverse-n1", "cortex-a53":
        (results,) = foreign.arm(cpu).results([(exe, [feed])])
        # An activation that rounds the other way moves all that follows it.
        assert np.linalg.norm(results[0]["last_hidden_state"] - exact[0]) < 1.2 * distance
    (level,) = (level for level in exe._stored.levels if level.full_target == DOT)
    assert any("neon.sdot" in module for module in Listings.unpack(level.listings).modules)


def test_the_file_of_the_first_release():
    job = pliant.load(GOLDEN / "aarch64.plx"), [dict(np.load(GOLDEN / "inputs.npz"))]
    ((results,),) = foreign.arm().results([job])
    for name, expected in np.load(GOLDEN / "expected.npz").items():
        assert_same(results[name], expected, atol=1e-4, what=name)


def test_compiling_there(tmp_path):
    onnx.save(onnx.parser.parse_model(_SMALL), tmp_path / "m.onnx")
    (tmp_path / "in.json").write_text('{"x": [[1, 2], [3, -4]]}')
    said = foreign.arm().python("-m", "pliant", "compile", "m.onnx", cwd=tmp_path)
    assert "for cpu:aarch64-dotprod." in " ".join(said.split())
    command = "-m", "pliant", "run", "m.plx", "--inputs", "in.json", "-o", "out.npz"
    foreign.arm().python(*command, cwd=tmp_path)
    assert np.load(tmp_path / "out.npz")["y"].tolist() == [[21], [0]]
    with pytest.raises(AssertionError, match="cpu:aarch64-dotprod uses dotprod, which this CPU"):
        foreign.arm("cortex-a53").python(*command, cwd=tmp_path)


def test_an_exported_library(tmp_path):
    onnx.save(golden.model(), source := tmp_path / "m.onnx")
    export = "export", source, "-o", tmp_path, "--target", "cpu:aarch64-all-linux", "--dim", "n=70"
    assert main([*map(str, export)]) == 0
    zig = *suites.ZIG, "cc", "-target", "aarch64-linux-gnu"
    run(*zig, "example.c", "-I.", "-L.", "-lmodel", "-Wl,-rpath,.", "-o", "example", cwd=tmp_path)
    for cpu in "neoverse-n1", "cortex-a53":
        assert "product: float32[70, 20]" in foreign.arm(cpu).run("./example", cwd=tmp_path)


_SMALL = """<ir_version: 10, opset_import: ["": 21]>
    g (float[n, 2] x) => (y) <float[2, 1] w = {1, 10}> { p = MatMul(x, w)  y = Relu(p) }"""
