"""QDQ graphs run as integers.

Scales are powers of two, so that ONNX Runtime's float32 is exact and every level must be equal.
"""

import ml_dtypes
import numpy as np
import pytest

from tests import oracle
from tests.compiler.helpers import (
    TARGETS,
    argument_texts,
    constant_bytes,
    kernels,
    levels,
    normal,
    notes,
)

TYPES = [("uint8", "int8"), ("int8", "int8"), ("uint8", "uint8"), ("int8", "uint8")]


def powers(count):
    return (2.0 ** -np.resize([7, 6, 8], count)).astype(np.float32)


def layer(op, shape, weights, axis, activations, by_channel=True, ending="Q", **constants):
    """x, dequantised, through `op` with the dequantised `weights`."""
    count = weights.shape[axis]
    middle = 0 if weights.dtype.name.startswith("int") else ml_dtypes.iinfo(weights.dtype).max // 2
    shifts = np.resize([0, 1, 2] if middle else [0], count)
    ends = {"Q": "y = QuantizeLinear(r, ys, yz)", "": "y = Identity(r)"}
    return oracle.parse(
        f"""g ({activations}[{shape}] x) => (y) {{
            a = DequantizeLinear(x, xs, xz)  w = DequantizeLinear<axis={axis}>(k, ks, kz)
            p = {op}  r = Relu(p)  {ends[ending]}
        }}""",
        k=weights,
        ks=powers(count) if by_channel else powers(1)[0],
        kz=(middle + (shifts if by_channel else shifts[0])).astype(weights.dtype),
        xs=np.float32(2**-5),
        xz=np.array(37, activations),
        ys=np.float32(2**-2),
        yz=np.array(9, activations),
        **constants,
    )


def check_integers(model, *feeds, **options):
    exe = oracle.check(model, *feeds, rtol=0, atol=0, **options)
    assert not any("float32" in note for note in notes(exe))
    assert not any(text.startswith("packed float32") for text in argument_texts(exe))
    return exe


def stored_floats(exe):
    outputs = (a for row in kernels(exe) for a in row.arguments if a.role == "output")
    return [argument.text for argument in outputs if argument.dtype == np.float32]


@pytest.mark.parametrize("target", [*TARGETS, "opencl"])
@pytest.mark.parametrize(("activations", "dtype"), TYPES)
def test_a_padded_convolution_is_one_kernel_on_bytes(target, activations, dtype):
    weights = levels(dtype, 40, 16, 3, 3)
    op = "Conv<pads=[1, 2, 0, 1], strides=[2, 1]>(a, w, bias)"
    model = layer(op, "n, 16, h, 7", weights, 0, activations, bias=np.rint(normal(40) * 8))
    feeds = ({"x": levels(activations, n, 16, h, 7)} for n, h in [(1, 2), (2, 9), (0, 5)])
    exe = check_integers(model, *feeds, target=target)
    assert constant_bytes(exe) < 2 * weights.size
    assert not stored_floats(exe)


@pytest.mark.parametrize("ending", ["Q", ""])
@pytest.mark.parametrize(("activations", "dtype"), TYPES[1:3])
@pytest.mark.parametrize(
    ("op", "shape", "axis"),
    [
        ("Conv<group=24, pads=[1, 1, 1, 1]>(a, w)", (24, 1, 3, 3), 0),
        ("Conv<group=24, pads=[1, 0, 1, 0], strides=[2, 2]>(a, w)", (48, 1, 3, 3), 0),
        ("Conv<group=3, pads=[1, 1, 1, 1]>(a, w)", (36, 8, 3, 3), 0),
        ("Conv<dilations=[2, 1], pads=[2, 0, 2, 0]>(a, w)", (2, 24, 2, 2), 0),
        ("ConvTranspose<strides=[2, 2], pads=[1, 1, 1, 1]>(a, w)", (24, 10, 4, 4), 1),
        ("ConvTranspose<strides=[2, 3]>(a, w)", (24, 10, 3, 4), 1),
    ],
)
def test_other_convolutions(op, shape, axis, activations, dtype, ending):
    model = layer(op, "1, 24, h, 6", levels(dtype, *shape), axis, activations, ending=ending)
    check_integers(model, *({"x": levels(activations, 1, 24, h, 6)} for h in (3, 8)))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("channels", "width"), [(3, 7), (1, 3), (2, 2), (5, 1)])
def test_a_convolution_over_a_few_channels(target, channels, width):
    weights = levels("int8", 32, channels, 3, width)
    op = "Conv<pads=[1, 3, 2, 1], strides=[1, 2]>(a, w)"
    model = layer(op, f"2, {channels}, 5, w", weights, 0, "uint8")
    feeds = ({"x": levels("uint8", 2, channels, 5, w)} for w in (3, 4, 19))
    check_integers(model, *feeds, target=target)


@pytest.mark.parametrize("by_channel", [True, False])
@pytest.mark.parametrize(("activations", "dtype"), TYPES)
@pytest.mark.parametrize(
    ("op", "shape", "axis"),
    [("MatMul(a, w)", (70, 90), 1), ("Gemm<transB=1, alpha=0.5>(a, w)", (90, 70), 0)],
)
def test_matrix_products(op, shape, axis, activations, dtype, by_channel):
    model = layer(op, "n, 70", levels(dtype, *shape), axis, activations, by_channel)
    check_integers(model, *({"x": levels(activations, n, 70)} for n in (1, 3, 30)))


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize(("depth", "is_integer"), [("32", True), ("k", False)])
def test_a_product_of_two_activations_needs_a_depth_that_cannot_overflow(dtype, depth, is_integer):
    model = oracle.parse(
        f"""g ({dtype}[2, n, {depth}] q, {dtype}[2, m, {depth}] k) => (y) {{
            a = DequantizeLinear(q, s, z)  b = DequantizeLinear(k, s, z)
            t = Transpose<perm=[0, 2, 1]>(b)  y = MatMul(a, t)
        }}""",
        s=np.float32(0.25),
        z=np.array(3, dtype),
    )
    shapes = (1, 5), (9, 70)
    feeds = ({"q": levels(dtype, 2, n, 32), "k": levels(dtype, 2, m, 32)} for n, m in shapes)
    exe = oracle.check(model, *feeds, rtol=0, atol=0)
    assert any("could overflow int32" in note for note in notes(exe)) != is_integer


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize("output_scale", [2**-3, 2**-2])
@pytest.mark.parametrize(
    "between",
    [
        "b = MaxPool<kernel_shape=[3, 3], pads=[1, 1, 1, 1], strides=[2, 2]>(a)",
        "b = Add(a, other)",
        "s = Sub(other, a)  b = Clip(s, low, high)",
        "b = Concat<axis=1>(a, other, a)",
        'b = Resize<mode="nearest">(a, , twice)',
        "b = Pad(a, pads)",
        "t = Transpose<perm=[0, 2, 3, 1]>(a)  b = Flatten(t)",
        "b = LeakyRelu<alpha=0.25>(a)",
        "b = Mul(a, other)",
    ],
)
def test_what_lies_between_layers_stays_8_bit(between, dtype, output_scale):
    model = oracle.parse(
        f"""g ({dtype}[1, 20, h, 9] x, {dtype}[1, 20, h, 9] u) => (y) {{
            a = DequantizeLinear(x, xs, z)  other = DequantizeLinear(u, us, uz)
            {between}  y = QuantizeLinear(b, ys, z)
        }}""",
        xs=np.float32(2**-3),
        us=np.float32(2**-4),
        ys=np.float32(output_scale),
        z=np.array(21, dtype),
        uz=np.array(100, dtype),
        low=np.float32(-1.3),
        high=np.float32(6),
        twice=np.float32([1, 1, 2, 2]),
        pads=np.int64([0, 0, 1, 2, 0, 0, 0, 1]),
    )
    feeds = ({n: levels(dtype, 1, 20, h, 9, seed=ord(n)) for n in "xu"} for h in (1, 6))
    assert not stored_floats(oracle.check(model, *feeds))


@pytest.mark.parametrize("target", ["cpu", "opencl"])
@pytest.mark.parametrize(
    ("dtype", "axis", "activations", "reason"),
    [
        (ml_dtypes.int4, 1, "uint8", "its weights are int4"),
        (np.int8, 1, "int16", "its activations are int16"),
        (np.int8, 0, "uint8", "the scale or zero point of its weights changes along the sum"),
    ],
)
def test_what_cannot_run_as_integers_says_why(target, dtype, axis, activations, reason):
    weights = levels(dtype, 256, 128)
    model = layer("MatMul(a, w)", "n, 256", weights, axis, activations, ending="")
    feeds = ({"x": levels(activations, n, 256)} for n in (1, 20))
    exe = oracle.check(model, *feeds, atol=0.05, target=target)
    assert f"runs in float32, since {reason}" in notes(exe)
    assert constant_bytes(exe) < 1.1 * weights.size * ml_dtypes.iinfo(dtype).bits / 8


def test_dequantising_may_be_spelled_out():
    model = oracle.parse(
        """g (uint8[n, 64] x) => (y) {
            f = Cast<to=1>(x)  c = Sub(f, zero)  a = Mul(c, scale)
            wide = Cast<to=1>(k)  w = Mul(scales, wide)  y = MatMul(a, w)
        }""",
        k=levels("int8", 64, 80),
        zero=np.float32(3),
        scale=np.float32(0.5),
        scales=powers(80),
    )
    exe = check_integers(model, {"x": levels("uint8", 7, 64)})
    assert any(text.startswith("packed int8") for text in argument_texts(exe))


def test_without_the_pass_the_weights_are_folded():
    weights = levels("int8", 64, 128)
    model = layer("MatMul(a, w)", "n, 64", weights, 1, "uint8")
    exe = oracle.check(model, {"x": levels("uint8", 5, 64)}, disable=["integer_arithmetic"])
    assert constant_bytes(exe) == 4 * weights.size
