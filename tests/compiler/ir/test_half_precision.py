"""float16 results stay float32 between nodes. A Cast and an output round."""

import ml_dtypes
import numpy as np
import pytest

import pliant
from tests import oracle

X = np.float16([300, 1000, 2, 700])  # Most of their squares are over 65504.
CONSTANTS = {
    "zero": [0],
    "one": [1],
    "four": [4],
    "trips": 1,
    "first": 0,
    "all": [0, 1, 2, 3],
    "column": [4, 1],
    "yes": True,
}
BODY = "(int64 i, bool go, float16[4] old) => (bool go, float16[4] new"


def run(nodes, outputs="y", x=X, **options):
    kind = "float16" if x.dtype == np.float16 else "bfloat16"
    text = f"g ({kind}[4] x, bool c) => ({outputs}) {{ {nodes} }}"
    constants = {name: value for name, value in CONSTANTS.items() if name in nodes}
    vm = oracle.machine(oracle.parse(text, **constants), **options)
    return vm.run({"x": x, "c": np.array(True)})


@pytest.mark.parametrize(
    "between",
    [
        "t = Identity(s)",
        "u = Reshape(s, column)  v = Transpose(u)  t = Squeeze(v, zero)",
        "t = Where(c, s, x)",
        "t = Gather(s, all)",
        "u = Concat<axis=0>(s, x)  t = Slice(u, zero, four)",
        "u = Concat<axis=0>(s, x, s)  t = Slice(u, zero, four)",
        "t = ScatterElements(x, all, s)",
        "u, i = TopK(s, four)  t = ScatterElements(x, i, u)",
        "u = Unsqueeze(s, zero)  v = CumSum(u, first)  t = ReduceSum<keepdims=0>(v, zero)",
        "q = SplitToSequence(s)  t = ConcatFromSequence<axis=0>(q)",
        """t = If<then_branch = a () => (u) { u = Abs(s) },
                  else_branch = b () => (v) { v = Identity(x) }>(c)""",
        f"t = Loop<body = b {BODY}) {{ new = Mul(old, x) }}>(trips, yes, x)",
        f"""l, u = Loop<body = b {BODY}, float16[4] each) {{
                new = Neg(old)  each = Abs(s) }}>(trips, yes, x)
            t = Squeeze(u, zero)""",
        "u = Cast<to=1>(s)  v = Sqrt(u)  w = Cast<to=10>(v)  t = Mul(w, w)",
    ],
)
def test_squares_do_not_overflow_on_their_way(between):
    oracle.assert_same(run(f"s = Mul(x, x)  {between}  y = Sqrt(t)")["y"], X, 0, 0)


def test_constants_do_not_overflow_either():
    model = oracle.parse(
        "g (float16[4] x) => (y) { m = Add(low, low)  s = Add(x, m)  y = Sub(s, m) }",
        low=np.float16(-65504),
    )
    oracle.assert_same(oracle.machine(model).run({"x": X})["y"], X, 0, 0)


def test_a_cast_and_an_output_round():
    results = run("s = Mul(x, x)  y = Sqrt(s)  r = Cast<to=10>(s)  z = Sqrt(r)", "s, y, z")
    oracle.assert_same(results["s"], np.float16([np.inf, np.inf, 4, np.inf]))
    oracle.assert_same(results["y"], X, 0, 0)
    oracle.assert_same(results["z"], np.float16([np.inf, np.inf, 2, np.inf]))


def test_a_cast_there_and_back_rounds():
    model = oracle.parse("g (float[1] x) => (y) { h = Cast<to=10>(x)  y = Cast<to=1>(h) }")
    assert oracle.machine(model).run({"x": np.float32([2049])})["y"] == 2048


def test_bfloat16_keeps_its_digits_too():
    x = X.astype(ml_dtypes.bfloat16)
    oracle.assert_same(run("s = Mul(x, x)  t = Add(s, x)  y = Sub(t, s)", x=x)["y"], x, 0, 0)


def test_a_kept_tensor_has_its_own_type():
    model = oracle.parse("g (float16[4] x) => (y) { s = Add(x, x)  y = Sqrt(s) }")
    exe = pliant.compile(model, keep=["s"])
    arguments = (argument for row in exe.packed_functions for argument in row.arguments)
    assert {argument.dtype for argument in arguments if argument.name == "s"} == {X.dtype}


def test_a_kept_cast_to_float32_is_seen_under_its_own_name():
    text = "g (float16[4] x) => (y) { s = Add(x, x)  wide = Cast<to=1>(s)  y = Sin(wide) }"
    seen = {}

    def hook(call):
        if call.when == "after":
            seen.update({argument.name: value.copy() for argument, value in call.arguments})

    oracle.machine(oracle.parse(text), keep=["wide"]).run({"x": X}, hook=hook)
    oracle.assert_same(seen["wide"], 2 * X.astype(np.float32), 0, 0)
