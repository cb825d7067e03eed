"""The commands that compile an ONNX file."""

import contextlib
from pathlib import Path

import numpy as np
import onnx
import pytest

import pliant
from pliant._cli import baselines
from pliant._cli.hooks import NanTrap
from tests.oracle import parse

LAYER = """
    g (float[n, 2] x) => (float[n, 2] y) <float[2, 2] w = {1, 2, 3, 4}> {
        product = MatMul(x, w)
        root = Sqrt(product)
        y = Neg(root)
    }"""
X = np.float32([[1, 1], [0, 3]])
PRODUCT = np.float32([[4, 6], [9, 12]])


@pytest.fixture(autouse=True)
def files(write_model):
    write_model(LAYER)
    np.save("x", X)


def test_compile_then_inspect_and_run(cli):
    assert "Wrote model.plx" in cli("compile model.onnx --dump-ir passes").out
    assert any(Path("passes").iterdir())
    (kernel,) = [
        function
        for function in cli("inspect model.plx --node /root --json").json["packed_functions"]
        if function["kind"] == "kernel"
    ]
    assert kernel["nodes"] == ["/product", "/root", "/y"]
    cli("run model.plx --inputs x.npy -o out.npz")
    np.testing.assert_allclose(np.load("out.npz")["y"], -np.sqrt(PRODUCT), rtol=1e-6)


@pytest.mark.parametrize("option", ["--dim n=5", "--shape x=5,2"])
def test_compile_pins_sizes(cli, option):
    cli(f"compile model.onnx -o fixed.plx {option}")
    assert pliant.load("fixed.plx").inputs[0].shape == (5, 2)


def test_compile_refuses_a_bad_target_or_output(cli):
    assert "unknown target" in cli("compile model.onnx --target gpu", status=1).err
    assert "no folder absent" in cli("compile model.onnx -o absent/m.plx", status=1).err
    assert "destroy the model" in cli("compile model.onnx -o ./model.onnx", status=1).err


def test_a_fused_tensor_is_dumped_once_it_is_kept(cli):
    dump = "--inputs x.npy --dump product -o out.npz"
    cli("compile model.onnx")
    assert "--keep product" in cli(f"run model.plx {dump}", status=1).err
    cli("compile model.onnx --keep product")
    for model in "model.plx", "model.onnx":
        cli(f"run {model} {dump}")
        np.testing.assert_equal(np.load("out.npz")["product"], PRODUCT)


def test_the_first_nan_is_traced_to_its_node(cli):
    cli("run model.onnx --inputs x.npy --stop-at-nan")
    np.save("x", np.float32([[1, 1], [-1, 0]]))
    message = cli(
        "run model.onnx --inputs x.npy --stop-at-nan --keep root --keep product", status=1
    )
    assert "comes from node '/root' (Sqrt" in message.err
    assert "2 of the 4 values of 'root', starting at [1, 0]" in message.err


@pytest.mark.parametrize("sign", [1, -1])
def test_what_a_loops_result_has_not_yet_overwritten_is_no_nan(sign):
    model = parse("""g (float[n, 64] x, int64 steps) => (y) <bool go = {1}> {
        y = Loop(steps, go) <body = b (int64 i, bool on) => (bool next, out) {
            next = Less(i, steps)  scale = Cast<to = 1>(i)  more = Mul(x, scale)  out = Sqrt(more)
        }>
    }""")
    vm, x = pliant.VirtualMachine(pliant.compile(model)), np.ones((3, 64), np.float32)
    vm.run({"x": x * np.nan, "steps": 9})  # The next run gets the same memory.
    with pytest.raises(pliant.Error, match="Sqrt") if sign < 0 else contextlib.nullcontext():
        assert vm.run({"x": x * sign, "steps": 9}, hook=NanTrap())["y"].shape == (9, 3, 64)


def test_generated_indices_stay_in_range(cli, write_model):
    write_model("g (int64[n] i) => (float[n] y) <float[3] t = {5, 6, 7}> { y = Gather(t, i) }")
    cli("run model.onnx --dim n=100 -o out.npz")
    assert set(np.load("out.npz")["y"]) == {5, 6, 7}


@pytest.mark.parametrize("engine", ["onnxruntime", "reference"])
def test_verify_agrees(cli, engine):
    assert (
        f"agrees with {engine}" in cli(f"verify model.onnx --inputs x.npy --against {engine}").out
    )


VIEWS = """
    g (float[n, 2, 5, 6] x) => (y)
    <float[3, 2, 1, 1] w = {1, 2, 3, 4, 5, 6}, int64[1] one = {1}, int64[1] last = {3},
     int64[1] far = {99}, int64[1] two = {2}, int64[2] rows = {0, -1}, float[1] k = {2}> {
        twice = Add(k, k)
        conv = Conv(x, w)
        relu = Relu(conv)
        negated = Neg(conv)
        joined = Concat<axis=1>(relu, negated)
        turned = Transpose<perm=[0, 3, 1, 2]>(joined)
        stepped = Slice(turned, one, far, last, two)
        flat = Reshape(stepped, rows)
        dims = Shape(flat)
        back = Expand(twice, dims)
        y = Mul(flat, back)
    }"""


@pytest.mark.parametrize(
    "names", ["conv", "relu negated", "joined", "turned", "stepped", "flat", "dims back"]
)
def test_views_and_relaid_tensors_are_dumped_in_the_models_terms(cli, write_model, names):
    write_model(VIEWS)
    x = np.arange(-60, 60, dtype=np.float32).reshape(2, 2, 5, 6)
    np.save("x", x)
    cli("run model.onnx --inputs x.npy -o out.npz", *(f"--dump={n}" for n in names.split()))
    expected = baselines.every_tensor("reference", Path("model.onnx"), 1)({"x": x})
    for name in *names.split(), "y":
        np.testing.assert_array_equal(np.load("out.npz")[name], expected[name], strict=True)


def test_an_input_beyond_this_machines_memory_is_not_generated(cli, monkeypatch):
    monkeypatch.setattr("pliant._cli.made_inputs.usable_bytes", lambda: 1 << 20)
    cli("run model.onnx --dim n=1000")
    assert "'x' is too large to generate" in cli("run model.onnx --dim n=1000000", status=1).err


def test_a_folded_tensor_is_said_to_be_constant(cli, write_model):
    write_model(VIEWS)
    assert "it is a constant" in cli("run model.onnx --dim n=1 --dump twice", status=1).err


def test_verify_reads_strided_tensors(cli, write_model):
    write_model(VIEWS)
    assert "agrees with onnxruntime on" in cli("verify model.onnx --dim n=3").out


def test_verify_rounds_a_half_precision_tensor_as_the_reference_does(cli):
    text = "g (float16[2, 64] x) => (float16[2, 64] y) { p = MatMul(x, w)  y = Softmax(p) }"
    onnx.save(parse(text, w=300 * np.eye(64, dtype=np.float16)), "model.onnx")
    x = np.linspace(-300, 1, 128, dtype=np.float16).reshape(64, 2).T
    np.savez("in.npz", x=x)  # Some products are under -65504.
    assert "agrees with onnxruntime on 2 tensors" in cli("verify model.onnx --inputs in.npz").out


def test_a_session_takes_an_onnx_file_or_its_bytes():
    for model in "model.onnx", Path("model.onnx").read_bytes():
        session = pliant.InferenceSession(model, providers=["CPUExecutionProvider"])
        (given,) = session.get_inputs()
        assert (given.name, given.type, given.shape) == ("x", "tensor(float)", ["n", 2])
        np.testing.assert_allclose(session.run(["y"], {"x": X})[0], -np.sqrt(PRODUCT), rtol=1e-6)


@pytest.mark.parametrize(
    "command",
    [
        "compile model.onnx -o model.onnx",
        "run model.onnx --inputs x.npz -o x.npz",
        "run model.onnx --inputs x=x.npz -o link.npz",
        "profile model.onnx --inputs x.npz --trace model.onnx",
        "bench model.onnx --inputs x.npz --plot x.npz",
        "tune model.onnx --inputs x.json --database x.json",
    ],
)
def test_no_command_writes_over_what_it_reads(cli, command):
    np.savez("x", x=X)
    Path("x.json").write_text('{"x": [[1, 2]]}')
    Path("link.npz").symlink_to("x.npz")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert "would destroy" in cli(command, status=1).err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize("command", ["run -o", "bench --plot", "profile --trace"])
def test_a_missing_folder_is_named_before_the_wait(cli, command):
    finished = cli(command, "absent/out.npz", "model.onnx", "--dim", "n=1", status=1)
    assert "there is no folder absent" in finished.err
    assert not finished.out


@pytest.mark.parametrize("command", ["compile", "run", "bench", "verify"])
def test_a_folder_is_not_a_model(cli, command):
    assert "did you mean 'model.onnx'?" in cli(command, ".", status=1).err


def test_no_line_ends_in_padding(cli):
    text = cli("compile model.onnx").out + cli("inspect model.plx").out
    text += cli("run model.plx --dim n=1").out + cli("profile model.plx --dim n=1").out
    assert " \n" not in text


def test_the_version_is_shown(cli):
    assert cli("--version").out == f"pliant {pliant.__version__}\n"


def test_tensors_on_a_device_can_be_watched(cli, write_model):
    on_device = "model.onnx --target opencl --inputs x.npy"
    cli(f"run {on_device} --dump product -o out.npz")
    np.testing.assert_allclose(np.load("out.npz")["product"], PRODUCT, rtol=1e-6)
    np.save("x", -X)
    assert "'/root'" in cli(f"run {on_device} --stop-at-nan", status=1).err

    write_model("""
        g (float[n, 2] x) => (float[n, 4] y)
        <int64[1] last = {-1}, int64[1] stop = {-9}, int64[1] one = {1}> {
            a = Softmax(x)
            flipped = Slice(a, last, stop, one, last)
            b = LogSoftmax(flipped)
            y = Concat<axis = 1>(a, b)
        }""")
    assert "agrees with" in cli(f"verify {on_device} --keep flipped --keep a --keep b").out


def test_tune_works_out_a_dim_that_is_left_out(cli, write_model):
    write_model("""
        g (float[past] old, float[seq] new, float[total] mask) => (float[total] y) {
            both = Concat<axis = 0>(old, new)
            y = Mul(both, mask)
        }""")
    out = cli("tune model.onnx --dim past=5 --dim seq=2 --database r.jsonl --budget 0.1").out
    assert "past=5 seq=2" in out
