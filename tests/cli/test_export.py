"""What `pliant export` refuses. tests/vm/c has what the libraries do."""

import os
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import onnx
import pytest

import pliant
from tests.oracle import parse

RELU = "g (float[n] x) => (y) { y = Relu(x) }"


def test_string_functions_are_refused_with_their_nodes(cli, write_model):
    write_model("g (string[n] x) => (y) { twice = StringConcat(x, x)  y = Cast<to=1>(twice) }")
    said = " ".join(cli("export model.onnx -o out", status=1).err.split())
    assert "needs Python for its string functions, in nodes '/twice', '/y'" in said
    assert not Path("out").exists()


def test_opencl_is_refused_with_its_nodes(cli, write_model):
    write_model(RELU)
    said = cli("export model.onnx -o out --target opencl:portable", status=1).err
    assert "cannot use OpenCL" in said and "'/y'" in said


def test_code_for_a_cpu_of_a_later_release_is_refused(cli):
    program = pliant.compile(parse(RELU))._program
    cpu = replace(program.cpu, features=(*program.cpu.features, "amx-int8"))
    pliant.Executable(replace(program, cpu=cpu)).save("m.plx")
    assert "amx-int8, which this release lacks" in cli("export m.plx -o out", status=1).err


def test_an_external_must_be_declared(cli):
    model = parse("g (float[n] x) => (y) { [mine] y = custom.Own(x) }")
    own = pliant.External("Own", lambda x: (x.dtype, x.shape))
    pliant.compile(model, externals=[own]).save("m.plx")
    said = " ".join(cli("export m.plx -o out", status=1).err.split())
    assert "in node 'mine'" in said and "--external Own" in said
    said = cli("export m.plx -o out --external Own --external Other", status=1).err
    assert "no external function 'Other'" in said
    cli("export m.plx -o out --external Own --name own")
    assert {"libown.a", "own.weights", "pliant.h", "example.c"} < {*os.listdir("out")}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-o model.onnx", "it is not a folder"),
        ("-o out --name my-model", "cannot name a library"),
        ("-o out --name m", "the C library has that name"),
        ("-o out --target cpu:x86-64-macos --linker system", "set CC to a cross compiler"),
        ("-o out --machine vax-vms", "has no code for vax-vms"),
        ("-o out --dim m=3", "no dimension called 'm'"),
    ],
)
def test_bad_options(cli, write_model, options, message):
    write_model(RELU)
    assert message in cli(f"export model.onnx {options}", status=1).err


def test_a_failed_build_leaves_the_old_files(cli, write_model, monkeypatch):
    write_model(RELU)
    cli("export model.onnx -o out")
    before = {path: path.read_bytes() for path in Path("out").iterdir()}
    write_model("g (float[n] x) => (y) <float w = {2}> { y = Mul(x, w) }")
    monkeypatch.setenv("CFLAGS", "--no-such-flag")
    assert "--no-such-flag" in cli("export model.onnx -o out", status=1).err
    monkeypatch.setenv("CC", "no-such-compiler")
    assert "no-such-compiler" in cli("export model.onnx -o out --linker system", status=1).err
    monkeypatch.setenv("CC", "cc 'open")
    assert "cannot read CC" in cli("export model.onnx -o out", status=1).err
    assert before == {path: path.read_bytes() for path in Path("out").iterdir()}


def test_the_example_finds_sizes_that_fit_together(cli):
    text = """g (float[past] a, float[seq] b, float[total] c, float[batch, side] d) => (y, z) {
        both = Concat<axis=0>(a, b)  y = Concat<axis=0>(both, c)  z = Reshape(d, square) }"""
    onnx.save(parse(text, square=[16, 14]), "model.onnx")
    assert cli("export model.onnx -o out").err == ""
    subprocess.run(["cc", "example.c", "libmodel.a", "-lm", "-lpthread"], cwd="out", check=True)
    assert "z: float32[16, 14]" in subprocess.check_output(["out/a.out"], text=True)
    onnx.save(parse(text, square=[17, 59]), "model.onnx")
    assert "give sizes with --dim" in " ".join(cli("export model.onnx -o out").err.split())
    assert cli("export model.onnx -o out --dim side=1003").err == ""


def test_an_example_with_other_kinds_of_input(cli, write_model, monkeypatch):
    write_model("""g (seq(float[2, 3]) items, double[1] d, float16[1] h) => (count, q) {
        count = SequenceLength(items)  a = Cast<to=7>(d)  b = Cast<to=7>(h)  c = Mul(a, b)
        q = Div(count, c) }""")
    Path("own-cc").symlink_to(shutil.which("cc"))
    monkeypatch.setenv("CC", "./own-cc")
    assert cli("export model.onnx -o out").err == ""
    subprocess.run(["cc", "example.c", "libmodel.a", "-lm", "-lpthread"], cwd="out", check=True)
    assert "q: int64[1]" in subprocess.check_output(["out/a.out"], text=True)
