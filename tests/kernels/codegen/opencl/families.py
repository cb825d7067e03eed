"""A small model for each family of device kernel, with inputs at awkward sizes.

As a program, it runs the pickled jobs on its standard input. That is how they get into Oclgrind.
"""

import pickle
import sys

import numpy as np

import pliant
from tests.oracle import assert_same, parse

_random = np.random.default_rng(0)


def floats(*shape):
    return _random.standard_normal(shape, np.float32)


def whole(dtype, low, high, *shape):
    return _random.integers(low, high, shape).astype(dtype)


FAMILIES = {
    "elementwise": (
        parse("""g (float[n, m] x, float[m] b) => (float[n, m] y, float16[m, n] z) {
            s = Add(x, b)
            y = Erf(s)
            t = Transpose(x)
            z = Cast<to = 10>(t)
        }"""),
        [{"x": floats(n, m), "b": floats(m)} for n, m in [(3, 65), (1, 1), (0, 4)]],
    ),
    "weights": (
        parse(
            """g (float[n, 37] x) => (float[n, 70] y) {
                p = Gemm(x, w, b)
                y = Relu(p)
            }""",
            w=floats(37, 70),
            b=floats(70),
        ),
        [{"x": floats(n, 37)} for n in (1, 0, 67)],
    ),
    "batched product": (
        parse("""g (float[h, n, k] a, float[h, m, k] b) => (float[h, n, m] y) {
            t = Transpose<perm = [0, 2, 1]>(b)
            y = MatMul(a, t)
        }"""),
        [
            {"a": floats(h, n, k), "b": floats(h, m, k)}
            for h, n, m, k in [(2, 5, 7, 19), (1, 9, 66, 1), (1, 2, 3, 0), (1, 1, 1, 257)]
        ],
    ),
    "byte product": (
        parse(
            "g (uint8[n, 21] x) => (int32[n, 9] y) { y = MatMulInteger(x, w) }",
            w=whole(np.int8, -60, 60, 21, 9),
        ),
        [{"x": whole(np.uint8, 0, 256, 5, 21)}],
    ),
    "convolutions": (
        parse(
            """g (float[n, 3, h, w] x) => (float[n, 5, p, q] y) {
                a = Conv<pads = [1, 1, 1, 1], strides = [2, 1]>(x, u)
                y = Conv<pads = [1, 0, 0, 1]>(a, v)
            }""",
            u=floats(17, 3, 3, 3),
            v=floats(5, 17, 2, 2),
        ),
        [{"x": floats(2, 3, 5, 3)}, {"x": floats(1, 3, 1, 1)}],
    ),
    "softmax": (
        parse("g (float[n, m] x) => (float[n, m] y) { y = Softmax(x) }"),
        [{"x": floats(n, m)} for n, m in [(3, 131), (2, 1), (0, 5), (1, 17)]],
    ),
    "layer norm": (
        parse(
            """g (float[n, 133] x, float[n, 133] r) => (float[n, 133] y) {
                s = Add(x, r)
                y = LayerNormalization(s, scale)
            }""",
            scale=floats(133),
        ),
        [{"x": floats(3, 133), "r": floats(3, 133)}],
    ),
    "reductions": (
        parse(
            """g (float[n, m] x) => (float[n, 1] rows, float[1, m] columns, float[1, 1] all) {
                rows = ReduceMax(x, one)
                columns = ReduceSum(x, zero)
                all = ReduceL1(x)
            }""",
            zero=[0],
            one=[1],
        ),
        [{"x": floats(3, 67)}, {"x": floats(1, 1)}],
    ),
    "gather and concat": (
        parse("""g (float[n, 3] x, int64[k] i) => (float[m, 3] y) {
            picked = Gather(x, i)
            y = Concat<axis = 0>(picked, x)
        }"""),
        [{"x": floats(4, 3), "i": whole(np.int64, -4, 4, k)} for k in (67, 0)],
    ),
    "loops of its own": (
        parse(
            """g (float[n, m] x) => (float[n, 3] top, int64[n, 3] at, float[n, m] sums) {
                top, at = TopK(x, three)
                sums = CumSum(x, one)
            }""",
            three=[3],
            one=1,
        ),
        [{"x": floats(17, 7)}, {"x": floats(1, 3)}],
    ),
}


def run_jobs(jobs):
    for name, exe, feeds, expected in jobs:
        vm = pliant.VirtualMachine(exe, _checked=True)
        for feed, wanted in zip(feeds, expected, strict=True):
            for output, actual in vm.run(feed).items():
                assert_same(actual, wanted[output], 1e-3, 1e-4, f"{output} of {name}")
        print(name)


if __name__ == "__main__":
    run_jobs(pickle.load(sys.stdin.buffer))
