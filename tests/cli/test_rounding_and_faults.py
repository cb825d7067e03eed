"""`verify` and `bench --against` pass rounding, and fail faults.

A fault is injected by compiling another model in the place of the one that the reference runs.
"""

import argparse
import re
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import pliant
from pliant._cli import baselines, engines, models
from pliant.vm.host import host_cpu

VERIFY = "verify model.onnx --inputs x.npy"
BENCH = "bench model.onnx --inputs x.npy --seconds 0.001 --against onnxruntime"
RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((64, 64), np.float32)
W, V = RANDOM.standard_normal((2, 64, 64), np.float32) / 8
BYTES = RANDOM.integers(-127, 128, (64, 64), np.int8)


def model(nodes, x="float", y="float", **weights):
    header = '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>'
    made = onnx.parser.parse_model(f"{header} g ({x}[n, 64] x) => ({y}[n, m] y) {{ {nodes} }}")
    for node in made.graph.node:
        node.name = f"/{node.output[0]}"
    made.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(value), name) for name, value in weights.items()
    )
    return made


def floats(gain, dtype=np.float32):
    name = "float" if dtype == np.float32 else "float16"
    nodes = "p = MatMul(x, w)  s = Mul(p, gain)  t = Tanh(s)  y = MatMul(t, v)"
    return model(nodes, name, name, w=W.astype(dtype), v=V.astype(dtype), gain=dtype(gain))


def halves(gain):
    return floats(gain, np.float16)


def qdq(gain):
    nodes = """
        p = MatMul(x, w)  s = Mul(p, gain)
        q = QuantizeLinear(s, step, zero)  d = DequantizeLinear(q, step, zero)
        r = MatMul(d, v)
        q2 = QuantizeLinear(r, step, zero)  y = DequantizeLinear(q2, step, zero)"""
    return model(nodes, w=W, v=V, gain=np.float32(gain), step=np.float32(0.03), zero=np.int8(0))


def convolutions(gain):
    """Weights and activations are both levels, so that the products are of integers."""
    nodes = """
        image = Reshape(x, shape)
        q = QuantizeLinear(image, step, zero)  d = DequantizeLinear(q, step, zero)
        w = DequantizeLinear(bytes, fine, zero)  c = Conv<pads = [1, 1, 1, 1]>(d, w)
        q2 = QuantizeLinear(c, step, zero)  d2 = DequantizeLinear(q2, step, zero)
        v = DequantizeLinear(bytes, gain, zero)  c2 = Conv<pads = [1, 1, 1, 1]>(d2, v)
        q3 = QuantizeLinear(c2, step, zero)  d3 = DequantizeLinear(q3, step, zero)
        y = Flatten(d3)"""
    scales = {
        "step": np.float32(0.03),
        "fine": np.float32(0.0013),
        "gain": np.float32(0.0013 * gain),
    }
    weights = BYTES[:36].reshape(16, 16, 3, 3)
    return model(nodes, shape=np.int64([-1, 16, 4, 4]), bytes=weights, zero=np.int8(0), **scales)


def dynamic(gain):
    nodes = """
        p = MatMul(x, w)  s = Mul(p, gain)
        q, step, zero = DynamicQuantizeLinear(s)
        sums = MatMulInteger(q, bytes, zero)  wide = Cast<to = 1>(sums)  y = Mul(wide, step)"""
    return model(nodes, w=W, bytes=BYTES, gain=np.float32(gain))


def qlinear(gain):
    nodes = "y = QLinearMatMul(x, one, zero, bytes, gain, zero, step, zero)"
    scales = {"one": np.float32(1), "gain": np.float32(gain), "step": np.float32(1000)}
    return model(nodes, "int8", "int8", bytes=BYTES, zero=np.int8(0), **scales)


def averages(gain):
    """With one scale for operand and result, a quarter of the averages lie between two levels."""
    nodes = """
        image = Reshape(x, shape)
        mean = com.microsoft.QLinearAveragePool
            <kernel_shape = [2, 2], strides = [2, 2]>(image, one, zero, one, zero)
        sum = com.microsoft.QLinearAdd(mean, gain, zero, mean, one, zero, two, zero)
        y = Flatten(sum)"""
    scales = {"one": np.float32(0.1), "two": np.float32(0.2), "gain": np.float32(0.1 * gain)}
    return model(nodes, "int8", "int8", shape=np.int64([-1, 1, 8, 8]), zero=np.int8(0), **scales)


def qgemm(gain):
    nodes = """
        q = QuantizeLinear(x, step, middle)
        p = com.microsoft.QGemm(q, step, middle, bytes, gain, zero, "", coarse, middle)
        y = DequantizeLinear(p, coarse, middle)"""
    scales = {"step": np.float32(0.03), "gain": np.float32(gain), "coarse": np.float32(20)}
    return model(nodes, bytes=BYTES, zero=np.int8(0), middle=np.uint8(128), **scales)


def dynamic_in_one(gain):
    nodes = "s = Mul(x, gain)  y = com.microsoft.DynamicQuantizeMatMul(s, bytes, step)"
    return model(nodes, bytes=BYTES, gain=np.float32(gain), step=np.float32(0.01))


def four_bits(gain):
    nodes = """y = com.microsoft.MatMulNBits
        <K = 64, N = 64, bits = 4, block_size = 32, accuracy_level = 4>(x, b, scales)"""
    packed = BYTES.view(np.uint8)[:, :32].reshape(64, 2, 16)
    return model(nodes, b=packed, scales=np.full(128, gain, np.float32))


@pytest.fixture(autouse=True)
def rivals_in_this_process(monkeypatch):
    """So that tests can replace them. The verdicts do not depend on where a rival runs."""

    def rival(name, source, threads):
        return nullcontext(engines.Engine(engines.RIVALS[name](source, threads), 0))

    monkeypatch.setattr(engines, "rival", rival)
    monkeypatch.setattr(engines.Engine, "settle", lambda _: None)


@pytest.fixture
def given(cli, monkeypatch):
    """Saves the model for the reference, and has Pliant compile `instead` in its place."""

    def give(healthy, instead=None, only_fused=False):
        onnx.save(healthy, "model.onnx")
        onnx.save(instead or healthy, "instead.onnx")
        dtype = helper.tensor_dtype_to_np_dtype(healthy.graph.input[0].type.tensor_type.elem_type)
        np.save("x", BYTES.T if dtype == np.int8 else X.astype(dtype))
        compile_model = models.compile_model

        def swapped(args, keep=()):
            path = Path("model.onnx" if only_fused and keep else "instead.onnx")
            return compile_model(argparse.Namespace(**vars(args) | {"model": path}), keep=keep)

        monkeypatch.setattr(models, "compile_model", swapped)

    return give


# A gain this close to 1 stands for another order of summing. It tips a few close calls.
@pytest.mark.parametrize(
    ("make", "gain"),
    [
        (floats, 1.00002),
        (halves, 1),
        (qdq, 1.00002),
        (convolutions, 1.00002),
        (dynamic, 1.00002),
        (four_bits, 1),
    ],
)
def test_rounding_passes(cli, given, make, gain):
    given(make(1), make(gain))
    cli(VERIFY)
    cli(BENCH)


# Without VNNI, ONNX Runtime saturates in the products, and no other engine has these ops.
@pytest.mark.parametrize("make", [averages, qgemm, dynamic_in_one])
def test_rounding_passes_in_the_ops_of_onnx_runtime(cli, given, make):
    given(make(1), make(1.00002))
    cli(VERIFY)
    cli(BENCH)


@pytest.mark.parametrize("make", [qdq, qlinear])
def test_tipped_levels_are_reported_as_rounding(cli, given, make):
    given(make(1), make(1.00004))
    words = cli(VERIFY).words
    assert "apart from rounding" in words
    assert "of 4,096 elements, the worst at [" in words
    assert "that is rounding" in cli(BENCH).words
    (case,) = cli(f"{BENCH} --json").json["cases"]
    found = case["differences"]["onnxruntime"]
    assert (found["verdict"], found["tensor"], len(found["index"])) == ("rounding", "y", 2)
    assert 0 < found["count"] < 200
    assert found["size"] == pytest.approx(0.03 if make is qdq else 1, rel=1e-4)
    manual = (Path(__file__).parents[2] / "docs" / "command-line.md").read_text()
    assert [key for key in found if f"`{key}`" not in manual] == []


@pytest.mark.parametrize(
    ("make", "gain", "node"),
    [
        (floats, 1.0005, "Mul node /s"),
        (halves, 1.005, "Mul node /s"),
        (qdq, 1.002, "Mul node /s"),
        (convolutions, 1.002, "Conv node /c2"),
        (dynamic, 1.0005, "Mul node /s"),
        (qlinear, 1.002, "QLinearMatMul node /y"),
        (averages, 1.05, "QLinearAdd node /sum"),
        (qgemm, 1.005, "QGemm node /p"),
        (dynamic_in_one, 1.0005, "Mul node /s"),
        (four_bits, 1.03, "MatMulNBits node /y"),
    ],
)
def test_a_small_fault_is_traced_to_its_node(cli, given, make, gain, node):
    given(make(1), make(gain))
    assert f"first at {node}" in cli(VERIFY, status=1).words


@pytest.mark.parametrize(
    ("make", "gain"),
    [(floats, 1.003), (halves, 1.01), (qdq, 1.01), (dynamic, 1.003), (qlinear, 1.002)],
)
def test_bench_fails_a_small_fault(cli, given, make, gain):
    given(make(1), make(gain))
    assert "of 4,096 elements, the worst at [" in cli(BENCH, status=1).err


@pytest.mark.parametrize(("make", "gain"), [(floats, 1.001), (qdq, 1.01)])
def test_a_fault_that_only_shows_when_fused_is_caught(cli, given, make, gain):
    given(make(1), make(gain), only_fused=True)
    assert "agrees when the nodes of this kernel are compiled apart" in cli(VERIFY, status=1).words


@pytest.fixture
def spoiled_free_run(monkeypatch):
    run = pliant.VirtualMachine.run

    def spoiled(vm, feed, hook=None):
        return {name: y * (1 if hook else 1.1) for name, y in run(vm, feed, hook=hook).items()}

    monkeypatch.setattr(pliant.VirtualMachine, "run", spoiled)


@pytest.mark.parametrize("make", [floats, halves, qdq])
def test_a_fault_that_only_shows_in_a_free_run_is_caught(cli, given, spoiled_free_run, make):
    given(make(1))
    assert "beyond the tolerance: y" in cli(VERIFY, status=1).words


@pytest.mark.parametrize(("dtype", "name", "by"), [(np.int8, "int8", 2), (np.int32, "int32", 1)])
def test_one_wrong_integer_is_located(cli, given, dtype, name, by):
    def make(offsets):
        first = "QuantizeLinear(x, step, zero)" if name == "int8" else "Cast<to = 6>(x)"
        weights = {"step": np.float32(0.1), "zero": dtype(0), "offsets": offsets}
        return model(f"q = {first}  y = Add(q, offsets)", y=name, **weights)

    wrong = np.ones((64, 64), dtype)
    wrong[3, 5] += by
    given(make(np.ones_like(wrong)), make(wrong))
    right = int(np.rint(X[3, 5] / 0.1) if name == "int8" else X[3, 5]) + 1
    expected = (
        f"1 of 4,096 elements, the worst at [3, 5]: {right + by} against {right}, off by {by}"
    )
    assert expected in cli(VERIFY, status=1).words


def test_an_explicit_tolerance_decides(cli, given):
    given(floats(1), floats(1.003))
    for command in VERIFY, BENCH:
        cli(f"{command} --tolerance 0.02")
        cli(f"{command} --tolerance 0.001", status=1)


@pytest.mark.parametrize("target", ["cpu", "opencl"])
def test_each_kernel_gets_the_references_inputs(cli, given, target):
    def make(gain):
        nodes = "s = Mul(x, gain)  p = Sin(s)  y = MatMul(p, w)"
        return model(nodes, gain=np.float32(gain), w=W)

    # An error that is small beside `s` is large beside its sine, unless `s` has been replaced.
    given(make(10), make(10.01))
    words = cli(f"{VERIFY} --target {target} --keep s --keep p --tolerance 0.0015", status=1).words
    assert "each kernel agrees when it is given the reference's inputs" in words


def test_a_tensor_that_is_written_in_two_goes_is_replaced_once(cli, given):
    nodes = 'a = Relu(x)  b = ScatterElements<reduction = "add">(x, at, a)  y = MatMul(b, w)'
    given(model(nodes, at=np.zeros((64, 64), np.int64), w=W))
    assert "agrees with onnxruntime" in cli(VERIFY).out


def test_quantisers_are_kept_so_that_their_steps_hide_no_fault(cli, given):
    given(qdq(1), qdq(1.0003))
    cli(BENCH)  # It has only the fused kernels, and these stay within what close calls explain.
    assert "first at Mul node /s" in cli(VERIFY, status=1).words


def test_a_fault_that_later_levels_swallow_is_caught(cli, given):
    def make(gain):
        made = convolutions(gain)
        made.graph.node[-1].output[0] = "flat"
        made.graph.node.append(helper.make_node("Min", ["flat", "least"], ["y"]))
        made.graph.initializer.append(numpy_helper.from_array(np.float32(-3.8), "least"))
        return made

    given(make(1), make(1.01))
    words = cli(VERIFY, status=1).words
    assert "first at Conv node /c2" in words and "free run within the tolerance" in words


@pytest.fixture
def saturating(monkeypatch):
    """ONNX Runtime as it is without VNNI, where each pair of products is clipped to 16 bits."""

    def run(feed):
        pairs = (feed["x"].astype(np.int32)[:, :, None] * BYTES).reshape(-1, 32, 2, 64).sum(2)
        return {"y": pairs.clip(-(2**15), 2**15 - 1).sum(1, np.int32)}

    monkeypatch.setattr(baselines, "every_tensor", lambda *_: run)
    monkeypatch.setitem(engines.RIVALS, "onnxruntime", lambda *_: run)
    return lambda weights: model("y = MatMulInteger(x, w)", "uint8", "int32", w=weights)


def test_an_inexact_reference_is_blamed(cli, given, saturating):
    given(saturating(BYTES))
    np.save("x", BYTES.view(np.uint8))
    words = cli(VERIFY).words
    assert "onnxruntime is the inexact one" in words
    assert "pliant is off by 0, and onnxruntime by" in words
    assert "onnxruntime is the inexact one" in cli(BENCH).words


def test_bench_blames_an_engine_that_strays_from_the_model_as_written(cli, given, monkeypatch):
    given(qdq(1))
    onnx.save(qdq(1.0001), "optimised.onnx")
    rivals = {"onnxruntime": lambda *_: baselines.onnxruntime(Path("optimised.onnx"), 1)}
    monkeypatch.setattr(engines, "RIVALS", rivals)
    assert "onnxruntime is the inexact one" in cli(BENCH).words


def test_an_inexact_reference_excuses_no_fault(cli, given, saturating):
    wrong = BYTES.copy()
    wrong[0, 0] ^= 1
    given(saturating(BYTES), saturating(wrong))
    np.save("x", BYTES.view(np.uint8))
    assert "first at MatMulInteger node /y" in cli(VERIFY, status=1).words
    cli(BENCH, status=1)


def test_only_the_worst_outputs_are_described(cli, given):
    def make(gain):
        nodes = "  ".join(f"y{n} = Pow(gain, n{n})  z{n} = Mul(x, y{n})" for n in range(1, 6))
        powers = {f"n{n}": np.float32(n) for n in range(1, 6)}
        made = model(f"{nodes}  y = Neg(x)", gain=np.float32(gain), **powers)
        made.graph.output.extend(onnx.ValueInfoProto(name=f"z{n}") for n in range(1, 6))
        return made

    given(make(1), make(1.1))
    words = cli(VERIFY, status=1).words
    assert re.findall(r"output (z\d) differs", words) == ["z5", "z4", "z3"]
    assert "and 2 more" in words


def test_an_order_that_rounding_changes_is_no_fault(cli, given):
    def make(gain):
        nodes = """
            s = Mul(x, gain)  q = QuantizeLinear(s, step, zero)  d = DequantizeLinear(q, step, zero)
            top, at = TopK(d, k)  y = GatherElements<axis = 1>(w, at)"""
        levels = {"step": np.float32(0.03), "zero": np.int8(0)}
        return model(nodes, w=W, gain=np.float32(gain), k=np.int64([64]), **levels)

    given(make(1), make(1.00004))
    assert "y differs by rounding" in cli(VERIFY).words
    given(make(1), make(1.01))
    assert "first at Mul node /s" in cli(VERIFY, status=1).words


def costs(words):
    return {name: float(error) for name, error in re.findall(r"(\S+) (\d\.\d\de-\d\d)", words)}


def without_formats(words):
    return re.sub(r" u?int\d( in blocks of \d+| by column)?", "", words)


# Without VNNI the largest level of an int8 weight is 64, while an activation's stays 127.
SEVEN_BITS = set(host_cpu().features) & {"avx2", "avxvnni", "avx512vnni"} == {"avx2"}
INT8_COST = (0.011, 0.015) if SEVEN_BITS else (0.006, 0.01)


# Rounding costs a step over the root of 12, and a step is a block's peak over its largest level.
@pytest.mark.parametrize(("format", "least", "most"), [("int8", *INT8_COST), ("int4", 0.06, 0.1)])
def test_the_cost_of_quantize_is_shown_for_each_layer(cli, given, format, least, most):
    given(floats(1))
    found = costs(without_formats(cli(f"{VERIFY} --quantize {format}").words))
    assert list(found) == ["/p", "/y", "y"]
    assert least < found["/p"] < most and least < found["/y"] < most
    rounded = pliant.VirtualMachine(pliant.compile("model.onnx", quantize=format)).run({"x": X})
    exact = np.tanh(X @ W) @ V
    error = np.linalg.norm(rounded["y"] - exact) / np.linalg.norm(exact)
    assert found["y"] == pytest.approx(error, rel=0.01)
    assert found["y"] > 1.2 * found["/y"]


def test_a_rounded_table_is_a_layer(cli, given):
    nodes = "e = Gather(table, x)  y = ReduceSum<keepdims = 0>(e, one)"
    given(model(nodes, "int64", table=np.tile(W, (8, 2)), one=np.int64([1])))
    np.save("x", np.abs(BYTES.astype(np.int64)))
    words = cli(f"{VERIFY} --quantize int4").words
    assert "/e int8" in words
    assert 0.004 < costs(without_formats(words))["/e"] < 0.008


def test_the_format_of_packed_weights_is_shown(cli, given):
    given(floats(1))
    words = cli(f"{VERIFY} --quantize int4").words
    assert re.findall(r"(/\w) uint4 in blocks of 32 \d", words) == ["/p", "/y"]


def test_a_model_with_nothing_to_round_says_so(cli, given):
    given(model("y = Tanh(x)"))
    assert "Rounding changed no layer's result" in cli(f"{VERIFY} --quantize int8").words


@pytest.mark.parametrize(("format", "gain"), [("int8", 1.03), ("int4", 1.3)])
def test_quantize_excuses_no_fault_in_a_rounded_layer(cli, given, format, gain):
    def make(weights):
        return model("y = MatMul(x, w)", w=weights)

    given(make(W), make(W * np.float32(gain)))
    assert "first at MatMul node /y" in cli(f"{VERIFY} --quantize {format}", status=1).words
    cli(f"{BENCH} --quantize {format}", status=1)


def test_quantize_excuses_no_fault_that_is_fused_with_a_rounded_layer(cli, given):
    given(floats(1), floats(1.0005))
    assert "first at Mul node /s" in cli(f"{VERIFY} --quantize int4", status=1).words


def test_quantize_excuses_no_fault_in_a_free_run(cli, given, spoiled_free_run):
    given(floats(1))
    assert "beyond the tolerance: y" in cli(f"{VERIFY} --quantize int8", status=1).words


def test_bench_knows_that_a_saved_file_was_quantized(cli, given):
    given(floats(1))
    pliant.compile("model.onnx", quantize="int4").save("model.plx")
    assert "that is rounding" in cli(BENCH.replace(".onnx", ".plx")).words
