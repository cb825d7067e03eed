"""Integer tensors that follow from shapes and counters wrap round like any others."""

import numpy as np
import pytest

import pliant
from pliant.compiler.frontends.onnx import import_model
from pliant.ir import Builder
from pliant.kernels.ir import sizes
from tests import oracle
from tests.compiler.helpers import kernels

TYPES = {np.int32: 6, np.int64: 7}
HASHES = [
    (np.int32, 1103515245),
    (np.int32, 40_000),
    (np.int64, 6364136223846793005),
    (np.int64, 1 << 48),
]


@pytest.mark.parametrize(("dtype", "factor"), HASHES)
@pytest.mark.parametrize(
    "source",
    ["i = Shape(x)", "n = Size(x)  i = Range(zero, n, one)", "n = Shape(x)  i = Mul(n, n)"],
)
def test_a_hash_of_sizes_wraps(source, dtype, factor):
    model = oracle.parse(
        f"""g (bool[n] x) => (h, y, negative, half) {{
            {source}  j = Cast<to={TYPES[dtype]}>(i)  p = Mul(j, a)
            h = Mod(p, m)  y = Gather(table, h)  negative = Less(p, m)  half = Div(p, m)
        }}""",
        a=dtype(factor),
        m=dtype(1000),
        table=np.arange(1000, dtype=np.float32),
        zero=0,
        one=1,
    )
    oracle.check(model, *({"x": np.zeros(n, bool)} for n in (3, 5, 60_000)))


@pytest.mark.parametrize(("dtype", "factor"), HASHES[::2])
def test_a_hash_of_a_counter_wraps_also_as_a_size(dtype, factor):
    model = oracle.parse(
        f"""g (int64 n) => (y) {{ y = Loop<body = b (int64 i, bool c) => (bool c, float[] s) {{
            j = Cast<to={TYPES[dtype]}>(i)  p = Mul(j, a)  h = Mod(p, m)  e = Add(h, one)
            s = Slice(table, h, e)
        }}>(n, yes) }}""",
        a=dtype([factor]),
        m=dtype([1000]),
        one=dtype([1]),
        table=np.arange(1000, dtype=np.float32),
        yes=True,
    )
    oracle.check(model, {"n": np.array(9)})


INT32_SHAPES = """g (float[n, m, 6] x) => (y) {
    s = Shape(x)  i = Cast<to=6>(s)  a = Gather(i, zero)  b = Gather(i, one)  p = Mul(a, b)
    q = Mul(p, six)  r = Div(q, b)  t = Concat<axis=0>(r, b)  u = Cast<to=7>(t)
    v = Reshape<allowzero=1>(x, u)  y = Relu(v)
}"""


def test_shape_arithmetic_in_int32_needs_no_kernel():
    model = oracle.parse(INT32_SHAPES, zero=[0], one=[1], six=np.int32([6]))
    exe = oracle.check(model, {"x": np.ones((2, 5, 6), np.float32)})
    assert len(kernels(exe)) == 1
    assert exe.outputs[0].shape == ("6*n", "m")


def test_a_size_that_has_wrapped_is_an_error():
    model = oracle.parse(
        """g (float[n, 0] x) => (y) {
            s = Shape(x)  i = Cast<to=6>(s)  u = Cast<to=7>(i)  y = ConstantOfShape(u)
        }"""
    )
    with pytest.raises(pliant.RunError, match=r"ConstantOfShape.*overflowed int32"):
        oracle.machine(model).run({"x": np.empty((1 << 32, 0), np.float32)})


def cut_and_joined(rounds, cuts):
    b = Builder()
    y = b.input("x", np.float32, ["n", "width"])
    for i in range(rounds):
        parts = [b.op("Slice", y, [start], [stop], [1]) for start, stop in cuts(i)]
        y = b.op("Concat", b.op("Neg", parts[0]), *parts[1:], axis=1)
    b.output("y", y)
    return b


@pytest.mark.parametrize(
    "cuts",
    [
        lambda i: [(0, i + 1), (i + 1, i + 2), (i + 2, 1 << 62)],
        lambda i: [(0, i + 1), (i + 2, 1 << 62)],
        lambda i: [(-3, 1 << 62), (1, -2), (0, i)],
    ],
)
def test_sizes_stay_short_through_chains_of_slice_and_concat(cuts):
    (y,) = import_model(cut_and_joined(40, cuts)._finish()).functions["main"].results
    assert len(sizes.monomials_of(y.shape[1])) <= 3
    vm = oracle.machine(cut_and_joined(9, cuts))
    for width in 0, 1, 4, 30:
        expected = x = np.arange(2 * width, dtype=np.float32).reshape(2, width)
        for i in range(9):
            first, *rest = (expected[:, start:stop] for start, stop in cuts(i))
            expected = np.concatenate([-first, *rest], axis=1)
        oracle.assert_same(vm.run({"x": x})["y"], expected)
