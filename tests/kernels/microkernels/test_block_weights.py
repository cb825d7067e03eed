"""Weights in blocks stay packed, and are unpacked in registers."""

import ml_dtypes
import numpy as np
import pytest

import pliant
from tests import oracle
from tests.compiler.helpers import TARGETS, argument_texts, constant_bytes, levels, normal, notes

ROWS = 1, 2, 5, 13, 40  # Streamed, one tile, and enough to widen a block of weights first.


def packed(numbers, bits):
    """Along the last axis, lowest bits first."""
    count = 8 // bits
    padded = np.pad(numbers, [(0, 0), (0, -numbers.shape[1] % count)])
    return sum(padded[:, i::count] << i * bits for i in range(count)).astype(np.uint8)


def nbits(bits, block, depth, columns, zeros=None, accuracy=0, order=None):
    """The model, and its weights as numbers."""
    blocks, mask = -(-depth // block), (1 << bits) - 1
    codes = levels("uint8", columns, blocks * block) & mask
    scales = normal(columns, blocks) / mask
    points = np.full((columns, blocks), 1 << bits - 1)
    given = {}
    if zeros == "uint8":
        points = levels("uint8", columns, blocks) & mask
        given["zeros"] = packed(points, bits)
    elif zeros == "float":
        given["zeros"] = points = normal(columns, blocks, seed=1) + mask / 2
    groups = np.arange(depth) // block
    if order is not None:
        given["groups"] = groups = groups[order].astype(np.int32)
    rest = f", {'zeros' * bool(zeros)}, groups" if order is not None else ", zeros" * bool(zeros)
    model = oracle.parse(
        f"""g (float[n, {depth}] x) => (y) {{
            y = com.microsoft.MatMulNBits<K={depth}, N={columns}, bits={bits}, block_size={block},
                accuracy_level={accuracy}>(x, b, scales{rest})
        }}""",
        b=packed(codes, bits).reshape(columns, blocks, -1),
        scales=scales,
        **given,
    )
    return model, (codes[:, :depth] - points[:, groups].astype(np.float64)) * scales[:, groups]


def on_grid(rows, depth, block):
    """Activations that 8 bits hold exactly, with another scale in each block."""
    whole = np.rint(normal(rows, depth) * 20).clip(-60, 60)
    whole[:, ::block], whole[:, 1::block] = 127, -5
    return (whole * 2.0 ** -((np.arange(depth) // block + np.arange(rows)[:, None]) % 4)).astype(
        "f"
    )


def check(model, weights, block, **options):
    exe = pliant.compile(model, **options)
    vm = pliant.VirtualMachine(exe, _checked=True)
    for rows in ROWS:
        x = on_grid(rows, weights.shape[1], block)
        error = np.abs(vm.run({"x": x})["y"] - x @ weights.T)
        assert (error <= 2e-6 * (np.abs(x) @ np.abs(weights.T))).all(), rows
    return exe


def source_bytes(model):
    return sum(len(tensor.raw_data) for tensor in model.graph.initializer)


@pytest.mark.parametrize("target", [*TARGETS, "opencl"])
@pytest.mark.parametrize("accuracy", [0, 4])
@pytest.mark.parametrize(
    ("bits", "block", "zeros"),
    [(4, 32, None), (4, 16, "uint8"), (2, 64, "uint8"), (8, 32, None), (8, 128, "float")],
)
def test_each_width_of_level_stays_packed(target, accuracy, bits, block, zeros):
    model, weights = nbits(bits, block, 640, 320, zeros, accuracy)
    exe = check(model, weights, block, target=target)
    assert constant_bytes(exe) <= 1.1 * source_bytes(model)
    in_floats = any("runs in float32" in note for note in notes(exe))
    assert in_floats == (accuracy == 0 or target == "opencl")
    if target != "opencl":
        assert any(f"uint{bits} in blocks of {block}," in text for text in argument_texts(exe))


@pytest.mark.parametrize("accuracy", [0, 4])
@pytest.mark.parametrize(
    ("bits", "block", "depth", "columns", "zeros"),
    [
        (4, 32, 200, 70, "uint8"),
        (8, 64, 130, 45, "uint8"),
        (2, 16, 90, 100, None),
        (4, 512, 1100, 33, None),
        (4, 256, 100, 64, "float"),
        (4, 20, 100, 64, None),
        (4, 4, 100, 64, None),
        (4, 32, 4200, 2, "uint8"),
        (4, 32, 20, 3, None),
    ],
)
def test_sizes_that_do_not_divide(accuracy, bits, block, depth, columns, zeros):
    model, weights = nbits(bits, block, depth, columns, zeros, accuracy)
    check(model, weights, min(block, 256))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_the_largest_levels_never_saturate(target, bits):
    columns, depth = 64, 512
    model = oracle.parse(
        f"""g (float[n, {depth}] x) => (y) {{
            y = com.microsoft.MatMulNBits<K={depth}, N={columns}, bits={bits}, block_size=256,
                accuracy_level=4>(x, b, scales, zeros)
        }}""",
        b=np.full((columns, 2, 32 * bits), 255, np.uint8),
        scales=np.ones((columns, 2), np.float32),
        zeros=np.zeros((columns, 2), np.float32),
    )
    vm = oracle.machine(model, target=target)
    for rows, sign in (1, 1), (1, -1), (9, 1), (9, -1):
        y = vm.run({"x": np.full((rows, depth), sign * 64, np.float32)})["y"]
        np.testing.assert_allclose(y, sign * 64 * depth * (2**bits - 1), rtol=1e-6)


@pytest.mark.parametrize("is_even", [True, False])
def test_columns_may_belong_to_any_block(is_even):
    order = np.random.default_rng(0).choice(256, 256, replace=not is_even)
    model, weights = nbits(4, 32, 256, 64, "uint8", order=order)
    exe = check(model, weights, 32)
    assert any("in blocks of 32" in text for text in argument_texts(exe)) == is_even


def test_an_activation_that_is_not_finite_spoils_only_its_row():
    model, weights = nbits(4, 32, 128, 64, accuracy=4)
    x = on_grid(4, 128, 32)
    x[1, 40], x[2, 3], x[3] = np.nan, np.inf, 0
    y = oracle.machine(model).run({"x": x})["y"]
    assert np.isfinite(y).tolist() == [[row in (0, 3)] * 64 for row in range(4)]
    np.testing.assert_allclose(y[::3], x[::3] @ weights.T, atol=1e-3)


@pytest.mark.parametrize("target", ["cpu", "opencl"])
@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, np.int8])
@pytest.mark.parametrize("scale_type", [np.float32, np.float16])
def test_blocked_dequantize_linear(target, dtype, scale_type):
    codes, zeros = levels(dtype, 256, 128), levels(dtype, 4, 128)
    scales = (normal(4, 128) / 16).astype(scale_type)
    model = oracle.parse(
        """g (float[n, 256] x) => (y) {
            w = DequantizeLinear<axis=0, block_size=64>(codes, scales, zeros)
            wide = Cast<to=1>(w)  y = MatMul(x, wide)
        }""",
        codes=codes,
        scales=scales,
        zeros=zeros,
    )
    weights = (codes.astype("d") - zeros.astype("d").repeat(64, 0)) * scales.repeat(64, 0)
    exe = check(model, weights.T, 64, target=target)
    assert constant_bytes(exe) <= 1.1 * source_bytes(model)


@pytest.mark.parametrize("target", [*TARGETS, "opencl"])
@pytest.mark.parametrize(("quant_type", "depth", "block"), [(0, 256, 64), (1, 96, 64), (1, 75, 16)])
def test_bnb4(target, quant_type, depth, block):
    count = 128 * depth
    model = oracle.parse(
        f"""g (float[n, {depth}] x) => (y) {{
            y = com.microsoft.MatMulBnb4<K={depth}, N=128, block_size={block},
                quant_type={quant_type}>(x, b, absmax)
        }}""",
        b=levels("uint8", count // 2),
        absmax=np.abs(normal(count // block)),
    )
    exe = oracle.check(model, *({"x": normal(n, depth)} for n in ROWS), atol=1e-4, target=target)
    assert depth == 75 or constant_bytes(exe) < 0.7 * count


@pytest.mark.parametrize("target", [*TARGETS, "opencl"])
@pytest.mark.parametrize(("bits", "accuracy"), [(4, 4), (4, 0), (8, 4)])
def test_a_table_that_the_output_layer_shares_is_stored_once(target, bits, accuracy):
    rows, width = 2100, 128
    table = levels("uint8", rows, width // 32, 4 * bits)
    model = oracle.parse(
        f"""g (int64[n] ids) => (e, y) {{
            flat = Reshape(table, shape)
            e = com.microsoft.GatherBlockQuantized<bits={bits}, block_size=32>(flat, ids, scales)
            y = com.microsoft.MatMulNBits<K={width}, N={rows}, bits={bits}, block_size=32,
                accuracy_level={accuracy}>(e, table, scales)
        }}""",
        table=table,
        shape=np.int64([rows, -1]),
        scales=normal(rows, width // 32) / 2**bits,
    )
    feed = {"ids": np.int64([0, rows - 1, 77, -3])}
    exe = oracle.check(model, feed, atol=0.1 if accuracy else 1e-4, target=target)
    assert constant_bytes(exe) < 1.55 * table.size


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize(("gather_axis", "quantize_axis"), [(0, 1), (1, 0), (0, 0)])
def test_a_table_of_four_bits(dtype, gather_axis, quantize_axis):
    shape = [100, 70]
    shape[quantize_axis] = -(-shape[quantize_axis] // 16)
    model = oracle.parse(
        f"""g (int32[n, 2] ids) => (y) {{
            y = com.microsoft.GatherBlockQuantized<block_size=16, gather_axis={gather_axis},
                quantize_axis={quantize_axis}>(table, ids, scales, zeros)
        }}""",
        table=levels(dtype, 100, 70),
        scales=normal(*shape),
        zeros=levels(dtype, *shape),
    )
    exe = oracle.check(model, {"ids": np.int32([[0, 69], [-1, 33]])})
    assert constant_bytes(exe) < 100 * 70
