import numpy as np
import pytest

from tests import oracle
from tests.compiler.helpers import ints, kernels, names, normal

ROWS = (0, 1, 7, 33)


def test_a_spelled_out_gelu_is_the_epilogue_of_its_product():
    model = oracle.parse(
        """g (float[n, 40] x) => (y) {
            p = MatMul(x, w)  h = Add(p, b)
            d = Div(h, root)  e = Erf(d)  f = Add(e, one)  m = Mul(h, f)  y = Mul(m, half)
        }""",
        w=normal(40, 72),
        b=normal(72),
        root=np.float32(2**0.5),
        one=np.float32(1),
        half=np.float32(0.5),
    )
    exe = oracle.check(model, *({"x": normal(n, 40)} for n in ROWS))
    (kernel,) = kernels(exe)
    assert kernel.name == "matmul_add_gelu"
    assert kernel.op_types == ("MatMul", "Add", "Div", "Erf", "Add", "Mul", "Mul")
    assert exe.packed_functions[kernel.shape_func].kind == "shape_func"


def test_a_spelled_out_layer_norm_is_one_kernel_through_a_reshape():
    model = oracle.parse(
        """g (float[b, n, 48] x) => (y) {
            mean = ReduceMean(x, last)  d = Sub(x, mean)  s = Mul(d, d)  v = ReduceMean(s, last)
            e = Add(v, eps)  r = Sqrt(e)  q = Div(d, r)  y = Reshape(q, flat)
        }""",
        last=ints(-1),
        eps=np.float32(1e-5),
        flat=ints(-1, 48),
    )
    exe = oracle.check(model, *({"x": normal(2, n, 48)} for n in ROWS))
    assert names(exe) == ["layer_norm"]


@pytest.mark.parametrize("guarded", [False, True])
def test_masked_attention_is_one_kernel(guarded):
    weights = "bad = IsNaN(s)  p = Where(bad, zero, s)" if guarded else "p = Identity(s)"
    model = oracle.parse(
        f"""g (float[b, 3, n, 16] q, float[b, 3, m, 16] k, float[b, 3, m, 24] v,
               float[b, 1, n, m] mask) => (y) {{
            t = Transpose<perm=[0, 1, 3, 2]>(k)  r = MatMul(q, t)  a = Add(r, mask)
            s = Softmax(a)  {weights}  o = MatMul(p, v)  y = Transpose<perm=[0, 2, 1, 3]>(o)
        }}""",
        zero=np.float32(0),
    )

    def feed(n, m):
        mask = np.where(normal(2, 1, n, m) > 1, -np.inf, 0).astype(np.float32)
        mask[0, 0, 0] = -np.inf
        return {
            "q": normal(2, 3, n, 16),
            "k": normal(2, 3, m, 16, seed=1),
            "v": normal(2, 3, m, 24),
            "mask": mask,
        }

    exe = oracle.check(model, feed(1, 1), feed(1, 70), feed(3, 17), feed(25, 65), feed(61, 130))
    assert names(exe) == ["attention"]


def test_attention_over_no_keys_gives_zeros():
    text = """g (float[n, 8] q, float[8, m] k, float[m, 5] v) => (y) {
        r = MatMul(q, k)  p = Softmax(r)  y = MatMul(p, v)
    }"""
    feeds = ({"q": normal(n, 8), "k": normal(8, 0), "v": normal(0, 5)} for n in ROWS)
    assert names(oracle.check(text, *feeds)) == ["attention"]


def test_one_kernel_has_several_outputs():
    text = "g (float[n] x, float[n] z) => (a, b) { s = Add(x, z)  a = Relu(s)  b = Neg(s) }"
    exe = oracle.check(text, *({"x": normal(n), "z": normal(n, seed=1)} for n in ROWS))
    assert names(exe) == ["add_relu_neg"]


def test_work_is_not_repeated_under_a_broadcast():
    text = "g (float[n, 64] x, float[64] z) => (y) { e = Exp(z)  y = Mul(x, e) }"
    assert names(oracle.check(text, {"x": normal(5, 64), "z": normal(64)})) == ["exp", "mul"]


def test_shape_arithmetic_costs_no_kernel():
    model = oracle.parse(
        """g (float[b, n, 6] x) => (y) {
            s = Shape(x)  f = Gather(s, first)  t = Concat<axis=0>(f, rest)
            r = Reshape(x, t)  y = Relu(r)
        }""",
        first=ints(0),
        rest=ints(-1, 3),
    )
    exe = oracle.check(model, {"x": normal(2, 5, 6)}, {"x": normal(1, 1, 6)})
    assert names(exe) == ["relu"]
    assert "Shape" in exe.packed_functions[kernels(exe)[0].shape_func].op_types


def test_equal_nodes_run_once_and_equal_kernels_share_code():
    model = oracle.parse(
        """g (float[n, 8] x) => (y) {
            a = MatMul(x, u)  b = MatMul(x, u)  c = Add(a, b)  d = MatMul(c, v)  y = Add(d, d)
        }""",
        u=normal(8, 8),
        v=normal(8, 8, seed=1),
    )
    first, second = kernels(oracle.check(model, {"x": normal(3, 8)}))
    assert first.op_types == ("MatMul", "MatMul", "Add")
    assert first.symbol == second.symbol


def test_a_quotient_that_is_rounded_stays_exact():
    model = oracle.parse("g (float[n] x) => (y) { q = Div(x, c)  y = Floor(q) }", c=np.float32(41))
    oracle.check(model, {"x": np.arange(2000, dtype=np.float32) * 41}, rtol=0, atol=0)


def test_a_missed_fast_path_is_explained():
    ones = np.ones((64, 64), np.int64)
    model = oracle.parse("g (int64[n, 64] x) => (y) { y = MatMul(x, w) }", w=ones)
    (kernel,) = kernels(oracle.check(model, {"x": ones[:3]}))
    assert any("int64" in note for note in kernel.notes)
